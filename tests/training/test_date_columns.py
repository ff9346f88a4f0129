"""A column of dates is used unasked only where it says when each row came, and dates never harm a figure."""

import logging
import random
from datetime import date, datetime, timedelta

import numpy as np
import pytest
import srsly
from helpers import PLAIN_WORDS, han, module_of

import spacy_han
from spacy_han.io.dates import names_arrival
from spacy_han.io.options import ReadOptions
from spacy_han.training.columns import read_row_dates
from spacy_han.training.corpus import read_corpus
from spacy_han.training.recency import favour_recent_rows

CLUES = {"pets": "dog", "food": "soup", "trips": "train", "money": "invoice"}


def make_row(rng, label, day, clue=None):
    """One text in six has another label's clue."""
    clue = clue or CLUES[rng.choice(["pets", "food", "trips"]) if rng.random() < 1 / 6 else label]
    words = [*rng.choices(PLAIN_WORDS, k=6), f"n{rng.randrange(999)}", clue]
    return {"text": " ".join(rng.sample(words, 8)), "label": label, "date": date(2024, 1, 1) + timedelta(day)}


def make_rows(count=400, late_labels=("pets", "food", "trips"), seed=0):
    rng = random.Random(seed)
    return [make_row(rng, rng.choice(late_labels if i >= 0.8 * count else list(CLUES)[:3]), i) for i in range(count)]


def dates_read(rows, tmp_path, given=None):
    with read_corpus(rows, {}, ReadOptions(), beside=tmp_path) as corpus:
        dated = read_row_dates(corpus, given)
        assert corpus.dates is None and corpus.schema.date is None
        return dated.schema.date


@pytest.mark.parametrize(
    "name",
    ["date", "Created", "createdAt", "created_utc", "Date received", "review_date", "timestamp", "提交时间", "Datum"],
)
def test_names_that_say_when_a_row_came(name):
    assert names_arrival(name)


@pytest.mark.parametrize(
    "name",
    [
        "exported_at",
        "date_of_birth",
        "handle_time_ms",
        "updated_at",
        "due date",
        "account_created",
        "dob",
        "出生日期",
        "x",
    ],
)
def test_names_that_do_not(name):
    assert not names_arrival(name)


@pytest.mark.parametrize(
    "name, moment, reason",
    [
        ("exported_at", lambda i: datetime(2025, 1, 1) + timedelta(seconds=i), "No column is named for"),
        ("date_of_birth", lambda i: date(1960, 1, 1) + timedelta(i * 7919 % 9000), "No column is named for"),
        ("handle_time_ms", lambda i: 30_000 + i * 7919 % 40_000, "No column is named for"),
        ("created_at", lambda i: datetime(2025, 1, 1) + timedelta(seconds=i), "within a few days"),
        ("created_at", lambda i: date(2024, 1, 1) + timedelta(i), "labels come in blocks"),
        ("created_at", lambda i: date(2024, 1, 1) + timedelta(i // 100 * 30), "labels come in blocks"),
    ],
)
def test_a_doubtful_column_is_named_and_left_unused_unless_it_is_given(name, moment, reason, tmp_path, caplog):
    rows = sorted(make_rows(), key=lambda row: row["label"])
    rows = [{"text": row["text"], "label": row["label"], name: moment(i)} for i, row in enumerate(rows)]
    with caplog.at_level(logging.INFO, "spacy_han"):
        assert dates_read(rows, tmp_path) is None
    assert reason in caplog.text and f"date_column={name!r}" in caplog.text
    assert dates_read(rows, tmp_path, name) == name


def test_of_several_columns_the_one_of_arrival_is_used(tmp_path):
    assert dates_read([row | {"closed": row["date"] + timedelta(3)} for row in make_rows()], tmp_path) == "date"


def test_convert_gives_a_sorted_export_a_test_set_of_every_label(tmp_path):
    rows = sorted(make_rows(), key=lambda row: row["label"])
    srsly.write_jsonl(
        tmp_path / "a.jsonl", [row | {"date": str(date(2024, 1, 1) + timedelta(i))} for i, row in enumerate(rows)]
    )
    output = han("convert", tmp_path / "a.jsonl", tmp_path / "out")
    counts = [line.split()[1:] for line in output.splitlines() if line.split()[:1] in (["pets"], ["food"], ["trips"])]
    assert len(counts) == 3 and all(int(test) > 5 for _, _, test in counts)


@pytest.mark.parametrize("late_labels", [("money", "money", "pets", "food"), ("pets",) * 8 + ("food", "trips")])
def test_other_shares_in_the_latest_rows_do_not_flatten_the_scores(late_labels):
    rows = make_rows(late_labels=late_labels)
    if "money" not in late_labels:  # The label that becomes common was rare, so the earlier rows' model is poor at it.
        rows = [row for i, row in enumerate(rows) if i >= 320 or row["label"] != "pets" or i % 20 == 0]
    dated, undated = (spacy_han.train(rows, date_column=name) for name in ("date", "none"))
    assert "later_accuracy" in dated.meta["performance"]
    fresh = make_rows(late_labels=late_labels, seed=1)[320:] + make_rows(seed=2)[:80]
    sureness = [
        np.mean([max(doc.cats.values()) for doc in nlp.pipe(row["text"] for row in fresh)]) for nlp in (dated, undated)
    ]
    assert sureness[0] > sureness[1] - 0.05


def changed_meaning(count=600):
    """The clues trade places halfway."""
    rng = random.Random(0)
    labels = rng.choices(["pets", "food"], k=count)
    return [
        make_row(rng, label, i, ("dog", "soup")[(label == "pets") == (2 * i < count)]) for i, label in enumerate(labels)
    ]


def test_favouring_recent_rows_changes_no_row(tmp_path):
    with read_corpus(changed_meaning(), {}, ReadOptions(), beside=tmp_path) as corpus:
        favoured = favour_recent_rows(read_row_dates(corpus, "date"))
        assert favoured.emphasis[-1] > 4 * favoured.emphasis[0] and corpus.emphasis is None
        assert {item.weight for item in favoured.items} == {1}


@pytest.mark.parametrize("dev", [None, 0.2])
def test_the_weights_of_recent_rows_stay_out_of_the_report(dev, tmp_path):
    nlp = spacy_han.train(changed_meaning(), out=tmp_path, dev=dev)
    metrics = srsly.read_json(tmp_path / "dev-metrics.json")
    assert module_of(nlp).saved_state.states["mean_weight"] and "total_weight" not in metrics
    assert sum(label["support"] for label in metrics["labels"].values()) == metrics["documents"] == 120
    fresh = [make_row(random.Random(i), "pets", 700, "dog") for i in range(50)]
    assert metrics["method"] == "later rows" and spacy_han.evaluate(nlp, fresh).accuracy >= metrics["accuracy"] - 0.1


def test_continuing_does_not_deny_the_weights_that_it_gives(caplog):
    first = spacy_han.train(make_rows(60))
    with caplog.at_level(logging.INFO, "spacy_han"):
        spacy_han.train(changed_meaning(), from_=first)
    assert "the newest weigh" in caplog.text and "not used" not in caplog.text


def test_latest_rows_that_are_all_out_of_scope_stop_nothing():
    rows = [row | {"label": "other"} if i >= 310 else row for i, row in enumerate(make_rows())]
    performance = spacy_han.train(rows, out_of_scope="other", precision=0.6, date_column="date").meta["performance"]
    assert performance["method"] == "cross-validation" and performance["accuracy"] > 0.8
