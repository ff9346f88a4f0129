"""What the commands print."""

import os
import re

import numba
import numpy as np
import pytest
import spacy
import srsly
from helpers import FAST, QUICK, SAMPLES, han, make_rows
from rich.cells import cell_len

import spacy_han
from spacy_han.cli import _load_commands
from spacy_han.cli.console import on_console
from spacy_han.errors import HanWarning
from spacy_han.io.options import ReadOptions
from spacy_han.report.terminal import format_table
from spacy_han.training.better_config import suggest_config
from spacy_han.training.corpus import read_corpus
from spacy_han.training.language import fit_language
from spacy_han.training.recipes import load_config, make_recipe

TICKETS = SAMPLES / "tickets.csv"
CHINESE = ["物流很快，包装也很好。", "iPhone 15 的电池不耐用", "太差了"]


def test_train_ends_with_its_figure_the_model_and_the_next_command(tmp_path):
    output = han("train", SAMPLES / "support.csv", tmp_path / "my model", *QUICK)
    ending = output[output.index("Accuracy") :].splitlines()
    assert len(ending) <= 7
    assert re.search(r"--config few is likely to be more accurate.* in about \d+ seconds", "\n".join(ending))
    assert ending[-2] == f"The model is in {tmp_path}/my model/model-best"
    assert f"spacy han predict '{tmp_path}/my model/model-best' " in ending[-1]
    assert not re.search("digest|step|Duplicates|Micro F1", output.replace(str(tmp_path), ""))
    metrics = srsly.read_json(tmp_path / "my model" / "dev-metrics.json")
    assert metrics["duplicates"] == {"repeats": 0, "conflicts": 0} and metrics["steps"] == 31
    assert metrics["model"]["trained"]["data_digest"] and metrics["micro_f1"] == pytest.approx(metrics["accuracy"])


@pytest.mark.parametrize(
    "rows, words, labels, expected",
    [(300, 10, 2, "few"), (4000, 10, 2, "han-trf"), (4000, 10, 100, None), (4000, 200, 2, None)],
)
def test_which_config_is_suggested(rows, words, labels, expected, tmp_path):
    pairs = [(f"text {i} " + "word " * words, f"label {i % labels}") for i in range(rows)]
    with read_corpus(pairs, {}, ReadOptions(), beside=tmp_path) as corpus:
        advice = suggest_config(make_recipe(None, None), corpus)
    assert (advice and re.search("config='(.*?)'", advice)[1]) == expected


def test_chinese_text_is_trained_as_chinese(tmp_path):
    output = han("train", SAMPLES / "reviews-zh.csv", tmp_path)
    assert "trained as Chinese" in output and "Warning" not in output
    nlp = spacy.load(tmp_path / "model-best")
    assert [token.text for token in nlp("很好用")] == ["很", "好", "用"]
    assert nlp.config["components"]["textcat"]["model"]["@architectures"] == "spacy-han.BiLSTMAttention.v1"


@pytest.mark.parametrize(
    "choices",
    [{"lang": "en"}, {"overrides": {"nlp.lang": "en"}}, {"config": load_config("han", None, {})}],
    ids=["flag", "override", "config"],
)
def test_a_language_that_was_given_stands(choices):
    with pytest.warns(HanWarning, match="looks Chinese"):
        assert fit_language(make_recipe(**{"config": None, "lang": None} | choices), CHINESE).lang == "en"


@pytest.mark.filterwarnings("ignore::spacy_han.errors.HanWarning")
@pytest.mark.parametrize(
    "texts, lang",
    [
        (CHINESE, "zh"),
        (["配送がとても早かったです。"] * 3, "en"),
        (["We ate 饺子 in town.", "Late.", "很好" * 200], "en"),
    ],
)
def test_only_plain_chinese_changes_the_language(texts, lang):
    recipe = fit_language(make_recipe(None, None, seed=7), texts)
    assert (recipe.lang, recipe.seed) == (lang, 7)


def test_tables_line_up_with_wide_characters():
    rows = [["体育", 1], ["ok", 22], ["cafe\u0301 😀", 333], ["长" * 80, 4], ["two\nlines", 5]]
    lines = format_table(["label", "数量"], rows).splitlines()
    assert len(lines) == 7 and len(set(map(cell_len, lines))) == 1
    assert lines[2] == "体育" + " " * 62 + "1"


def test_a_comparison_starts_with_its_verdict(tickets, trained):
    model = tickets / "model-best"
    assert (
        han("evaluate", model, TICKETS, "--against", model)
        .split("\n\n")[0]
        .splitlines()[-1]
        .startswith("The difference is within the noise")
    )


def test_a_model_that_decides_nothing_is_not_called_better():
    rows = [(text, label) for text, (label,) in make_rows("en", 200)]
    with pytest.warns(HanWarning, match="abstains from every decision"):
        silent = spacy_han.train(rows[:40], precision=0.999)
    wrong = spacy_han.train([(text, "pos" if label == "neg" else "neg") for text, label in rows[:40]])
    report = spacy_han.evaluate(silent, rows[40:], against=wrong)
    assert report.to_dict()["against"]["verdict"] == "better"
    assert str(report).startswith("This model decides nothing") and "This model is better" not in str(report)


@pytest.mark.parametrize("command", list(_load_commands()))
def test_help_shows_no_python_types(command):
    assert not re.search(r"<(bool|str|int|float|path|list)", han(command, "--help"))


def test_help_groups_the_flags_and_gives_whole_summaries():
    assert re.findall(r"^(\w[\w ]*):$", han("train", "--help"), re.MULTILINE) == [
        *["Arguments", "Model", "Measuring", "Decisions", "Columns", "File format", "Running"]
    ]
    assert "..." not in han("--help").partition("Commands")[2]


@pytest.mark.parametrize("command", ["train", "predict", "export", "calibrate"])
def test_a_read_only_folder(command, tickets, tmp_path, monkeypatch):
    model, closed = tickets / "model-best", tickets if command == "calibrate" else tmp_path
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode, **more: path != closed and access(path, mode, **more))
    arguments = {
        "train": [TICKETS, tmp_path / "new" / "out"],
        "predict": [model, TICKETS, tmp_path / "out.csv"],
        "export": [model, tmp_path / "model.onnx"],
        "calibrate": [model, "--precision", 0.6],
    }
    assert f"The folder {closed} is read-only" in han(command, *arguments[command], fails=True)
    assert not any(tmp_path.iterdir())


def test_numpys_numbers_in_overrides():
    overrides = {"training.max_steps": np.int64(3), "training.dropout": np.float32(0.5), "system.seed": np.uint8(2)}
    training = make_recipe(None, None, overrides=FAST | overrides).config.interpolate()["training"]
    assert (training["max_steps"], training["dropout"], training["seed"]) == (3, 0.5, 2)


def test_compiling_is_announced_once(capsys):
    on_console(lambda: [numba.njit(lambda: 1)(), numba.njit(lambda: 2)()])()
    assert capsys.readouterr().err.count("Compiling") == 1
    on_console(lambda: None)()
    assert not capsys.readouterr().err
