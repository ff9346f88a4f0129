"""What labelling tools export, and other files with one right reading. `inputs/files` is model-written."""

import gzip
import io
import json
import zipfile

import datasets
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import spacy
import srsly
from helpers import INPUTS, QUICK, QUICK_FOLDED, han
from spacy.tokens import DocBin

from spacy_han import HanError, evaluate
from spacy_han.api.options import read_options
from spacy_han.io.data import Data
from spacy_han.io.options import ReadOptions

FILES = INPUTS / "files"
NINE = ["billing", "delivery", "technical", "billing+delivery", "billing", "delivery", "billing+technical", "technical"]
NINE += ["delivery+technical"]


@pytest.fixture
def convert(tmp_path):
    def convert(path, *flags):
        output = han("convert", path, tmp_path / "corpus", "--dev", 0, "--test", 0, *flags)
        docs = DocBin().from_disk(tmp_path / "corpus" / "train.spacy").get_docs(spacy.blank("en").vocab)
        return [doc.cats for doc in docs], output

    return convert


def true(cats):
    return ["+".join(label for label, value in own.items() if value) for own in cats]


def labels_of(data, **options):
    return true(record.labels for record in Data(data, read_options(**options), labelled=True))


@pytest.mark.parametrize(
    "name", ["doccano.csv", "bare-lists.csv", "label-studio.csv", "label-studio.json", "fasttext-commas.txt"]
)
def test_the_same_nine_documents(name, convert):
    cats, output = convert(FILES / name)
    assert true(cats) == NINE and {len(own) for own in cats} == {3} and "Warning" not in output


def test_prodigy(convert):
    cats, _ = convert(FILES / "prodigy-per-label.jsonl")
    assert true(cats) == NINE and [len(own) for own in cats] == [2] + [3] * 8
    assert sorted(own["BILLING"] for own in convert(FILES / "prodigy-binary.jsonl")[0]) == [0] * 5 + [1] * 4
    assert true(convert(FILES / "answer-column.csv", "--label-column", "answer")[0]).count("reject") == 4


def test_doccano_rows_that_nobody_has_labelled(convert):
    cats, output = convert(FILES / "doccano-unfinished.jsonl")
    assert len(cats) == 6 and "one for each" in output and "--multi-label they are negatives): 8 (rows 7," in output
    assert true(convert(FILES / "doccano-unfinished.jsonl", "--multi-label")[0])[6:] == [""] * 8
    assert labels_of([{"id": 1, "text": "a", "Comments": "[]", "label": "C#"}]) == ["C#"]


def annotation(*choices, **more):
    return {"result": [{"from_name": "team", "type": "choices", "value": {"choices": list(choices)}}]} | more


def test_label_studio_with_several_annotators(convert, tmp_path):
    made = [
        [annotation("a"), annotation("b"), annotation("b"), *[annotation("a", was_cancelled=True)] * 2],
        [annotation("a", was_cancelled=True)],
        [annotation("a"), annotation("b")],
        [annotation("b"), annotation("b"), annotation("a", ground_truth=True)],
        [],
    ]
    tasks = [
        {"id": i, "data": {"review": f"text {i}", "label": "stale"}, "annotations": own} for i, own in enumerate(made)
    ]
    srsly.write_json(tmp_path / "full.json", tasks)
    cats, output = convert(tmp_path / "full.json")
    assert true(cats) == ["b", "a"] and "cancelled in Label Studio: 1 (row 2)" in output and "tied: 1 (row 3)" in output
    answers = [{"choices": ["a", "b"]}, {"choices": ["a", "b"]}, "a"]
    rows = [{"id": 1, "text": "x", "team": one, "annotator": i, "annotation_id": i} for i, one in enumerate(answers)]
    assert labels_of(rows) == ["a+b"]
    assert [record.text for record in Data(tasks, ReadOptions(), labelled=False)] == [f"text {i}" for i in range(5)]


def test_argilla():
    responses = {"team": [{"value": value, "user_id": i} for i, value in enumerate("abb")]}
    nested = [{"fields": {"text": "x"}, "responses": responses}, {"fields": {"text": "y"}, "responses": {}}]
    flat = {
        "text": "x",
        "team.responses": ["a", "a", "b"],
        "team.responses.status": ["draft", "discarded", "submitted"],
    }
    assert labels_of(nested) == labels_of([flat | {"team.suggestion": "a"}]) == ["b"]


def test_argilla_1():
    def record(text, *answers):
        team = [{"user_id": "u", "value": value, "status": status} for value, status in answers]
        return {"text": text, "team": team, "team-suggestion": "a", "team-suggestion-metadata": {"score": 0.9}}

    rows = [record("w"), record("x", ("a", "discarded"), ("b", "submitted")), record("y", (["a", "b"], "submitted"))]
    assert labels_of(rows) == ["b", "a+b"]
    assert [one.text for one in Data(rows, ReadOptions(), labelled=False)] == ["w", "x", "y"]


@pytest.mark.parametrize(
    "cell",
    ["['a b', 'c']", '["a b","c"]', "['a b'\n 'c']", "[a b, c]", "[a b; c]", "('a b', 'c')", "{'a b', 'c'}"]
    + ["[np.str_('a b'), np.str_('c')]", "array(['a b', 'c'], dtype=object)", "[‘a b’, “c”]", '{"a b": true, "c": 1}']
    + ['{"a b",c}', "{a b, c}"],
)
def test_lists_in_a_cell(cell):
    assert labels_of([("x", cell)]) == ["a b+c"]


def test_empty_braces_are_no_labels_among_lists_and_unlabelled_among_objects():
    assert labels_of([("x", '{a,"b, c"}'), ("y", "{a}"), ("z", "{}")]) == ["a+b, c", "a", ""]
    assert labels_of([("x", '{"a": 1, "b": 0}'), ("z", "{}")]) == labels_of([("x", {"a": 1, "b": 0})])


def test_numbers_in_brackets(convert, tmp_path):
    assert labels_of([("x", "[0, 10]"), ("y", "(10, 20]"), ("z", "[20, 30.5]")]) == [
        "[0, 10]",
        "(10, 20]",
        "[20, 30.5]",
    ]
    assert labels_of([("x", "[0, 10]"), ("y", "[3]"), ("z", "[1 2]"), ("w", "[0, 1]")]) == ["0+10", "3", "1+2", "0+1"]
    assert "--label-names" in han("convert", FILES / "two-flags.jsonl", tmp_path, fails=True)
    (tmp_path / "names.txt").write_text("billing\ndelivery\n")
    cats, _ = convert(FILES / "two-flags.jsonl", "--label-names", tmp_path / "names.txt")
    assert true(cats)[:4] == ["billing", "delivery", "", "billing+delivery"]


@pytest.mark.parametrize(
    "name, content",
    [("a.txt", "no\nyes\n"), ("a.csv", "code,name\n1,yes\n0,no\n"), ("a.tsv", "0\tno\n1\tyes\n")]
    + [
        ("a.json", '["no", "yes"]'),
        ("a.json", '{"no": 0, "yes": 1}'),
        ("a.json", '{"id2label": {"0": "no", "1": "yes"}}'),
    ],
)
def test_label_names(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    assert labels_of([("x", 1), ("y", "0.0"), ("z", "yes")], label_names=tmp_path / name) == ["yes", "no", "yes"]
    with pytest.raises(HanError, match="row 0.*no name for '2'"):
        labels_of([("x", 2)], label_names=tmp_path / name)


def test_hugging_face_and_spark(tmp_path):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["neg", "pos"]))
    datasets.Dataset.from_dict({"text": list("xyz"), "label": [1, -1, 0]}, features).to_parquet(tmp_path / "hf.parquet")
    assert labels_of(tmp_path / "hf.parquet") == ["pos", "neg"]
    table = pa.table({"text": ["x"], "cats": pa.array([[("a", 0), ("b", 1)]], pa.map_(pa.string(), pa.int64()))})
    (tmp_path / "spark").mkdir()
    for name, rows in ("part-0.snappy.parquet", table), ("part-1.snappy.parquet", table[:0]):
        pq.write_table(rows, tmp_path / "spark" / name)
        (tmp_path / "spark" / f".{name}.crc").write_bytes(b"\xff")
    (tmp_path / "spark" / "_SUCCESS").touch()
    assert labels_of(tmp_path / "spark") == ["b"]
    pq.write_to_dataset(pa.table({"text": ["x", "y"], "label": ["a b", "c"]}), tmp_path / "parted", ["label"])
    assert labels_of(tmp_path / "parted") == ["a b", "c"]


def test_a_folder_of_train_and_test_tables_keeps_them_apart(tickets, tmp_path):
    for name, count in ("train-00000.jsonl", 3), ("test.jsonl", 2):
        srsly.write_jsonl(tmp_path / name, [{"text": "late parcel", "label": "delivery"}] * count)
    assert evaluate(tickets / "model-best", tmp_path).to_dict()["documents"] == 2


def test_a_file_with_no_header(convert, tmp_path):
    flags = "--no-header --label-column 1 --text-column 2 --text-column 3"
    assert flags in han("convert", FILES / "no-header.csv", tmp_path, fails=True)
    assert true(convert(FILES / "no-header.csv", *flags.split())[0]) == list("123123")
    han("train", FILES / "no-header.csv", tmp_path / "out", *flags.split(), *QUICK)
    assert evaluate(tmp_path / "out" / "model-best", FILES / "no-header.csv").to_dict()["documents"] == 6
    assert evaluate(tmp_path / "out" / "model-best", FILES / "multi-line-numbers.csv").to_dict()["documents"] == 7


@pytest.mark.parametrize("name", ["multi-line.csv", "multi-line-numbers.csv"])
def test_line_breaks_in_quotes(name, convert):
    assert len(convert(FILES / name)[0]) == 7


def test_several_files_and_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(FILES / "multi-line.csv", "data/rows.csv")
        archive.writestr("__MACOSX/._rows.csv", b"\xff")
    flags = ["--training.dropout=0.1", tmp_path / "out", *QUICK_FOLDED]
    assert "on 16 documents" in han("train", tmp_path / "a.zip", FILES / "doccano.csv", *flags)
    assert "no option --sed" in han("train", tmp_path / "a.zip", tmp_path / "out", "--sed", 1, fails=True)


def test_stray_labels_are_named(convert):
    output = convert(FILES / "stray-labels.csv")[1]
    assert all(f"{kind}: 1 (row {n})" in output for kind, n in [("second header", 2), ("a total", 10), ("label", 9)])


@pytest.mark.parametrize(
    "labels, message",
    [
        (["US", "us", "250", "250.0"], "'US', 'us'; '250', '250.0'"),
        ([f"T-{i}" for i in range(20)], "like an id"),
        ([i / 7 for i in range(20)] * 2, "continuous"),
    ],
)
def test_doubtful_columns(labels, message, convert, tmp_path):
    srsly.write_jsonl(tmp_path / "a.jsonl", [{"text": f"text {i}", "label": one} for i, one in enumerate(labels)])
    assert message in convert(tmp_path / "a.jsonl")[1]


def test_a_label_with_no_row_is_named_beside_macro_f1(tickets):
    assert "say nothing of their recall: billing, technical" in str(
        evaluate(tickets / "model-best", [("late parcel", "delivery")])
    )


def test_japanese_is_not_called_chinese(convert, tmp_path):
    (tmp_path / "a.csv").write_text("text,label\n荷物が届きません,a\n請求書が間違っています,b\n", "utf-8")
    assert "--lang ja" in convert(tmp_path / "a.csv")[1]


def workbook(**cells):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for place, value in ({"A1": "text", "B1": "label", "A2": "x", "B2": "a"} | cells).items():
        book.active[place] = value
    book.save(buffer)
    return buffer.getvalue()


REFUSED = {
    "book.csv": (workbook, r"\.xlsx"),
    "packed.csv": (lambda: gzip.compress(b"text,label\nx,a\n"), r"Add \.gz"),
    "half.csv": (lambda: "text,label\nx\ud83d,a\n".encode("utf-8", "surrogatepass"), "line 2.*half"),
    "half.jsonl": (lambda: json.dumps({"text": "x", "label": "\ud83d"}).encode(), "row 1.*half"),
    "sparse.xlsx": (lambda: workbook(XFD1048576=1), "row 1,048,576 and column 16,384"),
    "bomb.csv.gz": (lambda: gzip.compress(b"\n" * 2**20) * 2000, "200 times"),
    "line.csv.gz": (lambda: gzip.compress(b"a" * 2**20) * 100, "line 1 has over"),
    "deep.json": (lambda: b"[" * 100_000, "nested"),
    "deep.jsonl": (lambda: b'{"text": "x", "label": "a", "more": ' + b"[" * 200 + b"]" * 200 + b"}", "nested"),
    "huge.jsonl": (lambda: b'{"text": "x", "label": ' + b"9" * 5000 + b"}", "digits"),
}


@pytest.mark.parametrize("name", list(REFUSED))
def test_wrong_names_and_limits(name, tmp_path):
    (tmp_path / name).write_bytes(REFUSED[name][0]())
    with pytest.raises(HanError, match=f"{name}.*{REFUSED[name][1]}"):
        labels_of(tmp_path / name)


def test_a_declared_separator_above_one_column(tmp_path):
    (tmp_path / "a.csv").write_text("sep=;\ntext\nHello, you\n")
    assert [record.text for record in Data(tmp_path / "a.csv", ReadOptions(), labelled=False)] == ["Hello, you"]


def read(tmp_path, content, name="a.csv", labelled=True, **options):
    (tmp_path / name).write_text(content, "utf-8")
    records = list(Data(tmp_path / name, read_options(**options), labelled=labelled))
    return list(zip([record.text for record in records], true(record.labels for record in records)))


NAMED = {"label_names": ["x", "y", "z"]}


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["[1. 0. 0.]", "[0. 1. 1.]", "[]"], NAMED, ["x", "y+z", ""]),
        (["[ True False False]", "[False  True  True]"], NAMED, ["x", "y+z"]),
        (["(1, 0, 0)", "(0, 1, 1)"], NAMED, ["x", "y+z"]),
        (["1,0,0", "0,1,1"], NAMED | {"label_separator": ","}, ["x", "y+z"]),
        (["[0.9, 0.1, 0]", "[0, 0, 1]"], NAMED, ["x+y", "z"]),
        (["[0, 3]", "[2, 5]"], {}, ["0+3", "2+5"]),
        (["[0, 1]", "[1, 2]"], NAMED, ["x+y", "y+z"]),
        (["[0, 10]", "[10, inf]"], {}, ["[0, 10]", "[10, inf]"]),
        (["[0, 20]", "[21+]"], {}, ["[0, 20]", "[21+]"]),
        (["(0, 1)", "(1, 2)"], {}, ["(0, 1)", "(1, 2)"]),
        (["[0.0, 0.5]", "[0.5, 1.0]"], {}, ["[0.0, 0.5]", "[0.5, 1.0]"]),
        (["[u'a', u'b']", "set()", "[a、b]"], {}, ["a+b", "", "a+b"]),
    ],
)
def test_what_brackets_hold(cells, options, expected):
    assert labels_of([("text", cell) for cell in cells], **options) == expected


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (',Frage,Klasse\n0,"late, again",a\n1,bill,b', {"text_column": 2, "label_column": 3}),
        ('Subject,Support tickets\ntext,label\n"late, again",a\nbill,b', {}),
        ('Exported by,Ann,2024\ntext,label\n"late, again",a\nbill,b', {}),
        ('label,text\na, "late, again"\nb,bill', {}),
        ('text,label\n"late, again", "a"\nbill,b', {}),
        ('annotation_id,annotator,choice,id,source,text\n1,1,a,1,x,"late, again"\n2,1,b,2,x,bill', {}),
    ],
)
def test_two_rows_under_any_header(content, options, tmp_path):
    assert read(tmp_path, content, **options) == [("late, again", "a"), ("bill", "b")]


def test_lines_of_prose_stay_whole(tmp_path):
    lines = ["Question, why is it late?", "Hello, it is broken"]
    assert [text for text, _ in read(tmp_path, "\n".join(lines), "a.txt", False)] == lines
    assert read(tmp_path, "slow, bad\ngood", "a.txt", False, no_header=True)[0][0] == "slow, bad"
    with pytest.raises(HanError, match="row 2 has more cells"):
        read(tmp_path, "Answer\nslow, bad\ngood, fast", labelled=False, text_column=1)


def test_a_tool_is_known_however_its_column_is_named(tmp_path):
    assert labels_of([{"text": "b", "label": "X", "answer": "reject"}], label_column=2) == [""]
    content = "ID,TEXT,LABEL,Comments\n1,a,x#y,[]\n2,b,Tier #1,[]"
    assert read(tmp_path, content, label_column="Label") == [("a", "x+y"), ("b", "Tier #1")]
    with pytest.raises(HanError, match="'label', 'choice'.*a.csv"):
        read(tmp_path, "annotation_id,annotator,label,choice,text\n1,1,old,new,a")


@pytest.mark.parametrize("content", ["name\nneg\npos", "0 neg\n1 pos", "1: pos\n0: neg"])
def test_files_of_label_names(content, tmp_path):
    (tmp_path / "names.txt").write_text(content)
    assert labels_of([("a", 0), ("b", 1)], label_names=tmp_path / "names.txt") == ["neg", "pos"]


def test_sparks_own_quoting_and_text_parts(tmp_path):
    content = 'text,label\n"he said \\"hi\\", c:\\\\",a'
    assert read(tmp_path, content, "part-00000.csv") == [('he said "hi", c:\\', "a")]
    (tmp_path / "part-00000.csv").unlink()
    for name, text in ("part-00000.txt", "a\nb\n"), ("_SUCCESS", ""), ("dataset_infos.json", "{}"):
        (tmp_path / name).write_text(text)
    assert [record.text for record in Data(tmp_path, ReadOptions(), labelled=False)] == ["a", "b"]


def test_a_file_from_suggest_keeps_its_commas_beside_a_given_separator(tmp_path):
    (tmp_path / "a.csv").write_text("text^label\nLate again^delivery\n")
    (tmp_path / "b.csv").write_text("text,guess,label\nCharged twice,delivery,billing\n")
    records = Data([tmp_path / "a.csv", tmp_path / "b.csv"], ReadOptions(separator="^"), labelled=True)
    assert [(record.text, *record.labels) for record in records] == [
        ("Late again", "delivery"),
        ("Charged twice", "billing"),
    ]
