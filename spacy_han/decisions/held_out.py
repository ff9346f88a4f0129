"""A model's predictions for rows that it did not learn from."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .groups import Design

SMALL_CORPUS = 3000
"""The most documents for which each can get a held-out score at little cost."""
MOST_TO_FOLD = 10_000
"""The most documents for which held-out scores of all are worth their cost, where decisions need many."""
_LARGEST_RATIO = 3.0  # A label that has nearly gone has too few rows left to stand for its old share.


class Gap(IntEnum):
    """The extent to which a row lacks the other columns that a model reads. A value never seen counts as lacking."""

    NONE = 0
    USUAL = 1
    """The row lacks only as much as many training rows did."""
    UNUSUAL = 2
    ALL = 3
    """The row lacks every column, and is read as a text alone."""


class Prediction(NamedTuple):
    """One branch's outputs for some documents, or with a second axis, the outputs of all branches."""

    logits: np.ndarray
    familiarity: np.ndarray
    gaps: np.ndarray | None = None
    """[documents] Each document's `Gap`, or None for a model that reads only the text."""

    @classmethod
    def join(cls, parts: Sequence["Prediction"]) -> "Prediction":
        if len(parts) == 1:
            return parts[0]
        return cls._make(None if arrays[0] is None else np.concatenate(arrays) for arrays in zip(*parts))

    def rows(self, chosen: np.ndarray) -> "Prediction":
        return Prediction._make(array if array is None else array[chosen] for array in self)

    def plus(self, other: "Prediction") -> "Prediction":
        """Return this prediction with the branches of `other` added, which read the same documents.

        Both have a place for every branch, with zeros for those that did not run, so a sum joins them.
        """
        return self._replace(logits=self.logits + other.logits, familiarity=self.familiarity + other.familiarity)

    def has_gap(self, gap: Gap) -> np.ndarray:
        return np.zeros(len(self.logits), bool) if self.gaps is None else self.gaps == gap


class HeldOut(NamedTuple):
    """Each row's prediction from a model that did not learn from it. Calibration, the report and `audit` read it."""

    prediction: Prediction
    targets: np.ndarray
    """[documents, labels] The true labels, with NaN where a label is unknown."""
    groups: np.ndarray | None = None
    """[documents] A number that near-copies share."""
    by_column: bool = False
    """True if the groups are also those of a column, such as the customer."""
    weights: np.ndarray | None = None
    """[documents] The user's row weights, or None if all are 1."""
    emphasis: np.ndarray | None = None
    """[documents] The extra weight that we give recent rows. Calibration counts it, and no report does."""

    def rows(self, chosen: np.ndarray) -> "HeldOut":
        groups, weights, emphasis = (
            array if array is None else array[chosen] for array in (self.groups, self.weights, self.emphasis)
        )
        return HeldOut(self.prediction.rows(chosen), self.targets[chosen], groups, self.by_column, weights, emphasis)

    @property
    def design(self) -> Design:
        """Return the groups and weights by which a report counts the rows."""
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
    """Return whether some rows cover only a part of the model's task, given each label's count among them.

    At least half of the labels must be absent, as in [30, 25, 0, 0]. A fair sample of many labels misses some too, but
    many of its labels have a single row, so [2, 1, 1, 0, 0, 0] does not count.
    """
    present = sum(map(bool, counts))
    return bool(2 * present <= len(counts) and 5 * list(counts).count(1) <= max(present, 5))


class Trial(NamedTuple):
    """The predictions of another model, trained like the one at hand, for rows that it did not learn from."""

    held_out: HeldOut
    mix: np.ndarray | None
    """[branches] The trial model's own mix, if a dev set gave it one."""
    label_shares: np.ndarray | None = None
    """[labels] Each label's share of the rows that the trial model learned from."""

    def as_of(self, mix: np.ndarray) -> HeldOut:
        """Return the held-out rows, with their logits on the scale of a model that has this mix."""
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
        # A row with several labels takes the smallest of their ratios, and a row with none keeps its weight.
        weights = np.where(is_true.any(1), np.where(is_true, ratios, np.inf).min(1), 1)
        return held_out._replace(weights=held_out.design.weighted_by(weights).weights)
