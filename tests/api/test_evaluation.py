"""`evaluate` measures the right model against the right labels."""

import pandas as pd
import pytest
import spacy
from helpers import FAST, han, make_rows

import spacy_han

ROWS = [(text, labels[0]) for text, labels in make_rows("en", 200)]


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


def test_a_chosen_classifier_keeps_its_scores_beside_one_with_the_same_labels(trained):
    for name in "han", "han-lstm-max":
        nlp, text = spacy.blank("en"), "the film was superb. a long night."
        nlp.add_pipe("textcat", "first", source=trained(name))
        nlp.add_pipe("textcat", "second", source=trained("flat-words"))
        for top in 0, 1:
            (row,) = spacy_han.predict(nlp, [text], component="first", top_sentences=top)
            assert row["cats"] == pytest.approx(trained(name)(text).cats, abs=1e-6)


def test_a_sourced_model_reads_class_names_that_are_numbers():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["1", "2"]))
    columns = {"text": [text for text, _ in ROWS], "label": [int(label == "pos") for _, label in ROWS]}
    rows, nlp = datasets.Dataset.from_dict(columns, features), spacy.blank("en")
    nlp.add_pipe("textcat", source=spacy_han.train(rows, overrides=FAST))
    assert spacy_han.evaluate(nlp, rows).accuracy > 0.9
