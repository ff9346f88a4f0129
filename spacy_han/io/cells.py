"""The meaning of cells that are neither text nor labels: numbers, flags, categories or lists of tags.

A `ColumnReader` is fitted on a whole column. Features, weights, slices, Docs and the exported graph all use one.
"""

import math
import re
import statistics
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from spacy.tokens import Doc

from ..errors import HanError, warn
from ..labels.cells import list_items
from ..labels.spelling import ErrorCell, spelling
from .numbers import find_decimal_mark, parse_number
from .schema import match_columns, words_of_name

Cell = str | float | bool | list[str] | None
Columns = Mapping[str, Cell]

USER_DATA_KEY: Any = "._.", "columns", None, None
"""The key of `doc.user_data` under which spaCy keeps `doc._.columns`."""
FLAGS = {
    **dict.fromkeys(["true", "yes", "y", "t", "1", "on", "是"], "true"),
    **dict.fromkeys(["false", "no", "n", "f", "0", "off", "否"], "false"),
    # A spreadsheet writes TRUE and FALSE to a CSV in its own language.
    **dict.fromkeys(["wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "prawda", "истина"], "true"),
    **dict.fromkeys(["falsch", "faux", "falso", "onwaar", "fałsz", "ложь"], "false"),
}
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "?"}
_CODE_WORDS = {"id", "no", "nr", "code", "zip", "zipcode", "postcode", "postal", "plz", "sku", "phone", "key"}
_READABLE_SHARE = 0.9
_TAG_MARKS = "|;\n、,，"
_SHARE_WITH_SEVERAL_TAGS = 0.1
# Bare numbers whose median is this large are not shares, so beside them 15% is 15.
_PERCENTAGE_POINTS = 2


def plain_cell(cell: Any) -> Cell:
    """Return the value of any library's cell as one that a DocBin can hold. A duration becomes its seconds."""
    if type(cell) is str or cell is None:
        return cell
    if hasattr(cell, "as_py"):  # Arrow's times in nanoseconds, or past the year 9999.
        return cell.cast("string").as_py() if "duration" not in str(cell.type) else cell.value / _ticks(cell.type.unit)
    # Kind "m" is NumPy's duration. In nanoseconds, `tolist` would make it a bare integer.
    if getattr(getattr(cell, "dtype", None), "kind", None) == "m" and not cell.shape:
        cell = cell.astype("timedelta64[us]")
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, list | tuple | set | frozenset):
        return sorted(map(spelling, cell))
    if cell is None or isinstance(cell, ErrorCell) or str(cell) in ("<NA>", "NaT"):
        return None
    if isinstance(cell, float | Decimal):
        return None if math.isnan(cell) else float(cell)
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    # From 2**53 up, a float would lose digits, so such a number is kept as text.
    return cell if isinstance(cell, bool) or isinstance(cell, int) and abs(cell) < 2**53 else str(cell)


def _ticks(unit: str) -> int:
    """Return how many of Arrow's time `unit` make one second."""
    return 1000 ** ["s", "ms", "us", "ns"].index(unit)


def columns_of_doc(doc: Doc) -> Columns | None:
    """Return `doc._.columns` with plain cells, or None if it has none."""
    if (given := doc.user_data.get(USER_DATA_KEY)) is None:
        return None
    if not hasattr(given, "items"):
        raise HanError(f"doc._.columns is a {type(given).__name__}. Give a dict of each column's name and its value.")
    return {str(name): plain_cell(cell) for name, cell in given.items()} or None


def cells_by_name(row: Columns, names: Sequence[str]) -> Columns:
    """Return a row's cells under these names, whatever their case and spacing in the row. Some may be absent."""
    if all(name in row for name in names):
        return row
    return {name: row[given] for name, given in match_columns(list(row), names).items()}


def is_missing(cell: object) -> bool:
    return spelling(cell).casefold() in _MISSING


def value_key(value: str) -> str:
    """Return a key that all spellings of one category share, even those that a spreadsheet or pandas has changed."""
    # Turkish ı and İ count as i. "007" is "7", and "2025-03-04 00:00:00" is "2025-03-04".
    key = unicodedata.normalize("NFKC", value).casefold().replace("ı", "i").replace("i\u0307", "i")
    return key.lstrip("0") or "0" if key.isdigit() else key.removesuffix(" 00:00:00")


class ColumnReader(NamedTuple):
    """A reader of one column's cells, which knows the column's kind and how it is written."""

    kind: str
    """The kind of column: "numbers", "flags", "categories" or "tags"."""
    mark: str = ""
    """The decimal mark of numbers, or the separator between tags."""
    percent: float = 0.01
    """The number that 1% is read as."""

    @classmethod
    def fit(cls, name: str, cells: Iterable[Cell]) -> "ColumnReader":
        filled = [cell for cell in cells if not is_missing(cell)]
        if any(isinstance(cell, list) for cell in filled):
            return cls("tags", "|")
        texts = list(map(spelling, filled))
        if texts and all(text.casefold() in FLAGS for text in texts):
            return cls("flags")
        if _are_amounts(name, filled, texts):
            return cls.of_numbers(set(filled))
        mark = _find_tag_mark({str(cell).strip() for cell in filled})
        return cls("tags", mark) if mark else cls("categories")

    @classmethod
    def of_numbers(cls, cells: Collection[object]) -> "ColumnReader":
        """Return the reader of a column that is known to hold numbers, given its distinct cells."""
        mark = find_decimal_mark(cells).mark
        bare = (number.value(mark) for number in map(parse_number, cells) if not number.is_percent)
        sizes = [abs(value) for value in bare if abs(value) > 0]
        are_points = bool(sizes) and statistics.median(sizes) >= _PERCENTAGE_POINTS
        return cls("numbers", mark, 1.0 if are_points else 0.01)

    def number(self, cell: Cell) -> float:
        """Return a cell's value as a number, or NaN if it is not one."""
        written = parse_number(cell)
        return written.value(self.mark) * (self.percent if written.is_percent else 1)

    def values(self, cell: Cell) -> list[str]:
        """Return a cell's category, flag or tags, as it spells them. A missing cell has none."""
        if isinstance(cell, list):
            return list(filter(None, map(spelling, cell)))
        text = spelling(cell)
        if self.kind == "flags":
            # Any whole number above 0, such as 2, counts as true.
            flag = "true" if text.isdecimal() and text.strip("0") else FLAGS.get(text.casefold())
            return [flag] if flag else []
        if self.kind != "tags" or not text:
            return [text] if text else []
        items = _listed(text)
        parts = str(cell).split(self.mark) if items is None else items
        return list(filter(None, (spelling(part).strip(" '\"") for part in parts)))


def warn_of_ambiguity(name: str, reader: ColumnReader, cells: Collection[Cell]) -> None:
    """Tell the user if nothing in a column of numbers shows whether a cell such as 1,375 has a decimal mark."""
    examples = [cell for cell in cells if isinstance(cell, str) and parse_number(cell).is_ambiguous]
    if examples and not find_decimal_mark(cells).is_shown:
        example = min(examples)
        warn(
            f"The decimal mark of {name!r} is in doubt. {example!r} is read as {reader.number(example):g}. "
            "If that is wrong, save the column with no mark between thousands, and a point before decimals."
        )


def _listed(text: str) -> list[Any] | None:
    """Return the items of a text that is written as a list, or else None."""
    with suppress(ValueError):
        return list_items(text)
    return None


def _are_amounts(name: str, cells: Sequence[Cell], texts: Sequence[str]) -> bool:
    """Return whether these filled cells are numbers that measure something, as ids and postcodes do not."""
    if not cells or sum(bool(parse_number(cell).by_mark) for cell in cells) < _READABLE_SHARE * len(cells):
        return False
    if _is_named_like_codes(name):
        return False
    if not all(map(str.isdigit, texts)):
        return True
    # Codes have leading zeros, as 02139 has, or are all as long and recur, as postcodes such as 10115 do.
    # Amounts such as 45000 can recur at one length too, but most of them end in 0.
    lengths = set(map(len, texts))
    is_round = sum(text.endswith("0") for text in texts) > len(texts) / 2
    are_alike = len(lengths) == 1 and min(lengths) >= 5 and 3 * len(set(texts)) <= len(texts) and not is_round
    return not are_alike and not any(len(text) > 1 and text[0] == "0" for text in texts)


def _is_named_like_codes(name: str) -> bool:
    """Return whether a column's name suggests codes, as `order_no` does. `no_of_orders` and `lines_of_code` do not."""
    if re.search("(?i)编号|邮编|nummer$", name):
        return True
    words = words_of_name(name)
    if not words or "of" in words:
        return False
    is_number_of_something = len(words) > 1 and words[-1] in ("number", "num")
    return words[-1] in _CODE_WORDS or is_number_of_something or words[0] in ("id", "zip", "postal", "sku")


def _find_tag_mark(texts: Collection[str]) -> str | None:
    """Return the separator between a column's tags, given its distinct cells, or None if it holds no tags."""
    if texts and sum(_listed(text) is not None for text in texts) >= _READABLE_SHARE * len(texts):
        return "|"  # A cell such as "['a', 'b']" is read as a list, whatever the mark.
    for mark in _TAG_MARKS:
        lists = [[part.strip() for part in text.split(mark)] for text in texts]
        firsts = {parts[0] for parts in lists}
        others = {part for parts in lists for part in parts[1:]}
        is_usual = sum(len(parts) > 1 for parts in lists) >= _SHARE_WITH_SEVERAL_TAGS * len(lists)
        # Tags recombine, so "a|b", "a|c", "b|c" and "a" are four cells with only three distinct parts.
        # A comma also separates a town from its country, but then no value appears both first and later.
        if others and (len(firsts | others) < len(texts) or is_usual and (mark not in ",，" or firsts & others)):
            return mark
        # Even a rare mark separates tags if a later part is also a whole cell, as "b" is beside "a|b".
        if mark not in ",，" and others.intersection(texts):
            return mark
    return None
