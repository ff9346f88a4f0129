"""Tables that a graph looks up by key, with no loop: a perfect hash, by hash and displace (Belazzougui et al. 2009).

slot = (key xor the salt of bucket key % buckets) % slots
"""

import math
from itertools import count

import numpy as np
import torch

from .._util.hashing import scatter
from .._util.jit import compiled
from ..nn.quantization import PackedTable, quantize
from .graph import Graph, Value

_KEYS_PER_BUCKET = 3
_LOAD = 0.97
_BLOCK = 128
_FINGERPRINTS = 2**31 - 1


class KeyedTables:
    """A perfect hash from keys to slots, and the lookup of tables by those slots.

    `keys` are distinct and below 2 ** 63. With `small`, one unknown key in two billion passes for a known one.
    """

    def __init__(self, graph: Graph, keys: np.ndarray, small: bool) -> None:
        self.graph = graph
        self.small = small
        self._keys = keys.astype(np.int64)
        self.unknown = _next_prime(len(keys) / _LOAD + 100)
        """The slot of every key that is not listed."""
        buckets = self._keys % (bucket_count := _next_prime(len(keys) / _KEYS_PER_BUCKET))
        sizes = np.bincount(buckets, minlength=bucket_count)
        members = np.argsort(buckets)
        largest_first = np.argsort(-sizes, kind="stable")
        self._salts, self._slots = _displace(self._keys, members, sizes.cumsum(), sizes, largest_first, self.unknown)

    def find(self, keys: Value) -> Value:
        """Return the slot of each key in a flat array."""
        graph = self.graph
        slots = (keys ^ graph.constant(self._salts).pick(keys % len(self._salts)).to(np.int64)) % self.unknown
        # Any key hashes to some slot, so each slot stores its own key, or a remainder of it, to tell unlisted ones.
        fingerprints = (self._keys % _FINGERPRINTS).astype(np.int32) if self.small else self._keys
        stored = (
            graph.constant(self._by_slot(np.append(fingerprints.dtype.type(-1), fingerprints))).pick(slots).to(np.int64)
        )
        return graph.Where(stored.equals(keys % _FINGERPRINTS if self.small else keys), slots, self.unknown)

    def _by_slot(self, table: np.ndarray) -> np.ndarray:
        """Reorder a table from the keys' order to the slots'. Row 0 goes to `unknown` and to every empty slot."""
        rows = np.zeros(self.unknown + 1, np.int64)
        rows[self._slots] = np.arange(1, len(self._keys) + 1)
        return table[rows]

    def take(self, table: np.ndarray, slots: Value) -> Value:
        """Return the row of `table` for each slot.

        Row 0 of `table` is for unknown keys, and the keys' rows follow. A flat table takes flat slots.
        """
        if self.small and table.dtype == np.float32:
            return take_small(self._by_slot(table), slots)
        by_slot = self.graph.constant(self._by_slot(table))
        return by_slot.pick(slots) if table.ndim == 1 else by_slot[slots]

    def take_vectors(self, table: np.ndarray, slots: Value) -> Value:
        """Return an embedding's rows as `take` does. Pretrained rows that have not changed stay in 8 bits."""
        packed = PackedTable.of(torch.from_numpy(self._by_slot(table)))
        if self.small or not packed.is_smaller:
            return self.take(table, slots)
        levels, steps, changed, values = (part.numpy() for part in packed)
        # Each row is the sum of two lookups, of which one gives zeros: the 8-bit table, and the exact changed rows.
        steps[changed] = 0
        unchanged = self.graph.constant(levels)[slots].to(np.float32) * self.graph.constant(steps, np.float32)[slots]
        if not len(changed):
            return unchanged
        places = np.zeros(len(levels), np.int32)
        places[changed] = np.arange(1, len(changed) + 1)
        return unchanged + self.graph.constant(np.pad(values, [(1, 0), (0, 0)]))[self.graph.constant(places)[slots]]


def take_small(table: np.ndarray, rows: Value) -> Value:
    """Return rows of a table of floats, which is stored in 8 bits with a step for each row, or in 16 if narrow."""
    graph = rows.graph
    if table[0].size <= 2:
        return graph.constant(table, np.float16)[rows].to(np.float32)
    levels, steps = (graph.constant(part.numpy()) for part in quantize(torch.from_numpy(table)))
    return levels[rows].to(np.float32) * steps[rows].to(np.float32)


def by_code_point(table: np.ndarray, codes: Value) -> Value:
    """Return the table's entry for each code point. The last entry stands for all later code points.

    Most blocks of code points are alike, so each distinct block is stored once.
    """
    graph = codes.graph
    padded = np.pad(table, (0, -len(table) % _BLOCK), "edge")
    blocks, block_of = np.unique(padded.reshape(-1, _BLOCK), axis=0, return_inverse=True)
    index = codes.at_most(len(table) - 1)
    places = graph.constant(block_of.ravel() * _BLOCK, np.int64).pick(index // _BLOCK) + (index & (_BLOCK - 1))
    return graph.constant(blocks.ravel()).pick(places).to(np.int64)


def _next_prime(least: float) -> int:
    return next(n for n in count(max(2, math.ceil(least))) if all(n % d for d in range(2, math.isqrt(n) + 1)))


@compiled
def _displace(
    keys: np.ndarray, members: np.ndarray, ends: np.ndarray, sizes: np.ndarray, order: np.ndarray, slot_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each bucket's salt and each key's slot.

    Each bucket in turn gets the first salt that puts all its keys in free slots. `members` has the keys' indexes,
    sorted by bucket, and `ends` and `sizes` cut it into buckets.
    """
    salts = np.zeros(len(sizes), np.int32)
    slots = np.zeros(len(keys), np.int64)
    taken = np.zeros(slot_count, np.bool_)
    for bucket in order:
        in_bucket = members[ends[bucket] - sizes[bucket] : ends[bucket]]
        attempt = 0
        placed = 0
        while placed < len(in_bucket):
            slots[in_bucket[placed]] = slot = (keys[in_bucket[placed]] ^ salts[bucket]) % slot_count
            if taken[slot]:
                taken[slots[in_bucket[:placed]]] = False
                attempt = attempt + 1
                placed = 0
                salts[bucket] = scatter(attempt)
            else:
                taken[slot] = True
                placed = placed + 1
    return salts, slots
