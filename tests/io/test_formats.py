"""Files as people save them."""

import csv
import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import INPUTS, SAMPLES, han
from hypothesis import given
from hypothesis import strategies as st

from spacy_han.api.options import read_options
from spacy_han.errors import HanError
from spacy_han.io.data import Data
from spacy_han.io.options import ReadOptions

ROWS = [('Late, and "crushed"; sad', "bad"), ("NA", "None"), ("好极了", "good"), ("Fine really", "good")]
CLEAN = 'text,label\n"Late, and ""crushed""; sad",bad\nNA,None\n好极了,good\nFine really,good\n'
OBJECTS = [{"text": text, "label": label} for text, label in ROWS]


def lines(items):
    return "".join(json.dumps(item) + "\n" for item in items)


def read(path, labelled=True, **options):
    records = Data(path, read_options(**options), labelled=labelled)
    return [
        (record.text.strip(), "+".join(label for label, value in record.labels.items() if value)) for record in records
    ]


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return write


FORMS = {
    "clean.csv": CLEAN,
    "windows.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mac.csv": CLEAN.replace("\n", "\r").rstrip(),
    "titled.csv": "Comment,,\nExported on Monday, 3 May\n\n" + CLEAN.replace("None\n", "None\n,\n\n"),
    "joined.csv": CLEAN.replace("None\n", "None\ntext,label\n"),
    "named.csv": CLEAN.replace("text,label", " Review Text ,CATEGORY").replace(",good", ", good "),
    "chinese.csv": CLEAN.replace("text,label", "评论,类别"),
    "semicolons.csv": 'sep=;\ntext;label\n"Late, and ""crushed""; sad";bad\nNA;None\n好极了;good\nFine really;good',
    "header.tsv": "label\ttext\n" + "".join(f"{label}\t{text}\n" for text, label in ROWS),
    "label-first.tsv": "".join(f"{label}\t{text}\n" for text, label in ROWS),
    "trailing-tab.tsv": "".join(f"{label}\t{text}\t\n\n" for text, label in ROWS),
    "label-last.txt": "".join(f"{text}\t{label}\n" for text, label in ROWS),
    "fasttext.train": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
    "lines.jsonl": "\n" + lines(OBJECTS),
    "lines.json": lines(OBJECTS),
    "array.json": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": OBJECTS}),
    "pandas.json": json.dumps({key: dict(enumerate(row[key] for row in OBJECTS)) for key in ("text", "label")}),
    "split.json": json.dumps({"columns": ["text", "label"], "index": [0, 1, 2, 3], "data": ROWS}),
    "pairs.json": json.dumps(ROWS),
    "cats.jsonl": lines({"text": text, "cats": {"other": 0, label: 1.0}} for text, label in ROWS),
    "prodigy.jsonl": lines(
        [{"text": text, "accept": [label], "answer": "accept"} for text, label in ROWS]
        + [{"text": "unsure", "accept": ["bad"], "answer": "ignore"}]
    ),
}


@pytest.mark.parametrize("packing", ["", ".gz"])
@pytest.mark.parametrize("name", list(FORMS))
def test_every_form_reads_as_the_clean_file(name, packing, write):
    assert read(write(name + packing, FORMS[name])) == ROWS


@pytest.mark.parametrize(
    "path", sorted(set(SAMPLES.iterdir()) - {SAMPLES / "unlabelled.txt"}), ids=lambda path: path.name
)
def test_the_samples_read(path):
    assert len({label for _, label in read(path)}) > 1


cells = st.text(st.sampled_from('ab ,;"\n\t|好'), min_size=1, max_size=12).map(lambda text: f"x{text}y")


@given(
    st.lists(cells, min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_any_text_survives_csv(tmp_path_factory, texts, delimiter, quoting):
    buffer, path = io.StringIO(), tmp_path_factory.mktemp("csv") / "any.csv"
    csv.writer(buffer, delimiter=delimiter, quoting=quoting).writerows([("text", "label"), *((t, "L") for t in texts)])
    path.write_bytes(buffer.getvalue().encode())
    assert read(path) == [(text, "L") for text in texts]


def test_spreadsheets(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["FeatureCache"])
    data = book.create_sheet("Data")
    for row in [["Tickets"], [], [None, "Text", "Label"], *([None, *row] for row in ROWS), [], [None, 404, 1.0]]:
        data.append(row)
    book.save(path)
    assert read(path) == [*ROWS, ("404", "1")]
    book.copy_worksheet(data)
    book.save(path)
    with pytest.raises(HanError, match="sheet="):
        read(path)
    assert read(path, sheet="Data")[:4] == ROWS


def test_parquet(tmp_path):
    pyarrow.parquet.write_table(pa.Table.from_pylist(OBJECTS), tmp_path / "rows.parquet")
    assert read(tmp_path / "rows.parquet") == ROWS


def test_folders(write, tmp_path):
    for name in [
        "train/pos/1_9.txt",
        "train/neg/2_1.txt",
        "train/unsup/3_0.txt",
        "train/urls.txt",
        "test/pos/4_8.txt",
        "README",
    ]:
        write(f"acl/{name}", name)
    write("acl/train/pos/.DS_Store", b"\xff")
    rows = [(record.text, record.row.part) for record in Data(tmp_path / "acl", ReadOptions(), labelled=True)]
    assert rows == [("test/pos/4_8.txt", "test"), ("train/neg/2_1.txt", "train"), ("train/pos/1_9.txt", "train")]
    assert read(tmp_path / "acl/train") == [("train/neg/2_1.txt", "neg"), ("train/pos/1_9.txt", "pos")]


def test_tang_tokens_and_sentences():
    records = list(Data(INPUTS / "reviews.txt.ss", ReadOptions(), labelled=True))
    assert [(*record.labels, sum(record.row.tokens.sentence_starts)) for record in records] == [
        ("10", 3),
        ("1", 2),
        ("6", 1),
    ]
    assert records[1].row.tokens.words[:3] == ["i", "did", "n't"]


def test_given_columns_and_very_long_cells(write):
    path = write("a.csv", f"Head,Rest,Kind\nHello,{'word ' * 50_000}end,x\n")
    found = read(path, text_column=("head", "REST"), label_column=("Kind",))
    assert found == [(f"Hello\n\n{'word ' * 50_000}end", "x")]


@pytest.mark.parametrize(
    "content, options",
    [
        ("text,tags\none,a | b\ntwo,b\nthree,\n", {"label_separator": "|"}),
        ("text,labels\none,\"['a', 'b']\"\ntwo,['b']\nthree,[]\n", {}),
        ("text,labels\none,['a' 'b']\ntwo,['b']\nthree,[]\n", {}),
        ("id,text,a,b\n7,one,1,1.0\n8,two,0,TRUE\n9,three,0,0\n", {}),
    ],
)
def test_multi_label_forms(content, options, write):
    assert read(write("a.csv", content), **options) == [("one", "a+b"), ("two", "b"), ("three", "")]


def test_unquoted_tsv_keeps_its_quotes_and_labels_that_look_like_names(write):
    rows = [('"Never again', "review"), ("Why is it late", "question"), ('It is 5"', "review"), ("How now", "question")]
    assert read(write("a.tsv", "".join(f"{label}\t{text}\n" for text, label in rows))) == rows


def test_a_comma_between_numeric_labels_is_no_decimal(write):
    assert read(write("a.csv", 'text,tags\none,"3,0"\n'), label_separator=",") == [("one", "3+0")]


def test_plain_lines_with_quotes_and_familiar_words(write):
    texts = ['"Great" film', "Summary", 'He said, "hello" and left.']
    assert [text for text, _ in read(write("a.txt", "\n".join(texts)), labelled=False)] == texts


def test_plain_lines_are_texts_to_predict(write):
    assert read(write("a.txt", "One, two\n\nThree\n"), labelled=False) == [("One, two", ""), ("", ""), ("Three", "")]


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "utf-16-le"])
def test_other_encodings(encoding, write):
    path = write("a.csv", CLEAN.encode(encoding))
    with pytest.raises(HanError, match=r"a.csv, line \d.*encoding="):
        read(path)
    assert read(path, encoding=encoding) == ROWS


BAD = {
    "open.csv": ('text,label\nfine,a\n"never closed,b\nnext,a\n', "row 3.*broken quote"),
    "comma.csv": ("text,label\nfine,a\nlate, again,b\n", "row 3.*more cells"),
    "unclear.csv": ("foo,bar\none,two\n", "'foo', 'bar'.*text_column="),
    "unclear.tsv": ("foo\tbar\nsome text\ta\nmore text\ta\n", "'foo', 'bar'"),
    "spaced.tsv": ("My note\tTeam\nthe parcel is very late\ta\nthe fee is far too high\ta\n", "'My note', 'Team'"),
    "lookalike.csv": ("id,Verbatim,Code\n1,Late,other\n2,Why,question\n", "'id', 'Verbatim', 'Code'"),
    "vector.jsonl": (lines([{"text": "a", "labels": [0, 1, 0]}]), "row 1.*vector"),
    "twice.csv": ("review,comment,label\na,b,c\n", "text_column="),
    "twins.csv": ("text,text,label\na,b,c\n", "text_column="),
    "empty.csv": ("", "empty"),
    "header.csv": ("text,label\n", "empty"),
    "cut.jsonl": (lines(OBJECTS)[:-9], "line 4.*JSON"),
    "soft.jsonl": (lines([{"text": "a", "cats": {"x": 1.5}}]), "row 1.*0 to 1"),
    "half.jsonl": ('{"text": "\\ud83d", "label": "a"}', "row 1.*half"),
    "long.csv": ("text,label\n" + "a" * 1_000_001 + ",x\n", "row 2.*1,000,000"),
    "fields.txt.ss": ("u\tp\t1\ttext\n", "row 1.*two tabs"),
    "fake.xlsx": (CLEAN, "spreadsheet"),
    "fake.parquet": (CLEAN, "Parquet"),
    "fake.spacy": (CLEAN, "DocBin"),
}


@pytest.mark.parametrize("name", list(BAD))
def test_bad_files_name_the_place_and_the_cure(name, write):
    with pytest.raises(HanError, match=f"{name}.*{BAD[name][1]}"):
        read(write(name, BAD[name][0]))


def test_an_error_cell_is_no_label(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\none,a\ntwo,b\nthree,#N/A\n")
    output = han("convert", tmp_path / "a.csv", tmp_path, "--dev", 0, "--test", 0)
    assert "no label: 1 (row 4)" in output and "2 labels" in output
