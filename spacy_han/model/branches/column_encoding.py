"""A row's other columns as sparse features: one for each common value, and ramps for a number."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...errors import warn
from ...io.features import Cell, Reading, plain_cell
from ...io.numbers import is_missing
from ..corpus_stats import FEWEST_GROUPS

_RAMPS = 8
_MOST_VALUES = 20_000


class Column:
    """Its first feature says that it is missing, as is a value that it does not know. The others follow."""

    def __init__(
        self, name: str, reading: Sequence[str], values: Sequence[str] = (), knots: Sequence[float] = ()
    ) -> None:
        self.name = name
        self.reading = Reading(*reading)
        self.values = list(values)
        self.knots = list(knots)
        """A number's ramps each rise from 0 to 1 between two of these."""
        self._places = {value.casefold(): i for i, value in enumerate(values, 1)}
        self._encode = lru_cache(maxsize=10_000)(self._features)

    @classmethod
    def of(cls, name: str, cells: Sequence[Cell], groups: np.ndarray, earlier: "Column | None" = None) -> "Column":
        """An `earlier` one keeps its features, in their order."""
        reading = earlier.reading if earlier else Reading.of(name, cells)
        if reading.kind == "numbers":
            numbers = [number for cell in cells if not math.isnan(number := reading.number(cell))]
            return earlier if earlier and len(earlier) > 1 else cls(name, reading, knots=_knots(np.array(numbers)))
        owners = defaultdict(set)
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for cell, group in zip(cells, groups.tolist()):
            for value in reading.values(cell):
                owners[value.casefold()].add(group)
                spellings[value.casefold()][value] += 1
        known = earlier._places if earlier else {}
        common = [key for key in owners if len(owners[key]) >= FEWEST_GROUPS and key not in known]
        common.sort(key=lambda key: (-len(owners[key]), key))
        values = [*(earlier.values if earlier else ()), *(spellings[key].most_common(1)[0][0] for key in common)]
        return cls(name, reading, values[:_MOST_VALUES])

    def emptied(self) -> "Column":
        """Return one that reads the same kind of cell, and has no features but the first."""
        return Column(self.name, self.reading, knots=[0.0] if self.knots else ())

    def state(self) -> dict[str, Any]:
        return {"name": self.name, "reading": list(self.reading), "values": self.values, "knots": self.knots}

    def __len__(self) -> int:
        return 1 + len(self.values) + max(0, len(self.knots) - 1)

    def __str__(self) -> str:
        if self.reading.kind == "numbers":
            return f"{self.name!r} as numbers, mostly from {self.knots[0]:g} to {self.knots[-1]:g}"
        if self.reading.kind == "flags":
            return f"{self.name!r} as yes or no"
        return f"{self.name!r} as {self.reading.kind}, of which {len(self.values):,} are common enough to keep"

    def features(self, cell: Cell) -> tuple[tuple[int, ...], tuple[float, ...]]:
        """Their places and values."""
        return self._features(cell) if isinstance(cell, (list, tuple)) else self._encode(cell)

    def _features(self, cell: Any) -> tuple[tuple[int, ...], tuple[float, ...]]:
        cell = plain_cell(cell)
        if self.reading.kind != "numbers":
            places = {self._places.get(value.casefold(), 0) for value in self.reading.values(cell)} - {0} or {0}
            return tuple(places), (1.0,) * len(places)
        if math.isnan(number := float(np.float32(self.reading.number(cell)))):
            if not is_missing(cell):
                warn(f"The column {self.name!r} holds numbers, so {str(cell)[:40]!r} counts as missing.")
            return (0,), (1.0,)
        ramps = ((number - low) / (high - low) for low, high in zip(self.knots, self.knots[1:]))
        return tuple(range(1, len(self))), tuple(min(max(ramp, 0.0), 1.0) for ramp in ramps)


def _knots(numbers: np.ndarray) -> list[float]:
    """At quantiles, and in single precision, as a graph gets its numbers."""
    distinct = np.unique(numbers.astype(np.float32))
    if len(distinct) > _RAMPS + 1:
        shares = np.linspace(0.01, 0.99, _RAMPS + 1)
        is_mostly_one = len(np.unique(np.quantile(numbers, shares))) <= _RAMPS // 2
        distinct = np.unique(np.quantile(distinct if is_mostly_one else numbers, shares).astype(np.float32))
    return distinct.tolist() or [0.0]
