"""Ragged batches: one flat array, cut into sequences. Nothing is padded."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Segments:
    """The starts and ends of consecutive sequences. They stay on the host, so reading them never waits for a GPU."""

    def __init__(self, lengths: np.ndarray | Sequence[int]) -> None:
        self.lengths = np.array(lengths, np.int64)
        self.ends = np.add.accumulate(self.lengths)
        self.starts = self.ends - self.lengths
        self.total = self.ends.item(-1) if len(self.ends) else 0

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def owners(self) -> np.ndarray:
        """Return the index of the sequence that each position belongs to, as [positions]."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    @cached_property
    def longest_first(self) -> np.ndarray:
        return (-self.lengths).argsort(kind="stable")

    def bounds(self) -> Iterator[tuple[int, int]]:
        return zip(self.starts.tolist(), self.ends.tolist())

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        return [values[start:end] for start, end in self.bounds()]

    def to_local(self, positions: np.ndarray) -> "Ragged":
        """Convert ascending positions in the flat array to positions within their sequences."""
        counts = positions.searchsorted(self.ends) - positions.searchsorted(self.starts)
        return Ragged(positions - self.starts.repeat(counts), Segments(counts))

    def to_flat(self, local: "Ragged") -> np.ndarray:
        """Convert positions within their sequences to positions in the flat array. A position of -1 stays -1."""
        return np.where(local.values < 0, -1, local.values + np.repeat(self.starts, local.segments.lengths))

    def groups(self, limit: int) -> Iterator[tuple[slice, "Segments"]]:
        """Yield runs of whole sequences, of at most `limit` positions in all. A longer sequence stands alone.

        Each run comes as its slice of the flat array, and its own `Segments`.
        """
        if self.total <= limit:
            yield slice(None), self
            return
        first = 0
        while first < len(self):
            last = max(first + 1, int(np.searchsorted(self.ends, self.starts[first] + limit, side="right")))
            yield slice(self.starts[first], self.ends[last - 1]), Segments(self.lengths[first:last])
            first = last


class Ragged(NamedTuple):
    """A flat array with its `Segments`."""

    values: np.ndarray
    segments: Segments

    def split(self) -> list[np.ndarray]:
        return self.segments.split(self.values)

    @classmethod
    def join(cls, parts: Sequence[np.ndarray]) -> "Ragged":
        return cls(parts[0] if len(parts) == 1 else np.concatenate(parts), Segments([len(part) for part in parts]))
