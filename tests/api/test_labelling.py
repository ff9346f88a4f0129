"""`label`, with a pipeline or a function as the teacher."""

import pandas as pd
import pytest
import spacy
from helpers import ROOT, module_of
from spacy.tokens import DocBin

import spacy_han
from spacy_han.errors import HanWarning
from spacy_han.scoring.workers import Workers
from spacy_han.teachers.teacher import make_teacher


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
