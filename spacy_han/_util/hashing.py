"""Hash tables over arrays of integer keys."""

from typing import Any

import numpy as np

from .jit import compiled


@compiled
def distinct(keys: Any) -> tuple[Any, Any]:
    """The distinct keys in order of appearance, and each key's index among them. Faster than sorting."""
    mask = 63
    while mask < 2 * len(keys):
        mask = 2 * mask + 1
    slots = np.full(mask + 1, -1, np.int32)
    found = np.empty_like(keys)
    indexes = np.empty(len(keys), np.int64)
    count = 0
    for i in range(len(keys)):
        slot = scatter(keys[i]) & mask
        while slots[slot] >= 0 and found[slots[slot]] != keys[i]:
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot], found[count] = count, keys[i]
            count += 1
        indexes[i] = slots[slot]
    return found[:count], indexes


@compiled
def scatter(key: Any) -> int:
    """31 well-mixed bits of a key (Fibonacci hashing)."""
    return np.int64((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(33))  # type: ignore[return-value]
