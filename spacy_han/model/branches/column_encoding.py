"""A row's other columns as sparse features: one for each common value, and ramps for a number."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...errors import warn
from ...io.cells import Cell, ColumnReader, Columns, cells_by_name, is_missing, value_key
from ..corpus_stats import FEWEST_GROUPS

_RAMPS = 8
_MOST_VALUES = 20_000
_MOST_SPELLINGS = 20  # The limit is for each value.
# A misread mark or percentage moves a column by a factor of 100 or 1,000.
_FAR_FACTOR = 25
_FEWEST_TO_COMPARE = 10
_FAR_MORE_MISSING = 0.25
ROWS_TO_COMPARE = 2000
"""The number of new rows that is enough for `warn_of_changed_columns`."""

SparseRow = tuple[tuple[int, ...], tuple[float, ...]]
"""The places of a cell's features, and their values."""


class Column:
    """The features of one column. The first says that the cell is missing, or is a value that is not known."""

    def __init__(
        self,
        name: str,
        reading: Sequence[Any],
        values: Sequence[str] = (),
        knots: Sequence[float] = (),
        spellings: Sequence[str] = (),
        missing_share: float = 0.0,
    ) -> None:
        self.name = name
        self.reader = ColumnReader(*reading)
        self.values = list(values)
        self.knots = list(knots)
        """The ends of a number's ramps. Each ramp rises from 0 to 1 between two neighbouring knots."""
        self.spellings = list(spellings)
        """Other ways in which training spelt the values. A graph can only match strings, so it needs them."""
        self.missing_share = missing_share
        """The share of training rows that had only the first feature."""
        self._places_by_case = {value.casefold(): i for i, value in enumerate(values, 1)}
        self._places_by_key = {value_key(value): i for i, value in enumerate(values, 1)}
        self._cached_features = lru_cache(maxsize=10_000, typed=True)(self._features)

    @classmethod
    def fit(cls, name: str, cells: Sequence[Cell], groups: np.ndarray, earlier: "Column | None" = None) -> "Column":
        """Return the column for these cells. An `earlier` one keeps its features, in their order."""
        reader = earlier.reader if earlier else ColumnReader.fit(name, cells)
        if reader.kind == "numbers":
            numbers = np.array(list(map(reader.number, cells)))
            is_number = ~np.isnan(numbers)
            knots = earlier.knots if earlier and len(earlier) > 1 else _knots(numbers[is_number])
            return cls(name, reader, knots=knots, missing_share=float(1 - is_number.mean()))
        # For each value's key, these hold the groups that have it, its forms as read, and its forms as written.
        owners = defaultdict(set)
        names: dict[str, Counter[str]] = defaultdict(Counter)
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for cell, group in zip(cells, groups.tolist()):
            for value in reader.values(cell):
                key = value_key(value)
                owners[key].add(group)
                names[key][value] += 1
                spellings[key][cell if isinstance(cell, str) and reader.kind != "tags" else value] += 1
        known = earlier._places_by_key if earlier else {}
        common = [key for key in owners if len(owners[key]) >= FEWEST_GROUPS and key not in known]
        common.sort(key=lambda key: (-len(owners[key]), key))
        added = [names[key].most_common(1)[0][0] for key in common]
        values = [*(earlier.values if earlier else ()), *added][:_MOST_VALUES]
        seen = {form for value in values for form, _ in spellings[value_key(value)].most_common(_MOST_SPELLINGS)}
        others = seen.union(earlier.spellings if earlier else ()).difference(values)
        column = cls(name, reader, values, spellings=sorted(others))
        column.missing_share = float(np.mean(list(map(column.lacks, cells))))
        return column

    def emptied(self) -> "Column":
        """Return a column that reads the same kind of cell, and has no features but the first."""
        return Column(self.name, self.reader, knots=[0.0] if self.knots else ())

    def state(self) -> dict[str, Any]:
        """Return the arguments that make the column again, as JSON values."""
        names = "name", "values", "knots", "spellings", "missing_share"
        return {"reading": list(self.reader), **{name: getattr(self, name) for name in names}}

    def __len__(self) -> int:
        return 1 + len(self.values) + max(0, len(self.knots) - 1)

    def __str__(self) -> str:
        if self.reader.kind == "numbers":
            return f"{self.name!r} as numbers, mostly from {self.knots[0]:g} to {self.knots[-1]:g}"
        if self.reader.kind == "flags":
            return f"{self.name!r} as yes or no"
        return f"{self.name!r} as {self.reader.kind}, of which {len(self.values):,} are common enough to keep"

    def place_of(self, value: str) -> int:
        """Return the feature of a category or a tag, which is 0 if that is not known."""
        return self._places_by_case.get(value.casefold()) or self._places_by_key.get(value_key(value), 0)

    def usual_spelling(self, value: str) -> str:
        return self.values[place - 1] if (place := self.place_of(value)) else value.lower()

    def lacks(self, cell: Cell) -> bool:
        """Return whether a cell is empty, or holds nothing that the column knows."""
        if self.reader.kind == "numbers":
            return math.isnan(self.reader.number(cell))
        return self.features(cell)[0] == (0,)  # Place 0 is the feature that says that a cell is missing.

    def features(self, cell: Cell) -> SparseRow:
        return self._features(cell) if isinstance(cell, list) else self._cached_features(cell)

    def _features(self, cell: Any) -> SparseRow:
        """Return a cell's features. With knots at 0, 10 and 20, the number 15 gives ((1, 2), (1.0, 0.5))."""
        if self.reader.kind != "numbers":
            places = set(map(self.place_of, self.reader.values(cell))) - {0} or {0}
            return tuple(places), (1.0,) * len(places)
        if math.isnan(number := float(np.float32(self.reader.number(cell)))):
            if not is_missing(cell):
                warn(f"The column {self.name!r} holds numbers, so {str(cell)[:40]!r} counts as missing.")
            return (0,), (1.0,)
        ramps = ((number - low) / (high - low) for low, high in zip(self.knots, self.knots[1:]))
        return tuple(range(1, len(self))), tuple(min(max(ramp, 0.0), 1.0) for ramp in ramps)


def _knots(numbers: np.ndarray) -> list[float]:
    """Return knots at the numbers' quantiles. They are in single precision, as a graph's inputs are."""
    distinct = np.unique(numbers.astype(np.float32))
    if len(distinct) > _RAMPS + 1:
        shares = np.linspace(0.01, 0.99, _RAMPS + 1)
        # If most cells are equal, say 0, most quantiles coincide. Those of the distinct numbers then serve instead.
        is_mostly_one = len(np.unique(np.quantile(numbers, shares))) <= _RAMPS // 2
        distinct = np.unique(np.quantile(distinct if is_mostly_one else numbers, shares).astype(np.float32))
    return distinct.tolist() or [0.0]


def warn_of_changed_columns(columns: Sequence[Column], rows: Sequence[Columns], source: str) -> None:
    """Tell the user of each column that these rows mostly lack, or whose numbers are on another scale."""
    named = [cells_by_name(row, [column.name for column in columns]) for row in rows]
    for column in columns:
        cells = [row.get(column.name) for row in named]
        if len(column) > 1 and cells and (change := _other_scale(column, cells) or _mostly_lacking(column, cells)):
            warn(f"In {source}, {change}")


def _other_scale(column: Column, cells: Sequence[Cell]) -> str | None:
    """Return a warning if the cells' numbers are far from training's in size, as 45 is from 0.45, or else None."""
    if not column.knots:
        return None
    sizes = [size for cell in cells if (size := abs(column.reader.number(cell))) > 0]
    if not sizes:
        return None
    usual = np.abs([knot for knot in column.knots if knot])
    median = float(np.median(sizes))
    # A few cells may all come from one tail, so they must be far from every knot.
    low, high = (usual.min(), usual.max()) if len(sizes) < _FEWEST_TO_COMPARE else [np.median(usual)] * 2
    # Where training had numbers down to 0 or below, a few tiny ones are no sign of another scale.
    is_far = (
        median > _FAR_FACTOR * high
        or median < low / _FAR_FACTOR
        and (column.knots[0] > 0 or len(sizes) >= _FEWEST_TO_COMPARE)
    )
    if not is_far:
        return None
    return (
        f"{column.name!r} is far outside what training saw: about {median:g}, against {column.knots[0]:g} to "
        f"{column.knots[-1]:g}. Check its unit, its decimal mark and any percent sign."
    )


def _mostly_lacking(column: Column, cells: Sequence[Cell]) -> str | None:
    lacking = list(filter(column.lacks, cells))
    share = len(lacking) / len(cells)
    if len(cells) < _FEWEST_TO_COMPARE or share <= max(0.5, column.missing_share + _FAR_MORE_MISSING):
        return None
    unseen = [cell for cell in lacking if not is_missing(cell)]
    problem = (
        f"holds values that are unseen in training, such as {str(unseen[0])[:40]!r},"
        if 2 * len(unseen) > len(lacking)
        else "is empty"
    )
    return (
        f"{column.name!r} {problem} in {share:.0%} of the rows. The model does without it there, and is less accurate. "
        "Give it the values and spellings that training had."
    )
