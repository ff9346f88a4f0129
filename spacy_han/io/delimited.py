"""The reader of CSV, TSV and files with one text on each line."""

import csv
import re
import statistics
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..errors import HanError, warn
from .grids import count_filled, find_header, known_names, to_table, usual_width
from .options import ReadOptions
from .schema import text_names
from .tables import SAMPLE_ROWS, Row, Table
from .text_files import MAX_LINE, encoding_of, is_spark_part, read_lines, suffix

_DELIMITERS = ",\t;|"
_QUOTED = ",", ";", "|"  # Files with any other are often written with no quoting, and then a quote is just text.
_BACKSLASH = re.compile(r"""\\([\\"'])?""")
_DECLARED = re.compile(r'"?sep=(.)"?[\t,;]*\s*', re.IGNORECASE)  # Excel's way of naming the delimiter.


def read_delimited(path: Path, options: ReadOptions, labelled: bool) -> Table:
    encoding = encoding_of(path, options)
    head = list(islice(read_lines(path, encoding, newline=""), SAMPLE_ROWS))
    declared = _DECLARED.fullmatch(head[0]) if head else None
    head = head[bool(declared) :]
    stated = options.separator or declared and declared[1]
    delimiter = stated or max(_DELIMITERS, key=lambda candidate: _fit(head, candidate, options))
    cells = _sample(head, delimiter, options)
    if suffix(path) not in (".csv", ".tsv") and not (stated or labelled or _is_table(cells, delimiter, options)):
        lines = enumerate(read_lines(path, encoding), 1)
        return Table(["text"], (Row(number, {"text": line.rstrip("\n")}) for number, line in lines))
    header_index = find_header(cells, options) if cells else 0
    # A space after a delimiter is no part of a cell, if the header has them or one comes before a quote.
    header = cells[header_index] if cells else []
    spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:] if cell)
    quote = options.quote or '"'
    # The sample was parsed with its spaces kept, so the line `1, "Hi, you"` left the cell ` "Hi`.
    opening = re.compile(" +{0}[^{0}]*{0}?".format(re.escape(quote)))
    spaced |= delimiter != "\t" and any(opening.fullmatch(cell) for row in cells for cell in row[1:])
    dialect = {"delimiter": delimiter, "quotechar": quote, "skipinitialspace": spaced, "strict": True}
    backslashes = options.backslashes
    if backslashes is None:
        backslashes = len(delimiter) == 1 and _uses_backslashes(path, encoding, dialect)
    if backslashes:
        dialect["escapechar"] = "\\"
    rows: Any = islice(_rows(path, encoding, dialect), bool(declared), None)
    is_named = not labelled and bool(text_names(header, options))  # Then the first row is surely a header.
    names = None
    # A file of two columns, such as a label, a tab and a text, often has no header. `names` then stands in for one.
    if delimiter not in _QUOTED and not options.no_header and not is_named:
        first = list(islice(rows, SAMPLE_ROWS))
        cells = [row for _, row in first][header_index if known_names(header, options) > 1 else 0 :]
        rows = chain(first, rows)
        names = _guess_names(cells, options) if usual_width(cells) == 2 else None
    advice = "" if stated else f" It was read with {delimiter!r} between columns; `separator=` names another."
    table = to_table(path, rows, options, names)._replace(advice=advice, backslashes=backslashes)
    if not options.quote and _has_single_quotes(cells):
        remark = f'Texts in {path} keep the single quotes around them. To drop those, use `quote="\'"`.'
        return table._replace(remarks=[*table.remarks, remark])
    return table


def _has_single_quotes(cells: list[list[str]]) -> bool:
    """Return whether over a quarter of the rows have a cell within single quotes."""
    quoted = sum(any(re.fullmatch("'.+'", cell) for cell in row) for row in cells)
    return 4 * quoted > len(cells)


def _uses_backslashes(path: Path, encoding: str, dialect: dict[str, Any]) -> bool:
    """Return whether a file escapes a quote within a text by a backslash, as Spark and R do, and not by doubling it."""

    def fits(**escaping: str) -> bool:
        try:
            deque(parse_csv(read_lines(path, encoding, newline=""), **dialect, **escaping), maxlen=0)
        except csv.Error:
            return False
        return True

    escaped = "\\" + dialect["quotechar"]
    if not any(escaped in line for line in read_lines(path, encoding)):
        return False
    return (is_spark_part(path) or not fits()) and fits(escapechar="\\")


def parse_csv(lines: Iterable[str], **dialect: Any) -> Iterator[list[str]]:
    """Yield rows as `csv.reader` does, with our limit on a cell's size.

    That limit applies to the whole process, so the old one is put back after each row.
    """
    if dialect.get("escapechar"):  # `csv` would drop the backslash of C:\temp, which not every writer doubles.
        lines = (_BACKSLASH.sub(lambda match: match[0] if match[1] else r"\\", line) for line in lines)
    reader = csv.reader(lines, **dialect)
    while True:
        limit = csv.field_size_limit(MAX_LINE)
        try:
            cells = next(reader, None)
        finally:
            csv.field_size_limit(limit)
        if cells is None:
            return
        yield cells


def _sample(head: list[str], delimiter: str, options: ReadOptions) -> list[list[str]]:
    if len(delimiter) > 1:
        return [line.rstrip("\r\n").split(delimiter) for line in head]
    rows: list[list[str]] = []
    with suppress(csv.Error):  # The full read reports the error, with its row.
        rows.extend(parse_csv(head, delimiter=delimiter, quotechar=options.quote or '"'))
    return rows


def _fit(head: list[str], delimiter: str, options: ReadOptions) -> tuple[int, bool, bool, float]:
    """Return a sort key that is highest for the delimiter that best fits the first lines."""
    cells = _sample(head, delimiter, options)
    if not any(map(count_filled, cells)):
        return 0, False, False, 0
    header = cells[find_header(cells, options)]
    width = usual_width(cells)
    # This is the share of the rows that have the usual number of filled cells.
    steady = sum(count_filled(row) == width for row in cells) / sum(map(any, cells)) if width > 1 else 0
    fits = all(len(row) <= len(header) for row in cells)
    # Commas are common in text and tabs are not, so tabs on most lines settle it.
    return (
        known_names(header, options),
        delimiter == "\t" and steady > 0.5,
        fits and bool(known_names(header, options)),
        steady,
    )


def _is_table(cells: list[list[str]], delimiter: str, options: ReadOptions) -> bool:
    """Return whether a text file is a table, and not one text on each line.

    It is a table if it has tabs, if its first line names a text column, or if the options call for columns.
    """
    widths = {len(row) for row in cells if row}
    if options.text_column or delimiter == "\t" and usual_width(cells) > 1:
        return True
    if len(widths) != 1 or widths == {1}:
        return False
    # A line such as "Question, if I may" names a text column by chance. The space after its comma gives it away.
    is_prose = any(cell.startswith(" ") for cell in cells[0]) and known_names(cells[0], options) < 2
    return options.no_header or bool(text_names(cells[0], options)) and not is_prose


def _guess_names(cells: list[list[str]], options: ReadOptions) -> list[str] | None:
    """Return which of two columns is "text" and which is "label", or None if the first row is a header.

    The columns are usually separated by tabs. Labels are known by repeating and being short.
    """
    columns = list(zip(*(row[:2] for row in cells if len(row) > 1)))
    label_index = min((0, 1), key=lambda i: (len(set(columns[i])), sum(map(len, columns[i]))))
    labels = columns[label_index]
    texts = columns[1 - label_index]
    words = len(texts[0].split())
    median_length = statistics.median(len(text) for text in texts)
    # A first cell such as "sms" or "customer note" is more likely a column's name than a text.
    is_short = len(texts[0]) < 25 and (words == 1 or words < 4 and median_length > 2 * len(texts[0]))
    # A label such as "question" looks like a name, but recurs in its column beside another text.
    recurs = any(cell == labels[0] and text != texts[0] for cell, text in zip(labels, texts))
    if text_names(texts[:1], options) or (is_short or known_names(cells[0], options)) and not recurs:
        return None
    return ["label", "text"] if label_index == 0 else ["text", "label"]


def _rows(path: Path, encoding: str, dialect: dict[str, Any]) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's number and cells. Raise an error that names the row for a broken quote or an overlong cell."""
    delimiter = dialect["delimiter"]
    quote = dialect["quotechar"]
    if len(delimiter) > 1 or delimiter not in _QUOTED and _one_row_a_line(read_lines(path, encoding), delimiter, quote):
        for number, line in enumerate(read_lines(path, encoding), 1):
            cells = line.rstrip("\n").split(delimiter) if line != "\n" else []
            with suppress(csv.Error):
                cells = next(parse_csv([line], **dialect)) if len(delimiter) == 1 else cells
            yield number, cells
        return
    source = read_lines(path, encoding, newline="")
    number = 0
    line_number = 1
    lines: list[str] = []

    def recorded() -> Iterator[str]:
        for line in source:
            lines.append(line)
            yield line

    while True:
        try:
            for cells in parse_csv(recorded(), **dialect):
                number += 1
                if _holds_a_row(lines, delimiter, len(cells)):
                    warn(
                        f"{path}, row {number} (line {line_number}) has a quoted cell of {len(lines)} lines, and some "
                        f"look like rows. If they are, write each quote inside a text twice ({2 * quote})."
                    )
                line_number += len(lines)
                lines.clear()
                yield number, cells
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise HanError(
                    f"{path}, row {number + 1} (line {line_number}) has a cell of over {MAX_LINE:,} characters, "
                    "the limit. Split it."
                ) from error
            if not re.search(rf"{re.escape(quote)}[ \t]+[\r\n]*$", lines[-1]):
                raise HanError(
                    f"{path}, row {number + 1} (line {line_number}) has a broken quote. "
                    f"Close the quote, and write any quote inside a text twice ({2 * quote})."
                ) from error
            # Spaces after a row's closing quote are in no cell.
            source = chain([*lines[:-1], lines[-1].rstrip() + "\n"], source)  # type: ignore[assignment]
            lines.clear()


def _one_row_a_line(lines: Iterable[str], delimiter: str, quote: str) -> bool:
    """Return whether every line with a quote is a whole row, so that no quoted cell runs on to the next line."""
    # A line's width is its number of delimiters. A line with none has no say in which width is the usual one.
    widths: Counter[int] = Counter()
    widths_with_quotes = set()
    for line in lines:
        widths[line.count(delimiter)] += delimiter in line
        if quote in line:
            widths_with_quotes.add(line.count(delimiter))
    return widths.total() > 0 and widths_with_quotes <= {widths.most_common(1)[0][0]}


def _holds_a_row(lines: list[str], delimiter: str, width: int) -> bool:
    """Return whether the lines of one row include one within a quoted cell that could be a row itself."""
    return delimiter not in _QUOTED and width > 1 and any(line.count(delimiter) == width - 1 for line in lines[1:-1])
