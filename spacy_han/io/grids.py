"""Conversion of rows of cells, from a text file or a spreadsheet, into a table with named columns."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from ..errors import HanError, warn
from ..labels.spelling import spelling
from .options import ReadOptions
from .schema import column_named, label_names, plain, text_names
from .tables import SAMPLE_ROWS, Row, Table, list_places, locate

Cells = Sequence[Any]

_MAX_TITLE_ROWS = 30


def count_filled(cells: Cells) -> int:
    return sum(bool(str(cell).strip()) for cell in cells)


def usual_width(sample: Sequence[Cells]) -> int:
    widths = Counter(count_filled(cells) for cells in sample if count_filled(cells))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def known_names(cells: Cells, options: ReadOptions) -> int:
    """Count 1 if this row names a text column, and 1 if it names a label column, and return the sum."""
    # A number in the options is a column's position, so it must not match a cell.
    short = [cell if len(str(cell)) < 100 and not str(cell).isdigit() else "" for cell in cells]
    return bool(text_names(short, options)) + bool(label_names(short, options))


def _header_width(cells: Cells) -> int:
    """Count a header's filled cells, and also the empty one that pandas leaves above its index."""
    return count_filled(cells) + (count_filled(cells[:1]) < count_filled(cells[1:2]))


def find_header(sample: Sequence[Cells], options: ReadOptions) -> int:
    """Return the index of the header row.

    That is the first row, unless it is a title: narrower than the header, or above a row with better names.
    """
    filled = [i for i, cells in enumerate(sample[:_MAX_TITLE_ROWS]) if count_filled(cells)]

    def can_head(i: int) -> bool:
        above = [sample[j] for j in filled if j < i]
        if all(_header_width(cells) < _header_width(sample[i]) for cells in above):
            return True
        # A title can be as wide as the header, as "Report, March" is above "text, label". That takes three signs:
        # each known column name is one, and so are an empty row above and the best name for a column of text.
        follows_empty_row = not count_filled(sample[i - 1])
        earlier = [cell for cells in above for cell in cells if len(str(cell)) < 100]
        best_text_names = text_names([*earlier, *sample[i]], options)
        has_best_text_name = set(best_text_names).isdisjoint(earlier)
        signs = known_names(sample[i], options) + follows_empty_row + has_best_text_name
        return signs >= 3 and count_filled(sample[i]) > 1

    width = usual_width(sample)
    candidates = list(filter(can_head, filled))
    # A lone cell such as "Feedback" above a wider table is a title, although it could name a text column.
    named = [i for i in candidates if known_names(sample[i], options) and (len(sample[i]) > 1 or width == 1)]
    if named:
        return max(named, key=lambda i: (known_names(sample[i], options), count_filled(sample[i]) > 1))
    if any(map(str.isdigit, options.text_column)):  # No name can confirm the header, so only an empty row does.
        candidates = [i for i in candidates if i == filled[0] or not count_filled(sample[i - 1])]
    return next((i for i in candidates if _header_width(sample[i]) >= width), 0)


def unique_names(header: Iterable[Any]) -> list[str]:
    """Return a header's names, with "column 3" for an empty one and "name (2)" for a repeated one."""
    given = [str(name) or f"column {i}" for i, name in enumerate(header, 1)]
    names: dict[str, None] = {}
    for name in given:
        numbered = (f"{name} ({number})" for number in range(2, 2 * len(given) + 2))
        names[name if name not in names else next(new for new in numbered if new not in names and new not in given)] = (
            None
        )
    return list(names)


def _survey_header(sample: Sequence[Cells], options: ReadOptions) -> tuple[list[str], int] | None:
    """Return the column names and the number of header rows if the header is a survey tool's, or else None.

    Qualtrics has codes, then questions, and in CSV then ImportIds. SurveyMonkey has questions, then their options. A
    column goes by its first name, unless the user asks for the second.
    """
    first, second, third = ([str(cell).strip() for cell in cells] for cells in [*sample[:3], [], []][:3])
    pairs = list(zip_longest(first, second, fillvalue=""))
    # The ImportIds stand in the second row or the third. In the third, they make the header three rows deep.
    import_ids = [any(cell.startswith(('{"ImportId"', "{'ImportId'")) for cell in row) for row in (second, third)]
    is_qualtrics = any(
        plain(top) == plain(under) in ("responseid", "startdate", "recordeddate") for top, under in pairs
    )
    is_monkey = any(second) and any(plain(top) == "respondentid" and not under for top, under in pairs)
    if not (any(import_ids) or is_qualtrics or is_monkey):
        return None
    wanted = set(map(plain, options.text_column + options.label_column))
    return [
        under if not top or plain(under) in wanted and plain(top) not in wanted else top for top, under in pairs
    ], 2 + import_ids[1]


def to_table(
    path: Path, rows: Iterator[tuple[int, Cells]], options: ReadOptions, names: list[str] | None = None
) -> Table:
    """Find the header among numbered rows of cells, and return the table. With `names`, the file has no header."""
    sample = list(islice(rows, SAMPLE_ROWS))
    cells = [row for _, row in sample]
    if not any(map(count_filled, cells)):
        return Table([], iter([]))
    header_index = find_header(cells, options)
    # An unnamed column at the end counts only if it holds something.
    width = max(i + 1 for row in cells for i, cell in enumerate(row) if str(cell).strip())
    above: list[int] = []
    if names or options.no_header:
        header = names or [""] * width
        body = sample
    elif survey := _survey_header(cells, options):
        header = survey[0][:width]
        body = sample[survey[1] :]
    else:
        header = [str(cell).strip() for cell in cells[header_index]][:width]
        body = sample[header_index + 1 :]
        above = [number for number, row in sample[:header_index] if count_filled(row)]
    columns = unique_names(header)

    def named() -> Iterator[Row]:
        for number, row in chain(body, rows):
            if count_filled(row[len(columns) :]):
                raise HanError(
                    f"{locate(path, number)} has more cells than the {len(columns)} columns {columns[:20]}. "
                    "Put quotes around any text that holds the separator, and give every column a name. "
                    "For another separator or another kind of quote, use `separator=` or `quote=`."
                )
            if row or len(columns) == 1:  # With one column, an empty line is an empty answer.
                yield Row(number, dict(zip(columns, [*row, *[""] * (len(columns) - len(row))])))

    remark = f"Skipped in {path}, above the header: {list_places(above)}. If they are data, move the header to the top."
    return Table(columns, named(), has_header=body is not sample, remarks=[remark] if above else [])


def check_unnamed_columns(source: str, table: Table, sample: Sequence[Row], used: Sequence[str]) -> None:
    """Warn of an unnamed column that is filled but not read, or raise an error if text has spilt into it.

    A comma with no quotes around it pushes the rest of a text into such a column.
    """
    used_columns = {column_named(table.columns, name) for name in used}
    for position, name in enumerate(table.columns[1:], 2):  # An unnamed first column is an index.
        is_unnamed = table.has_header and name == f"column {position}" or re.fullmatch(r"Unnamed: \d+", name)
        if not is_unnamed or name in used_columns:
            continue
        filled = [row for row in sample if spelling(row.fields.get(name))]
        if cut := [row.place for row in filled if any(map(_goes_on, islice(row.fields.values(), 1, position)))]:
            raise HanError(
                f"In {source}, text has spilt into column {position}, which has no name: {list_places(cut)}. The cause "
                "is commas with no quotes around them. Put quotes around those texts, or join the columns with "
                "several `text_column=`. If the column is meant to be there, give it a name."
            )
        if places := [row.place for row in filled]:
            warn(
                f"Column {position} of {source} has no name, and is not read: {list_places(places)}. If commas "
                "with no quotes around them pushed text into it, put quotes around those texts. Otherwise, name it."
            )


def _goes_on(cell: object) -> bool:
    """Return whether a cell starts with a space and a letter, as the words after a comma do."""
    return isinstance(cell, str) and bool(re.match(r" [^\W\d]", cell))
