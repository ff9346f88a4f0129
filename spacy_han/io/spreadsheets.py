"""Workbooks, which are read whole."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from ..errors import HanError
from ..labels.spelling import ErrorCell
from .grids import find_header, known_names, to_table
from .opening import check_expansion, open_binary
from .options import ReadOptions
from .tables import SAMPLE_ROWS, Table

_MAX_CELLS = 30_000_000
_XLSX_CELL = re.compile(rb"<(?:\w+:)?c\s[^>]*?\br=[\"']([A-Z]+)(\d+)[\"'][^>]*(?<!/)>")
_ODS_TAG = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)(\s[^>]*|/)?>")


def read_spreadsheet(path: Path, options: ReadOptions) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    with open_binary(path) as file:
        content = io.BytesIO(file.read())
    try:
        _check_size(path, content)
        content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        remembered = options.remembered and options.remembered.sheet
        wanted = options.sheet or (remembered if remembered in book.sheet_names else None)
        names = [name for name in book.sheet_names if wanted in (None, name)]
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
    except (CalamineError, zipfile.BadZipFile, EOFError) as error:
        raise HanError(f"{path} cannot be opened as a spreadsheet. Save it again as xlsx. ({error})") from error
    known = {
        n: known_names(rows[find_header(rows[:SAMPLE_ROWS], options)], options) for n, rows in sheets.items() if rows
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
    whole = ([int(c) if isinstance(c, float) and c.is_integer() else c for c in row[margin:]] for row in rows)
    return to_table(path, enumerate(whole, 1), options)


def _error_cells(content: io.BytesIO, sheet: str) -> Iterator[tuple[int, int, ErrorCell]]:
    """calamine reads them as empty. openpyxl is far slower, so it reads only an xlsx that has some."""
    if not zipfile.is_zipfile(content):
        return
    with zipfile.ZipFile(content) as archive:
        sheets = (archive.open(name) for name in archive.namelist() if "worksheets/" in name)
        if not any(b't="e"' in chunk for file in sheets for chunk in _whole_tags(file)):
            return
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # About styles and the like, which are not read.
        own = openpyxl.load_workbook(content, read_only=True, data_only=True)[sheet]
        own.reset_dimensions()
        found = [cell for row in own.iter_rows() for cell in row if cell.data_type == "e"]
    yield from ((cell.row - 1, cell.column - 1, ErrorCell(cell.value)) for cell in found if cell.value)


def _check_size(path: Path, content: io.BytesIO) -> None:
    """The reader fills the whole rectangle up to the farthest cell, so that is found first."""
    if not zipfile.is_zipfile(content):  # The old .xls has at most 17 million cells.
        return
    with zipfile.ZipFile(content) as archive:
        for member in archive.infolist():
            check_expansion(path, member.file_size, member.compress_size)
            if member.filename.endswith(".xml"):
                cells = (_ods_cells if member.filename == "content.xml" else _xlsx_cells)(archive.open(member))
                rows = columns = 0
                for row, column in cells:
                    rows, columns = max(rows, row), max(columns, column)
                    if rows * columns > _MAX_CELLS:
                        raise HanError(
                            f"A sheet of {path} reaches row {rows:,} and column {columns:,}, and the limit is "
                            f"{_MAX_CELLS:,} cells. Delete any stray cell far from the table, or save it as CSV."
                        )


def _whole_tags(file: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in iter(partial(file.read, 1 << 22), b""):
        whole, bracket, rest = (rest[-4096:] + chunk).rpartition(b">")
        yield whole + bracket


def _xlsx_cells(file: IO[bytes]) -> Iterator[tuple[int, int]]:
    """The farthest row and column of each stretch of the file."""
    for chunk in _whole_tags(file):
        if cells := _XLSX_CELL.findall(chunk):
            letters = max({column for column, _ in cells}, key=lambda column: (len(column), column))
            yield max(int(row[:12]) for _, row in cells), sum((c - 64) * 26**i for i, c in enumerate(letters[:8][::-1]))


def _ods_cells(file: IO[bytes]) -> Iterator[tuple[int, int]]:
    row = column = 0
    for kind, attributes in (tag for chunk in _whole_tags(file) for tag in _ODS_TAG.findall(chunk)):
        repeats = int(found[1]) if (found := re.search(rb'-repeated="(\d{1,12})', attributes)) else 1
        if kind.endswith(b"cell"):
            column += repeats
            if b"value-type" in attributes:
                yield row, column
        else:
            row, column = 0 if kind == b"table" else row + repeats, 0
