"""A table's other columns as a model's input: categories, numbers, flags and lists of tags."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from ..labels.spelling import ErrorCell, spelling
from .numbers import decimal_mark, is_missing, read_number

Cell = str | float | bool | list[str] | None
Columns = Mapping[str, Cell]

USER_DATA_KEY: Any = "._.", "columns", None, None
"""Where spaCy keeps `doc._.columns`."""
FLAGS = {
    **dict.fromkeys(["true", "yes", "y", "t", "1", "on", "是"], "true"),
    **dict.fromkeys(["false", "no", "n", "f", "0", "off", "否"], "false"),
}
_SEPARATORS = "|;,"
_LIST = re.compile(r"\[.*\]|\{.*\}", re.DOTALL)


def plain_cell(cell: Any) -> Cell:
    """As a DocBin can hold it."""
    cell = cell.tolist() if isinstance(cell, (np.ndarray, np.generic)) else cell
    if isinstance(cell, (list, tuple, set)):
        return sorted(map(spelling, cell))
    if isinstance(cell, (float, Decimal)):
        return None if math.isnan(cell) else float(cell)
    if cell is None or isinstance(cell, ErrorCell) or str(cell) in ("<NA>", "NaT"):
        return None
    return cell if isinstance(cell, bool) or isinstance(cell, int) and abs(cell) < 2**53 else str(cell)


class Reading(NamedTuple):
    """How one column is read."""

    kind: str
    """"numbers", "flags", "categories" or "tags"."""
    mark: str = ""
    """The decimal mark of numbers, or what stands between tags."""

    @classmethod
    def of(cls, name: str, cells: Sequence[Cell]) -> "Reading":
        filled = [cell for cell in cells if not is_missing(cell)]
        if any(isinstance(cell, list) for cell in filled):
            return cls("tags", "|")
        texts = list(map(spelling, filled))
        if texts and all(text.casefold() in FLAGS for text in texts):
            return cls("flags")
        if mark := decimal_mark(name, filled):
            return cls("numbers", mark)
        if texts and all(map(_LIST.fullmatch, texts)):
            return cls("tags", "|")
        for mark in _SEPARATORS:  # Unlike a town and its country, tags come in fewer kinds than their lists do.
            parts = {part.strip() for text in set(texts) for part in text.split(mark)}
            if (
                len(parts) < len(set(texts))
                or any(mark in text for text in texts)
                and parts & set(texts)
                and mark != ","
            ):
                return cls("tags", mark)
        return cls("categories")

    def number(self, cell: Cell) -> float:
        return read_number(cell, self.mark)

    def values(self, cell: Cell) -> list[str]:
        """As they are written. There are none if the cell is missing."""
        if isinstance(cell, list):
            return list(filter(None, map(spelling, cell)))
        text = spelling(cell)
        if self.kind == "flags":
            return [FLAGS[text.casefold()]] if text.casefold() in FLAGS else []
        if self.kind != "tags":
            return [text] if text else []
        parts = text[1:-1].split(",") if _LIST.fullmatch(text) else text.split(self.mark)
        return list(filter(None, (part.strip(" '\"") for part in parts)))
