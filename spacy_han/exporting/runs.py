"""The graph's form of `Segments`: a flat array, cut into runs. Only the nodes that something reads reach the file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .graph import Turn, Value


@dataclass
class Block:
    """Several runs side by side, each padded to the longest with its own first position."""

    starts: Value
    lengths: Value
    steps: Value
    """[1] The length of the longest run."""

    @property
    def real(self) -> Value | None:
        """Return a [runs, steps] mask that is false for padding, or None for a block that never has any."""
        return self.steps.graph.arange(self.steps) < self.lengths.column

    @property
    def positions(self) -> Value:
        graph = self.steps.graph
        return graph.Where(self.real, graph.arange(self.steps), 0) + self.starts.column

    def take(self, values: Value) -> Value:
        """Return the block's part of `values` [positions, ...], as [runs, steps, ...]."""
        return values[self.positions]

    def masked(self, values: Value, fill: float) -> Value:
        """Return `values` [runs, steps] with `fill` in place of the padding."""
        return values if self.real is None else values.graph.Where(self.real, values, fill)

    def flat(self, values: Value) -> Value:
        return values.reshape(-1) if self.real is None else values.where(self.real)


class WholeBlock(Block):
    """A block of one run that covers all positions, and so has no padding."""

    real = None

    def take(self, values: Value) -> Value:
        return values.unsqueeze(0)


Reader = Callable[[Block], tuple[Sequence[Value], Sequence[Value]]]
"""A function that reads a block, and returns arrays of [runs, ...] and arrays of [runs, steps]."""


@dataclass
class Runs:
    """The starts and lengths of the consecutive runs into which a flat array is cut."""

    starts: Value
    lengths: Value
    total: Value
    """[1] The number of positions."""
    opens: Value | None = None
    """[positions] A mask of the runs' starts, if the runs were made from one. No run is then empty."""

    @classmethod
    def of_lengths(cls, lengths: Value) -> "Runs":
        return Runs(lengths.cumsum(exclusive=True), lengths, lengths.reduce("Sum", keep=True))

    @classmethod
    def of_opens(cls, opens: Value) -> "Runs":
        starts = opens.nonzero
        return Runs(starts, starts[1:].append(opens.length) - starts, opens.length, opens)

    @property
    def ends(self) -> Value:
        return self.starts + self.lengths

    @property
    def _openings(self) -> Value:
        """Return how many runs start at each position."""
        if self.opens is not None:
            return self.opens.to(np.int64)
        return (self.total + 1).filled(0).scatter(self.starts, self.starts.length.filled(1), "add")[:-1]

    @property
    def firsts(self) -> Value:
        """Return a mask of the positions at which a run starts."""
        return self._openings > 0 if self.opens is None else self.opens

    @property
    def owners(self) -> Value:
        """Return the run that each position belongs to."""
        return self._openings.cumsum() - 1

    @property
    def places(self) -> Value:
        """Return each position's place in its run, from 0."""
        return self.total.graph.arange(self.total) - self.spread(self.starts)

    @property
    def room(self) -> Value:
        """Return how many positions are left in the run at each position, counting that one."""
        return self.spread(self.ends) - self.total.graph.arange(self.total)

    def spread(self, values: Value) -> Value:
        """Repeat each run's value at all of its positions."""
        return values.pick(self.owners)

    def sum(self, values: Value) -> Value:
        """Return each run's sum of flat values. For a mask, that is the number of true entries."""
        numbers = values.to(np.int64) if values.dtype == np.bool_ else values
        return self.starts.length.filled(0, numbers.dtype).scatter(self.owners, numbers, "add")

    def resized(self, counts: Value, total: Value) -> "Runs":
        """Return the same runs, once each position has become `counts` positions, and all of them `total`."""
        lengths = self.sum(counts)
        return Runs(lengths.cumsum(exclusive=True), lengths, total)

    def map(self, read: Reader, cells: int | None, slack: int = 100) -> list[Value]:
        """Call `read` on blocks of runs, and return its arrays by run and then those by position. No run may be empty.

        Runs of like lengths are read together, in blocks of about `cells` positions, which bounds memory. None reads
        all at once. A new block starts once the padding would exceed one run and `slack` more.
        """
        graph = self.total.graph
        if cells is None:
            block = Block(self.starts, self.lengths, self.lengths.reduce("Max", keep=True))
            by_run, by_step = read(block)
            return [*by_run, *map(block.flat, by_step)]
        lengths, order = self.lengths.sort(descending=True)
        starts = self.starts[order]
        # `body` notes here how many of the arrays are by run, which is known only once `read` is called.
        by_run_counts = []

        def body(_: Value, first: Value) -> Turn:
            steps = lengths[first]
            padding = (steps - lengths[first : first + (graph.constant(cells) // steps + 1)]).cumsum()
            last = first + (padding <= steps + slack).to(np.int64).reduce("Sum", keep=True)
            block = Block(starts[first:last], lengths[first:last], steps)
            by_run, by_step = read(block)
            by_run_counts.append(len(by_run))
            placed = map(block.flat, [block.positions, *by_step] if by_step else [])
            return Turn(last < lengths.length, [last], [*by_run, *placed])

        _, *joined = graph.loop(None, [graph.constant([0])], body)
        # The results are in sorted order. `ranks` undoes that for runs, and `by_step[0]` has each step's position.
        ranks = order.scatter(order, order.indexes)
        by_step = joined[by_run_counts[0] :]
        return [array[ranks] for array in joined[: by_run_counts[0]]] + [
            array.scatter(by_step[0], array) for array in by_step[1:]
        ]


class OneRun(Runs):
    """A single run over all positions, which gives the same answers as `Runs` in far fewer nodes."""

    def __init__(self, total: Value) -> None:
        super().__init__(total.graph.constant([0]), total, total)

    @classmethod
    def of_lengths(cls, lengths: Value) -> Runs:
        return cls(lengths)

    @property
    def ends(self) -> Value:
        return self.total

    @property
    def firsts(self) -> Value:
        return self.places.equals(0)

    @property
    def places(self) -> Value:
        return self.total.graph.arange(self.total)

    def spread(self, values: Value) -> Value:
        return values

    def sum(self, values: Value) -> Value:
        return (values.to(np.int64) if values.dtype == np.bool_ else values).reduce("Sum", keep=True)

    def resized(self, counts: Value, total: Value) -> "Runs":
        return OneRun(total)

    def map(self, read: Reader, cells: int | None, slack: int = 100) -> list[Value]:
        block = WholeBlock(self.starts, self.total, self.total)
        by_run, by_step = read(block)
        return [*by_run, *map(block.flat, by_step)]


def follow(jumps: Value, seeds: Value) -> Value:
    """Return a mask of the positions that jumping from some seed reaches.

    `jumps` has each position's target, or -1 to end there. Each turn of the loop doubles the distance.
    """
    graph = jumps.graph

    def body(_: Value, reached: Value, further: Value) -> Turn:
        reached = reached.scatter(further, reached, "max")
        further = further[further]
        return Turn(further.reduce("Max") >= 0, [reached, further])

    # The index -1 finds one more position at the end, which jumps to itself.
    reached, _ = graph.loop(None, [seeds.to(np.int32).pad(0, 1), jumps.pad(0, 1, -1)], body)
    return reached[:-1] > 0
