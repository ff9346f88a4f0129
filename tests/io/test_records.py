"""Every cell and row that is not empty is either read or named in a message."""

import csv
import json
import re
from collections import Counter
from dataclasses import replace

import openpyxl
import pandas as pd
import pytest
import spacy
from helpers import FAST, INPUTS, han, make_rows
from hypothesis import given
from hypothesis import strategies as st
from spacy.training import Example

import spacy_han
from spacy_han.api.options import read_options
from spacy_han.errors import HanError, HanWarning
from spacy_han.io.data import Data
from spacy_han.labels.spelling import likely_typos, true_labels

pytestmark = pytest.mark.filterwarnings("error::spacy_han.errors.HanWarning")

ROWS = INPUTS / "rows"
THREE = ["billing", "delivery", "technical"]
NESTED = {"text_column": "fields.summary", "label_column": "fields.team.name"}
PAIRS = json.loads((ROWS / "pairs.json").read_text())


def read(data, multi_label=False, labelled=True, **options):
    return list(Data(data, replace(read_options(**options), multi_label=multi_label), labelled=labelled))


def counts(records):
    return Counter(label for record in records for label in true_labels(record.labels))


def texts(data, **options):
    return [record.text for record in read(data, **options)]


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_text(content, "utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "name, options, rows, each",
    [
        ("zero-shot.csv", {"text_column": "sequence"}, 9, 3),
        ("zero-shot.csv", {}, 9, 3),
        ("label-lines.csv", {"label_separator": r"\n"}, 9, 4),
        ("fasttext-comma.txt", {}, 9, 3),
        ("fasttext-spaced-comma.txt", {}, 9, 3),
        ("number-feedback.tsv", {"text_column": "customer_words"}, 9, 3),
        ("single-quotes.csv", {"quote": "'"}, 6, 2),
        ("backslash-quotes.csv", {}, 6, 2),
        ("pairs.json", {}, 6, 2),
        ("nested.jsonl", NESTED, 6, 2),
        ("rounded-scores.jsonl", {}, 6, 2),
        ("spilt-text.csv", {"text_column": [2, 3, 4]}, 9, 3),
    ],
)
def test_files(name, options, rows, each):
    found = read(ROWS / name, **options)
    assert len(found) == rows and counts(found) == dict.fromkeys(THREE, each)


def test_their_texts_and_scores():
    commas = texts(ROWS / "fasttext-comma.txt")
    assert commas == texts(ROWS / "fasttext-spaced-comma.txt")
    assert commas[0] == "The invoice lists a lamp, but I never ordered one."
    assert texts(ROWS / "single-quotes.csv", quote="'")[2] == "The search page won't load; it stays blank."
    assert texts(ROWS / "backslash-quotes.csv")[0] == 'The invoice says "paid", yet you ask again.'
    assert read(ROWS / "zero-shot.csv")[0].labels == {"billing": 0.81, "technical": 0.12, "delivery": 0.07}
    rounded = read(ROWS / "rounded-scores.jsonl")
    assert rounded[1].labels["delivery"] == 1 and rounded[3].labels["technical"] == 0
    none = read(ROWS / "fasttext-none-apply.txt", multi_label=True)
    assert [len(record.labels) for record in none] == [1, 1, 1, 0, 1, 1, 1, 2, 0]


@pytest.mark.parametrize(
    "name, fails, words",
    [
        ("sorted.csv", False, "above the header: 4 (rows 1, 2, 3, 4)"),
        ("spilt-text.csv", True, "3 (rows 2, 6, 10). The cause is commas with no quotes around them"),
        ("label-lines.csv", False, r"--label-separator '\n'"),
        ("number-feedback.tsv", True, "--text-column"),
        ("single-quotes.csv", True, "--quote"),
        ("nested.jsonl", True, "'fields.summary'"),
        ("codes-first.csv", True, "use --no-header --label-column 1 --text-column 6."),
        ("misspelt.csv", False, "'biling' (1) and 'billing' (11)"),
    ],
)
def test_messages(name, fails, words, tmp_path):
    assert words in han("convert", ROWS / name, tmp_path / "corpus", fails=fails)


def test_zero_shot_scores_after_a_spreadsheet(write):
    path = write("a.csv", """Sequence,LABELS,Scores\nLate,"['a',\u00a0'b']"," [0.25, 0.75]"\n""")
    assert read(path)[0].labels == {"a": 0.25, "b": 0.75}


def test_candidates_whose_scores_cannot_be_read_are_named(write, tmp_path):
    path = write("a.csv", "text,labels,scores\n" + "".join(f"Box {i},['a' 'b'],[0.2 0.8]\n" for i in range(9)))
    assert "'scores'" in han("convert", path, tmp_path / "corpus")


def test_a_comma_in_only_some_fasttext_labels_is_part_of_them(write):
    found = read(write("a.txt", "__label__arts,crafts Glue and paper\n__label__food , she said\n__label__food Soup\n"))
    assert list(counts(found)) == ["arts,crafts", "food"]
    several = read(write("b.txt", "__label__a,__label__b,One, two\n__label__a , __label__b , Three\n"))
    assert [(one.text, list(one.labels)) for one in several] == [("One, two", ["a", "b"]), ("Three", ["a", "b"])]


def test_fasttext_where_few_lines_have_a_label(write):
    assert len(read(write("a.txt", "Nothing, really.\n" * 30 + "__label__a Late\n"), multi_label=True)) == 31


@given(
    st.lists(st.text(st.sampled_from("ab ,;\"'\\\n"), max_size=8), max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from("\"'"),
    st.booleans(),
)
def test_any_text_survives_any_dialect(tmp_path_factory, middles, delimiter, quote, backslashes):
    wanted = [f"x{middle}y" for middle in [*middles, f"{quote}said{quote} so"]]
    path = tmp_path_factory.mktemp("csv") / "any.csv"
    escaping = {"doublequote": False, "escapechar": "\\"} if backslashes else {}
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quotechar=quote, quoting=csv.QUOTE_ALL, **escaping)
        writer.writerows([("text", "label"), *((text, "L") for text in wanted)])
    assert texts(path, quote=quote) == wanted


def test_backslashes_that_escape_nothing_stay(write):
    assert texts(write("a.csv", 'text,label\n"Say \\"hi\\" now",a\nC:\\temp,b\n')) == ['Say "hi" now', "C:\\temp"]
    assert texts(write("b.csv", 'text,label\n"In C:\\",a\n"A ""b"" c",b\n')) == ["In C:\\", 'A "b" c']


def test_single_quotes_that_break_nothing_are_named(write):
    with pytest.warns(HanWarning, match="quote="):
        read(write("a.csv", "text,label\n'So late',a\n'So dear',b\n"))
    with pytest.raises(HanError, match="one character"):
        read_options(quote=",")


def test_pairs_one_to_a_line_and_examples(write):
    nlp = spacy.blank("en")
    examples = [Example.from_dict(nlp.make_doc(text), gold) for text, gold in PAIRS]
    for data in write("a.jsonl", "\n".join(map(json.dumps, PAIRS))), examples, iter(examples):
        assert [[one.text, {"cats": one.labels}] for one in read(data)] == PAIRS


def test_scored_labels_in_a_cell():
    cell = [{"label": "a", "score": 0.75}, {"label": "b", "score": 0.25}]
    found = read([("one", cell), ("two", str(cell)), ("three", cell[0])])
    assert [one.labels for one in found] == [{"a": 0.75, "b": 0.25}] * 2 + [{"a": 1}]


def test_paths_through_lists():
    rows = [{"mails": [{"body": "Late"}, {"body": "Sorry"}], "tags": [{"id": "a"}, {"id": "b"}]}]
    (found,) = read(rows, text_column="mails.0.body", label_column="tags.id")
    assert found.text == "Late" and list(found.labels) == ["a", "b"]


@pytest.mark.filterwarnings("ignore")
def test_a_model_remembers_paths_and_quotes(write):
    rows = make_rows("en", 40)
    nested = [{"fields": {"summary": t, "team": {"name": own[0]}, "by": i % 20}} for i, (t, own) in enumerate(rows)]
    nlp = spacy_han.train(nested, overrides=FAST, group_column="fields.by", **NESTED)
    assert len(spacy_han.evaluate(nlp, nested, by="fields.by").to_dict()["slices"]["fields.by"]) > 1
    path = write("a.csv", "text;label\n" + "".join(f"'{text}; so';{own[0]}\n" for text, own in rows))
    nlp = spacy_han.train(path, overrides=FAST, quote="'")
    assert spacy_han.predict(nlp, path)[0]["text"] == f"{rows[0][0]}; so"


def test_what_is_not_read_is_named(write, tmp_path):
    with pytest.warns(HanWarning, match=r"Column 3 .* no name.*row 3"):
        read(write("a.csv", "text,label,\nLate,a,\nDear,b,ask Kim\n"))
    with pytest.raises(HanError, match="spilt into column 3"):  # It pushed the label out.
        read(write("b.csv", "text,label,\nLate,a,\nDear, very dear,b\n"), labelled=False)
    with pytest.raises(HanError, match="spilt into column 3"):
        read(pd.read_csv(ROWS / "spilt-text.csv"))
    assert len(read(write("c.csv", ",text,label,\n0,Late,a,\n1,Dear,b,\n"))) == 2

    book = openpyxl.Workbook()
    book.active.append(["Ask Kim"])
    book.create_sheet("Data").append(["text", "label"])
    book["Data"].append(["Late", "a"])
    book.save(tmp_path / "a.xlsx")
    with pytest.warns(HanWarning, match=r"not \['Sheet'\]"):
        read(tmp_path / "a.xlsx")

    (tmp_path / "texts" / "a").mkdir(parents=True)
    write("texts/a/1.txt", "Late")
    write("texts/2.txt", "Dear")
    with pytest.warns(HanWarning, match="no label's folder: 2.txt"):
        read(tmp_path / "texts")


def test_numbers_are_no_text_to_learn_from(write):
    path = write("a.csv", "title,review,label\nSo late,4,a\nSo dear,5,b\n")
    assert texts(path) == texts(path, labelled=False) == ["So late", "So dear"]
    with pytest.raises(HanError, match="holds numbers"):
        read(path, text_column="review")
    assert texts(["404", "500"], labelled=False) == ["404", "500"]


@pytest.mark.parametrize(
    "line, advice",
    [
        ("0,{i},Mon Apr 06 22:19:0{k} PDT 2009,NO_QUERY,user{i},The {i} boxes came late", (1, 6)),
        ("{k},Box {i} came late again,The {i} boxes that I ordered came late", (1, 2, 3)),
        ("{i},The {i} boxes came late,web,team {k}", (4, 2)),
    ],
)
def test_advice_for_a_file_with_no_header(line, advice, write):
    with pytest.raises(HanError) as error:
        read(write("a.csv", "\n".join(line.format(i=i, k=i % 3) for i in range(30))))
    assert tuple(map(int, re.findall(r"_column=(\d)", str(error.value)))) == advice


def test_no_such_advice_where_the_header_is_plain(write):
    with pytest.raises(HanError, match="label_column") as error:
        read(write("a.csv", "Review,Recommended,wifi_connectivity_rating\nSo late,maybe,4\nSo dear,never,2\n"))
    assert "no_header" not in str(error.value)


@pytest.mark.parametrize(
    "rare, usual, is_typo",
    [
        ("deliveries", "delivery", True),
        ("bugs", "bug", True),
        ("recieved", "received", True),
        ("tech-support", "tech support", True),
        ("irrelevant", "relevant", False),
        ("level 2", "level 1", False),
        ("tier b", "tier a", False),
        ("物品质量问题", "物流质量问题", False),
    ],
)
def test_likely_typos(rare, usual, is_typo):
    assert likely_typos(Counter({rare: 1, usual: 9})) == ({rare: usual} if is_typo else {})
    assert not likely_typos(Counter({rare: 8, usual: 9}))


def test_a_level_separator_that_no_label_holds(tmp_path):
    output = han("train", ROWS / "pairs.json", tmp_path, "--level-separator", ">", fails=True)
    assert "No label holds --level-separator '>'" in output
