"""From rows of cells, in a text file or a spreadsheet, to a table with named columns."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import HanError
from .columns import label_names, text_names
from .options import ReadOptions
from .tables import Row, Table, locate

Cells = Sequence[Any]

_MAX_TITLE_ROWS = 30


def count_filled(cells: Cells) -> int:
    return sum(bool(str(cell).strip()) for cell in cells)


def usual_width(sample: Sequence[Cells]) -> int:
    widths = Counter(count_filled(cells) for cells in sample if count_filled(cells))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_header(sample: Sequence[Cells], options: ReadOptions) -> tuple[int, int]:
    """The header's index, past any title, and how many of its text and label columns have a known name."""

    def known(i: int) -> int:
        cells = [cell if len(str(cell)) < 100 else "" for cell in sample[i]]
        names = text_names(cells, options)[:1] + label_names(cells, options)[:1]
        if len(names) == 1 and width == 2:
            # In a file with no header, a label such as "question" looks like a name, but returns in its column.
            j = cells.index(names[0])
            if len({tuple(row) for row in sample if count_filled(row) == 2 and row[j : j + 1] == names}) > 1:
                return 0
        return len(names)

    width = usual_width(sample)
    wide = [i for i, cells in enumerate(sample[:_MAX_TITLE_ROWS]) if count_filled(cells) >= min(2, width)]
    # One familiar word further down, past a row as wide as the table, is more likely a cell of data.
    first_full = next((i for i in wide if count_filled(sample[i]) >= width), len(sample))
    best = max((i for i in wide if i <= first_full or known(i) > 1), key=known, default=0)
    if not wide or not known(best):
        return first_full if first_full < len(sample) else best, 0
    return best, known(best)


def unique_names(header: Iterable[Any]) -> list[str]:
    seen: Counter[str] = Counter()
    names = []
    for i, name in enumerate(map(str, header), 1):
        seen[name] += 1
        names.append(f"column {i}" if not name else name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def to_table(path: Path, header: Cells, rows: Iterable[tuple[int, Cells]]) -> Table:
    header = [str(cell).strip() for cell in header]
    while header and not header[-1]:
        header.pop()
    names = unique_names(header)

    def named() -> Iterator[Row]:
        for number, cells in rows:
            if not count_filled(cells) or cells[0] == header[0] and list(cells[: len(header)]) == header:
                continue  # An empty row, or the header again where two exports were joined.
            if count_filled(cells[len(names) :]):
                raise HanError(
                    f"{locate(path, number)} has more cells than the {len(names)} columns {names}. "
                    "Put quotes around any text that holds the separator, and give every column a name."
                )
            yield Row(number, dict(zip(names, [*cells, *[""] * (len(names) - len(cells))])))

    return Table(names, named())
