"""CSV and TSV, with a header or, for two tab-separated columns, without."""

import csv
import statistics
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..errors import HanError
from .grids import count_filled, find_header, to_table, usual_width
from .options import ReadOptions
from .tables import SAMPLE_ROWS, Row, Table, encoding_of, read_lines, suffix

_DELIMITERS = ",\t;|"
_QUOTE_CURE = 'Close the quote, and write any quote inside a text twice ("").'


def read_delimited(path: Path, options: ReadOptions) -> Table:
    encoding = encoding_of(path, options)
    head = list(islice(read_lines(path, encoding), SAMPLE_ROWS))
    delimiter = max(_DELIMITERS, key=lambda candidate: _fit(head, candidate, options))
    cells = list(_parse(head, delimiter=delimiter, skipinitialspace=True))
    tabbed = delimiter == "\t" and usual_width(cells) > 1
    if suffix(path) == ".txt" and not (tabbed or _is_grid(cells) or find_header(cells, options)[1] > 1):
        lines = enumerate(read_lines(path, encoding), 1)
        return Table(["text"], (Row(number, {"text": line.rstrip("\n")}) for number, line in lines))
    rows = _rows(path, encoding, delimiter)
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        return Table([], iter([]))
    cells = [row for _, row, _ in sample]
    at, known = find_header(cells, options)
    if not known and tabbed and usual_width(cells) == 2 and (names := _guess_names(cells[at:])):
        header, body = names, sample[at:]
    else:
        header, body = cells[at], sample[at + 1 :]
    return to_table(path, header, _check_stray_quotes(path, chain(body, rows), cells[at:], delimiter))


def _parse(lines: Iterable[str], **dialect: Any) -> Iterator[list[str]]:
    """`csv.reader` with no limit on a cell. That limit is the whole process's, so it is put back after each row."""
    reader = csv.reader(lines, **dialect)
    while True:
        limit = csv.field_size_limit(2**31 - 1)
        try:
            cells = next(reader, None)
        finally:
            csv.field_size_limit(limit)
        if cells is None:
            return
        yield cells


def _fit(head: list[str], delimiter: str, options: ReadOptions) -> tuple[int, bool, float]:
    cells = list(_parse(head, delimiter=delimiter, skipinitialspace=True))
    width = usual_width(cells)
    steady = sum(count_filled(row) == width for row in cells) / sum(map(any, cells)) if width > 1 else 0
    # Commas are common in text and tabs are not, so tabs on most lines settle it.
    return find_header(cells, options)[1], delimiter == "\t" and steady > 0.5, steady


def _is_grid(cells: list[list[str]]) -> bool:
    widths = {len(row) for row in cells if row}
    return len(cells) > 5 and len(widths) == 1 and widths != {1}


def _guess_names(cells: list[list[str]]) -> list[str] | None:
    """Labels repeat and are short. None if the first row looks like a header with names of its own."""
    columns = list(zip(*(row[:2] for row in cells if len(row) > 1)))
    label = min((0, 1), key=lambda i: (len(set(columns[i])), sum(map(len, columns[i]))))
    labels, texts = columns[label], columns[1 - label]
    words, usual = len(texts[0].split()), statistics.median(len(text) for text in texts)
    if labels.count(labels[0]) == 1 and len(texts[0]) < 25 and (words == 1 or words < 4 and usual > 2 * len(texts[0])):
        return None
    return ["label", "text"] if label == 0 else ["text", "label"]


def _rows(path: Path, encoding: str, delimiter: str) -> Iterator[tuple[int, list[str], list[str]]]:
    """Each row's number, its cells, and the lines that it was read from."""
    if delimiter == "\t" and _one_row_a_line(read_lines(path, encoding)):
        # Such files are often written with no quoting, and then a quote is just text.
        for number, line in enumerate(read_lines(path, encoding), 1):
            cells = line.rstrip("\n").split("\t")
            with suppress(csv.Error):
                cells = next(_parse([line], delimiter="\t", strict=True))
            yield number, cells, [line]
        return
    lines: list[str] = []

    def recorded() -> Iterator[str]:
        for line in read_lines(path, encoding):
            lines.append(line)
            yield line.rstrip(" \n") + "\n" if line.rstrip(" \n").endswith('"') else line

    reader = _parse(recorded(), delimiter=delimiter, strict=True, skipinitialspace=True)
    number, first_line = 0, 1
    try:
        for number, cells in enumerate(reader, 1):
            yield number, cells, lines.copy()
            first_line += len(lines)
            lines.clear()
    except csv.Error as error:
        where = f"{path}, row {number + 1} (line {first_line})"
        raise HanError(f"{where} has a broken quote. {_QUOTE_CURE}") from error


def _one_row_a_line(lines: Iterable[str]) -> bool:
    tabs = {line.count("\t") for line in lines if "\t" in line or '"' in line}
    return len(tabs) == 1


def _check_stray_quotes(
    path: Path, rows: Iterable[tuple[int, list[str], list[str]]], sample: list[list[str]], delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Two stray quotes make valid CSV of the rows between them. It shows when each line ends or starts as a
    row does: with an id, or with a value that its column has elsewhere."""
    width = len(sample[0])
    values = [{row[i].strip() for row in sample if len(row) == width} - {""} for i in range(width)]
    for number, cells, lines in rows:
        if len(lines) > 1 and width > 1:
            split = [[cell.strip() for cell in line.split(delimiter)] for line in lines if line.strip()]
            if all(len(parts) >= width for parts in split) and any(
                all(parts[i] in values[i] or i == 0 and parts[0].isdigit() for parts in split)
                for i in range(-width, width)
            ):
                raise HanError(f"{path}, row {number} opens a quote that swallows the next rows. {_QUOTE_CURE}")
        yield number, cells
