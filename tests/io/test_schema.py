"""A file is read as its owner meant it, or the doubt is said aloud."""

import json
import re
import warnings
from collections import Counter
from dataclasses import replace

import openpyxl
import pandas as pd
import pytest
import spacy
from helpers import FAST, INPUTS, SAMPLES, han, make_rows

import spacy_han
from spacy_han.api.options import read_options
from spacy_han.errors import HanError, HanWarning
from spacy_han.io.data import Data
from spacy_han.labels.spelling import true_labels
from spacy_han.training.language import _check_english

TABLES = INPUTS / "tables"
THREE = ["billing", "delivery", "technical"]
QUALTRICS = {"text_column": "Q2", "label_column": "Q2 - Topics"}
MONKEY = {"text_column": "Open-Ended Response", "label_column": ["Billing", "Delivery", "Technical"]}
OWN = {"no_header": True, "label_column": 3, "text_column": 4}


def read(data, multi_label=False, **options):
    return list(Data(data, replace(read_options(**options), multi_label=multi_label), labelled=True))


def counts(records):
    return Counter(label for record in records for label in true_labels(record.labels))


@pytest.mark.filterwarnings("error::spacy_han.errors.HanWarning")
@pytest.mark.parametrize(
    "name, options, rows, expected",
    [
        ("jira.csv", {"text_column": "Summary", "label_column": "Labels"}, 18, [6, 6, 6, 9, 3]),
        ("qualtrics.csv", QUALTRICS, 18, [6, 6, 6]),
        ("surveymonkey.csv", MONKEY, 18, [6, 9, 6]),
        ("own-separator.txt", OWN | {"separator": "_!_"}, 12, [4, 4, 4]),
        ("clue.json", {"label_names": TABLES / "clue-labels.json"}, 12, [4, 4, 4]),
        ("label-objects.json", {"text_column": "body"}, 12, [4, 4, 4, 4]),
        ("not-doccano.csv", {}, 6, [2, 2, 2]),
    ],
)
def test_tables(name, options, rows, expected):
    found = read(TABLES / name, **options)
    assert len(found) == rows and sorted(counts(found).values()) == sorted(expected)


def test_exports_that_look_like_something_else():
    doccano = read(TABLES / "doccano-fasttext.txt")
    assert len(doccano) == 7 and len(true_labels(doccano[-1].labels)) == 2
    assert not any(re.search('^"|"$|__label__', record.text) for record in doccano)
    assert set(counts(read(TABLES / "not-doccano.csv"))) == {"Line#1", "Line#2", "Line#3"}
    none = read(TABLES / "label-studio-none-apply.json", multi_label=True)
    assert len(none) == 7 and not true_labels(none[-1].labels)


@pytest.mark.parametrize(
    "name", ["label-studio-imported-label.json", "one-hot-rating.csv", "corrected-predictions.csv"]
)
def test_a_guess_that_passes_over_a_rival_says_so(name):
    with pytest.warns(HanWarning, match="label_column="):
        read(TABLES / name)


def test_a_corrected_output_trains_on_the_corrections():
    with pytest.warns(HanWarning, match="'label', and not from 'cats'"):
        assert set(counts(read(TABLES / "corrected-predictions.csv"))) == {"billing", "delivery", "bug"}


def test_an_unknown_separator_is_named():
    with pytest.raises(HanError, match="`separator="):
        read(TABLES / "own-separator.txt", **OWN)


def test_a_second_text_column_is_named_until_the_user_chooses():
    frame = pd.DataFrame({"subject": ["Late parcel", "Wrong bill"], "body": ["Hello", "Thanks"], "label": ["a", "b"]})
    with pytest.warns(HanWarning, match="'body', and not from 'subject'.*text_column="):
        read(frame)
    with warnings.catch_warnings(action="error"):
        assert read(frame, text_column="body")[0].text == "Hello"


def test_numbered_label_columns_are_one_list_and_unrelated_ones_two_models():
    frame = pd.DataFrame({"text": ["x", "y", "z"], "Topic 1": ["a", "b", "c"], "Topic 2": ["b", None, "a"]})
    assert [true_labels(record.labels) for record in read(frame)] == [["a", "b"], ["b"], ["c", "a"]]
    frame = pd.DataFrame({"text": list("wxyz"), "topic": list("aabb"), "mood": ["up", "down"] * 2})
    with pytest.raises(HanError, match="one model for each.*add_pipe"):
        read(frame, label_column=["topic", "mood"])


def test_dicts_and_datasets(tmp_path):
    assert counts(read({"text": pd.Series(["x", "y"]), "label": pd.Series(["a", "b"])})) == {"a": 1, "b": 1}
    assert counts(read({"good": ["x", "y"], "bad": ["z"]})) == {"good": 2, "bad": 1}
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["no", "yes"]))
    rows = datasets.Dataset.from_dict({"text": ["x", "y", "z"], "label": [0, 1, -1]}, features)
    rows.save_to_disk(tmp_path / "saved")
    for data in rows.to_iterable_dataset(), tmp_path / "saved":
        assert counts(read(data)) == {"no": 1, "yes": 1}


def test_german_text_gets_a_hint():
    with pytest.warns(HanWarning, match="lang='de'"):
        _check_english([record.text for record in read(TABLES / "german.csv")])
    with warnings.catch_warnings(action="error"):
        _check_english([record.text for record in read(SAMPLES / "tickets.csv")])


def test_a_models_columns_bind():
    rows = [{"title": "a film", "notes": text, "label": label} for text, (label,) in make_rows("en", 40)]
    nlp, frame = spacy_han.train(rows, text_column=["title", "notes"], overrides=FAST), pd.DataFrame(rows)
    with pytest.raises(HanError, match="lacks 'notes'"):
        spacy_han.predict(nlp, frame[["title", "label"]])
    joined = spacy_han.predict(nlp, list(frame.title + "\n\n" + frame.notes))
    assert [row["cats"] for row in joined] == list(spacy_han.predict(nlp, frame).cats)


def test_exclude_is_read_as_the_pool_is(tickets, tmp_path):
    texts, paths = pd.read_csv(SAMPLES / "tickets.csv").text[:12], [str(tmp_path / name) for name in ("a.csv", "b.csv")]
    pool = pd.DataFrame({"text": "the same", "notes": texts})
    pool[:4].to_csv(paths[0], index=False)
    pool[4:8].to_csv(paths[1], index=False)
    found = spacy_han.suggest(tickets / "model-best", pool, n=4, exclude=paths, text_column="notes")
    assert set(found.notes) == set(texts[8:])
    assert len(spacy_han.suggest(tickets / "model-best", list(texts), n=4, exclude=[])) == 4


def test_pairs_of_id_and_text_are_not_scored_in_silence(tickets):
    with pytest.warns(HanWarning, match="text_column="):
        spacy_han.predict(tickets / "model-best", zip(["T-1", "T-2"], ["The parcel is late.", "I was charged twice."]))


def test_an_edited_output_is_kept_and_a_replaced_one_keeps_its_permissions(tickets, tmp_path):
    command = "predict", tickets / "model-best", SAMPLES / "tickets-test.csv", (out := tmp_path / "out.csv")
    han(*command)
    out.chmod(0o600)
    han(*command)
    assert out.stat().st_mode & 0o777 == 0o600
    out.write_text(edited := out.read_text().replace("billing", "bIlling", 1))
    assert "--force" in han(*command, fails=True) and out.read_text() == edited


def test_headers_are_not_scored_and_error_cells_come_back(tickets, tmp_path):
    model, out = tickets / "model-best", tmp_path / "out.csv"
    assert len(spacy_han.predict(model, TABLES / "qualtrics.csv", text_column="Q2")) == 18
    (tmp_path / "empty.csv").write_text("id,text\n")
    han("predict", model, tmp_path / "empty.csv", out)
    assert list(pd.read_csv(out)) == ["id", "text", "predicted", "cats"]
    book = openpyxl.Workbook()
    for row in ["text", "price"], ["The parcel is late.", "#N/A"]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert spacy_han.predict(model, tmp_path / "a.xlsx")[0]["price"] == "#N/A"


def test_odd_texts(tickets):
    nlp = spacy.load(tickets / "model-best")
    assert spacy_han.predict(nlp, [" \n"])[0]["cats"] == pytest.approx(nlp(" \n").cats, abs=1e-6)
    with pytest.raises(HanError, match="half of"):
        nlp("cut \ud83d")


def test_a_chinese_setting_asks_for_the_language(tmp_path):
    flag = "--components.textcat.model.embed.pinyin"
    assert "give --lang zh" in han("train", SAMPLES / "reviews-zh.csv", tmp_path, flag, "false", fails=True)
    assert "--lang" not in han("train", SAMPLES / "reviews-zh.csv", tmp_path, f"{flag}g", "false", fails=True)


def test_a_mistyped_override_names_the_nearest_key(tmp_path):
    assert "training.dropout" in han("train", SAMPLES / "tickets.csv", tmp_path, "--training.dropuot", 0.9, fails=True)


def test_one_example_for_each_of_many_labels(tmp_path):
    names = [f"{a} {b}" for a in "abcdefghijklmno" for b in "pqrstuvwxy"]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": f"on {n}", "label": n}) for n in names))
    assert "150 labels" in han("convert", tmp_path / "a.jsonl", tmp_path / "corpus", "--dev", 0, "--test", 0)
