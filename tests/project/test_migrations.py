"""Files from earlier releases open whole. The fixtures are never regenerated."""

import gzip
import pickle
import shutil

import numpy as np
import pytest
import spacy
from helpers import ROOT, han, make_rows, module_of, scores
from spacy.tokens import DocBin
from spacy.vocab import Vocab

import spacy_han
from spacy_han.errors import HanError
from spacy_han.exporting.session import open_session, run_session
from spacy_han.io import docbins
from spacy_han.io.data import Data
from spacy_han.io.options import ReadOptions
from spacy_han.labels.spelling import true_labels
from spacy_han.model import saving
from spacy_han.pipeline.components import find_classifier
from spacy_han.pipeline.reader import DocBinCorpus
from spacy_han.scoring.workers import Workers
from spacy_han.teachers.answers import Answers
from spacy_han.teachers.store import open_store
from spacy_han.teachers.teacher import PipelineTeacher, make_teacher

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.parametrize("name", ["han", "bilstm", "transformer"])
def test_pipelines_and_their_stored_attention(name):
    if name == "transformer":
        pytest.importorskip("spacy_transformers")
    nlp = spacy.load(FIXTURES / "v1" / name)
    stored = list(DocBin(store_user_data=True).from_disk(FIXTURES / "v1" / f"{name}.spacy").get_docs(nlp.vocab))
    assert len(stored) == 2
    for doc in stored:
        now = nlp(doc.text)
        np.testing.assert_allclose([*scores(now), *now._.attention], [*scores(doc), *doc._.attention], atol=1e-5)
        assert [span.text for span in now._.attention_sents] == [span.text for span in doc._.attention_sents]


def test_a_pipeline_with_an_encoder_and_its_stored_decisions():
    pytest.importorskip("transformers")
    nlp = spacy.load(FIXTURES / "v1" / "few")
    stored = list(DocBin(store_user_data=True).from_disk(FIXTURES / "v1" / "few.spacy").get_docs(nlp.vocab))
    assert [doc._.decision for doc in stored] == ["pos", None]
    for doc, now in zip(stored, nlp.pipe(doc.text for doc in stored)):
        np.testing.assert_allclose([*scores(now), now._.confidence], [*scores(doc), doc._.confidence], atol=1e-5)
        assert now._.decision == doc._.decision


def test_pickled_classifiers():
    nlp = spacy.load(FIXTURES / "v1" / "han")
    expected = nlp("The parcel is late.").cats
    nlp.get_pipe("textcat").model.shims[0] = pickle.loads((FIXTURES / "v1" / "han-shim.pickle").read_bytes())
    assert nlp("The parcel is late.").cats == pickle.loads(pickle.dumps(nlp))("The parcel is late.").cats == expected


def unpickle(name, release="v2"):
    return pickle.loads(gzip.decompress((FIXTURES / release / f"{name}.pickle.gz").read_bytes()))


@pytest.mark.parametrize("name", ["han", "multi", "bilstm", "few", "folder"])
def test_the_second_releases_pipelines_and_their_stored_decisions(name):
    nlp, name = (spacy.load(FIXTURES / "v2" / "han"), "han") if name == "folder" else (unpickle(name), name)
    stored = list(DocBin(store_user_data=True).from_disk(FIXTURES / "v2" / f"{name}.spacy").get_docs(nlp.vocab))
    assert any(doc._.decision for doc in stored)
    for doc, now in zip(stored, nlp.pipe(doc.text for doc in stored)):
        np.testing.assert_allclose(*([*scores(d), d._.confidence, *d._.attention] for d in (now, doc)), atol=1e-5)
        assert now._.decision == doc._.decision


def assert_same_docs(nlp, path):
    stored = list(DocBin(store_user_data=True).from_disk(path).get_docs(nlp.vocab))
    inputs = [nlp.make_doc(doc.text) for doc in stored]
    for doc, new in zip(stored, inputs):
        new._.columns = doc._.columns
    for doc, now in zip(stored, nlp.pipe(inputs), strict=True):
        np.testing.assert_allclose(*([*scores(d), d._.confidence, *d._.attention] for d in (now, doc)), atol=1e-5)
        assert now._.decisions == doc._.decisions and [t.text for t in now] == [t.text for t in doc]


@pytest.mark.parametrize("name", ["han", "zh", "few"])
def test_the_third_releases_pipelines_also_once_saved_again(name, tmp_path):
    folder = FIXTURES / "v3"
    nlp = (
        pickle.loads(gzip.decompress((folder / "han.pickle.gz").read_bytes()))
        if name == "han"
        else spacy.load(folder / name)
    )
    nlp.to_disk(tmp_path)
    for own in nlp, spacy.load(tmp_path):
        assert_same_docs(own, folder / f"{name}.spacy")


@pytest.mark.parametrize("name", ["run", "run-paper"])
def test_the_third_releases_runs_end_with_the_model_that_it_would_have_made(name, tmp_path):
    shutil.copytree(FIXTURES / "v3" / name, tmp_path / name)
    nlp = spacy_han.train(None, out=tmp_path / name, resume=True)
    assert nlp.meta["performance"]["method"] == ("dev" if name == "run-paper" else "cross-validation")
    assert_same_docs(nlp, FIXTURES / "v3" / f"{name}.spacy")


@pytest.mark.parametrize("name", ["columns", "zh", "few", "transformer"])
def test_the_fourth_releases_pipelines_also_once_saved_again(name, tmp_path):
    nlp = spacy.load(FIXTURES / "v4" / name)
    nlp.to_disk(tmp_path)
    for loaded in nlp, spacy.load(tmp_path):
        assert_same_docs(loaded, FIXTURES / "v4" / f"{name}.spacy")


def test_the_fourth_releases_pickled_pipeline():
    assert_same_docs(unpickle("columns", "v4"), FIXTURES / "v4" / "columns.spacy")


def test_the_fourth_releases_run_with_dates_and_groups_ends_with_the_model_that_it_would_have_made(tmp_path):
    shutil.copytree(FIXTURES / "v4" / "run", tmp_path / "run")
    assert_same_docs(spacy_han.train(None, out=tmp_path / "run", resume=True), FIXTURES / "v4" / "run.spacy")


def test_the_fourth_releases_graph_with_columns(tmp_path):
    (tmp_path / "old.onnx").write_bytes(gzip.decompress((FIXTURES / "v4" / "columns.onnx.gz").read_bytes()))
    spacy_han.export(FIXTURES / "v4" / "columns", tmp_path / "new.onnx")
    stored = list(DocBin(store_user_data=True).from_disk(FIXTURES / "v4" / "columns.spacy").get_docs(Vocab()))
    empty = dict.fromkeys(stored[0]._.columns)
    rows = [{"text": doc.text} | (doc._.columns or empty) for doc in stored]
    for age in "old", "new":
        predicted = [list(row["cats"].values()) for row in spacy_han.predict(tmp_path / f"{age}.onnx", rows)]
        np.testing.assert_allclose(predicted, [scores(doc) for doc in stored], atol=1e-4)


def test_a_config_that_leaves_the_reading_settings_open_keeps_a_saved_models(tmp_path):
    old, text = spacy.load(FIXTURES / "v1" / "han"), "late \n parcel" + "😀" * 20
    old.to_disk(tmp_path)
    for nlp in old, spacy.load(tmp_path), pickle.loads(pickle.dumps(old)):
        assert module_of(nlp).settings.switches() == {
            "text_rules": 1,
            "own_tokens": False,
            "skip_whitespace": False,
            "fold_unicode": False,
        }
        assert len(nlp(text)) == 4 and nlp(text).cats == old(text).cats
    new = spacy.util.load_model_from_config(
        spacy.util.load_config(FIXTURES / "v1" / "han" / "config.cfg"), auto_fill=True
    )
    assert all(find_classifier(new).shim.settings.switches().values()) and len(new.make_doc(text)) == 23


@pytest.mark.parametrize("release", ["v2", "v4"])
def test_a_pickled_estimator(release):
    estimator, expected = unpickle("estimator", release)
    np.testing.assert_allclose(estimator.predict_proba(["a superb film", "an awful night"]), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:There are only")
def test_a_teachers_kept_answers_and_its_students_checkpoint(tmp_path, monkeypatch):
    tmp_path = shutil.copytree(FIXTURES / "v2" / "run", tmp_path / "run")
    monkeypatch.setattr(PipelineTeacher, "replies", lambda self, records: (1 / 0 for _ in records))
    texts = [text for text, _ in make_rows("en", 40, seed=3)]
    student = spacy_han.distill(FIXTURES / "v2" / "han", texts, out=tmp_path, extra_text=0, resume=True)
    assert student.meta["performance"]["held_out_texts"] == 2


def test_the_third_releases_rules_decisions_and_graph(tmp_path):
    nlp = spacy.load(FIXTURES / "v3" / "tree")
    stored = list(DocBin(store_user_data=True).from_disk(FIXTURES / "v3" / "tree.spacy").get_docs(nlp.vocab))
    assert [doc._.decision for doc in stored] == ["bill > refund", "bill", None]
    spacy_han.export(nlp, tmp_path / "new.onnx")
    (tmp_path / "old.onnx").write_bytes(gzip.decompress((FIXTURES / "v3" / "tree.onnx.gz").read_bytes()))
    old, new = (run_session(open_session(tmp_path / f"{age}.onnx"), [d.text for d in stored]) for age in ("old", "new"))
    for name in old.keys() - {"labels"}:
        np.testing.assert_allclose(new[name], old[name], atol=1e-4)
    for doc, now in zip(stored, nlp.pipe(doc.text for doc in stored)):
        np.testing.assert_allclose(*([*scores(d), d._.confidence, *d._.attention] for d in (now, doc)), atol=1e-5)
        assert now._.decisions == doc._.decisions


@pytest.mark.parametrize(
    "release, model, text, label",
    [("v3", "tree", "the money was back.", "bill > refund"), ("v4", "few", "the film was superb.", "pos")],
)
def test_answers_kept_in_a_database(release, model, text, label, tmp_path, monkeypatch):
    shutil.copy(FIXTURES / release / "teacher-answers.sqlite", tmp_path)
    monkeypatch.setattr(PipelineTeacher, "replies", lambda self, records: (1 / 0 for _ in records))
    records = Data([text], ReadOptions(), labelled=False)
    teacher = make_teacher(FIXTURES / release / model, None, Workers())
    with open_store(tmp_path / "student", teacher, resume=False) as store:
        answers = Answers(teacher, store)
        answers.ask(lambda: records, "")
        assert true_labels(answers.cats(*records)) == [label]


def test_docbins():
    examples = list(DocBinCorpus(FIXTURES / "v1" / "given.spacy")(spacy.blank("en")))
    assert [len(list(example.predicted.sents)) for example in examples] == [3, 2, 1]
    assert examples[0].reference.cats == {"1": 0, "6": 0, "10": 1}


def test_checkpoints(tmp_path, monkeypatch, evaluations):
    shutil.copytree(FIXTURES / "v1" / "run", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    han("train", "unused.csv", ".", "--resume")
    assert evaluations[0][0] == 8


def test_newer_formats_are_refused(monkeypatch):
    monkeypatch.setattr(saving, "FORMAT", 0)
    monkeypatch.setattr(docbins, "FORMAT", 0)
    with pytest.raises(HanError, match="format 1.*Upgrade"):
        spacy.load(FIXTURES / "v1" / "han")
    with pytest.raises(HanError, match="newer"):
        docbins.load_docbin(FIXTURES / "v1" / "given.spacy")
