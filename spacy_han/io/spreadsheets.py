"""The reader of workbooks, which are read whole."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import fromstring

from ..errors import HanError
from ..labels.spelling import ErrorCell
from .grids import find_header, known_names, to_table
from .options import ReadOptions
from .tables import SAMPLE_ROWS, Table
from .text_files import check_expansion, open_binary

_MAX_CELLS = 30_000_000
_XLSX_CELL = re.compile(rb"<(?:\w+:)?c\s[^>]*?\br=[\"']([A-Z]+)(\d+)[\"'][^>]*(?<!/)>")
_XLSX_ERROR = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*\bt="e"[^>]*>(?:<f[^<]*(?:</f>)?)?<v>(#[^<]*)<')
_WORKBOOK = "xl/workbook.xml"
_RELATIONS = "xl/_rels/workbook.xml.rels"
_ODS_TAG = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)(\s[^>]*|/)?>")


def read_spreadsheet(path: Path, options: ReadOptions) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    with open_binary(path) as file:
        content = io.BytesIO(file.read())
    try:
        _check_size(path, content)
        content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        names = [name for name in book.sheet_names if name == options.sheet] if options.sheet else visible
        sheets = {name: _read_cells(path, book.get_sheet_by_name(name)) for name in names}
    except (CalamineError, zipfile.BadZipFile, EOFError) as error:
        raise HanError(f"{path} cannot be opened as a spreadsheet. Save it again as xlsx. ({error})") from error
    # Each sheet scores 0, 1 or 2, by whether its header names a text column and a label column.
    known = {
        name: known_names(rows[find_header(rows[:SAMPLE_ROWS], options)], options)
        for name, rows in sheets.items()
        if rows
    }
    best = [name for name in known if known[name] == max(known.values())]
    if sheets and not best:
        return Table([], iter([]))
    if len(best) != 1:
        raise HanError(f"It is unclear which sheet of {path} to read. Give `sheet=`, one of: {book.sheet_names}.")
    rows: list[Any] = sheets[best[0]]
    for row, column, cell in _error_cells(content, best[0]):
        rows[row][column] = cell
    # The empty columns at the left are a margin.
    margin = min(next((i for i, cell in enumerate(row) if cell != ""), len(row)) for row in rows)
    # A spreadsheet keeps every number as a float, and an id of 7 should not come out as 7.0.
    tidied = (
        [int(value) if isinstance(value, float) and value.is_integer() else value for value in row[margin:]]
        for row in rows
    )
    table = to_table(path, enumerate(tidied, 1), options)
    if others := [name for name in known if name != best[0]]:
        remark = f"The sheet {best[0]!r} of {path} is read, and not {others}. Choose with `sheet=`."
        table = table._replace(remarks=[*table.remarks, remark])
    return table._replace(sheet=best[0] if len(book.sheet_names) > 1 else None)


def _read_cells(path: Path, sheet: Any) -> list[list[Any]]:
    try:
        return sheet.to_python(skip_empty_area=False)
    except OverflowError:
        good_rows = 0
        with suppress(OverflowError):
            for _ in sheet.iter_rows():
                good_rows += 1
        raise HanError(
            f"{path}, sheet {sheet.name!r}, row {good_rows + 1} has a number that is too large for its format of "
            "hours and minutes. Mend it, or format it as a number."
        ) from None


def _error_cells(content: io.BytesIO, sheet: str) -> Iterator[tuple[int, int, ErrorCell]]:
    """Yield the row and column (from 0) and the value of each error cell in an xlsx. calamine reads them as empty."""
    if not zipfile.is_zipfile(content):
        return
    with zipfile.ZipFile(content) as archive:
        if not {_WORKBOOK, _RELATIONS} <= set(archive.namelist()):
            return
        entry = next(
            tag for tag in fromstring(archive.read(_WORKBOOK)).iterfind(".//{*}sheet") if tag.get("name") == sheet
        )
        relation = next(value for name, value in entry.items() if name.endswith("}id"))
        target = next(
            link.attrib["Target"] for link in fromstring(archive.read(_RELATIONS)) if link.get("Id") == relation
        )
        for chunk in _whole_tags(archive.open(posixpath.join("/xl", target).lstrip("/")), end=b"row>"):
            for letters, row, value in _XLSX_ERROR.findall(chunk) if b't="e"' in chunk else ():
                yield int(row) - 1, _column_number(letters) - 1, ErrorCell(value.decode())


def _check_size(path: Path, content: io.BytesIO) -> None:
    """Raise an error if a workbook unpacks to too much, or a sheet reaches too far.

    calamine fills the whole rectangle up to the farthest cell, so that cell is found first.
    """
    if not zipfile.is_zipfile(content):  # The old .xls has at most 17 million cells.
        return
    with zipfile.ZipFile(content) as archive:
        for member in archive.infolist():
            check_expansion(path, member.file_size, member.compress_size)
            if member.filename.endswith(".xml"):
                cells = (_ods_cells if member.filename == "content.xml" else _xlsx_cells)(archive.open(member))
                rows = columns = 0
                for row, column in cells:
                    rows = max(rows, row)
                    columns = max(columns, column)
                    if rows * columns > _MAX_CELLS:
                        raise HanError(
                            f"A sheet of {path} reaches row {rows:,} and column {columns:,}, and the limit is "
                            f"{_MAX_CELLS:,} cells. Delete any stray cell far from the table, or save it as CSV."
                        )


def _whole_tags(file: IO[bytes], end: bytes = b">") -> Iterator[bytes]:
    """Yield stretches of the file that each stop after `end`, so that no tag is cut in two."""
    rest = b""
    for chunk in iter(partial(file.read, 1 << 22), b""):
        whole, last, rest = (rest[-(1 << 20) :] + chunk).rpartition(end)
        yield whole + last


def _column_number(letters: bytes) -> int:
    """Return the number of a spreadsheet's column, where A is 1 and AA is 27."""
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters[:8][::-1]))


def _xlsx_cells(file: IO[bytes]) -> Iterator[tuple[int, int]]:
    """Yield the farthest row and column in each stretch of the file."""
    for chunk in _whole_tags(file):
        if cells := _XLSX_CELL.findall(chunk):
            letters = max({column for column, _ in cells}, key=lambda column: (len(column), column))
            yield max(int(row[:12]) for _, row in cells), _column_number(letters)


def _ods_cells(file: IO[bytes]) -> Iterator[tuple[int, int]]:
    """Yield the row and column of each filled cell, or of the last in a run of repeated cells."""
    row = column = 0
    for kind, attributes in (tag for chunk in _whole_tags(file) for tag in _ODS_TAG.findall(chunk)):
        repeats = int(match[1]) if (match := re.search(rb'-repeated="(\d{1,12})', attributes)) else 1
        if kind.endswith(b"cell"):
            column += repeats
            if b"value-type" in attributes:
                yield row, column
        else:
            row = 0 if kind == b"table" else row + repeats
            column = 0
