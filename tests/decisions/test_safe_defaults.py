"""With default settings, no figure is flattered and no promise is dropped."""

import random
import shutil

import numpy as np
import pandas as pd
import pytest
import spacy
import srsly
from helpers import FAST, FOLDED, QUICK, ROOT, han, make_examples, make_rows, module_of
from spacy.tokens import DocBin

import spacy_han
from spacy_han.decisions.splitter import Splitter
from spacy_han.errors import HanError, HanWarning
from spacy_han.labels.rules import Rules
from spacy_han.labels.space import LabelSpace
from spacy_han.scoring.workers import Workers
from spacy_han.teachers.teacher import make_teacher
from spacy_han.text.near_copies import near_copy_texts

ROWS = [(text, labels[0]) for text, labels in make_rows("en", 200)]


@pytest.fixture(scope="module")
def careful(tmp_path_factory):
    out = tmp_path_factory.mktemp("careful")
    spacy_han.train(ROWS, out=out, precision=0.8, overrides=FOLDED)
    return out / "model-best"


def write(path, rows):
    srsly.write_jsonl(path, [{"text": text, "label": label} for text, label in rows])
    return path


@pytest.mark.parametrize("exclusive, separator", [(True, None), (True, ":"), (False, None)])
def test_a_row_whose_label_the_model_lacks_is_wrong_whatever_is_decided(exclusive, separator):
    space = LabelSpace(("a:x", "a:y", "b:x"), exclusive, Rules(level_separator=separator))
    truths = space.to_hard_labels(space.targets_to_judge([{"c:x": 1.0}, {"a:z": 1.0}, {"a:x": 1.0, "c:x": 0.0}]))
    for chosen in [1, 0, 0], [1, 1, 0], [0, 0, 0]:
        assert not space.are_right(np.array([chosen] * 3, bool), truths)[:2].any()
    assert space.are_right(np.array([[1, 0, 0]] * 3, bool), truths)[2]


def words(rng, count):
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=6)) for _ in range(count))


@pytest.mark.parametrize("texts, variants", [(48, 12), (8, 200)])
def test_any_number_of_near_copies_stay_together(texts, variants):
    rng = random.Random(0)
    bases = [words(rng, 12) for _ in range(texts)]
    copies = [
        f"{rng.choice(['', 'Re: ', 'Fwd: ', 'Re: Fwd: '])}{base}{rng.choice(['', ' Thanks', '!'])}"
        for base in bases
        for _ in range(variants)
    ]
    groups = near_copy_texts(lambda: copies).reshape(texts, variants)
    assert (groups == groups[:, :1]).all() and len(set(groups[:, 0])) == texts


def test_a_templates_mails_stay_together_and_mails_with_one_footer_do_not():
    rng = random.Random(0)
    templates, footer = [words(rng, 40) for _ in range(4)], words(rng, 60)
    mails = [f"Dear {words(rng, 1)}, {one} Order {rng.randrange(10**8)}" for one in templates for _ in range(150)]
    mails += [f"{words(rng, 5)} {footer}" for _ in range(200)]
    groups = near_copy_texts(lambda: mails, [i // 150 for i in range(600)] + [i % 4 for i in range(200)])
    assert np.sort(np.bincount(groups[:600]))[-4:].min() >= 147 and len(set(groups[600:])) > 190


def test_large_groups_still_fill_a_dev_set():
    parts = Splitter([i // 200 for i in range(5000)], [[i // 1000] for i in range(5000)]).hold_out({"dev": 0.1}, 0)
    assert 400 <= parts.count("dev") <= 600


def test_copies_of_a_given_dev_set_are_not_trained_on(tmp_path):
    rng = random.Random(0)
    rows = [(words(rng, 12), "ab"[i % 2]) for i in range(40)]
    with pytest.warns(HanWarning, match=r"Left out of training.*10 \(rows 0, 1,"):
        spacy_han.train(rows, dev=[(f"Re: {text}", label) for text, label in rows[:10]], out=tmp_path, overrides=FAST)
    assert len(DocBin().from_disk(tmp_path / "corpus" / "train.spacy")) == 30
    with pytest.warns(match="They show the fit"):
        spacy_han.train(rows, dev=rows)


def test_each_model_of_a_comparison_reads_its_own_columns():
    frame = pd.DataFrame(
        {"subject": "a film", "body": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}
    )
    blind, seeing = (spacy_han.train(frame, text_column=name, overrides=FAST, dev=0) for name in ("subject", "body"))
    report = spacy_han.evaluate(blind, frame, against=seeing).to_dict()
    assert (
        report["accuracy"] == 0.5 and report["against"]["accuracy"] == spacy_han.evaluate(seeing, frame).accuracy > 0.9
    )


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_models_own_scores_are_never_the_truth(suffix, careful, tmp_path):
    wrong = [(text, "neg" if label == "pos" else "pos") for text, label in ROWS]
    as_cats = [{"text": text, "cats": {label: 1.0}} for text, label in wrong]
    for i, rows in enumerate([wrong, as_cats, [text for text, _ in ROWS]]):
        spacy_han.predict(careful, rows, output=tmp_path / f"{i}.{suffix}")
    assert [spacy_han.evaluate(careful, tmp_path / f"{i}.{suffix}").accuracy for i in (0, 1)] == [0, 0]
    for command in "evaluate", "calibrate":
        assert "own scores" in han(command, careful, tmp_path / f"2.{suffix}", fails=True)


def test_a_promise_carries_over_to_a_continued_model_and_a_student(careful):
    new = [(f"{text} Today.", labels[0]) for text, labels in make_rows("en", 400, seed=9)]
    nlp = spacy_han.train(new, from_=careful, overrides=FAST)
    assert module_of(nlp).calibration.precision == 0.8 and nlp("the film was superb.")._.decision == "pos"
    for make in (
        lambda: spacy_han.train(new, from_=careful, dev=0, overrides=FAST),
        lambda: spacy_han.train(new[:6], from_=careful, overrides=FAST),
        lambda: spacy_han.distill(careful, [text for text, _ in new], extra_text=0, overrides=FAST),
    ):
        with pytest.warns(HanWarning, match="promise of 80% precision, so the model abstains.*calibrate"):
            assert make()("the film was superb.")._.decision is None


def test_training_on_by_hand_voids_a_threshold(careful):
    nlp = spacy.load(careful)
    assert nlp("the film was superb.")._.decision == "pos"
    with pytest.warns(HanWarning, match="void"):
        nlp.update(make_examples(nlp, make_rows("en", 4)), sgd=nlp.resume_training())
    assert nlp("the film was superb.")._.decision is None


def test_calibrating_changes_nothing_unless_it_succeeds_or_is_forced(careful, tmp_path):
    model = shutil.copytree(careful, tmp_path / "model")
    srsly.write_json(model / "meta.json", srsly.read_json(model / "meta.json") | {"performance": {"cats_score": 0}})
    fresh = [(text, labels[0]) for text, labels in make_rows("en", 200, seed=5)]
    noisy = write(
        tmp_path / "a.jsonl", [(text, "pos" if i % 10 == 1 else label) for i, (text, label) in enumerate(fresh)]
    )
    before = (model / "textcat" / "model").read_bytes()
    assert "is unchanged" in han("calibrate", model, noisy, "--precision", 0.999, fails=True)
    assert (model / "textcat" / "model").read_bytes() == before
    han("calibrate", model, noisy)
    figures = spacy.load(model).meta["performance"]
    assert (
        figures["accuracy"] == spacy_han.evaluate(model, noisy).accuracy < 0.95 and 0.8 < figures["cats_score"] < 0.95
    )
    han("calibrate", model, noisy, "--precision", 0.999, "--force")
    assert spacy.load(model)("the film was superb.")._.decision is None


def test_a_chosen_classifier_keeps_its_scores_beside_one_with_the_same_labels(trained):
    for name in "han", "han-lstm-max":
        nlp, text = spacy.blank("en"), "the film was superb. a long night."
        nlp.add_pipe("textcat", "first", source=trained(name))
        nlp.add_pipe("textcat", "second", source=trained("flat-words"))
        for top in 0, 1:
            (row,) = spacy_han.predict(nlp, [text], component="first", top_sentences=top)
            assert row["cats"] == pytest.approx(trained(name)(text).cats, abs=1e-6)


@spacy.Language.component("override_cats")
def override_cats(doc):
    doc.cats.update({"pos": 1.0} if "refund" in doc.text else {})
    return doc


@pytest.mark.parametrize("other", ["override_cats", "textcat_multilabel"])
def test_export_refuses_to_leave_out_what_changes_the_scores(other, careful, tmp_path):
    nlp = spacy.load(careful)
    nlp.add_pipe("entity_ruler")
    spacy_han.export(nlp, tmp_path / "a.onnx")
    nlp.add_pipe(other)
    with pytest.raises(HanError, match=f"leave out '{other}'.*`component='textcat'`"):
        spacy_han.export(nlp, tmp_path / "b.onnx")
    spacy_han.export(nlp, tmp_path / "b.onnx", component="textcat")


def test_a_pipeline_labels_by_its_own_rules(tmp_path):
    tree = ROOT / "tests" / "fixtures" / "v3" / "tree"
    stored = list(DocBin(store_user_data=True).from_disk(tree.with_suffix(".spacy")).get_docs(spacy.blank("en").vocab))
    with pytest.warns(HanWarning, match="not sure enough"):
        rows = spacy_han.label([{"text": doc.text, "label": []} for doc in stored], teacher=tree)
    assert [row["label"] for row in rows] == ["bill > refund", "bill", None]


def test_a_column_of_class_codes_is_filled_with_codes(careful, tmp_path):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["pos", "neg"]))
    rows = datasets.Dataset.from_dict({"text": ["superb", "the film was awful."], "label": [0, -1]}, features)
    spacy_han.label(rows, teacher=careful, output=tmp_path / "a.parquet")
    assert list(pd.read_parquet(tmp_path / "a.parquet").label) == [0, 1]


def test_a_sourced_model_reads_class_names_that_are_numbers():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["1", "2"]))
    columns = {"text": [text for text, _ in ROWS], "label": [int(label == "pos") for _, label in ROWS]}
    rows, nlp = datasets.Dataset.from_dict(columns, features), spacy.blank("en")
    nlp.add_pipe("textcat", source=spacy_han.train(rows, overrides=FAST))
    assert spacy_han.evaluate(nlp, rows).accuracy > 0.9


def test_an_error_cell_is_no_label(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\none,a\ntwo,b\nthree,#N/A\n")
    output = han("convert", tmp_path / "a.csv", tmp_path, "--dev", 0, "--test", 0)
    assert "no label: 1 (row 4)" in output and "2 labels" in output


@pytest.mark.parametrize("name", ["vectors/meta.json", "vectors/notes.txt"])
def test_a_persons_own_vectors_and_guesses_survive_training(name, tmp_path):
    (tmp_path / "vectors").mkdir()
    for own in name, "guesses.json":
        (tmp_path / own).write_text("mine")
    data = write(tmp_path / "a.jsonl", ROWS)
    assert "vectors" in han("train", data, tmp_path, *QUICK, fails=True)
    han("train", data, tmp_path, *QUICK, "--initialize.vectors", "null", "--force")
    assert (tmp_path / name).read_text() == (tmp_path / "guesses.json").read_text() == "mine"


def test_labelling_one_table_keeps_a_functions_answers_for_another(tmp_path):
    asked = []

    def teacher(texts):
        asked.extend(texts)
        return ["x"] * len(texts)

    for name, resume in ("a", False), ("b", False), ("a", True), ("a", False):
        spacy_han.label([name], teacher=teacher, output=tmp_path / f"{name}.csv", resume=resume)
    assert asked == ["a", "b", "a"]


def test_a_pipelines_identity_depends_on_its_numbers_and_not_on_our_code(careful, monkeypatch):
    before = make_teacher(careful, None, Workers()).identity
    monkeypatch.setattr("spacy_han.model.saving.FORMAT", 99)
    monkeypatch.setattr("spacy_han.teachers.teacher.tokenizer_name", lambda nlp: "Renamed")
    nlp = spacy.load(careful, config={"components.textcat.model.dropout": 0.5})
    assert make_teacher(nlp, None, Workers()).identity == before
    module_of(nlp).calibration.offsets[0] += 1
    assert make_teacher(nlp, None, Workers()).identity != before
