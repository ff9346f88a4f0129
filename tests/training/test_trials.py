"""Figures and thresholds for later rows and for unseen groups."""

import logging
import random
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
import spacy
import srsly
from helpers import FAST, FOLDED, QUICK_FOLDED, han, interrupt, weights_of
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import DocBin
from spacy.vocab import Vocab

import spacy_han
from spacy_han.decisions.groups import Design, join_groups
from spacy_han.decisions.splitter import latest_rows
from spacy_han.errors import HanError, HanWarning
from spacy_han.training import run


def filler(rng):
    return " ".join(f"w{rng.randrange(300)}" for _ in range(8))


def dated(count, drifts, months=range(10), seed=0):
    """Where it drifts, half of the texts have a clue that holds for ten days only."""
    rng = random.Random(seed)
    rows = []
    for _ in range(count):
        month = rng.choice(months)
        label = rng.choice("ab")
        days = 30 * month + rng.randrange(30)
        day = date(2024, 1, 1) + timedelta(days)
        news = "".join(random.Random(f"{label}{days // 10}").choices("cdefghijklmnop", k=8))
        clue = news if drifts and rng.random() < 0.5 else f"{label}always"
        rows.append({"text": f"{filler(rng)} {clue} {filler(rng)}", "label": label, "date": day})
    return rows


def by_author(authors, seed=0):
    """An author has one label, and signs each text."""
    rng = random.Random(seed)
    return [
        {"text": f"{filler(rng)} by{author} {filler(rng)}", "label": "ab"[author % 2], "author": f"A{author}"}
        for author in authors
        for _ in range(12)
    ]


@pytest.mark.parametrize("settings", [FOLDED, FAST | {"training.max_steps": 120}], ids=["folds", "dev set"])
def test_drift_sets_the_headline_and_the_threshold(settings):
    nlp = spacy_han.train(dated(900, drifts=True), precision=0.9, overrides=settings)
    reported = nlp.meta["performance"]
    true = spacy_han.evaluate(nlp, dated(600, drifts=True, months=[10, 11], seed=1)).to_dict()
    assert reported["method"] == "later rows" and reported["shuffled_accuracy"] > 0.9
    assert reported["accuracy"] == pytest.approx(true["accuracy"], abs=0.1)
    assert true["precision"] > 0.87 and 0.3 < true["coverage"] < 0.8
    assert spacy_han.evaluate(nlp, dated(200, drifts=True, months=[9], seed=2)).accuracy > 0.9


def test_where_time_changes_nothing_the_model_is_the_one_without_dates():
    rows = dated(300, drifts=False)
    models = [spacy_han.train(rows, precision=0.9, overrides=FOLDED, date_column=name) for name in (None, "none")]
    assert models[0].meta["performance"]["method"] == "cross-validation"
    assert ["later_accuracy" in nlp.meta["performance"] for nlp in models] == [True, False]
    assert models[0].meta["trained"]["rows"] == 300
    first, second = map(weights_of, models)
    assert all((first[name] == second[name]).all() for name in first)
    first, second = (spacy_han.evaluate(nlp, rows).to_dict()["abstention"] for nlp in models)
    assert first == second


def test_a_resumed_run_keeps_its_later_rows(tmp_path, monkeypatch):
    pd.DataFrame(dated(500, drifts=True)).to_csv(tmp_path / "a.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr(run.run_loop.__module__ + ".take_steps", interrupt)
        han("train", tmp_path / "a.csv", tmp_path / "out", *QUICK_FOLDED, "--dev", 0.2, fails=True)
    output = han("train", tmp_path / "out", "--resume")
    assert "The latest rows score" in output
    assert srsly.read_json(tmp_path / "out" / "dev-metrics.json")["data"].endswith("a.csv")


@pytest.mark.parametrize(
    "change, cure",
    [
        (lambda row: {"received": row["date"] + timedelta(3)}, "several columns of dates.*date_column="),
        (lambda row: {"date": f"0{row['date'].day % 9 + 1}/0{row['date'].month % 9 + 1}/2024"}, "year first"),
        (lambda row: {"date": "third quarter"}, "cannot be read as dates"),
    ],
)
def test_unclear_dates_are_named_and_the_file_still_trains(change, cure):
    rows = [row | change(row) for row in dated(120, drifts=False)]
    with pytest.warns(HanWarning, match=cure):
        assert "later_accuracy" not in spacy_han.train(rows, overrides=FAST).meta["performance"]


@pytest.mark.parametrize(
    "keywords, cause",
    [
        ({"date_column": "day"}, "No single column.*'date'"),
        ({"date_column": "shop"}, "cannot be read as dates"),
        ({"group_column": "label"}, "holds the text or the labels"),
        ({"group_column": "shop"}, "only 1 different"),
    ],
)
def test_a_wrong_column(keywords, cause):
    with pytest.raises(HanError, match=cause):
        spacy_han.train([row | {"shop": "north"} for row in dated(40, drifts=False)], **keywords)


@pytest.mark.parametrize("settings", [FOLDED, FAST | {"training.max_steps": 120}], ids=["folds", "dev set"])
def test_unseen_groups(settings):
    with pytest.warns(HanWarning, match="abstains from every decision"):
        nlp = spacy_han.train(by_author(range(40)), group_column="Author", precision=0.8, overrides=settings)
    reported = nlp.meta["performance"]
    assert reported["method"] == "unseen groups"
    shuffled = spacy_han.train(by_author(range(40)), overrides=settings).meta["performance"]
    assert reported["accuracy"] < 0.65 < 0.75 < shuffled["accuracy"]


@pytest.mark.parametrize("is_telling", [True, False])
def test_the_hint_at_a_column_of_groups(is_telling, caplog):
    rows = by_author(range(20)) if is_telling else dated(240, drifts=False)
    rows = [{"author": f"A{i % 20}"} | row for i, row in enumerate(rows)]
    with caplog.at_level(logging.INFO, "spacy_han"):
        spacy_han.train(rows, overrides=FAST, date_column="none")
    assert ("group_column='author'" in caplog.text) == is_telling


def converted(tmp_path, rows, *flags):
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    han("convert", tmp_path / "a.csv", tmp_path, *flags)
    by_text = {row["text"]: row for row in rows}
    parts = (DocBin().from_disk(tmp_path / f"{part}.spacy").get_docs(Vocab()) for part in ("train", "dev", "test"))
    return [[by_text[doc.text] for doc in docs] for docs in parts]


def test_convert_holds_out_the_latest_rows_but_no_copy_of_an_early_one(tmp_path):
    rows = dated(300, drifts=False)
    early = min(rows, key=lambda row: row["date"])
    copy = early | {"text": f"Re: {early['text']}", "date": date(2030, 1, 1)}
    train, dev, test = converted(tmp_path, [*rows, copy])
    train.remove(copy)
    for before, after in (train, dev), (dev, test):
        assert max(row["date"] for row in before) < min(row["date"] for row in after)
    assert 25 <= len(test) <= 35


def test_convert_keeps_groups_whole_and_calibrate_knows_them(tmp_path, tickets):
    parts = converted(tmp_path, by_author(range(40)), "--group-column", "author")
    assert sum(len({row["author"] for row in part}) for part in parts) == 40 and all(parts)
    spacy_han.train(tmp_path / "train.spacy", out=tmp_path / "out", overrides=FAST)
    han("calibrate", tmp_path / "out" / "model-best", tmp_path / "dev.spacy")
    assert spacy.load(tmp_path / "out" / "model-best").meta["performance"]["method"] == "unseen groups"


def test_a_continued_model_is_not_measured_on_rows_that_its_parent_learned(tmp_path):
    old = dated(400, drifts=False)
    parent = spacy_han.train(old, dev=0, overrides=FAST)
    grown = old + dated(300, drifts=False, months=[10, 11], seed=1)
    nlp = spacy_han.train(grown, from_=parent, dev=0.1, out=tmp_path, overrides={"training.max_steps": 10})
    dev = {doc.text for doc in DocBin().from_disk(tmp_path / "corpus" / "dev.spacy").get_docs(Vocab())}
    assert len(dev) > 40 and not dev & {row["text"] for row in old}
    assert nlp.meta["trained"]["parent"]["data_digest"] == parent.meta["trained"]["data_digest"]


@given(st.lists(st.tuples(st.none() | st.integers(0, 30), st.integers(0, 20)), min_size=1, max_size=60))
def test_the_latest_rows_are_whole_groups_that_start_after_all_others(rows):
    dates = np.array([day for day, _ in rows], "datetime64[D]")
    groups = np.array([group for _, group in rows])
    latest = latest_rows(dates, groups, 0.2)
    assert not set(groups[latest]) & set(groups[~latest])
    starts = {
        group: min(day for day, own in rows if own == group and day is not None)
        for day, group in rows
        if day is not None
    }
    assert all(starts[late] > starts[early] for late in groups[latest] for early in starts.keys() - set(groups[latest]))


def test_groups_join_through_a_near_copy_but_not_through_a_stock_text():
    keys = [i // 3 for i in range(90)]
    copies = np.arange(90)
    copies[3] = 0
    assert len(set(join_groups(copies, keys))) == 29
    copies[::3] = 0
    groups = join_groups(copies, keys)
    assert len(set(groups)) == 31 and len(set(groups[::3])) == 1


def test_rows_of_a_group_count_for_as_much_as_they_differ():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(50), 20)
    assert Design(groups).effective_rows(rng.random(1000) < 0.8, groups >= 0) > 700
    assert 40 < Design(groups).effective_rows((rng.random(50) < 0.8)[groups], groups >= 0) <= 50


def test_recent_rows_count_for_more_where_the_labels_have_changed(caplog):
    """A clue had the other label for more than half of the time."""
    rows = dated(800, drifts=False)
    rows = [row | {"label": "ba"["ab".index(row["label"])]} if row["date"] < date(2024, 6, 15) else row for row in rows]
    with caplog.at_level(logging.INFO, "spacy_han"):
        nlp = spacy_han.train(rows)
    assert "Recent rows" in caplog.text
    even = spacy_han.train(rows, date_column="none")
    later = dated(400, drifts=False, months=[10], seed=1)
    accuracy = spacy_han.evaluate(nlp, later).accuracy
    assert accuracy > 0.8
    assert accuracy > spacy_han.evaluate(even, later).accuracy + 0.05
