"""`spacy_han.train`, `evaluate` and `predict`."""

import csv
import gc
import inspect
import pkgutil
import random
import subprocess
import sys
import tempfile
import warnings
from types import SimpleNamespace

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import spacy
import srsly
import torch
import typer
from helpers import FAST, QUICK, SAMPLES, han, weights_of
from spacy.language import Language

import spacy_han
from spacy_han import HanError, evaluate, predict, train
from spacy_han.cli import app
from spacy_han.model.classifier import Classifier

TICKETS = SAMPLES / "tickets.csv"
FRAME = pd.read_csv(TICKETS)
ROWS = FRAME.to_dict("records")
KINDS = {
    "path": lambda: str(TICKETS),
    "paths": lambda: [TICKETS],
    "pandas": lambda: FRAME,
    "categorical": lambda: FRAME.astype({"label": "category"}).set_index("id"),
    "polars": lambda: pl.DataFrame(ROWS),
    "arrow": lambda: pa.Table.from_pylist(ROWS),
    "dataset": lambda: datasets.Dataset.from_list(ROWS).class_encode_column("label"),
    "dicts": lambda: ROWS,
    "columns": lambda: FRAME.to_dict("list"),
    "pairs": lambda: list(zip(FRAME.text, FRAME.label)),
    "generator": lambda: ((row["text"], {"cats": {row["label"]: 1}}) for row in ROWS),
}


@pytest.fixture(scope="module")
def nlp(tickets):
    return spacy.load(tickets / "model-best")


def figures(model, data, **keywords):
    return evaluate(model, data, **keywords).to_dict() | {"data": None}


@pytest.mark.parametrize("kind", list(KINDS))
def test_every_kind_of_data_gives_the_commands_model(kind, nlp):
    torch.testing.assert_close(weights_of(train(KINDS[kind](), overrides=FAST)), weights_of(nlp), atol=0, rtol=0)
    assert figures(nlp, KINDS[kind]()) == figures(nlp, TICKETS)


def test_a_call_leaves_no_trace(tmp_path, monkeypatch, capfd):
    def state():
        generators = random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().tolist()
        return generators, torch.get_num_threads(), csv.field_size_limit(), torch.is_grad_enabled()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = state()
    nlp = train(TICKETS, overrides=FAST, progress=False)
    evaluate(nlp, TICKETS, progress=False).to_html()
    predict(nlp, TICKETS, progress=False)
    with pytest.raises(HanError):
        train(TICKETS, overrides=FAST | {"training.optimizer.learn_rate": 1e30}, progress=False)
    assert state() == before and not list(tmp_path.iterdir()) and capfd.readouterr() == ("", "")
    assert str(tmp_path) not in nlp.config.to_str() and nlp.meta["performance"]["accuracy"] > 0.8


def test_no_pipeline_outlives_its_training():
    def alive():
        gc.collect()
        return sum(issubclass(type(one), Language | Classifier) for one in gc.get_objects())

    before = alive()
    train(ROWS, overrides=FAST)
    assert alive() <= before


def test_predict_gives_back_the_kind_that_it_got(nlp):
    texts = ["The parcel is late.", None, "The app crashes."]
    frame = pd.DataFrame({"text": texts, "cats": 1, 7: pd.Timestamp(1)}, index=["x", "y", "x"])
    found = predict(nlp, frame)
    assert list(found) == ["text", "input_cats", 7, "predicted", "cats"] and list(frame) == ["text", "cats", 7]
    assert found.index.equals(frame.index) and found[7].equals(frame[7])
    assert found.predicted.fillna("").tolist() == ["delivery", "", "technical"]
    assert predict(nlp, pl.DataFrame({"text": texts}))["predicted"].to_list() == ["delivery", None, "technical"]
    for data in texts, iter(texts), np.array(texts), pd.Series(texts), pa.table({"text": texts}):
        rows = predict(nlp, data)
        assert [row["cats"] for row in rows] == found.cats.tolist() and rows[0]["text"] == texts[0]


@pytest.mark.slow
def test_a_loaded_pipeline_predicts_in_several_processes(nlp):
    assert [row["predicted"] for row in predict(nlp, ROWS, n_process=2)] == predict(nlp, FRAME).predicted.tolist()


ODD_SPACES = ["The parcel\xa0is late.", " The parcel is late.", "The parcel\r\nis late.", "The parcel is late.  "]


def test_predict_scores_the_text_as_it_is(nlp, tmp_path):
    srsly.write_jsonl(tmp_path / "a.jsonl", [{"text": text} for text in ODD_SPACES])
    for model in nlp, spacy.load(SAMPLES.parent.parent / "tests" / "fixtures" / "v1" / "han"):
        for text, row in zip(ODD_SPACES, predict(model, tmp_path / "a.jsonl"), strict=True):
            assert row["cats"] == pytest.approx(model(text).cats, abs=1e-6)


@pytest.mark.parametrize("text", ODD_SPACES)
def test_the_shipped_model_passes_over_whitespace(text, nlp):
    assert nlp(text).cats == pytest.approx(nlp("The parcel is late.").cats, abs=1e-6)
    assert [token._.attention for token in nlp(text) if token.is_space] == [0]
    assert len(spacy_han.explain(nlp, text).token_scores) == 6


@pytest.mark.parametrize(
    "data, keywords, message",
    [
        (FRAME.rename(columns={"text": "words"}), {}, "the DataFrame.*'words'.*`text_column=`"),
        (FRAME.assign(label=[{"a": 2}] * 90).set_index(FRAME.index + 100), {}, "DataFrame, row 100: .*0 to 1"),
        (["The parcel is late", "The app crashes"], {}, r"\(text, label\) pairs"),
        ([("a", "x"), ("b", "y", "z")], {}, "list, row 1"),
        ([], {}, "no rows"),
        (7, {}, "Give a path"),
        (ROWS[0], {}, "put the dict in a list"),
        (ROWS, {"dev": 3}, "`dev=3` is not a share"),
        (ROWS, {"resume": True}, "`out=`"),
        (ROWS, {"overrides": {"training.nonsense.x": 1}}, "nonsense"),
        (ROWS, {"overrides": {"components.textcat.model.cell": "rnn"}}, "'cell'"),
    ],
)
def test_bad_input_is_worded_for_python(data, keywords, message):
    with pytest.raises(HanError, match=message) as caught:
        train(data, **keywords)
    assert " --" not in str(caught.value)


def test_skipped_rows_are_a_warning_at_the_callers_line(nlp):
    with warnings.catch_warnings(record=True, action="always") as caught:
        evaluate(nlp, FRAME.assign(label=FRAME.label.where(FRAME.index != 4)))
    assert [(one.filename, str(one.message)) for one in caught] == [
        (__file__, "Skipped in the DataFrame, no label: 1 (row 4)")
    ]


def test_a_report_shows_itself_and_where_its_mistakes_are(nlp):
    report = evaluate(nlp, [("The parcel is late.", "delivery"), ("The app crashes.", "billing")])
    assert (report.accuracy, report.micro_f1) == (0.5, 0.5) and report.macro_f1 == pytest.approx(1 / 3)
    assert "Accuracy 50.00%" in str(report) and "the list, row 1" in report._repr_html_()


def test_a_dataset_with_parts_keeps_them(nlp):
    parts = {"train": ROWS[:60], "validation": ROWS[60:80], "test": ROWS[80:]}
    data = datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in parts.items()})
    assert evaluate(nlp, data).to_dict()["documents"] == 10


def test_a_model_remembers_how_its_data_was_read(tmp_path):
    rows = [(row["text"] + " é", "|".join(row["labels"])) for row in srsly.read_jsonl(SAMPLES / "tickets-multi.jsonl")]
    frame = pd.DataFrame(rows, columns=["Verbatim", "Team"]).assign(text="decoy", label="decoy")
    frame.to_csv(tmp_path / "old.csv", encoding="cp1252")
    frame.to_csv(tmp_path / "new.csv")
    reading = {"text_column": "Verbatim", "label_column": "Team", "label_separator": "|", "encoding": "cp1252"}
    flags = [part for name, value in reading.items() for part in ("--" + name.replace("_", "-"), value)]
    han("train", tmp_path / "old.csv", tmp_path / "out", *flags, *QUICK)
    model = tmp_path / "out" / "model-best"
    expected = figures(model, tmp_path / "old.csv", **reading)
    assert len(expected["labels"]) == 3 and not expected["unseen_labels"]
    for data in tmp_path / "old.csv", tmp_path / "new.csv", frame, rows:
        assert figures(model, data) == expected


def test_a_model_remembers_its_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        FRAME[:5].to_excel(book, sheet_name="Draft")
        FRAME.to_excel(book, sheet_name="Final")
    assert len(predict(train(tmp_path / "a.xlsx", sheet="Final", overrides=FAST), tmp_path / "a.xlsx")) == 90


@pytest.mark.parametrize("name", ["train", "evaluate", "predict", "distill", "audit", "suggest"])
def test_each_flag_reaches_its_keyword(name, monkeypatch):
    function, command, given = getattr(spacy_han, name), typer.main.get_command(app).commands[name], {}
    options = {one.name for one in command.params if one.param_type_name == "option"}
    monkeypatch.setattr(
        f"{function.__module__}.{name}", lambda *_, **keywords: given.update(keywords) or SimpleNamespace(passed=True)
    )
    han(name, *["a", "b", "c"])
    assert options <= set(given) <= set(inspect.signature(function).parameters)


def test_no_module_hides_a_function():
    modules = {one.name.rpartition(".")[2] for one in pkgutil.walk_packages(spacy_han.__path__, "spacy_han.")}
    assert "errors" in modules and not modules & set(spacy_han.__all__)


@pytest.mark.slow
def test_the_optional_libraries_stay_optional():
    code = f"""import sys
sys.modules.update(dict.fromkeys(["pandas", "polars", "datasets", "sklearn"]))
import spacy_han
print(len(spacy_han.predict(spacy_han.train({str(TICKETS)!r}, overrides={FAST!r}), ["a", "b"])))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2\n"
