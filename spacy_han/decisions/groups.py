"""Groups of rows, such as a customer's, and weights. Both make rows less evidence than their number suggests."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

_LARGEST_GROWTH = 0.1
_SMALL_GROUP = 20


def number_groups(keys: Sequence[Hashable | None]) -> np.ndarray:
    """Return each row's group, as the index of the first row with its key. A row with no key stands alone."""
    firsts: dict[Hashable, int] = {}
    return np.array([i if key in (None, "") else firsts.setdefault(key, i) for i, key in enumerate(keys)], np.int64)


def join_groups(near_copies: np.ndarray, keys: Sequence[Hashable | None]) -> np.ndarray:
    """Return each row's group by its key, after merging the groups that share a near-copy.

    `near_copies` has, for each row, the index of the one row that stands for it and its near-copies.

    A stock text such as "Thanks!" can chain most groups together. If merging would grow the largest group by more than
    a tenth of all rows, each text that groups share becomes a group of its own instead.
    """
    groups = number_groups(keys)
    rows = np.arange(len(groups))
    links = scipy.sparse.coo_array((np.ones(2 * len(rows)), (np.tile(rows, 2), np.append(groups, near_copies))))
    links.resize(len(rows), len(rows))
    _, joined = scipy.sparse.csgraph.connected_components(links, directed=False)
    if np.bincount(joined).max() <= np.bincount(groups).max() + _LARGEST_GROWTH * len(rows):
        return number_groups(joined.tolist())
    is_shared = np.isin(near_copies, near_copies[groups != groups[near_copies]])
    return number_groups(np.where(is_shared, len(rows) + near_copies, groups).tolist())


def in_dominant_group(groups: np.ndarray) -> np.ndarray:
    """Return a mask of the rows of a group that dwarfs all others, as `anonymous` may.

    A model without that group has so few rows that it says nothing of the model that learns from all.
    """
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    second, largest = np.sort(np.append(sizes, 0))[-2:]
    # It has over a third of the rows, and over three times as many as the next. A lone group dwarfs nothing.
    is_dominant = 3 * largest > len(groups) and largest > 3 * second and second and largest > _SMALL_GROUP
    return bool(is_dominant) & (sizes[codes] == largest)


def uneven(weights: Iterable[float]) -> np.ndarray | None:
    """Return the weights as an array, or None if they are all equal."""
    array = np.fromiter(weights, float)
    return array if len(array) and array.min() < array.max() else None


class Design(NamedTuple):
    """The groups and weights that make rows differ from a plain random sample. Each is [rows], or None."""

    groups: np.ndarray | None = None
    weights: np.ndarray | None = None

    def weighted_by(self, factors: np.ndarray | None) -> "Design":
        if factors is None:
            return self
        return self._replace(weights=factors if self.weights is None else self.weights * factors)

    def rows(self, chosen: np.ndarray) -> "Design":
        return Design(*(part if part is None else part[chosen] for part in self))

    def total(self, among: np.ndarray) -> float:
        return float(among.sum() if self.weights is None else self.weights[among].sum())

    def share(self, right: np.ndarray, among: np.ndarray) -> float | None:
        return self.total(right & among) / self.total(among) if among.any() else None

    def effective_rows(self, right: np.ndarray, among: np.ndarray) -> float:
        """Return how many independent rows would say as much about the share that is `right` in the rows `among`.

        Uneven weights count by Kish's formula, and groups by their design effect (Korn and Graubard 1998). That is at
        least what the correlation within all groups implies, since rows that are all right show no spread.
        """
        if self.weights is None and self.groups is None or not among.any():
            return float(among.sum())
        weights = np.ones(len(right)) if self.weights is None else self.weights
        row_shares = weights[among] / weights[among].sum()
        independent = row_shares @ row_shares  # Every variance here is relative to that of one row.
        if self.groups is None:
            return float(1 / independent)
        sizes, hits = _counts(right[among], self.groups[among], row_shares)
        correlation = _correlation(*_counts(right, self.groups, np.ones(len(right))))
        # `sizes @ sizes` is the variance if the rows of a group always agreed. The correlation says how near that it
        # is.
        variance = independent + correlation * (sizes @ sizes - independent)
        if 1e-9 < (share := hits.sum()) < 1 - 1e-9 and len(sizes) > 1:
            spread = ((hits - share * sizes) ** 2).sum() * len(sizes) / (len(sizes) - 1)
            variance = max(variance, spread / (share * (1 - share)))
        # Few groups give an unsure variance, so the count shrinks as Student's t widens for them.
        student = scipy.special.stdtrit
        return float((student(len(row_shares), 0.95) / student(max(1, len(sizes) - 1), 0.95)) ** 2 / variance)


def _counts(right: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's total weight, and the weight of its rows that are right."""
    _, codes = np.unique(groups, return_inverse=True)
    return np.bincount(codes, weights), np.bincount(codes, right * weights)


def _correlation(sizes: np.ndarray, hits: np.ndarray) -> float:
    """Return the correlation in being right between two rows of one group, over all such pairs."""
    share = hits.sum() / sizes.sum()
    pairs = sizes @ (sizes - 1)
    if not pairs or not 0 < share < 1:
        return 0.0
    squares = hits * (1 - share) ** 2 + (sizes - hits) * share**2
    products = ((hits - share * sizes) ** 2 - squares).sum()
    return float(np.clip(products / pairs / (share * (1 - share)), 0, 1))


PLAIN = Design()
