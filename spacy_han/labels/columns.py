"""What several label columns are to each other, and the one cell that they make."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from .spelling import as_probability, label_key, spelling

Layout = Literal["flags", "ticks", "names", "levels"]
"""A 0 or 1 in each; a mark in each; label names spread over them; or one for each level of a tree."""

LEVEL_SEPARATOR = ">"
_MOST_PARENTS = 1.25  # For each child, on average. A child such as "other" stands under several.


def find_layout(cells: Sequence[Sequence[Any]], *, is_tree: bool, is_list: bool) -> Layout | None:
    """None for unrelated columns. The user or the columns' names may say that it `is_tree` or `is_list`."""
    columns = [[label_key(spelling(cell)) for cell in column] for column in cells]
    values = [set(filter(None, column)) for column in columns]
    everything = set[str]().union(*values)
    if all(as_probability(value) is not None for value in everything):
        return "flags"
    if is_tree:
        return "levels"
    if all(len(own) <= 1 for own in values) and len(everything) == 1:
        return "ticks"
    later = [cell for column in columns[1:] for cell in column if cell]
    if is_list or all(len(own) <= 1 for own in values) or 3 * sum(cell in values[0] for cell in later) > len(later):
        return "names"
    pairs = [{pair for pair in zip(*two) if pair[1]} for two in zip(columns, columns[1:])]
    nests = (len(up) < len(own) <= _MOST_PARENTS * len(down) for own, up, down in zip(pairs, values, values[1:]))
    return "levels" if all(nests) else None


def join_cells(layout: Layout, cells: Mapping[str, Any], level_separator: str | None) -> Any:
    if layout == "flags":
        return cells
    filled = {name: cell for name, cell in cells.items() if spelling(cell)}
    if layout != "levels":
        return list(filled if layout == "ticks" else filled.values())
    if list(filled) != list(cells)[: len(filled)]:
        raise ValueError("a level of the label is empty, but a deeper one is not. Fill it in")
    separator = " > " if level_separator == LEVEL_SEPARATOR else str(level_separator)
    return separator.join(map(spelling, filled.values()))
