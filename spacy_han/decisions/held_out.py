"""What a model says of rows that it did not learn from."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .groups import Design

SMALL_CORPUS = 3000
"""Up to this many documents, each can get a held-out score at little cost."""
MOST_TO_FOLD = 10_000
"""Up to this many, the cost is worth paying where decisions need many held-out rows."""
_LARGEST_RATIO = 3.0  # A label that has nearly gone has too few rows left to stand for its old share.


class Gap(IntEnum):
    """How much a row lacks of the other columns that a model reads. A value that it has never seen is lacking too."""

    NONE = 0
    USUAL = 1
    """As much as many training rows lacked."""
    UNUSUAL = 2
    ALL = 3
    """The row is read as a text alone."""


class Prediction(NamedTuple):
    """What one branch says of some documents, or with a second axis, what all branches say."""

    logits: np.ndarray
    familiarity: np.ndarray
    gaps: np.ndarray | None = None
    """[documents] Each one's `Gap`, or None for a model that reads only the text."""

    @classmethod
    def join(cls, parts: Sequence["Prediction"]) -> "Prediction":
        if len(parts) == 1:
            return parts[0]
        return cls._make(None if arrays[0] is None else np.concatenate(arrays) for arrays in zip(*parts))

    def rows(self, chosen: np.ndarray) -> "Prediction":
        return Prediction._make(array if array is None else array[chosen] for array in self)

    def plus(self, other: "Prediction") -> "Prediction":
        """Return it with the branches of `other`, which read the same documents."""
        return self._replace(logits=self.logits + other.logits, familiarity=self.familiarity + other.familiarity)

    def has_gap(self, gap: Gap) -> np.ndarray:
        return np.zeros(len(self.logits), bool) if self.gaps is None else self.gaps == gap


class HeldOut(NamedTuple):
    """Each row's prediction from a model that did not learn from it. Calibration, the report and `audit` read it."""

    prediction: Prediction
    targets: np.ndarray
    """[documents, labels] NaN where a label is unknown."""
    groups: np.ndarray | None = None
    """[documents] A number that near-copies share."""
    by_column: bool = False
    """Whether the groups are also those of a column, such as the customer."""
    weights: np.ndarray | None = None
    """[documents] The user's. None is all 1."""
    emphasis: np.ndarray | None = None
    """[documents] Ours, for recent rows. Calibration counts it, and no report does."""

    def rows(self, chosen: np.ndarray) -> "HeldOut":
        groups, weights, emphasis = (a if a is None else a[chosen] for a in (self.groups, self.weights, self.emphasis))
        return HeldOut(self.prediction.rows(chosen), self.targets[chosen], groups, self.by_column, weights, emphasis)

    @property
    def design(self) -> Design:
        """Return how a report counts the rows."""
        return Design(self.groups if self.by_column else None, self.weights)

    @property
    def fitting_weights(self) -> np.ndarray | None:
        return self.design.weighted_by(self.emphasis).weights

    def without_copies(self) -> "HeldOut":
        """Keep one row of each group of near-copies, so that bounds do not count copies. A column's groups stay."""
        if self.groups is None or self.by_column:
            return self
        return self.rows(np.unique(self.groups, return_index=True)[1])


def lacks_most_labels(counts: Sequence[int]) -> bool:
    """Whether rows, of which each label has `counts`, are of only a part of the model's task.

    A fair sample of many labels misses some too. It is known by its many labels that have a single row.
    """
    present = sum(map(bool, counts))
    return bool(2 * present <= len(counts) and 5 * list(counts).count(1) <= max(present, 5))


class Trial(NamedTuple):
    """What another model, trained like the one at hand, said of rows that it did not learn from."""

    held_out: HeldOut
    mix: np.ndarray | None
    """[branches] Its own, if a dev set gave it one."""
    label_shares: np.ndarray | None = None
    """[labels] Among the rows that it learned from."""

    def as_of(self, mix: np.ndarray) -> HeldOut:
        """With logits on the scale of a model that has this mix."""
        if self.mix is None:
            return self.held_out
        prediction = self.held_out.prediction
        logits = prediction.logits * (self.mix / mix)[:, None]
        return self.held_out._replace(prediction=prediction._replace(logits=logits))

    def with_learned_shares(self, mix: np.ndarray) -> HeldOut:
        """Return `as_of`, with the rows weighted so that each label has the share that it had in training."""
        held_out = self.as_of(mix)
        if self.label_shares is None:
            return held_out
        is_true = held_out.targets >= 0.5
        ratios = np.minimum(self.label_shares / np.maximum(is_true.mean(0), 1e-9), _LARGEST_RATIO)
        weights = np.where(is_true.any(1), np.where(is_true, ratios, np.inf).min(1), 1)
        return held_out._replace(weights=held_out.design.weighted_by(weights).weights)
