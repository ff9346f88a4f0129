"""Abstaining, comparing models, `audit` and `suggest`."""

import csv
import multiprocessing
import shutil

import numpy as np
import pandas as pd
import pytest
import spacy
import srsly
from helpers import FAST, FOLDED, QUICK, SAMPLES, han, make_rows
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from spacy.tokens import DocBin

from spacy_han import HanError, audit, evaluate, predict, suggest, train
from spacy_han.decisions.calibration import Calibration
from spacy_han.decisions.confidence import NEVER, choose_threshold
from spacy_han.report.significance import paired_difference

TICKETS = SAMPLES / "tickets.csv"
VAGUE = "the film was on a long night."
TEXTS = ["a superb film.", VAGUE, ""]


def noisy_rows(count, seed=0):
    """A quarter of the texts hold no clue."""
    rows = make_rows("en", count, seed=seed)
    return [
        (t.replace("superb ", "").replace("awful ", "") if i % 8 < 2 else t, own) for i, (t, own) in enumerate(rows)
    ]


@pytest.fixture(scope="module")
def careful(tmp_path_factory):
    train(noisy_rows(400), precision=0.97, out=(folder := tmp_path_factory.mktemp("careful")), overrides=FOLDED)
    return folder / "model-best"


def test_the_threshold_keeps_its_precision_on_new_rows(careful):
    found = evaluate(careful, noisy_rows(400, seed=1)).to_dict()
    assert (
        found["accuracy"] < 0.92 and found["abstention"]["precision"] >= 0.97 and found["abstention"]["coverage"] > 0.6
    )
    assert found["coverage_curve"][-1] == {"coverage": 1, "precision": found["accuracy"]}


def test_decisions_survive_a_docbin_and_match_predict(careful):
    nlp = spacy.load(careful)
    stored = DocBin(docs=nlp.pipe(TEXTS), store_user_data=True).to_bytes()
    docs, rows = list(DocBin(store_user_data=True).from_bytes(stored).get_docs(nlp.vocab)), predict(nlp, TEXTS)
    assert [doc._.decision for doc in docs] == [row["decision"] for row in rows] == ["pos", None, None]
    assert [doc._.confidence for doc in docs] == pytest.approx([row["confidence"] for row in rows], abs=1e-6)
    assert rows[1]["predicted"] and docs[0]._.confidence > docs[1]._.confidence > docs[2]._.confidence == 0


@pytest.mark.slow
def test_decisions_cross_processes(careful, monkeypatch):
    monkeypatch.setattr(spacy.language, "mp", multiprocessing.get_context("fork"))
    assert [doc._.decision for doc in spacy.load(careful).pipe(TEXTS, n_process=2)] == ["pos", None, None]


@pytest.mark.parametrize(
    "text", ["xq zzv superb blorf kwy jjk", "Das Paket ist superb und noch nicht da", "好 superb 差 酒 店"]
)
def test_unfamiliar_text_gets_low_confidence_whatever_its_probability(text, careful):
    doc = spacy.load(careful)(text)
    assert max(doc.cats.values()) > 0.8 and doc._.confidence < 0.3 and doc._.decision is None


def test_without_a_threshold_every_text_is_decided(tickets, multi_tickets):
    text = "The parcel is late, and I was charged twice."
    doc, several = (spacy.load(folder / "model-best")(text) for folder in (tickets, multi_tickets))
    assert (
        doc._.decision == max(doc.cats, key=doc.cats.get)
        and "decision" not in predict(tickets / "model-best", [text])[0]
    )
    assert several._.decision == [label for label, score in several.cats.items() if score >= 0.5] != []


def test_calibrate_stores_a_threshold_or_says_what_is_missing(tickets, tmp_path):
    model = shutil.copytree(tickets / "model-best", tmp_path / "model")
    unseen = SAMPLES / "tickets-test.csv"
    output = han("calibrate", model, unseen, "--precision", 0.99, fails=True)
    assert "cannot support 99%" in output and "About 300" in output and "--precision 0.8" in output
    assert spacy.load(model)("The parcel is late.")._.decision == "delivery"
    han("calibrate", model, unseen, "--precision", 0.99, "--force")
    assert spacy.load(model)("The parcel is late.")._.decision is None
    assert "decides 100%" in han("calibrate", model, unseen, "--precision", 0.8)
    assert "not a share" in han("calibrate", model, unseen, "--precision", 95, fails=True)
    with pytest.raises(HanError, match="`dev=`"):
        train(TICKETS, precision=0.9, dev=0, overrides=FAST)


@given(st.integers(0, 1000), st.sampled_from([0.7, 0.9, 0.99]))
def test_the_thresholds_own_bound_holds(seed, precision):
    rng = np.random.default_rng(seed)
    confidence = rng.integers(1, 21, 150) / 20
    right = rng.random(150) < confidence**0.3

    def holds(threshold):
        test = binomtest(right[confidence >= threshold].sum(), (confidence >= threshold).sum(), alternative="greater")
        return test.proportion_ci(0.95).low >= precision

    found = choose_threshold(confidence, right, precision).threshold
    assert precision > 0.7 if found == NEVER else holds(found)


def test_held_out_rows_that_are_all_easy_do_not_make_the_model_abstain_from_ordinary_ones():
    found = choose_threshold(np.linspace(0.999, 1, 90), np.ones(90, bool), 0.9)
    assert (found.threshold, found.coverage) == (0.9, 1)


def test_the_paired_interval():
    # With half a count added to each cell: 8 / 88 ± 1.96 * sqrt(25 - 8 ** 2 / 88) / 88.
    found = paired_difference(*np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [53, 16, 8, 9], axis=0).astype(bool).T)
    assert found["interval"] == pytest.approx([-0.019, 0.201], abs=1e-3) and found["verdict"] == "noise"


def test_evaluate_against_another_model(tickets, tmp_path):
    frame = pd.read_csv(TICKETS)
    train(frame[frame.label != "billing"], out=tmp_path, overrides=FAST)
    best, other = tickets / "model-best", tmp_path / "model-best"
    output = han("evaluate", best, TICKETS, "--against", other, "--output", tmp_path / "m.json")
    found = srsly.read_json(tmp_path / "m.json")["against"]
    assert "better, by more than noise" in output and found["difference"] == pytest.approx(1 / 3)
    assert found["labels"][0]["label"] == found["rows"][0]["true"] == "billing" and "row" in found["rows"][0]["origin"]
    assert "within the noise" in str(evaluate(best, TICKETS, against=best))


def test_top_keeps_the_best_labels(tickets):
    (row,) = predict(tickets / "model-best", ["The parcel is late."], top=2)
    assert list(row["cats"])[0] == "delivery" and len(row["cats"]) == 2 and 0 < row["confidence"] <= 1


@pytest.mark.parametrize("folds", [3, 0])
def test_audit_ranks_flipped_labels_first(folds):
    frame = pd.DataFrame([(text, labels[0]) for text, labels in make_rows("en", 150)], columns=["text", "label"])
    frame.index += 1000
    frame.loc[[1004, 1050], "label"], frame.loc[1001, "label"] = "neg", None
    with pytest.warns(UserWarning, match="no label"):
        found = audit(frame, overrides=FAST | {"initialize.before_init.folds": folds})
    assert sorted(found.index[:2]) == sorted(found.row[:2]) == [1004, 1050] and found.doubt.is_monotonic_decreasing
    assert set(found.suggested[:2]) == {"pos"} and "superb" in found.words.iloc[0] and len(found) == 149


def test_audit_names_conflicts_and_labels_that_are_one(tmp_path):
    rows = [(text, labels[0] if i % 2 else f"pos{i % 4}") for i, (text, labels) in enumerate(make_rows("en", 120))]
    pd.DataFrame([*rows, (rows[1][0], "pos0")], columns=["text", "label"]).to_csv(tmp_path / "a.csv", index=False)
    output = han("audit", tmp_path / "a.csv", tmp_path / "out.csv", *QUICK)
    assert "(rows 3, 122), labelled 'neg' and 'pos0'" in output and "'pos0' and 'pos2':" in output
    assert "'neg' and 'pos0':" not in output and list(pd.read_csv(tmp_path / "out.csv"))[2:] == [
        "row",
        "suggested",
        "doubt",
        "words",
    ]


def test_audit_takes_multi_label_data():
    rows = make_rows("en", 200, multi=True)
    wrong = next(i for i, (_, labels) in enumerate(rows) if labels == ["pos", "neg"])
    rows[wrong] = rows[wrong][0], ["pos"]
    first = audit(rows, overrides=FAST)[0]
    assert (first["row"], first["suggested"]) == (wrong, ["neg", "pos"]) and "awful" in first["words"]


def test_suggest_picks_unsure_new_and_different_rows(careful):
    pool = [text for text, _ in noisy_rows(200, seed=3)]
    near_copies = [f"{VAGUE} zz{letter}" for letter in "abcdefghijklmnopqrst"]
    rows = suggest(careful, [*pool, *[VAGUE.upper()] * 30, *near_copies, ""], n=12, exclude=pool[:100])
    texts = [row["text"] for row in rows]
    assert len(set(texts)) == 12 and not set(texts) & set(pool[:100]) and {row["label"] for row in rows} == {None}
    assert sum("superb" in text or "awful" in text for text in texts) <= 5 and rows[0]["guess"] in ("pos", "neg")


def test_suggest_spreads_its_rows_over_kinds_of_text(careful):
    kinds = "alpha beta gamma delta", "one two three four", "red green blue pink", "cat dog hen fox"
    rows = suggest(careful, [f"{kind} {kind} x{i}" for kind in kinds for i in range(4)], n=4)
    assert len({row["text"].split()[0] for row in rows}) == 4


def test_audit_keeps_the_zeros_of_a_vector_of_flags():
    rows = [{"text": text, "label": [own == ["pos"], own == ["neg"], False]} for text, own in make_rows("en", 48)]
    rows = [row | {"label": list(map(int, row["label"]))} for row in rows]
    with pytest.warns(UserWarning, match="No training example"):
        found = audit(rows, label_names=["pos", "neg", "other"], overrides=FAST)
    assert all(row["suggested"] == ("pos" if row["label"][0] else "neg") for row in found)


def test_audit_is_calibrated_just_past_a_small_corpus(monkeypatch):
    monkeypatch.setattr("spacy_han.training.plan.SMALL_CORPUS", 100)
    fits, fit = [], Calibration.fit
    monkeypatch.setattr(Calibration, "fit", lambda *given, **named: fits.append(1) or fit(*given, **named))
    audit(make_rows("en", 120), overrides=FAST | {"training.eval_frequency": 30})
    assert len(fits) == 1 + 3  # The model, and a trial for each fold.


def test_a_decision_outlasts_rounded_scores(careful):
    doc = spacy.load(careful)(TEXTS[0])
    doc.cats = {label: round(score, 2) for label, score in doc.cats.items()}
    assert doc._.decision == "pos" and doc._.decisions == {"textcat": "pos"}


def test_suggested_rows_go_back_into_training_and_are_never_overwritten(tickets, tmp_path):
    (tmp_path / "pool.txt").write_text("\n".join(f"@shop question {i}" for i in range(9)))
    command = ["suggest", tickets / "model-best", tmp_path / "pool.txt", tmp_path / "next.csv", "--n", 4]
    han(*command), han(*command)
    rows = list(csv.DictReader((tmp_path / "next.csv").open()))
    pd.DataFrame(rows).assign(label=["other", "other", "other", ""]).to_csv(tmp_path / "next.csv", index=False)
    assert "--force" in han(*command, fails=True)
    assert "Read 3 rows" in han("train", TICKETS, tmp_path / "next.csv", tmp_path / "out", *QUICK)
    with pytest.warns(UserWarning, match="only 5"):
        assert len(suggest(tickets / "model-best", tmp_path / "pool.txt", exclude=tmp_path / "next.csv")) == 5
