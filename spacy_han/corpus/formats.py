"""Every input format, read as a table."""

import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from gzip import BadGzipFile
from itertools import islice
from pathlib import Path
from typing import Any

from spacy.vocab import Vocab

from ..errors import HanError
from .delimited import read_delimited
from .docbins import docbin_files, holds_docbins, read_entries
from .frames import arrow_rows
from .grids import find_header, to_table
from .options import ReadOptions
from .tables import (
    PART_NAMES,
    SAMPLE_ROWS,
    GivenTokens,
    Row,
    Table,
    encoding_of,
    given_tokens,
    locate,
    open_binary,
    read_lines,
    suffix,
    table_of,
)

_FASTTEXT_LABEL = re.compile(r"(?:^|\s)__label__(\S+)")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_JSON = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".ss", *_SPREADSHEETS, *_PARQUET, *_JSON)


def read_table(path: Path, options: ReadOptions, part: str | None = None) -> Table:
    """Files of another part than `part` need not be read."""
    if holds_docbins(path):
        return Table(["text", "cats"], _docbins(path, part))
    if path.is_dir():
        return table_of(_folder(path, options))
    if suffix(path) in _SPREADSHEETS:
        return _spreadsheet(path, options)
    if suffix(path) in _PARQUET:
        return table_of(_parquet(path))
    if suffix(path) in _JSON:
        return table_of(_json(path, options))
    if suffix(path) == ".ss":
        return table_of(_tang(path, options))
    if suffix(path) in (".zip", ".tar", ".tgz", ".bz2", ".xz", ".7z", ".pdf", ".docx", ".numbers"):
        raise HanError(f"{path}: {suffix(path)} files cannot be read. Unpack it, or save it as CSV or xlsx.")
    head = [line for line in islice(read_lines(path, encoding_of(path, options)), 20) if line.strip()]
    if sum(bool(_FASTTEXT_LABEL.search(line)) for line in head) > len(head) / 3:
        return table_of(_fasttext(path, options))
    return read_delimited(path, options)


def _numbered_lines(path: Path, options: ReadOptions) -> Iterator[tuple[int, str]]:
    return (
        (number, line) for number, line in enumerate(read_lines(path, encoding_of(path, options)), 1) if line.strip()
    )


def _fasttext(path: Path, options: ReadOptions) -> Iterator[Row]:
    for number, line in _numbered_lines(path, options):
        labels = _FASTTEXT_LABEL.findall(line)
        yield Row(number, {"labels": labels or None, "text": _FASTTEXT_LABEL.sub("", line).strip()})


def _tang(path: Path, options: ReadOptions) -> Iterator[Row]:
    """Tang et al. 2015: tokenised text, with <sssss> between sentences."""
    for number, line in _numbered_lines(path, options):
        fields = line.split("\t\t", 3)
        if len(fields) != 4:
            raise HanError(f"{locate(path, number)}: expected user, product, rating and text, parted by two tabs.")
        sentences = [sentence.split() for sentence in fields[3].split("<sssss>")]
        words = [word for sentence in sentences for word in sentence]
        starts = [i == 0 for sentence in sentences for i in range(len(sentence))]
        tokens = GivenTokens(words, [i + 1 < len(words) for i in range(len(words))], starts)
        yield Row(number, dict(zip(("user", "product", "label", "text"), [*fields[:3], " ".join(words)])), tokens)


def _json(path: Path, options: ReadOptions) -> Iterator[Row]:
    items: Iterable[tuple[int, Any]]
    head = [line.strip() for _, line in islice(_numbered_lines(path, options), 2)]
    if not head or head[0][0] + head[0][-1] == "{}" and len(head) == 2:
        items = ((number, _parse(path, number, line)) for number, line in _numbered_lines(path, options))
    else:
        items = enumerate(_objects(_parse(path, 1, "".join(read_lines(path, encoding_of(path, options))))), 1)
    for number, item in items:
        if not isinstance(item, dict):
            raise HanError(f'{locate(path, number)} is not an object. Write {{"text": "...", "label": "..."}}.')
        yield Row(number, item)


def _parse(path: Path, first_line: int, text: str) -> Any:
    try:
        return json.loads(text.rstrip(), strict=False)
    except json.JSONDecodeError as error:
        where = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise HanError(f"{where} is not valid JSON ({error.msg}). Mend or remove it.") from error


def _objects(data: Any) -> list[Any]:
    """A list of objects: bare, under one key, or column by column as pandas writes it."""
    if not isinstance(data, dict):
        return data if isinstance(data, list) else [data]
    if any(isinstance(value, str) for key, value in data.items() if key.lower() == "text"):
        return [data]
    lists = [value for value in data.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if data and all(isinstance(value, dict) for value in data.values()):
        indexes = dict.fromkeys(index for column in data.values() for index in column)
        return [{name: column.get(index) for name, column in data.items()} for index in indexes]
    return [data]


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow.parquet

    try:
        with open_binary(path) as file:
            table = pyarrow.parquet.ParquetFile(file)
            yield from arrow_rows(table.schema_arrow, table.iter_batches(batch_size=SAMPLE_ROWS), first=1)
    except (pyarrow.ArrowException, EOFError, zlib.error, BadGzipFile) as error:
        raise HanError(f"{path} is cut short or is not a Parquet file. Export it again. ({error})") from error


def _spreadsheet(path: Path, options: ReadOptions) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with open_binary(path) as file:
            book = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        remembered = options.remembered and options.remembered.sheet
        wanted = options.sheet or (remembered if remembered in book.sheet_names else None)
        names = [name for name in book.sheet_names if wanted in (None, name)]
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
    except (CalamineError, EOFError, zlib.error, BadGzipFile) as error:
        raise HanError(f"{path} cannot be opened as a spreadsheet. Save it again as xlsx. ({error})") from error
    headers = {name: find_header(rows[:SAMPLE_ROWS], options) for name, rows in sheets.items() if rows}
    best = [name for name in headers if headers[name][1] == max(known for _, known in headers.values())]
    if sheets and not best:
        return Table([], iter([]))
    if len(best) != 1:
        raise HanError(f"It is unclear which sheet of {path} to read. Give `sheet=`, one of: {book.sheet_names}.")
    rows, at = sheets[best[0]], headers[best[0]][0]
    # A spreadsheet keeps every number as a float, and an id of 7 should not come out as 7.0.
    whole = ([int(c) if isinstance(c, float) and c.is_integer() else c for c in row] for row in rows[at + 1 :])
    return to_table(path, rows[at], enumerate(whole, at + 2))


def _visible(folder: Path, pattern: str) -> list[Path]:
    hidden = re.compile(r"(^|/)(\.|__MACOSX|Thumbs\.db$|desktop\.ini$)")
    return sorted(path for path in folder.glob(pattern) if not hidden.search(path.relative_to(folder).as_posix()))


def _folder(path: Path, options: ReadOptions) -> Iterator[Row]:
    """A folder for each label, perhaps within train/ and test/ as in aclImdb; or just files of text."""
    children = [child for child in _visible(path, "*") if child.is_dir()]
    is_split = any(child.name.lower() == "train" and any(p.is_dir() for p in child.iterdir()) for child in children)
    roots = (
        [(c, PART_NAMES[c.name.lower()]) for c in children if c.name.lower() in PART_NAMES]
        if is_split
        else [(path, "")]
    )
    for root, part in roots:
        # aclImdb keeps its unlabelled reviews in unsup/, and notes in loose files beside the labels' folders.
        labels = [child for child in _visible(root, "*") if child.is_dir() and child.name != "unsup"]
        for folder in labels or [root]:
            for file in filter(Path.is_file, _visible(folder, "**/*")):
                name = file.relative_to(path)
                fields = {"file": name.as_posix(), "text": "".join(read_lines(file, encoding_of(file, options)))}
                yield Row(name, fields | ({"label": folder.name} if labels else {}), part=part or None)


def _docbins(path: Path, part: str | None) -> Iterator[Row]:
    number = 0
    for file, own_part in docbin_files(path, part).items():
        vocab = Vocab()
        for entry in read_entries(file, vocab):
            doc, number = entry.doc(vocab), number + 1
            yield Row(number, {"text": doc.text, "cats": doc.cats}, given_tokens(doc), own_part)
