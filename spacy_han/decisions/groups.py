"""Rows of one customer, author or product. They are alike, so they are less evidence than as many other rows."""

from collections.abc import Hashable, Sequence

import numpy as np
import scipy

_LARGEST_GROWTH = 0.1


def number_groups(keys: Sequence[Hashable | None]) -> np.ndarray:
    """[rows] The first row of each one's group. A row with no key stands alone."""
    firsts: dict[Hashable, int] = {}
    return np.array([i if key in (None, "") else firsts.setdefault(key, i) for i, key in enumerate(keys)], np.int64)


def join_groups(near_copies: np.ndarray, keys: Sequence[Hashable | None]) -> np.ndarray:
    """Groups that share a near-copy become one.

    A stock text such as "Thanks!" can chain most groups together. The shared texts then stand apart instead.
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


def effective_rows(right: np.ndarray, groups: np.ndarray | None, among: np.ndarray | None = None) -> float:
    """How many independent rows would say as much about the share that is `right`, `among` some of them.

    It is the count over the design effect (Korn and Graubard 1998). That is measured on the rows themselves, but is
    at least what the correlation within all groups implies, since rows that are all right show no spread.
    """
    among = np.ones(len(right), bool) if among is None else among
    total = int(among.sum())
    if groups is None or not total:
        return total
    sizes, hits = _counts(right[among], groups[among])
    implied = 1 + (sizes @ sizes / total - 1) * _correlation(*_counts(right, groups))
    share = hits.sum() / total
    measured = 1.0
    if 0 < share < 1 and len(sizes) > 1:
        spread = ((hits - share * sizes) ** 2).sum() * len(sizes) / (len(sizes) - 1)
        measured = spread / (total * share * (1 - share))
    few_groups = (scipy.special.stdtrit(max(1, len(sizes) - 1), 0.95) / scipy.special.stdtrit(total, 0.95)) ** 2
    return total / max(1.0, max(implied, measured) * few_groups)


def _counts(right: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, codes = np.unique(groups, return_inverse=True)
    return np.bincount(codes).astype(float), np.bincount(codes, right)


def _correlation(sizes: np.ndarray, hits: np.ndarray) -> float:
    """Between two rows of one group, over all such pairs."""
    share = hits.sum() / sizes.sum()
    pairs = sizes @ (sizes - 1)
    if not pairs or not 0 < share < 1:
        return 0.0
    squares = hits * (1 - share) ** 2 + (sizes - hits) * share**2
    products = ((hits - share * sizes) ** 2 - squares).sum()
    return float(np.clip(products / pairs / (share * (1 - share)), 0, 1))
