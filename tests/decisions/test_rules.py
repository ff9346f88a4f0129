"""Metrics, trees and texts that belong nowhere, from the held-out rows to every place that decides."""

import random

import numpy as np
import pandas as pd
import pytest
import spacy
from helpers import FAST, FOLDED, QUICK, SAMPLES, han, make_examples, make_rows, make_text
from scipy.special import expit

import spacy_han
from spacy_han.decisions.mixing import fit_mix
from spacy_han.errors import HanError
from spacy_han.exporting.session import open_session, run_session
from spacy_han.labels.rules import Rules
from spacy_han.labels.space import LabelSpace
from spacy_han.sklearn import HanClassifier

CLUES = {"bill > refund": "money back", "bill > fee": "money extra", "post > late": "parcel slow", "post": "parcel"}
CLUES |= {"post > lost": "parcel gone", "other": "zebra"}
RULES = {"level_separator": ">", "out_of_scope": "other", "precision": 0.9}


def tree_rows(count, seed=0):
    """In a third of the rows, only the parent can be told."""
    rng = random.Random(seed)
    labels = rng.choices(list(CLUES), [5, 5, 5, 1, 5, 3], k=count)
    return [(make_text(rng, "en", CLUES[label].split()[: rng.choice([1, 2, 2])]), label) for label in labels]


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    spacy_han.train(tree_rows(600), out=(out := tmp_path_factory.mktemp("tree")), overrides=FOLDED, **RULES)
    return spacy.load(out / "model-best")


def test_a_tree_falls_back_to_the_parent_and_refuses_what_is_out_of_scope(tree):
    assert set(tree("a").cats) == set(CLUES) - {"post", "other"}
    texts = ["the money was back on a night.", "the money was on a night.", "zebra okapi gnu."]
    assert [doc._.decision for doc in tree.pipe(texts)] == ["bill > refund", "bill", None]
    assert [row["decision"] for row in spacy_han.predict(tree, texts)] == ["bill > refund", "bill", None]


def test_the_report_has_each_level_and_the_refusals(tree):
    report = spacy_han.evaluate(tree, tree_rows(400, seed=1))
    figures = report.to_dict()
    assert figures["abstention"]["precision_interval"][1] >= 0.9 > figures["accuracy"] and not figures["unseen_labels"]
    assert len(figures["levels"]) == 2 and all(level["decided"] for level in figures["levels"])
    assert "out of scope" in str(report).lower() and "out of scope" in report.to_html().lower()


def test_the_graph_decides_as_the_pipeline_does(tree, tmp_path):
    spacy_han.export(tree, tmp_path / "a.onnx")
    texts = [text for text, _ in tree_rows(60, seed=2)]
    found = run_session(open_session(tmp_path / "a.onnx"), texts)
    for doc, chosen in zip(tree.pipe(texts), found["chosen"]):
        expected = [label for label in doc.cats if doc._.decision and label.startswith(doc._.decision)]
        assert found["labels"][chosen].tolist() == expected


def test_a_column_for_each_level():
    frame = pd.DataFrame([(text, *label.split(" > ")) for text, label in tree_rows(60)], columns=["text", "a", "b"])
    nlp = spacy_han.train(frame[frame.a != "other"], label_column=["a", "b"], overrides=FAST)
    assert set(nlp("a").cats) == set(CLUES) - {"post", "other"}


def test_the_median_of_ratings(tmp_path):
    space = LabelSpace(("1", "10", "2"), True, Rules("mae"))
    assert space.predict(np.array([[0.35, 0.4, 0.25]])).tolist() == [[False, False, True]]
    rng = random.Random(0)
    rows = [(make_text(rng, "en", []), rng.choice([1, 2, 3, 4, 5])) for _ in range(80)]
    nlp = spacy_han.train(rows, metric="mae", overrides=FAST)
    spacy_han.export(nlp, tmp_path / "a.onnx")
    found = spacy_han.predict(nlp, texts := [text for text, _ in rows])
    graph = run_session(open_session(tmp_path / "a.onnx"), texts)
    for row, doc, chosen in zip(found, nlp.pipe(texts), graph["chosen"]):
        median = str(1 + np.searchsorted(np.cumsum(list(doc.cats.values())), 0.5))
        assert row["predicted"] == doc._.decision == graph["labels"][chosen][0] == median
        assert row["expected"] == pytest.approx(sum(int(k) * v for k, v in doc.cats.items()), abs=1e-4)
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(tmp_path / "a.csv", index=False)
    assert "--metric mae" in han("train", tmp_path / "a.csv", tmp_path / "out", *QUICK)
    assert "'billing' is none" in han("train", SAMPLES / "tickets.csv", tmp_path / "b", "--metric", "mae", fails=True)


@pytest.mark.parametrize("exclusive", [True, False])
def test_macro_f1_finds_rare_labels(exclusive):
    from sklearn.metrics import f1_score

    rng, space = np.random.default_rng(0), LabelSpace(tuple("abcdef"), exclusive)
    logits = rng.normal(size=(8000, 6)) + np.array([1, 0, -2, -3, -3, -3.5])
    if exclusive:
        truths = np.eye(6)[(logits + rng.gumbel(size=logits.shape)).argmax(1)]
    else:
        truths = 1.0 * (rng.random(logits.shape) < expit(logits))
    fits = (fit_mix(logits[:4000, None], truths[:4000], np.ones(1), exclusive, one) for one in (None, "macro_f1"))
    chosen = (space.predict(space.probabilities(logits[4000:] * fit.mix + fit.offsets)) for fit in fits)
    usual, macro = (f1_score(truths[4000:], own, average="macro", zero_division=0) for own in chosen)
    assert macro > usual + 0.02


def test_calibrate_stores_a_rule(tmp_path):
    rows = pd.DataFrame([row for row in tree_rows(500) if ">" in row[1]], columns=["text", "label"])
    spacy_han.train(rows[:200], out=tmp_path, overrides=FAST)
    rows[200:].to_csv(tmp_path / "dev.csv", index=False)
    han("calibrate", tmp_path / "model-best", tmp_path / "dev.csv", "--level-separator", ">", "--precision", 0.93)
    assert "bill" in {doc._.decision for doc in spacy.load(tmp_path / "model-best").pipe(rows.text)}


def test_the_estimator_takes_the_rules():
    model = HanClassifier(overrides=FOLDED, **RULES).fit(*zip(*tree_rows(600)))
    assert model.predict(["the money was on a night.", "zebra okapi gnu."]).tolist() == ["bill", "other"]


def test_two_classifiers_do_not_disturb_each_other(tree):
    rows = [{"text": text, "mood": label, "label": "bill > fee"} for text, (label,) in make_rows("en", 60)]
    mood, nlp = spacy_han.train(rows, label_column="mood", overrides=FOLDED), spacy.blank("en")
    nlp.add_pipe("textcat", name="topic", source=tree)
    nlp.add_pipe("textcat", name="mood", source=mood)
    doc = nlp(text := "the superb money was back on a night.")
    assert doc._.decisions == {"topic": "bill > refund", "mood": "pos"} and doc._.decision == "bill > refund"
    for name, alone in ("topic", tree), ("mood", mood):
        np.testing.assert_allclose(spacy_han.get_attention(doc, name), alone(text)._.attention, atol=1e-6)
    assert spacy_han.evaluate(nlp, rows, component="mood").accuracy > 0.9


def test_a_pipes_own_threshold_is_honoured():
    threshold = {"components.textcat_multilabel.threshold": 1e-9}
    nlp = spacy_han.train(make_rows("en", 60, multi=True), overrides=FAST | threshold)
    assert nlp("a film")._.decision == spacy_han.predict(nlp, ["a film"])[0]["predicted"] == ["neg", "pos"]


def test_against_spacys_own_model(trained):
    stock, rows = spacy.blank("en"), make_rows("en", 60)
    stock.add_pipe("textcat")
    stock.initialize(lambda: make_examples(stock, rows))
    assert spacy_han.evaluate(trained("han"), rows, against=stock).to_dict()["against"]["difference"] > 0.2
    with pytest.raises(HanError, match="doc.cats"):
        spacy_han.evaluate(trained("han"), rows, against=spacy.blank("en"))


def test_many_labels_fit_a_screen_and_those_never_predicted_are_named(tmp_path):
    rows = [(f"word{i % 150} and {i}", f"label {i % 150}") for i in range(450)] + [("and", "rare")]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(tmp_path / "a.csv", index=False)
    lines = han("train", tmp_path / "a.csv", tmp_path / "out", *QUICK[:-2], "--training.max_steps", 2).splitlines()
    assert len(lines) < 50 and any(line.startswith("Accuracy") for line in lines[-7:])
    assert any("ever predicted" in line and "rare" in line for line in lines)
