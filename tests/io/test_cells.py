"""A cell means the same in every file, command and runtime."""

import json
import logging
import random
import unicodedata
import warnings
from datetime import datetime, time, timedelta

import numpy as np
import onnxruntime
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from helpers import FOLDED, INPUTS, han
from hypothesis import given, settings
from hypothesis import strategies as st

import spacy_han
from spacy_han.errors import HanError, HanWarning
from spacy_han.io.cells import ColumnReader, plain_cell
from spacy_han.io.data import Data
from spacy_han.io.options import ReadOptions
from spacy_han.pipeline.components import find_classifier
from spacy_han.training.columns import check_features
from spacy_han.training.corpus import read_corpus

CELLS = INPUTS / "cells"
NAN = np.nan


def numbers_in(cells, name="amount"):
    cells = list(map(plain_cell, cells))
    reader = ColumnReader.fit(name, cells)
    return list(map(reader.number, cells)) if reader.kind == "numbers" else None


def encoding_of(data, *columns, tmp_path):
    with read_corpus(data, {}, ReadOptions(feature_column=columns), beside=tmp_path) as corpus:
        return check_features(corpus)


@pytest.mark.parametrize(
    "cells, numbers",
    [
        (["1,5", "2", "1.200,25 €", ""], [1.5, 2, 1200.25, NAN]),
        (["$1,200.50", "-3", "n/a"], [1200.5, -3, NAN]),
        (["12.000", "12.500", "3,5"], [12000, 12500, 3.5]),
        (["0,391", "1,375"], [0.391, 1.375]),
        (["0.391", "1.375"], [0.391, 1.375]),
        (["1,200", "15"], [1200, 15]),
        (["15%", "7,5 %"], [0.15, 0.075]),
        (["15%", 0.2], [0.15, 0.2]),
        (["12 %", "7.5%", 3.0, None], [12, 7.5, 3, NAN]),
        (["($12.50)", "$(3.00)", "4.50-", "-$2", "−7"], [-12.5, -3, -4.5, -2, -7]),
        (["₹1,23,456.50", "Rs. 12,34,567", "Rs.5"], [123456.5, 1234567, 5]),
        (["1 234,5 kr", "1\u202f200", "CHF 1'200.50", "12,- €", "SEK 3"], [1234.5, 1200, 1200.5, 12, 3]),
        (["1E+03", "2.5e-2", ".5", "１２"], [1000, 0.025, 0.5, 12]),
        (["04:07:13", "1:30", "1 day, 0:00:01", "0 days 00:01:00", "26:00:00"], [14833, 5400, 86401, 60, 93600]),
        (["1h 30m", "45 min", "2 days", "PT1H5S", "P1DT0H0M0S"], [5400, 2700, 172800, 3605, 86400]),
        (
            [time(1, 0), timedelta(hours=26), np.timedelta64(5, "s"), pa.scalar(10**9, pa.duration("ns"))],
            [3600, 93600, 5, 1],
        ),
        (["01234", "20095"], None),
        (["12", "twelve"], None),
        (["2025-01-06", "2025-01-07"], None),
        (["1.2.3", "1.10.0"], None),
        (["ABC1", "ABD2"], None),
        ([True, False], None),
    ],
)
def test_numbers(cells, numbers):
    if numbers is None:
        assert numbers_in(cells) is None
    else:
        np.testing.assert_allclose(numbers_in(cells), numbers)


@pytest.mark.parametrize("name", ["no_of_orders", "No. of items", "no_shows", "lines_of_code", "phone_calls", "paid"])
def test_a_count_is_no_code(name):
    assert numbers_in([2, 5], name) == [2, 5]


@pytest.mark.parametrize(
    "name, cells, kind",
    [
        ("zip", [10115, 20095], ("categories", "")),
        ("customerId", [1, 2], ("categories", "")),
        ("order no", [1, 2], ("categories", "")),
        ("area", ["01067", "20095"], ("categories", "")),
        ("vip", ["TRUE", False, "", "yes"], ("flags", "")),
        ("vip", ["WAHR", "FALSCH"], ("flags", "")),
        ("Artikelnummer", [128, 1131], ("categories", "")),
        ("tags", [["a"], []], ("tags", "|")),
        ("tags", ["a; b", "a", "b", "b;a"], ("tags", ";")),
        ("tags", ["a|b|c", "d|e|a", "f|g"], ("tags", "|")),
        ("tags", ["a, b, c", "d, e, a", "f, g"], ("tags", ",")),
        ("tags", ["a\nb", "c"], ("tags", "\n")),
        ("tags", ["['a', 'b']", "[]"], ("tags", "|")),
        ("town", ["Paris, France", "Lyon, France"], ("categories", "")),
    ],
)
def test_the_kind_of_a_column(name, cells, kind):
    assert ColumnReader.fit(name, cells)[:2] == kind


@pytest.mark.parametrize("cell", ["['a' 'b c']", '["a", "b c"]', "{a,b c}", "a|b c", ["a", "b c"]])
def test_tags(cell):
    assert ColumnReader("tags", "|").values(cell) == ["a", "b c"]


@pytest.mark.parametrize(
    "file, column",
    [
        ("dot-thousands", "amount"),
        ("accounting-negatives", "amount"),
        ("count-named-no", "no_of_orders"),
        ("durations", "wait"),
        ("leading-zeros", "zip"),
    ],
)
def test_a_column_that_gives_the_label_is_learned(file, column):
    path = CELLS / f"{file}.csv"
    nlp = spacy_han.train(path, feature_column=column)
    assert nlp.meta["performance"]["accuracy"] > 0.9
    if file == "leading-zeros":
        assert [row["cats"] for row in spacy_han.predict(nlp, path)] == list(
            spacy_han.predict(nlp, pd.read_csv(path)).cats
        )
    if file == "dot-thousands":
        first, *others = (
            spacy_han.predict(nlp, [{"text": "Hi", column: cell}])[0] for cell in (3301, "3.301 €", "3.301,00 €")
        )
        assert all(row["cats"] == first["cats"] for row in others)


def test_a_count_above_those_of_training_is_true():
    assert [ColumnReader("flags").values(cell) for cell in (2, "2.0", "1", 0, "")] == [["true"]] * 3 + [["false"], []]


def test_a_file_settles_its_own_decimal_mark():
    def read(*cells):
        rows = [{"text": "a", "n": cell} for cell in cells]
        records = Data(rows, ReadOptions(feature_column=("n",)), labelled=False)
        return [ColumnReader("numbers", ",").number(record.columns["n"]) for record in records]

    assert read("0.125", "1.375") == [0.125, 1.375]
    assert read("1.375", "1,200.5", "$1,200") == [1.375, 1200.5, 1200]
    assert read("1.375") == [1375]


def test_weights_are_read_by_their_whole_column():
    def weights(*cells):
        rows = [{"text": "a", "label": "b", "n": cell} for cell in cells]
        return [record.weight for record in Data(rows, ReadOptions(weight_column="n"), labelled=True)]

    assert weights("1,375", "0,125", "0,5") == [1.375, 0.125, 0.5]
    with pytest.warns(HanWarning, match="decimal mark of 'n' is in doubt. '1,375' is read as 1375"):
        weights("1,375", "2")


@pytest.mark.parametrize(
    "cell, cause",
    [(lambda i: f"{i} kg", "plain numbers"), (lambda i: "", "it is empty"), (lambda i: 5, "every row has")],
)
def test_a_column_that_gives_nothing_is_an_error(cell, cause, tmp_path):
    rows = [{"text": f"w{i}", "label": "ab"[i % 2], "mass": cell(i)} for i in range(20)]
    with pytest.raises(HanError, match=f"'mass' in the list gives the model nothing.*{cause}"):
        encoding_of(rows, "mass", tmp_path=tmp_path)


def test_columns_that_differ_by_a_symbol_stay_apart(tmp_path):
    rows = [{"text": f"w{i}", "label": "ab"[i % 2], "discount %": i, "Discount €": 100 * i} for i in range(20)]
    encoding = encoding_of(rows, "discount %", "discount €", tmp_path=tmp_path)
    assert [round(column.knots[-1], -1) for column in encoding.columns] == [20, 1880]
    with pytest.raises(HanError, match="lacks these feature columns: 'discount \\$'"):
        encoding_of(rows, "discount $", tmp_path=tmp_path)


TOWNS = ["Gießen", "São Paulo", "İzmir"]
FEATURES = ["price", "rate", "town", "store_id", "tags", "reopens"]


def make_row(rng):
    label = rng.randrange(3)

    def clue(sure=0.7):
        return label if rng.random() < sure else rng.randrange(3)

    return {
        "text": " ".join([*(f"w{rng.randrange(300)}" for _ in range(5)), f"clue{clue(0.8)}"]),
        "label": "abc"[label],
        "price": round(1000 * clue(0.9) + rng.uniform(-400, 400), 2),
        "rate": (10 * clue() + rng.randrange(1, 9)) / 100,
        "town": TOWNS[clue()],
        "store_id": 12 + clue(),
        "tags": [["new york", "sale", "web"][clue()], "other"],
        "reopens": int(clue() > 0),
    }


def make_table(count, seed):
    rng = random.Random(seed)
    return [make_row(rng) for _ in range(count)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    nlp = spacy_han.train(make_table(700, 0), feature_column=FEATURES, precision=0.95, overrides=FOLDED)
    spacy_han.export(nlp, folder / "model.onnx")
    return nlp, onnxruntime.InferenceSession(folder / "model.onnx"), folder


def run_graph(session, rows):
    texts = [row["text"].encode() for row in rows]
    inputs = {"utf8": np.frombuffer(b"".join(texts), np.uint8), "lengths": np.array(list(map(len, texts)))}
    for name in FEATURES:
        inputs[f"column_{name}"] = np.array(
            [row[name] for row in rows], np.float32 if name in ("price", "rate") else object
        )
    return session.run(["scores", "decided"], inputs)


GERMAN = str.maketrans(",.", ".,")
SPELLINGS = {
    "price": [
        str,
        "{:,.2f}".format,
        lambda x: f"{x:,.2f} €".translate(GERMAN),
        lambda x: f"(${-x:,.2f})" if x < 0 else f"${x}",
    ],
    "rate": [str, "{:.0%}".format, lambda x: f"{x:.3f}".translate(GERMAN)],
    "town": [
        str,
        str.upper,
        lambda x: unicodedata.normalize("NFD", x),
        lambda x: x.replace(" ", "\xa0"),
        " {} ".format,
    ],
    "store_id": [str, "{:.1f}".format, "{:05}".format],
    "tags": ["|".join, " | ".join, str, json.dumps, lambda x: str(np.array(x))],
    "reopens": [str, lambda x: str(2 * x), lambda x: str(bool(x)).upper(), "{:.1f}".format],
}


@settings(max_examples=20)
@given(st.integers(1, 99), st.fixed_dictionaries({name: st.sampled_from(ways) for name, ways in SPELLINGS.items()}))
def test_one_table_scores_alike_in_every_format_on_docs_and_in_the_raw_graph(model, seed, ways):
    nlp, session, folder = model
    rows = make_table(6, seed)
    spelt = [row | {name: spell(row[name]) for name, spell in ways.items()} for row in rows]
    expected = np.array([list(row["cats"].values()) for row in spacy_han.predict(nlp, rows)])
    pd.DataFrame(spelt).to_csv(folder / "a.csv", sep=";", index=False)
    pd.DataFrame(spelt).to_json(folder / "a.jsonl", orient="records", lines=True)
    pd.DataFrame(rows).to_excel(folder / "a.xlsx", index=False)
    pd.DataFrame(rows).to_parquet(folder / "a.parquet")
    for path in folder.glob("a.*"):
        np.testing.assert_allclose(
            [list(row["cats"].values()) for row in spacy_han.predict(nlp, path)], expected, atol=1e-5
        )
    docs = [nlp.make_doc(row["text"]) for row in rows]
    for doc, row in zip(docs, spelt):
        doc._.columns = row
    np.testing.assert_allclose([list(doc.cats.values()) for doc in nlp.pipe(docs)], expected, atol=1e-5)
    raw = [cells | {"price": row["price"], "rate": row["rate"]} for cells, row in zip(spelt, rows)]
    np.testing.assert_allclose(run_graph(session, raw)[0], expected, atol=1e-4)


def test_a_doc_takes_any_librarys_values(model):
    nlp = model[0]
    (row,) = make_table(1, 1)

    def cats(columns):
        doc = nlp.make_doc(row["text"])
        doc._.columns = columns
        return nlp(doc).cats

    for tags in np.array(row["tags"]), set(row["tags"]), pd.Series(row["tags"]):
        assert cats(row | {"tags": tags, "price": np.float64(row["price"])}) == cats(row)
    assert cats(pd.Series(row)) == cats(row)
    with pytest.raises(HanError, match="is a ndarray. Give a dict"):
        cats(np.array([1, 2]))


@pytest.mark.parametrize("lost", [["price"], ["price", "town", "tags"], FEATURES[1:]])
def test_a_promise_holds_for_the_columns_that_a_row_has(model, lost):
    nlp, session, _ = model
    rows = make_table(600, 2)
    whole = spacy_han.evaluate(nlp, rows).to_dict()
    assert whole["precision"] >= 0.95 and whole["coverage"] > 0.9
    rows = [row | dict.fromkeys(lost) for row in rows]
    with pytest.warns(HanWarning, match=f"'{lost[0]}' is empty in 100% of the rows"):
        predicted = spacy_han.predict(nlp, rows)
    decided = [row for row in predicted if row["decision"]]
    assert sum(row["decision"] != row["label"] for row in decided) <= 0.05 * len(decided)
    assert np.mean([row["predicted"] == row["label"] for row in predicted]) > 0.8
    raw = [{name: "|".join(cell) if name == "tags" and cell else cell for name, cell in row.items()} for row in rows]
    raw = [row | {name: str(row[name] if row[name] is not None else "") for name in FEATURES[2:]} for row in raw]
    assert run_graph(session, raw)[1].tolist() == [bool(row["decision"]) for row in predicted]


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("rate", lambda x: 100 * x, "'rate' is far outside what training saw"),
        ("price", lambda x: x / 1000, "'price' is far outside what training saw"),
        ("town", lambda x: x[:3], "'town' holds values that are unseen in training"),
    ],
)
def test_predict_names_a_column_that_has_changed(model, name, change, message):
    rows = make_table(30, 3)
    with warnings.catch_warnings(action="error", category=HanWarning):
        spacy_han.predict(model[0], rows)
    for predictor in model[0], model[2] / "model.onnx":
        with pytest.warns(HanWarning, match=message):
            spacy_han.predict(predictor, [row | {name: change(row[name])} for row in rows])


def test_a_new_column_joins_a_models_own(model):
    rows = [row | {"plan": row["label"]} for row in make_table(60, 4)]
    nlp = spacy_han.train(rows, from_=model[0], feature_column=["plan", "Town"], overrides={"training.max_steps": 2})
    assert find_classifier(nlp).classifier.feature_columns == [*FEATURES, "plan"]


def test_a_pair_of_texts_is_not_taken_for_a_text_and_its_label():
    nlp = spacy_han.train(CELLS / "two-texts.csv", text_column=["subject", "body"])
    with pytest.raises(HanError, match="It reads 'subject' and 'body'"):
        spacy_han.predict(nlp, [["Any news", "My parcel is late"]])
    assert spacy_han.predict(nlp, [("My parcel is late", "billing")])[0]["predicted"] == "delivery"


def test_dates_in_nanoseconds_and_the_groups_of_docbins_are_used(tmp_path, caplog):
    frame = pd.DataFrame(make_table(120, 5))[["text", "label"]]
    frame["created"] = pd.date_range(datetime(2025, 1, 6), periods=120, unit="ns")
    frame["shop"] = [f"s{i % 12}" for i in range(120)]
    frame.to_parquet(tmp_path / "a.parquet")
    flags = ["--group-column", "shop", "--dev", 0, "--test", 0]
    assert "2025-01-06 to 2025-05-05" in han("convert", tmp_path / "a.parquet", tmp_path / "dated")
    han("convert", tmp_path / "a.parquet", tmp_path / "corpus", *flags)
    with caplog.at_level(logging.INFO, "spacy_han"):
        nlp = spacy_han.train(tmp_path / "corpus" / "train.spacy")
    assert "each 'shop' stay together, in 12 groups" in caplog.text
    assert nlp.meta["performance"]["method"] == "unseen groups"


def test_a_column_of_dates_that_cannot_be_read_is_mentioned(tmp_path):
    frame = pd.DataFrame(make_table(40, 5))[["text", "label"]]
    frame["created_at"] = [f"week {i}" for i in range(40)]
    frame["due"] = "2025-01-06"
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert "cannot be read as dates, such as 'week 0'" in han("convert", tmp_path / "a.csv", tmp_path / "out")


def read(path, **options):
    return [(record.text, record.labels) for record in Data(path, ReadOptions(**options), labelled=True)]


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_a_table_is_not_taken_for_fasttext(name, tmp_path):
    (tmp_path / name).write_text("label,text\n__label__a,One\n__label__b,Two\n")
    assert read(tmp_path / name) == [("One", {"__label__a": 1}), ("Two", {"__label__b": 1})]


def test_json_lines_of_one_row(tmp_path):
    (tmp_path / "a.jsonl").write_text(
        json.dumps({"body": "One", "label": "a", "replies": [{"body": "x", "label": "b"}]})
    )
    assert read(tmp_path / "a.jsonl") == [("One", {"a": 1})]


def test_stray_quotes_in_a_tsv_merge_no_rows(tmp_path):
    (tmp_path / "a.tsv").write_text('text\tlabel\tn\n"One\ta\t1\nTwo\tb\nA nail of 5"\ta\t3\n')
    assert [text for text, _ in read(tmp_path / "a.tsv")] == ['"One', "Two", 'A nail of 5"']


def test_plain_json_with_an_id_keeps_its_negatives():
    rows = [{"id": 1, "text": "One", "label": ["a"]}, {"id": 2, "text": "Two", "label": []}]
    assert read(rows) == [("One", {"a": 1}), ("Two", {})]


def test_a_hidden_sheet_is_read_only_if_it_is_named(tmp_path):
    book = openpyxl.Workbook()
    for sheet, rows in (
        (book.active, [["words", "label"], ["Seen", "a"]]),
        (book.create_sheet("old"), [["text", "label"], ["Old", "a"]]),
    ):
        list(map(sheet.append, rows))
    book["old"].sheet_state = "hidden"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(HanError, match="Its columns are: 'words'"):
        read(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx", sheet="old") == [("Old", {"a": 1})]
    book.active["C3"] = 1e12
    book.active["C3"].number_format = "[h]:mm:ss"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(HanError, match="row 3 has a number that is too large"):
        read(tmp_path / "a.xlsx")


def test_a_tie_names_the_columns_that_tie():
    with pytest.raises(HanError, match="any of 'Description', 'Comment'"):
        read(CELLS / "jira-wide.csv", label_column=("Issue Type",))


def test_turkish_and_greek_read_alike_in_capitals(tmp_path):
    rows = [*pd.read_csv(CELLS / "turkish-capitals.csv").values.tolist(), ["καλή ταΐζω", "billing"]]
    nlp = spacy_han.train(rows, lang="tr", overrides=FOLDED)
    spacy_han.export(nlp, tmp_path / "a.onnx")
    small = ["iade", "kırık", "καλή ταΐζω.", unicodedata.normalize("NFD", "καλή")]
    capitals = ["İADE", "KIRIK", "ΚΑΛΗ ΤΑΪΖΩ.", "ΚΑΛΗ"]
    expected = [doc.cats for doc in nlp.pipe(small)]
    assert expected[0] != expected[1] and [doc.cats for doc in nlp.pipe(capitals)] == expected
    for row, cats in zip(spacy_han.predict(tmp_path / "a.onnx", small + capitals), 2 * expected):
        assert row["cats"] == pytest.approx(cats, abs=1e-4)
