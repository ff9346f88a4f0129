"""`predict` gives back what it got, and no command destroys a file."""

import csv
import datetime
import json
import os
import shutil

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import spacy
import srsly
from helpers import INPUTS, SAMPLES, han
from hypothesis import given, settings
from hypothesis import strategies as st
from spacy.tokens import DocBin

import spacy_han
from spacy_han import predict
from spacy_han._util.files import locked
from spacy_han.errors import HanError
from spacy_han.io.outputs import Outputs, holding_claims

FILES, TICKETS = INPUTS / "files", SAMPLES / "tickets.csv"


@pytest.fixture(scope="module")
def nlp(tickets):
    return spacy.load(tickets / "model-best")


@pytest.mark.parametrize(
    "name, texts",
    [
        ("predict-blank-answers.csv", ["The parcel is late", "", "I cannot log in", "", "Refund me"]),
        ("predict-header-as-answer.csv", ["The parcel is late", "comment", "I cannot log in"]),
        ("predict-lines.txt", ["The parcel is late", "I cannot log in", "feedback, rating", "Refund me"]),
        ("predict-lines-with-commas.txt", [f"Hello, parcel {i} is late" for i in range(8)]),
    ],
)
def test_every_row_comes_back(name, texts, nlp):
    assert [next(iter(row.values())) for row in predict(nlp, FILES / name)] == texts


def test_columns_with_like_names(nlp):
    row = predict(nlp, FILES / "predict-like-headers.csv")[0]
    assert list(row.items())[:3] == [("x", "A"), ("x (3)", "B"), ("x (2)", "C")]


def write(path, rows):
    if path.suffix in (".csv", ".tsv"):
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="," if path.suffix == ".csv" else "\t").writerows(
                [rows[0], *map(dict.values, rows)]
            )
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows[0], *map(dict.values, rows):
            book.active.append(list(row))
        book.save(path)
    else:
        writers = {".jsonl": srsly.write_jsonl, ".json": srsly.write_json}
        writers.get(path.suffix, lambda path, rows: pq.write_table(pa.Table.from_pylist(rows), path))(path, rows)


def read(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix == ".jsonl":
            return list(map(json.loads, file))
        return list(csv.DictReader(file, delimiter="," if path.suffix == ".csv" else "\t"))


# A cell that starts with a tab or a line break gains an apostrophe in CSV, as a formula does.
CELLS = st.sampled_from(["", "text", "note"]) | st.text('ab ,;"\n\t|好', max_size=8).map(lambda text: f" x{text}")


@pytest.mark.parametrize("target", [".jsonl", ".csv", ".tsv", ".parquet"])
@pytest.mark.parametrize("source", [".jsonl", ".json", ".csv", ".tsv", ".parquet", ".xlsx"])
@settings(max_examples=12)
@given(cells=st.lists(st.tuples(CELLS, CELLS), max_size=5), alone=st.booleans())
def test_any_rows_survive_every_pair_of_formats(source, target, cells, alone, nlp, tmp_path_factory):
    rows = [{"text": text} | ({} if alone else {"note": note}) for text, note in [*cells, ("last", "row")]]
    folder = tmp_path_factory.mktemp("pair")
    write(folder / f"in{source}", rows)
    predict(nlp, folder / f"in{source}", output=folder / f"out{target}")
    assert [{name: row[name] for name in rows[0]} for row in read(folder / f"out{target}")] == rows


def test_a_blank_cell_leaves_a_workbooks_numbers_as_numbers(nlp, tmp_path):
    write(
        tmp_path / "a.xlsx", [{"text": "a", "amount": 12.5, "note": None}, {"text": "b", "amount": None, "note": "x"}]
    )
    predict(nlp, tmp_path / "a.xlsx", output=tmp_path / "a.parquet")
    assert [(row["amount"], row["note"]) for row in read(tmp_path / "a.parquet")] == [(12.5, ""), (None, "x")]


def test_crlf_inside_a_cell_is_kept(nlp, tmp_path):
    write(tmp_path / "a.csv", [{"text": " late\r\nparcel "}])
    assert predict(nlp, tmp_path / "a.csv")[0]["text"] == " late\r\nparcel "


@pytest.mark.parametrize("target", [".jsonl", ".csv", ".parquet"])
def test_times_keep_every_digit(target, nlp, tmp_path):
    stamps = pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns"))
    pq.write_table(pa.table({"text": ["a", "b"], "when": stamps}), tmp_path / "a.parquet")
    times = [datetime.datetime(2024, 5, 1), datetime.datetime(2024, 5, 1, 9, 30, 15)]
    write(tmp_path / "b.xlsx", [{"text": "a", "when": when, "clock": when.time()} for when in times])
    for name in "a.parquet", "b.xlsx":
        predict(nlp, tmp_path / name, output=tmp_path / f"{name}{target}")
    if target == ".parquet":
        assert pq.read_table(tmp_path / "a.parquet.parquet")["when"].combine_chunks() == stamps
    else:
        assert read(tmp_path / f"a.parquet{target}")[0]["when"] == "2023-11-14 22:13:20.123456789"
    last = read(tmp_path / f"b.xlsx{target}")[1]
    assert (str(last["when"]), str(last["clock"])) == ("2024-05-01 09:30:15", "09:30:15")


def test_no_command_replaces_other_data_unasked(tickets, tmp_path):
    model, mine = tickets / "model-best", shutil.copy(TICKETS, tmp_path / "mine.csv")
    for command in (
        ["predict", model, TICKETS, mine],
        ["suggest", model, TICKETS, mine],
        ["audit", TICKETS, mine],
        ["evaluate", model, TICKETS, "--output", mine],
        ["explain", model, "late", "--html", mine],
    ):
        assert "--force" in han(*command, fails=True) and mine.read_bytes() == TICKETS.read_bytes()
    DocBin(docs=[spacy.blank("en")("mine")]).to_disk(tmp_path / "test.spacy")
    assert "--force" in han("convert", TICKETS, tmp_path, "--test", 0, fails=True)


def test_an_earlier_output_is_replaced_unless_it_is_read_only_or_in_use(tickets, tmp_path):
    model, out = tickets / "model-best", tmp_path / "out.csv"
    out.touch()
    for _ in range(2):
        han("predict", model, TICKETS, out)
        han("evaluate", model, TICKETS, "--output", tmp_path / "m.json", "--html", tmp_path / "m.html")
    with locked(out, ""):
        assert "Another process" in han("predict", model, TICKETS, out, fails=True)
    out.chmod(0o444)
    assert "read-only" in han("predict", model, TICKETS, out, fails=True)
    assert "Wrote 90" in han("predict", model, TICKETS, out, "--force")


def test_one_commands_output_is_safe_from_another_and_known_wherever_it_moves(tickets, tmp_path, monkeypatch):
    monkeypatch.setattr("os.utime", lambda *_, **__: 1 / 0)  # As on a share that refuses it.
    model, out = tickets / "model-best", tmp_path / "here" / "out.csv"
    han("predict", model, TICKETS, out)
    assert "output of `predict`" in han("suggest", model, TICKETS, out, fails=True)
    with pytest.raises(HanError, match="output of `predict`"):
        spacy_han.label(["a"], teacher=lambda texts: ["x"], output=out)
    han("explain", model, "late", "--output", out.with_suffix(".json"))
    assert "output of `explain`" in han("evaluate", model, TICKETS, "--output", out.with_suffix(".json"), fails=True)
    out.parent.rename(tmp_path / "there")
    han("predict", model, TICKETS, tmp_path / "there" / "out.csv")


@pytest.mark.parametrize("command, name", [("convert", "dev.spacy"), ("vectors", "meta.json"), ("export", "")])
def test_an_edited_output_needs_force(command, name, tickets, tmp_path):
    out = tmp_path / "out.onnx"
    arguments = command, tickets / "model-best" if command == "export" else TICKETS, out
    for _ in range(2):
        han(*arguments)
    with (out / name).open("ab") as file:
        file.write(b" ")
    assert "has been edited" in han(*arguments, fails=True)
    han(*arguments, "--force")


@pytest.mark.parametrize(
    "command",
    [["export", "a.onnx"], ["evaluate", TICKETS, "--html", "a.onnx"], ["explain", "late", "--output", "a.onnx"]],
)
def test_an_output_is_locked_from_its_claim_until_its_command_ends(command, tickets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = [command[0], tickets / "model-best", *command[1:], "--force"]
    with holding_claims():
        Outputs("export", force=False).claim(tmp_path / "a.onnx")
        assert "Another process is writing" in han(*command, fails=True)
    han(*command)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".spacy-han", "a.onnx"]


@pytest.mark.parametrize("existed", [False, True])
def test_a_file_that_is_saved_meanwhile_stays_and_the_output_is_kept_beside_it(existed, tmp_path):
    path, outputs = tmp_path / "a.csv", Outputs("predict", force=True)
    if existed:
        path.write_text("old")
    outputs.claim(path)
    path.write_text("someone's work")
    with pytest.raises(HanError, match="saved by something else meanwhile.*a-1.csv"):
        outputs.write_text(path, "ours")
    assert (path.read_text(), (tmp_path / "a-1.csv").read_text()) == ("someone's work", "ours")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_never_replaced(tickets, tmp_path):
    os.mkfifo(tmp_path / "a.csv")
    assert "pipe or a device" in han(
        "predict", tickets / "model-best", TICKETS, tmp_path / "a.csv", "--force", fails=True
    )
    assert (tmp_path / "a.csv").is_fifo()
