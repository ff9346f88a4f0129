"""The choice of which rows are held out together. Every dev set, test set and fold comes from here."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_LARGE_GROUP = 10


class Splitter:
    """A stratified splitter that never divides a group: the rows with one key.

    Each part gets its share of each label, and a group counts under its rarest label. Groups go in the order of their
    keys, so the order of a file does not matter.
    """

    def __init__(self, keys: Sequence[Any], labels: Sequence[Sequence[Any]]) -> None:
        self.size = len(keys)
        groups = defaultdict(list)
        for row, key in enumerate(keys):
            groups[key].append(row)
        frequency = Counter(label for row_labels in labels for label in row_labels)
        strata = defaultdict(list)
        for key in sorted(groups):
            names = (label for row in groups[key] for label in labels[row])
            rarest = min(names, key=lambda label: (frequency[label], label), default="")
            strata[rarest].append(groups[key])
        self._strata = [strata[label] for label in sorted(strata, key=lambda label: (len(strata[label]), label))]

    @classmethod
    def of_texts(cls, fingerprints: Sequence[bytes], groups: np.ndarray, labels: Sequence[Sequence[str]]) -> "Splitter":
        """Return a splitter in which each group's key is its lowest fingerprint."""
        # A dict keeps the last value of each key, which in falling order is the lowest.
        lowest = dict(sorted(zip(groups.tolist(), fingerprints), reverse=True))
        return cls([lowest[group] for group in groups.tolist()], labels)

    def hold_out(self, shares: Mapping[str, float], seed: int | None) -> list[str]:
        """Return each row's part: a key of `shares`, or "train".

        With no seed, the groups with the lowest keys are held out, so more rows change the parts of few others.
        """
        parts = ["train"] * self.size
        rng = random.Random(seed)
        # The rows that each part still lacks. They are carried from label to label, so that rounding does not add up.
        owed = dict.fromkeys(shares, 0.0)
        for groups in map(list, self._strata):
            if seed is not None:
                rng.shuffle(groups)
            # A large group seldom fits what is owed, so it is taken from half of its size, and the debt is carried on.
            largest = max((len(group) for group in groups if len(group) > _LARGE_GROUP), default=1)
            for name, share in shares.items():
                owed[name] = min(owed[name], largest) + share * sum(map(len, groups))
            for group in groups[1:]:  # Every label keeps an example to train on.
                needed = len(group) / 2 if len(group) > _LARGE_GROUP else len(group) - 0.5
                if part := next((name for name in shares if owed[name] >= needed), None):
                    owed[part] -= len(group)
                    for row in group:
                        parts[row] = part
        return parts

    def folds(self, count: int) -> list[np.ndarray]:
        """Return masks of the rows to leave out in turn. Groups are dealt out, largest first, to the smallest fold."""
        groups = sorted((group for stratum in self._strata for group in stratum), key=len, reverse=True)
        masks = np.zeros((min(count, len(groups)), self.size), bool)
        sizes = [0] * len(masks)
        for group in groups:
            fold = sizes.index(min(sizes))
            masks[fold, group] = True
            sizes[fold] += len(group)
        return list(masks)


def latest_rows(dates: np.ndarray, groups: np.ndarray, share: float) -> np.ndarray:
    """Return a mask of the latest rows, about `share` of those with a date.

    A group is as old as its first row, and groups that start at one moment stay together. A group with no date is never
    among the latest.
    """
    seconds = np.where(np.isnat(dates), np.inf, dates.astype(np.int64))
    _, codes = np.unique(groups, return_inverse=True)
    starts = np.full(codes.max() + 1, np.inf)
    np.minimum.at(starts, codes, seconds)
    is_dated = np.isfinite(starts[codes])
    moments, counts = np.unique(starts[codes][is_dated], return_counts=True)
    if len(moments) < 2:
        return np.zeros(len(dates), bool)
    # This counts the rows from each moment on. The cut is never the first moment, so that some rows are earlier.
    from_then = counts[::-1].cumsum()[::-1]
    cut = 1 + np.abs(from_then[1:] - share * is_dated.sum()).argmin()
    return is_dated & (starts[codes] >= moments[cut])


def folds_of(groups: np.ndarray, targets: np.ndarray, count: int) -> list[np.ndarray]:
    """Return masks of the rows to leave out in turn, for rows with these groups and [rows, labels] targets."""
    return Splitter(groups.tolist(), np.nan_to_num(targets).argmax(1)[:, None].tolist()).folds(count)
