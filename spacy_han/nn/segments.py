"""Ragged batches: one flat array of positions, cut into sequences. Nothing is padded."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy without waiting for the device. On the CPU the memory is shared."""
    return torch.from_numpy(array).to(device, non_blocking=True)


class Segments:
    """Consecutive, non-empty sequences. Lengths stay on the host, so reading them never waits for a GPU."""

    def __init__(self, lengths: np.ndarray) -> None:
        self.lengths = np.array(lengths, dtype=np.int64)
        self.ends = np.cumsum(self.lengths)
        self.starts = self.ends - self.lengths
        self.total = int(self.lengths.sum())

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def owners(self) -> np.ndarray:
        """[positions] The sequence that each position belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def longest_first(self) -> np.ndarray:
        return np.argsort(-self.lengths, kind="stable")

    def groups(self, limit: int) -> Iterator[tuple[slice, "Segments"]]:
        """Runs of whole sequences of at most `limit` positions. A longer sequence stands alone."""
        first = 0
        while first < len(self):
            last = max(first + 1, int(np.searchsorted(self.ends, self.starts[first] + limit, side="right")))
            yield slice(self.starts[first], self.ends[last - 1]), Segments(self.lengths[first:last])
            first = last
