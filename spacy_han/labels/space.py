"""The label space, which says what a model's labels are, and so what its logits and targets mean."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np

from .._util.jit import compiled
from .rules import Rules
from .spelling import Labels, as_numbers, true_labels

Decision = str | list[str] | None
OUT_OF_SCOPE = -1.0
"""The value of every target of a row that belongs to no label. No decision equals it."""
LACKING = -2.0
"""The value of every target of a row with a true label that the model lacks. No decision equals it."""


class Level(NamedTuple):
    """A tree, cut at one depth. A leaf above the cut is a node of its own."""

    nodes: list[str]
    members: np.ndarray
    """[labels, nodes] 1 where a leaf is under a node."""


@dataclass(frozen=True)
class LabelSpace:
    """A model's labels, and the conversions between logits, scores, targets and decisions.

    An array is [documents, labels] unless another shape is given. A target of NaN is unknown.
    """

    names: tuple[str, ...]
    exclusive: bool
    """True if each text has exactly one label."""
    rules: Rules = Rules()
    threshold: float = 0.5
    """The score from which one of several labels is chosen."""

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def _indexes(self) -> np.ndarray:
        return np.arange(len(self))

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """Return the labels as numbers, [labels], or None unless they are exclusive and all numeric, as ratings are."""
        return np.array(ratings) if self.exclusive and (ratings := as_numbers(self.names)) else None

    @cached_property
    def parents(self) -> list[Level]:
        """Return a tree's levels above the leaves, from the deepest to the top."""
        separator = self.rules.level_separator
        paths = list(map(self.rules.path, self.names))
        levels = []
        for depth in range(max(map(len, paths), default=0) - 1, 0, -1):
            nodes: dict[tuple[str, ...], str] = {}
            for name, path in zip(self.names, paths):
                nodes.setdefault(path[:depth], str(separator).join(name.split(separator)[:depth]).strip())
            places = {path: i for i, path in enumerate(nodes)}
            levels.append(Level(list(nodes.values()), np.eye(len(nodes))[[places[path[:depth]] for path in paths]]))
        return levels

    @cached_property
    def _leaves(self) -> dict[tuple[str, ...], list[str]]:
        under = defaultdict(list)
        for name, path in zip(self.names, map(self.rules.path, self.names)):
            for depth in range(1, len(path)):
                under[path[:depth]].append(name)
        return dict(under) | {self.rules.path(name): [name] for name in self.names}

    def leaves_of(self, label: str) -> list[str]:
        """Return the leaves under a parent, a leaf by itself, or an empty list for any other label."""
        return self._leaves.get(self.rules.path(label), [])

    def to_leaves(self, cats: Mapping[str, float]) -> Mapping[str, float]:
        """Return `cats` with each parent's value divided equally among its leaves."""
        if not self.parents:
            return cats
        shares: dict[str, float] = defaultdict(float)
        for label, value in cats.items():
            for leaf in (leaves := self.leaves_of(label) or [label]):
                shares[leaf] += value / len(leaves)
        return shares

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        if not self.exclusive:
            return np.exp(-np.logaddexp(0, -logits))
        return _softmax(logits)

    def targets(self, cats: Iterable[Mapping[str, float]]) -> np.ndarray:
        """Return the cats as an array. A label that a row leaves out is 0 if labels are exclusive, or else NaN."""
        missing = 0 if self.exclusive else np.nan
        outside = self.rules.out_of_scope

        def row(row_cats: Mapping[str, float]) -> np.ndarray:
            if outside and any(value >= 0.5 and self.rules.is_out_of_scope(label) for label, value in row_cats.items()):
                return np.full(len(self), OUT_OF_SCOPE, np.float32)
            return np.array(list(map(self.to_leaves(row_cats).get, self.names, repeat(missing))), np.float32)

        return np.array(list(map(row, cats)), dtype=np.float32).reshape(-1, len(self))

    def targets_to_judge(self, cats: Sequence[Labels]) -> np.ndarray:
        """Return `targets`, with `LACKING` for each row that has a true label that the model lacks."""
        targets = self.targets(cats)
        is_lacking = [not all(map(self.leaves_of, true_labels(row_cats))) for row_cats in cats]
        targets[np.array(is_lacking, bool) & ~self.are_out_of_scope(targets)] = LACKING
        return targets

    def are_out_of_scope(self, targets: np.ndarray) -> np.ndarray:
        return targets[:, 0] == OUT_OF_SCOPE

    def are_parents(self, targets: np.ndarray) -> np.ndarray:
        """Return a [documents] mask of the rows labelled only with a parent, whose leaves have equal targets."""
        true = targets > 0
        counts = true.sum(1, keepdims=True)
        fills_a_node = np.zeros(len(targets), bool)
        for _, members in self.parents:
            fills_a_node |= ((true @ members == counts) & (members.sum(0) == counts) & (counts > 1)).any(1)
        return fills_a_node & (true == (targets == targets.max(1, keepdims=True))).all(1)

    def are_exact(self, targets: np.ndarray) -> np.ndarray:
        """Return a [documents] mask of the rows that are neither out of scope nor labelled only with a parent."""
        return ~self.are_out_of_scope(targets) & ~self.are_parents(targets)

    def to_hard_labels(self, targets: np.ndarray) -> np.ndarray:
        """Return soft targets as 0 and 1. All of a parent's leaves get 1."""
        best = self._one_hot(targets.argmax(1)) if self.exclusive else targets >= 0.5
        hard = (best | self.are_parents(targets)[:, None]) & (targets > 0)
        # The negative targets are the markers `OUT_OF_SCOPE` and `LACKING`, which stay as they are.
        return np.where(np.isnan(targets) | (targets < 0), targets, hard)

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """Return a mask of the labels that the scores choose. For MAE that is the median, which has the least error."""
        if not self.exclusive:
            return scores >= self.threshold
        if self.rules.metric != "mae" or self.numbers is None:
            return self._one_hot(scores.argmax(1))
        order = np.argsort(self.numbers, kind="stable")
        return self._one_hot(order[(scores[:, order].cumsum(1) >= 0.5).argmax(1)])

    def _one_hot(self, indexes: np.ndarray) -> np.ndarray:
        return self._indexes == indexes[:, None]

    def options(self, scores: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
        """Yield each level's best decision from the leaves up, with its probability and the number of candidates.

        A decision is a mask of the labels, in which a parent is marked as all of its leaves.
        """
        chosen = self.predict(scores.astype(np.float32))
        # A multi-label decision is right only if every label is, so the labels' probabilities multiply.
        probability = scores[chosen] if self.exclusive else np.where(chosen, scores, 1 - scores).prod(1)
        yield chosen, probability, len(self)
        for nodes, members in self.parents:
            sums = scores @ members
            yield members.T[sums.argmax(1)] > 0, sums.max(1).clip(max=1), len(nodes)

    def are_right(self, chosen: np.ndarray, truths: np.ndarray) -> np.ndarray:
        """Return a [documents] mask of the rows in which every known label is chosen rightly.

        A chosen parent is right if the true leaf is under it.
        """
        if self.parents:
            # A chosen parent is marked as all of its leaves. A row that is out of scope has negative truths.
            return (chosen >= truths).all(1) & (truths[:, 0] >= 0)
        return ((chosen == truths) | np.isnan(truths)).all(1)

    def to_decisions(self, chosen: np.ndarray, decided: Iterable[bool]) -> list[Decision]:
        if not self.exclusive:
            return [
                list(compress(self.names, row)) if is_decided else None
                for row, is_decided in zip(chosen.tolist(), decided)
            ]
        firsts = chosen.argmax(1)
        if not self.parents:
            return [self.names[first] if is_decided else None for first, is_decided in zip(firsts.tolist(), decided)]
        # A chosen parent is marked as all of its leaves. It is the ancestor of the first marked leaf that has
        # exactly that many leaves.
        sizes = chosen.sum(1)
        names = np.array(self.names, dtype=object)[firsts]
        for nodes, members in reversed(self.parents):  # Of nodes with the same leaves, the deepest stands.
            node = members.argmax(1)[firsts]
            names = np.where((sizes > 1) & (members.sum(0)[node] == sizes), np.array(nodes, dtype=object)[node], names)
        return [name if is_decided else None for name, is_decided in zip(names.tolist(), decided)]

    def to_chosen(self, decisions: Iterable[Decision]) -> np.ndarray:
        """Return a mask of the labels that the decisions name. This is the inverse of `to_decisions`."""
        cats = (
            dict.fromkeys([decision] if isinstance(decision, str) else decision or (), 1.0) for decision in decisions
        )
        return self.targets(cats) > 0


@compiled
def _softmax(logits: np.ndarray) -> np.ndarray:
    masses = np.empty_like(logits)
    for row in range(len(logits)):
        masses[row] = np.exp(logits[row] - logits[row].max())
        masses[row] /= masses[row].sum()
    return masses
