"""What one command leaves, the next one reads rightly."""

import csv
import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import spacy
from helpers import FAST, FOLDED, make_rows, scores

from spacy_han import HanError, distill, evaluate, explain, predict, suggest, train
from spacy_han.api.options import read_options
from spacy_han.io.data import Data
from spacy_han.teachers.answers import Answers
from spacy_han.training import loop

pytestmark = pytest.mark.filterwarnings("ignore:There are only")

ROWS = [(text, labels[0]) for text, labels in make_rows("en", 60)]
CODED = [(text, int(label == "pos")) for text, label in ROWS]
TEXTS = [text for text, _ in make_rows("en", 160)[60:]]
STARS = {0: "1", 1: "2"}


@pytest.fixture(scope="module")
def coded():
    return train(CODED, label_names=STARS, dev=0.2, overrides=FAST)


def labelled(paths, **options):
    return [(record.text, record.labels) for record in Data(paths, read_options(**options), labelled=True)]


def test_later_models_remember_how_labels_are_read(coded):
    for nlp in coded, train(CODED, from_=coded, overrides=FAST), distill(coded, TEXTS, labelled=CODED, overrides=FAST):
        assert nlp.get_pipe("textcat").labels == ("1", "2") and evaluate(nlp, CODED).accuracy > 0.6


def test_going_on_stores_no_new_text_and_leaves_the_base_alone(coded, tmp_path):
    before = set(coded.vocab.strings)
    train([("mail jane@example.com, Zebulon", "new"), *CODED[:5]], from_=coded, out=tmp_path, overrides=FAST)
    stored = (tmp_path / "model-best" / "vocab" / "strings.json").read_text()
    assert set(coded.vocab.strings) == before and "jane" not in stored and "ebulon" not in stored


@pytest.mark.parametrize("continues", [False, True])
def test_a_small_corpus_resumes_to_the_same_model(continues, coded, tmp_path, monkeypatch):
    settings = {"overrides": FOLDED, "from_": coded if continues else None}
    whole, save = train(ROWS, **settings), loop.save_checkpoint
    assert whole.meta["performance"].get("method") == (None if continues else "cross-validation")

    def save_and_die(*args):
        save(*args)
        if args[-1].steps:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "save_checkpoint", save_and_die)
        train(ROWS, out=tmp_path, **settings)
    with pytest.warns(match="keeps the precision"):
        resumed = train(ROWS, out=tmp_path, resume=True, precision=0.9)
    assert scores(resumed(TEXTS[0])) == pytest.approx(scores(whole(TEXTS[0])), abs=1e-5)


def test_a_killed_new_distillation_does_not_resume_the_old_student(coded, tmp_path, monkeypatch):
    distill(coded, TEXTS, out=tmp_path, overrides=FAST)
    other = train(ROWS, dev=0, overrides=FAST)

    def die(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Answers, "ask", die)
        distill(other, TEXTS, out=tmp_path, force=True)
    assert set(distill(other, TEXTS, out=tmp_path, resume=True, overrides=FAST)("a").cats) == {"neg", "pos"}


@pytest.mark.parametrize(
    ("header", "options"),
    [("", {"no_header": True, "text_column": 1, "label_column": 2}), ("msg,label\n", {"text_column": "msg"})],
)
def test_suggestions_go_back_beside_any_first_file(header, options, tmp_path):
    first, more = tmp_path / "first.csv", tmp_path / "more.csv"
    first.write_text(header + "".join(f'"{text}",{label}\n' for text, label in ROWS), "utf-16")
    options |= {"encoding": "utf-16"}
    nlp = train(first, dev=0, overrides=FAST, **options)
    suggest(nlp, predict(nlp, ["@ann it was superb"]), output=more, n=1)
    names, row = csv.reader(more.read_text().splitlines())
    with more.open("w", newline="") as file:
        csv.writer(file).writerows([names, [*row[:-1], "typed"]])
    assert labelled([first, more], **options)[-1] == ("@ann it was superb", {"typed": 1})


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_predictions_as_labels(name, tickets, tmp_path):
    rows = [{"text": "- so what", "label": "mine"}]
    predict(tickets / "model-best", rows, output=tmp_path / name, top=1)
    assert labelled(tmp_path / name) == [("- so what", {"mine": 1})]
    ((_, labels),) = labelled(tmp_path / name, label_column=["cats"])
    assert "mine" not in labels


def test_explain_takes_the_folder_that_train_leaves(tickets):
    assert explain(tickets / "model-best", "The parcel is late.").label == "delivery"


def test_predictions_that_someone_has_added_to_are_kept(coded, tmp_path):
    (tmp_path / "a.csv").write_text("text,predicted,cats,mine\na,b,{},c\n")
    with pytest.raises(HanError, match="force"):
        predict(coded, ["a"], output=tmp_path / "a.csv")


def test_parquet_keeps_its_types(tickets, tmp_path):
    table = pa.table(
        {
            "text": ["late"],
            "small": pa.array([0.1], pa.float32()),
            "large": pa.array([2**64 - 1], pa.uint64()),
            "map": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
            "days": pa.array([[(datetime.date(2020, 1, 1), 1)]], pa.map_(pa.date32(), pa.int8())),
            "far": pa.array([3_000_000], pa.date32()),
        }
    )
    pq.write_table(table, tmp_path / "a.parquet")
    for name in "b.parquet", "b.jsonl", "b.csv":
        predict(spacy.load(tickets / "model-best"), tmp_path / "a.parquet", output=tmp_path / name)
    assert pq.read_table(tmp_path / "b.parquet").select(table.column_names) == pq.read_table(tmp_path / "a.parquet")
