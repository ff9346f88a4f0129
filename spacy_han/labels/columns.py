"""Works out how several label columns relate to each other, and joins a row's cells into one."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from .spelling import as_probability, label_key, spelling

Layout = Literal["flags", "ticks", "names", "levels"]
"""How several columns hold a row's labels.

"flags" has a 0 or 1 in each column, and "ticks" a mark in each that applies. "names" spreads label names over the
columns, and "levels" has a column for each level of a tree.
"""

LEVEL_SEPARATOR = ">"
_MOST_PARENTS = 1.25  # The most parents of a child, on average. A child such as "other" stands under several.


def find_layout(cells: Sequence[Sequence[Any]], *, is_tree: bool, is_list: bool) -> Layout | None:
    """Return the layout of the label columns, or None if they are unrelated.

    `is_tree` and `is_list` pass on what the user or the columns' names say of the layout.
    """
    columns = [[label_key(spelling(cell)) for cell in column] for column in cells]
    values = [set(filter(None, column)) for column in columns]
    everything = set[str]().union(*values)
    if all(as_probability(value) is not None for value in everything):
        return "flags"
    if is_tree:
        return "levels"
    # Ticks are one mark, such as "x", in every column.
    if all(len(distinct) <= 1 for distinct in values) and len(everything) == 1:
        return "ticks"
    # Columns hold names if each has only one value, or if over a third of the later cells recur in the first column.
    later = [cell for column in columns[1:] for cell in column if cell]
    if (
        is_list
        or all(len(distinct) <= 1 for distinct in values)
        or 3 * sum(cell in values[0] for cell in later) > len(later)
    ):
        return "names"
    # In a tree, each column and the next give (parent, child) links such as ("billing", "refund"). There are more
    # links than parents, and nearly every child has just one parent.
    pairs = [{pair for pair in zip(*neighbours) if pair[1]} for neighbours in zip(columns, columns[1:])]
    nests = (
        len(parents) < len(links) <= _MOST_PARENTS * len(children)
        for links, parents, children in zip(pairs, values, values[1:])
    )
    return "levels" if all(nests) else None


def join_cells(layout: Layout, cells: Mapping[str, Any], level_separator: str | None) -> Any:
    """Join a row's label cells, keyed by column, into one value that `LabelReader` can read."""
    if layout == "flags":
        return cells
    filled = {name: cell for name, cell in cells.items() if spelling(cell)}
    if layout != "levels":
        return list(filled if layout == "ticks" else filled.values())
    if list(filled) != list(cells)[: len(filled)]:
        raise ValueError("a level of the label is empty, but a deeper one is not. Fill it in")
    separator = " > " if level_separator == LEVEL_SEPARATOR else str(level_separator)
    return separator.join(map(spelling, filled.values()))
