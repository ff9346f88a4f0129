"""Hash tables over arrays of 64-bit keys."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .jit import compiled, prefetch

NO_KEYS = np.zeros(0, dtype=np.uint64)
_AHEAD = 32


class Lookup:
    """A hash table that maps keys to rows.

    The first `spare` rows take the keys that are not listed, by hash. The listed keys follow, in order.

    With the whole corpus seen at initialisation, one spare row stands for every unknown key. Without it,
    many spare rows let the model learn keys that it has yet to meet.
    """

    def __init__(self, keys: np.ndarray, spare: int) -> None:
        self.keys = np.array(keys, dtype=np.uint64)
        self.spare = spare
        self._slots = np.full(1 << (2 * len(keys)).bit_length(), -1, dtype=np.int32)
        _insert(self.keys, self._slots)

    def __len__(self) -> int:
        return self.spare + len(self.keys)

    def __call__(self, keys: np.ndarray) -> np.ndarray:
        return self.small_rows(keys).astype(np.int64)

    def small_rows(self, keys: np.ndarray) -> np.ndarray:
        """Return each key's row as int32, where calling the table gives int64."""
        flat = np.ascontiguousarray(keys, dtype=np.uint64).ravel()
        return _find(flat, self.keys, self._slots, self.spare).reshape(keys.shape)


def count_keys(batches: Iterable[np.ndarray], least: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys that occur at least `least` times, most frequent first, and their counts."""
    keys, counts = np.unique(np.concatenate(list(batches)), return_counts=True)
    keys = keys[counts >= least]
    counts = counts[counts >= least]
    order = np.argsort(-counts, kind="stable")
    return keys[order], counts[order]


@compiled
def _insert(keys: np.ndarray, slots: np.ndarray) -> None:
    """Write each key's index in the first free slot from its hash. -1 marks a free slot, and there are 2^n slots."""
    for i in range(len(keys)):
        prefetch(slots, scatter(keys[min(i + 24, len(keys) - 1)]) & (len(slots) - 1))
        slot = scatter(keys[i]) & (len(slots) - 1)
        while slots[slot] >= 0:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = i


@compiled
def _find(wanted: np.ndarray, keys: np.ndarray, slots: np.ndarray, spare: int) -> np.ndarray:
    """Return the row of each wanted key, by linear probing.

    Each round probes once for every key that is still open. With no branches, the cache misses overlap.
    """
    rows = np.empty(len(wanted), np.int32)
    probed = np.empty(len(wanted), np.int32)
    open_keys = np.arange(len(wanted)).astype(np.uint32)
    mask = len(slots) - 1
    count = len(wanted) if len(keys) else 0
    rows[:] = -1
    probe = 0
    while count:
        for i in range(count):
            prefetch(slots, (scatter(wanted[open_keys[min(i + _AHEAD, count - 1)]]) + probe) & mask)
            probed[i] = slots[np.uint64((scatter(wanted[open_keys[i]]) + probe) & mask)]
        for i in range(count):
            prefetch(keys, max(probed[min(i + _AHEAD, count - 1)], 0))
            rows[open_keys[i]] = probed[i]
            # From here `probed` is 1 where the slot held another key, so that the search must go on.
            probed[i] = (probed[i] >= 0) & (keys[np.uint64(max(probed[i], 0))] != wanted[open_keys[i]])
        still_open = np.uint64(0)
        for i in range(count):
            open_keys[still_open] = open_keys[i]
            still_open += np.uint64(probed[i])
        count = int(np.int64(still_open))
        probe += 1
    # `rows` has each key's index in `keys`, or -1 if it is not listed. Adding 1 sends those to the one spare row.
    if spare == 1:
        rows += np.int32(1)
        return rows
    for i in range(len(wanted)):
        rows[i] = spare + rows[i] if rows[i] >= 0 else scatter(wanted[i]) % spare
    return rows


@compiled
def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct keys in order of appearance, and each key's index among them. This is faster than sorting."""
    mask = 63
    while mask < 2 * len(keys):
        mask = 2 * mask + 1
    slots = np.full(mask + 1, -1, np.int32)
    distinct_keys = np.empty_like(keys)
    indexes = np.empty(len(keys), np.int64)
    count = 0
    for i in range(len(keys)):
        slot = scatter(keys[i]) & mask
        while slots[slot] >= 0 and distinct_keys[slots[slot]] != keys[i]:
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot] = count
            distinct_keys[count] = keys[i]
            count += 1
        indexes[i] = slots[slot]
    return distinct_keys[:count], indexes


@compiled
def scatter(key: Any) -> int:
    """Return 31 well-mixed bits of a key (Fibonacci hashing)."""
    return np.int64((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(33))  # type: ignore[return-value]
