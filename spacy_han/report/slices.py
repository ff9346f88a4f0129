"""The figures for each value of a column: periods of its dates, ranges of its numbers, or its categories."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from ..io.cells import Cell, ColumnReader, plain_cell, value_key, warn_of_ambiguity
from ..io.dates import holds_dates, read_dates
from ..io.tables import SAMPLE_ROWS
from .metrics import Metrics, Outcomes, share_interval
from .significance import are_findings, chance_of_loss, chance_of_shortfall

_MISSING = "(missing)"
_RARE = "(rare values)"
_FEWEST_ROWS = 10
_MOST_NUMBERS_LISTED = 10
_RANGES = 5
_ROWS_PER_PERIOD = 30
_FEWEST_PERIODS = 4
_MOST_PERIODS = 24


class Slices(NamedTuple):
    rows: dict[str, np.ndarray]
    """The indexes of each slice's rows, by the slice's name."""
    are_periods: bool = False


def cut_slices(name: str, given: Sequence[object]) -> Slices:
    """Divide the rows into slices by their cells in the column `name`."""
    cells = list(map(plain_cell, given))
    if holds_dates(name, cells[:: len(cells) // SAMPLE_ROWS + 1]):
        return Slices(_in_order(*_periods(read_dates(name, cells))), are_periods=True)
    reader = ColumnReader.fit(name, cells)
    if reader.kind == "numbers":
        warn_of_ambiguity(name, reader, set(cells))
        return Slices(_in_order(*_ranges(np.array(list(map(reader.number, cells))))))
    # A slice of flags is named as the table spells it.
    return Slices(_categories(ColumnReader("categories") if reader.kind == "flags" else reader, cells))


def _in_order(codes: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the rows of each slice that has any, in the order of `names`. A code of -1 marks a missing value."""
    slices = {name: np.flatnonzero(codes == code) for code, name in enumerate(names)}
    slices[_MISSING] = np.flatnonzero(codes < 0)
    return {name: rows for name, rows in slices.items() if len(rows)}


def _periods(dates: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return each date's period, and the periods' names.

    The periods are the shortest that are few enough, with enough rows in each.
    """
    known = dates[~np.isnat(dates)]
    most = np.clip(len(known) // _ROWS_PER_PERIOD, _FEWEST_PERIODS, _MOST_PERIODS)
    days = known.astype("datetime64[D]")
    months = known.astype("datetime64[M]")
    years = known.astype("datetime64[Y]")
    units: list[tuple[np.ndarray, Callable[[datetime], str]]] = [
        (known.astype("datetime64[h]"), "{:%Y-%m-%d %H}:00".format),
        (days, "{:%Y-%m-%d}".format),
        (days - (days.astype(int) + 3) % 7, "week of {:%Y-%m-%d}".format),  # From Monday.
        (months, "{:%Y-%m}".format),
        (months - months.astype(int) % 3, lambda start: f"{start.year} Q{start.month // 3 + 1}"),
        (years, "{:%Y}".format),
        (years - years.astype(int) % 10, "{:%Y}s".format),
    ]
    # Hours serve only for dates on one or two days, and decades only where the years are too many.
    if len(np.unique(days)) > 2:
        del units[0]
    if len(np.unique(years)) <= _MOST_PERIODS:
        del units[-1]
    # No unit is shorter than the dates' own: if all are the first of a month, they are named as months, not as days.
    is_whole = [(starts == known).all() for starts, _ in units]
    units = units[max((i for i, whole in enumerate(is_whole) if whole), default=0) :]
    starts, name = next((unit for unit in units if len(np.unique(unit[0])) <= most), units[-1])
    periods, known_codes = np.unique(starts, return_inverse=True)
    codes = np.full(len(dates), -1)
    codes[~np.isnat(dates)] = known_codes
    return codes, [name(start) for start in periods.astype("datetime64[s]").tolist()]


def _ranges(numbers: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return each number's range, and the ranges' names. Each range has about as many rows.

    If there are only a few different numbers, such as stars, each stands alone.
    """
    known = numbers[~np.isnan(numbers)]
    starts = np.unique(known)
    if len(starts) > _MOST_NUMBERS_LISTED:
        edges = np.quantile(known, np.arange(_RANGES) / _RANGES, method="higher")
        # If the lowest number fills the first range, as 0 may, the next one starts a range, so the two do not mix.
        starts = np.unique([*edges, *starts[1 : 1 + (edges[0] == edges[1])]])
    codes = np.where(np.isnan(numbers), -1, np.searchsorted(starts, numbers, side="right") - 1)
    ends = [numbers[codes == code].max() for code in range(len(starts))]
    return codes, [f"{low:.10g}" if low == high else f"{low:.10g} to {high:.10g}" for low, high in zip(starts, ends)]


def _categories(reader: ColumnReader, cells: Sequence[Cell]) -> dict[str, np.ndarray]:
    """Return the rows of each category, the largest first. A row with a list of tags is in the slice of each."""
    rows = defaultdict(list)
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for i, cell in enumerate(cells):
        for key, value in ({value_key(value): value for value in reader.values(cell)} or {_MISSING: _MISSING}).items():
            rows[key].append(i)
            spellings[key][value] += 1
    fewest = np.clip(len(cells) // 50, 2, _FEWEST_ROWS)
    rare = {key for key in rows if len(rows[key]) < fewest and key != _MISSING}
    # Rare values share one slice, but a single rare value keeps its own name.
    rare = rare if len(rare) > 1 else set()
    largest = sorted(rows.keys() - rare, key=lambda key: (-len(rows[key]), key))
    slices = {spellings[key].most_common(1)[0][0]: np.array(rows[key]) for key in largest}
    return slices | ({_RARE: np.unique([i for key in rare for i in rows[key]])} if rare else {})


def measure_slices(slices: Slices, outcomes: Outcomes, other: Outcomes | None = None) -> list[Metrics]:
    """Return each slice's figures.

    Slices that are worse than the rest by more than noise come first, except that periods stay in order.
    """
    figures = []
    shortfalls = []
    losses = []
    all_right = int(outcomes.right[outcomes.is_exact].sum())
    all_rows = int(outcomes.is_exact.sum())
    for value, rows in slices.rows.items():
        inside = outcomes.rows(rows)
        if inside.design.groups is not None and np.ptp(inside.design.groups) == 0:  # The test is about that group.
            inside = inside._replace(design=inside.design._replace(groups=None))
        exact = inside.rows(inside.is_exact)
        slice_figures = {
            "value": value,
            "rows": len(rows),
            "accuracy": inside.design.share(inside.right, inside.is_exact),
            "accuracy_interval": share_interval(inside.right, inside.design, inside.is_exact),
            **inside.decisions(),
            "is_period": slices.are_periods and value != _MISSING,
        }
        shortfalls.append(chance_of_shortfall(exact.right, exact.design, all_right, all_rows))
        if other:
            slice_figures["other_accuracy"] = inside.design.share(other.right[rows], inside.is_exact)
            losses.append(chance_of_loss(exact.right, other.right[rows][inside.is_exact], exact.design))
        figures.append(slice_figures)
    for slice_figures, is_finding in zip(figures, are_findings(shortfalls)):
        slice_figures["worse_than_rest"] = is_finding
    for slice_figures, is_finding in zip(figures, are_findings(losses)):
        slice_figures["worse_than_other"] = is_finding
    if slices.are_periods:
        return figures
    # No accuracy reaches 2, so the other slices follow in the order that they had.
    return sorted(figures, key=lambda measured: measured["accuracy"] if measured["worse_than_rest"] else 2)
