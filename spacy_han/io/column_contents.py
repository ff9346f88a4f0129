"""Guesses at what a column holds, made from its cells."""

import re
from numbers import Number
from typing import Any

from ..labels.spelling import as_flag, as_numbers, spelling
from .tables import Row, Table

_WORD = re.compile(r"[\u4e00-\u9fff]|(?<!\S)[^\W\d_]{2,}\b(?![-_./:]\w)")
_DATE = re.compile(r"^(?=.{,40}$).*(\d:\d\d|\d[-/.]\d\d?[-/.]\d)")
_MOST_CLASSES = 300
"""The most distinct values that a likely label column has in its first rows."""


def count_words(cells: list[Any]) -> int:
    """Count the words in a sample of the cells, leaving out lists and objects. Each Chinese character counts as one."""
    texts = (cell[:500] for cell in cells[:100] if isinstance(cell, str) and not cell.startswith(("[", "{")))
    return sum(len(_WORD.findall(text)) for text in texts)


def seldom_repeats(cells: list[Any]) -> bool:
    return 2 * len(set(map(str, cells))) > len(cells)


def holds_flags(cells: list[Any]) -> bool:
    filled = [cell for cell in cells if spelling(cell)]
    return bool(filled) and all(as_flag(cell) is not None for cell in filled)


def holds_numbers(cells: list[Any]) -> bool:
    if not all(isinstance(cell, str | Number | None) for cell in cells):
        return False
    return bool(as_numbers(filter(None, map(spelling, cells))))


def advice_without_header(table: Table, sample: list[Row], labelled: bool) -> str:
    """Return a sentence with the options that would read the table if its header is really data, or else ""."""
    # Columns are keyed by their position from 1, and each one's first cell is its supposed name.
    columns = {i: [name, *(spelling(row.fields[name]) for row in sample)] for i, name in enumerate(table.columns, 1)}
    if any(
        holds_numbers(cells[1:]) and cells[0][0].isalpha() and not cells[0].startswith("column ")
        for cells in columns.values()
    ):
        return ""  # A word above numbers is a column's name, so the header is real.
    columns = {i: cells for i, cells in columns.items() if not all(map(_DATE.search, cells))}
    words = {i: count_words(cells) for i, cells in columns.items()}
    if not any(words.values()):
        return ""
    longest = max(words, key=lambda i: (bool(words[i]) and seldom_repeats(columns[i]), words[i]))

    def is_text(i: int) -> bool:
        cells = columns[i]
        # A title stands just before the main text. Any other column needs over two words in a cell, on average.
        is_title = i == longest - 1 and bool(words[i]) and all(" " in cell for cell in cells if cell)
        return i == longest or seldom_repeats(cells) and (is_title or words[i] > 2 * len(cells[:100]))

    def unlike_labels(i: int) -> tuple[bool, bool, bool, int]:
        """Return a sort key that is lowest for the likeliest label column.

        Labels repeat, but vary unless the file is sorted by them. They tend to stand first or last.
        """
        values = len(set(columns[i]))
        return values > min(0.9 * len(columns[i]), _MOST_CLASSES), values == 1, i not in (1, len(table.columns)), values

    flags = [f"`text_column={i}`" for i in columns if is_text(i)]
    if labelled and (others := [i for i in columns if not is_text(i)]):
        flags.insert(0, f"`label_column={min(others, key=unlike_labels)}`")
    return f" If its first row is data, use `no_header=True` {' '.join(flags)}."
