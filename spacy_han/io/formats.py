"""The choice of a reader for each input format, and the readers of folders, fastText files and Tang's format."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from urllib.parse import unquote

from spacy.vocab import Vocab

from ..errors import HanError
from ..labels.spelling import list_labels
from .arrow import is_saved_dataset, read_parquet, read_saved_dataset
from .delimited import parse_csv, read_delimited
from .docbins import docbin_files, holds_docbins, read_entries
from .grids import known_names
from .jsonfiles import read_json
from .options import ReadOptions
from .spreadsheets import read_spreadsheet
from .tables import PART_NAMES, SAMPLE_ROWS, GivenTokens, Row, Table, given_tokens, locate, table_of
from .text_files import encoding_of, is_hidden, is_spark_part, read_lines, suffix

_FASTTEXT_LABEL = re.compile(r"(?:^\"?|[\s,]\s*)__label__(\S+?)(?=,?(?:\s|$|__label__))(?:,(?!\s*__label__))?")
# Some files have a comma between the labels and the text, with or without spaces.
_FASTTEXT_COMMA = re.compile(r"^\s*(?:__label__[^\s,]+[\s,]+)*__label__[^\s,]+\s*,(?!\s*__label__)")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_JSON = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".ss", *_SPREADSHEETS, *_PARQUET, *_JSON)


def read_table(path: Path, options: ReadOptions, part: str | None = None, *, labelled: bool = False) -> Table:
    """Read a file or folder of any format as a table. Files of a part other than `part` may be left unread."""
    if holds_docbins(path):
        return _read_docbins(path, part)
    if is_saved_dataset(path):
        return read_saved_dataset(path)
    if path.is_dir() and tables_in(path, "*=*/**/*"):
        return table_of(_partitions(path, options, labelled))
    if path.is_dir():
        return _read_folder(path, options)
    if suffix(path) in _SPREADSHEETS:
        return read_spreadsheet(path, options)
    if suffix(path) in _PARQUET:
        return read_parquet(path)
    if suffix(path) in _JSON:
        return table_of(read_json(path, options))
    if suffix(path) == ".ss":
        return table_of(_tang(path, options))
    if suffix(path) in (".zip", ".tar", ".tgz", ".bz2", ".xz", ".7z", ".pdf", ".docx", ".numbers"):
        raise HanError(f"{path}: {suffix(path)} files cannot be read. Unpack it, or save it as CSV or xlsx.")
    if suffix(path) not in TABLE_SUFFIXES and (fasttext := _read_if_fasttext(path, options)):
        return fasttext
    return read_delimited(path, options, labelled)


def _read_if_fasttext(path: Path, options: ReadOptions) -> Table | None:
    """Return the table of a file with lines such as "__label__billing Where is my invoice?", or else None."""
    named = {*options.text_column, *options.label_column}
    if options.separator or options.no_header or not named <= {"text", "labels"}:
        return None
    head = [line for _, line in islice(_numbered_lines(path, options), SAMPLE_ROWS)]
    marked = [line for line in head if "__label__" in line and _FASTTEXT_LABEL.search(line)]
    # A line with no label says that none applies, and most lines may have none.
    if not any(line.startswith("__label__") for line in marked) and len(marked) <= len(head) / 3:
        return None
    # A first line such as "text,label" is the header of a table whose labels merely keep fastText's prefix.
    if head[0] not in marked and known_names(re.split("[,;|\t]", head[0].strip()), ReadOptions()) == 2:
        return None
    has_commas = all(map(_FASTTEXT_COMMA.match, marked))
    return table_of(_fasttext(path, options, has_commas))._replace(blank_is_none=True)


def _numbered_lines(path: Path, options: ReadOptions) -> Iterator[tuple[int, str]]:
    return (
        (number, line) for number, line in enumerate(read_lines(path, encoding_of(path, options)), 1) if line.strip()
    )


def _fasttext(path: Path, options: ReadOptions, has_commas: bool) -> Iterator[Row]:
    lines = enumerate(read_lines(path, encoding_of(path, options)), 1)
    for number, line in lines:
        # doccano writes this format as a CSV of one column. A row with no label starts with a space.
        if line.startswith('"__label__') or line.startswith('" ') and "__label__" not in line:
            try:
                line = ",".join(next(parse_csv(chain([line], (rest for _, rest in lines)), strict=True)))
            except csv.Error as error:
                raise HanError(f"{locate(path, number)} has a broken quote. Close it, or remove it.") from error
        if not line.strip():
            continue
        if has_commas:
            line = _FASTTEXT_COMMA.sub(lambda labels: f"{labels[0][:-1]} ", line)
        text = _FASTTEXT_LABEL.sub("", line).partition(" __comment__")[0]  # doccano adds its comments at the end.
        yield Row(number, {"labels": _FASTTEXT_LABEL.findall(line) or None, "text": text.strip()})


def _tang(path: Path, options: ReadOptions) -> Iterator[Row]:
    """Yield the rows of a file in the format of Tang et al. 2015: tokenised text, with <sssss> between sentences."""
    for number, line in _numbered_lines(path, options):
        fields = line.split("\t\t", 3)
        if len(fields) != 4:
            raise HanError(f"{locate(path, number)}: expected user, product, rating and text, parted by two tabs.")
        sentences = [sentence.split() for sentence in fields[3].split("<sssss>")]
        words = [word for sentence in sentences for word in sentence]
        starts = [i == 0 for sentence in sentences for i in range(len(sentence))]
        tokens = GivenTokens(words, [i + 1 < len(words) for i in range(len(words))], starts)
        yield Row(number, dict(zip(("user", "product", "label", "text"), [*fields[:3], " ".join(words)])), tokens)


def _visible(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not is_hidden(path.relative_to(folder).as_posix()))


def tables_in(folder: Path, pattern: str = "*") -> list[Path]:
    """Return a folder's table files, without the notes that Spark and Hugging Face keep there, such as _SUCCESS."""
    candidates = (path for path in _visible(folder, pattern) if not path.name.startswith(("_", "dataset_info")))
    files = (path for path in candidates if path.is_file() and path.suffix.lower() != ".zip")
    return [path for path in files if suffix(path) in TABLE_SUFFIXES or is_spark_part(path)]


def _partitions(path: Path, options: ReadOptions, labelled: bool) -> Iterator[Row]:
    """Yield the rows of a partitioned folder, with the columns that its subfolders' names hold.

    Spark's `partitionBy` moves a column's value into a folder's name, as in label=billing.
    """
    for file in tables_in(path, "**/*"):
        pairs = (folder.partition("=") for folder in file.relative_to(path).parts[:-1])
        folder_fields = {
            name: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, _, value in pairs
        }
        for row in read_table(file, options, labelled=labelled).rows:
            yield Row(Path(f"{file.relative_to(path)}, row {row.place}"), row.fields | folder_fields)


def _read_folder(path: Path, options: ReadOptions) -> Table:
    """Read a folder of text files, one row each.

    The files may stand in a subfolder for each label, and those may be within train/ and test/, as in aclImdb.
    """
    children = [child for child in _visible(path, "*") if child.is_dir()]
    is_split = any(child.name.lower() == "train" and any(sub.is_dir() for sub in child.iterdir()) for child in children)
    parts = {child: PART_NAMES.get(child.name.lower()) for child in children}
    # A root is a folder that holds the labels' folders, or else the texts. It maps to its part, if it is one.
    roots: dict[Path, str | None] = {child: part for child, part in parts.items() if part} if is_split else {path: None}
    # aclImdb keeps its unlabelled reviews in unsup/, and notes in loose files beside the labels' folders.
    labels = {root: [sub for sub in _visible(root, "*") if sub.is_dir() and sub.name != "unsup"] for root in roots}

    def rows() -> Iterator[Row]:
        for root, folders in labels.items():
            for folder in folders or [root]:
                for file in filter(Path.is_file, _visible(folder, "**/*")):
                    name = file.relative_to(path)
                    fields = {"file": name.as_posix(), "text": "".join(read_lines(file, encoding_of(file, options)))}
                    yield Row(name, fields | ({"label": folder.name} if folders else {}), part=roots[root])

    read = {*roots, *chain(*labels.values())}
    parents = [path] * is_split + [root for root, folders in labels.items() if folders]
    skipped = [
        entry.relative_to(path).as_posix() for top in parents for entry in _visible(top, "*") if entry not in read
    ]
    remark = f"Skipped in {path}, in no label's folder: {list_labels(skipped)}"
    return table_of(rows())._replace(remarks=[remark] if skipped else [])


def _read_docbins(path: Path, part: str | None) -> Table:
    entries = (
        (entry, entry.doc(vocab), file_part)
        for file, file_part in docbin_files(path, part).items()
        for vocab in [Vocab()]
        for entry in read_entries(file, vocab)
    )
    first = list(islice(entries, 1))
    group_column = (first[0][0].schema or {}).get("group") if first else None

    def rows() -> Iterator[Row]:
        for number, (entry, doc, file_part) in enumerate(chain(first, entries), 1):
            # A row with an empty cell in the column of groups has no digest, so its group's number stands in.
            group = (
                entry.group_fingerprint or f"{entry.group:8}".encode()
                if group_column and entry.group is not None
                else None
            )
            fields = {"text": doc.text, "cats": doc.cats}
            yield Row(
                number, fields, given_tokens(doc), file_part, group=group, columns=entry.columns, weight=entry.weight
            )

    return Table(["text", "cats"], rows(), group_column=group_column)
