"""Held-out scores for every row, the exact solvers, subwords, and continuing from a model."""

import random
import shutil

import numpy as np
import pytest
import scipy.sparse
import spacy
import srsly
import torch
from helpers import FOLDED, QUICK_FOLDED, ROOT, SAMPLES, accuracy, han, make_rows, make_text, module_of, weights_of
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import LinearSVC
from spacy.tokens import DocBin
from spacy.training import Example

from spacy_han import HanError, evaluate, explain, train
from spacy_han.nn import svm
from spacy_han.nn.ridge import KernelRidge, kernel
from spacy_han.text.ngrams import ngram_keys
from spacy_han.text.tokens import Tokens
from spacy_han.training.recipes import blank_pipeline, load_config

TICKETS = SAMPLES / "tickets.csv"


def test_every_row_is_trained_on_and_scored(tmp_path):
    output = han("train", TICKETS, tmp_path, *QUICK_FOLDED)
    metrics = srsly.read_json(tmp_path / "dev-metrics.json")
    assert "By cross-validation" in output and "--config few" not in output  # It is right on every row.
    assert len(DocBin().from_disk(tmp_path / "corpus" / "train.spacy")) == metrics["documents"] == 90
    assert spacy.load(tmp_path / "model-best").meta["performance"]["method"] == metrics["method"] == "cross-validation"
    assert "On the dev set" in han("train", TICKETS, tmp_path, *QUICK_FOLDED, "--dev", 0.2, "--force")
    assert srsly.read_json(tmp_path / "dev-metrics.json")["documents"] == 18


@pytest.mark.parametrize("with_encoder", [False, True])
def test_neither_labels_nor_near_copies_leak_into_held_out_scores(with_encoder, request):
    rng, rows = random.Random(0), []
    for i in range(60):  # Random labels, so that only memory can beat chance.
        text, label = " ".join([make_text(rng, "en", []), *(f"w{rng.random()}" for _ in range(12))]), "ab"[i % 2]
        rows += [(text, label), (text + " thanks", label)]
    nlp = train(rows, overrides=FOLDED, encoder=request.getfixturevalue("tiny_encoder") if with_encoder else None)
    assert nlp.meta["performance"]["accuracy"] < 0.7 < 0.85 < evaluate(nlp, rows).accuracy


@pytest.mark.parametrize("rows", [[("one", "a"), ("two", "b")], [("same", "a"), ("same", "b")]])
def test_the_smallest_corpora_train(rows):
    assert len(train(rows, overrides=FOLDED)("one").cats) == 2


def test_a_chinese_model_trains_on_latin_words_alone():
    assert len(train([("one", "a"), ("two", "b")], lang="zh", overrides=FOLDED)("one").cats) == 2


@given(st.integers(0, 1000), st.sampled_from([30, 12]))
def test_held_out_ridge_scores_equal_fitting_again(seed, centres):
    rng = np.random.default_rng(seed)
    vectors = torch.nn.functional.normalize(torch.from_numpy(rng.normal(size=(30, 6))))
    targets, groups = torch.from_numpy(rng.random((30, 2))), rng.integers(20, size=30)
    found, kernels = KernelRidge(vectors, centres, targets).held_out(0.3, groups), kernel(vectors, vectors[:centres])
    for group in groups[:3]:
        rest = kernels[groups != group]
        weights = torch.linalg.solve(rest.T @ rest + 0.3 * kernels[:centres], rest.T @ targets[groups != group])
        np.testing.assert_allclose(found[groups == group], kernels[groups == group] @ weights, atol=1e-4)


def test_the_svm_matches_liblinear(monkeypatch):
    monkeypatch.setattr(svm, "_TOLERANCE", 1e-5)
    monkeypatch.setattr(svm, "_MAX_EPOCHS", 5000)
    rng = np.random.default_rng(0)
    vectors, labels = scipy.sparse.csr_array(rng.normal(0, 0.4, (60, 8)).astype("f")), rng.integers(3, size=60)
    weights, bias = np.zeros((8, 3), "f"), np.zeros(3, "f")
    svm.fit_svm(vectors, 2 * np.eye(3, dtype="f")[labels] - 1, np.full((60, 3), 1.5, "f"), weights, bias)
    expected = LinearSVC(C=1.5, intercept_scaling=0.5, tol=1e-8).fit(vectors, labels)
    np.testing.assert_allclose([*weights, bias], [*expected.coef_.T, expected.intercept_], atol=1e-3)


def test_subwords_are_the_runs_within_each_word():
    nlp = spacy.blank("en")
    keys, (tokens, documents) = ngram_keys(Tokens.of([nlp("Cat\na"), nlp("cats")]), "subword", 3)
    assert documents.lengths.tolist() == [7, 9] and tokens.tolist() == [0] * 6 + [2] + [0] * 9
    assert len(np.intersect1d(*documents.split(keys))) == len([" ca", "cat", " cat"])


def test_a_misspelt_word_still_counts(tickets):
    found = explain(spacy.load(tickets / "model-best"), "the couriier and parcells")
    assert found.label == "delivery" and set(found.token_scores.argsort()[2:]) == {1, 3}


def test_a_long_run_of_emoji_is_read_by_new_models_only():
    text = "great " + "😀🎉" * 10 + "!" * 20 + " ok"
    new, old = blank_pipeline(load_config("han", None, {})), spacy.load(ROOT / "tests" / "fixtures" / "v1" / "han")
    assert [token.text for token in new(text)] == ["great", *"😀🎉" * 10, "!" * 20, "ok"] and new(text).text == text
    assert len(old(text)) == 3


def new_rows(lang, count, seed):
    rng = random.Random(seed)
    return [(make_text(rng, lang, ["zebra" if lang == "en" else "斑"]), "new") for _ in range(count)]


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_continuing_learns_a_new_label_from_a_new_word_and_keeps_the_old(lang):
    base = train(make_rows(lang, 120), lang=lang, overrides=FOLDED)
    before, nlp = weights_of(base), train(new_rows(lang, 30, 0), from_=base, overrides={"training.max_steps": 60})
    assert evaluate(nlp, new_rows(lang, 30, 1)).accuracy > 0.9
    assert evaluate(nlp, make_rows(lang, 60, seed=5)).accuracy > 0.8  # Made-up texts keep most of it, not all.
    torch.testing.assert_close(weights_of(base), before, atol=0, rtol=0)


def test_continuing_in_place_with_known_spellings(tickets, tmp_path):
    shutil.copytree(tickets, tmp_path / "run")
    srsly.write_jsonl(tmp_path / "a.jsonl", [{"text": f"The zebra is lost {i}", "label": "DELIVERY"} for i in range(9)])
    han(
        "train",
        tmp_path / "a.jsonl",
        tmp_path / "run",
        "--from",
        tmp_path / "run" / "model-best",
        "--force",
        *QUICK_FOLDED[:2],
    )
    nlp = spacy.load(tmp_path / "run" / "model-best")
    assert len(nlp("zebra").cats) == 3 and nlp("zebra").cats["delivery"] > 0.5 and evaluate(nlp, TICKETS).accuracy > 0.9


def test_continuing_from_a_released_model_or_a_plain_pipe(trained):
    for base in ROOT / "tests" / "fixtures" / "v1" / "han", trained("han-cnn"):
        nlp = train(new_rows("en", 30, 0), from_=base)
        assert nlp("the film was zebra").cats["new"] > 0.5


def test_continuing_refuses_what_the_model_cannot_take(tickets):
    with pytest.raises(HanError, match="multi-label"):
        train(SAMPLES / "tickets-multi.jsonl", from_=tickets / "model-best")
    assert "Leave out --config" in han("train", TICKETS, "unused", "--from", "x", "--config", "few", fails=True)


def test_a_word_first_met_after_add_label_is_learned():
    nlp = train(make_rows("en", 60), overrides=FOLDED)
    for label in "new", "newer":
        nlp.get_pipe("textcat").add_label(label)
    rows = [("the zebra", "new"), ("the okapi", "newer"), ("the superb", "pos"), ("the awful", "neg")]
    optimizer = nlp.resume_training()
    for _ in range(60):
        nlp.update([Example.from_dict(nlp.make_doc(t), {"cats": {label: 1}}) for t, label in rows], sgd=optimizer)
    assert evaluate(nlp, rows).accuracy == 1 and accuracy(nlp) > 0.8 and len(module_of(nlp).calibration.offsets) == 4
