"""What a model says of rows that it did not learn from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .groups import Design

SMALL_CORPUS = 3000
"""Up to this many documents, each can get a held-out score at little cost."""
MOST_TO_FOLD = 10_000
"""Up to this many, the cost is worth paying where decisions need many held-out rows."""


class Prediction(NamedTuple):
    """Of one branch, or with a second axis of all branches."""

    logits: np.ndarray
    familiarity: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Prediction"]) -> "Prediction":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts)))

    def rows(self, chosen: np.ndarray) -> "Prediction":
        return Prediction(self.logits[chosen], self.familiarity[chosen])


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
    """[documents] None is all 1."""

    def rows(self, chosen: np.ndarray) -> "HeldOut":
        groups = None if self.groups is None else self.groups[chosen]
        weights = None if self.weights is None else self.weights[chosen]
        return HeldOut(self.prediction.rows(chosen), self.targets[chosen], groups, self.by_column, weights)

    @property
    def design(self) -> Design:
        return Design(self.groups if self.by_column else None, self.weights)

    def without_copies(self) -> "HeldOut":
        """A bound on a share would take them for more evidence. For a column's groups, it weighs the rows instead."""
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

    def as_of(self, mix: np.ndarray) -> HeldOut:
        """With logits on the scale of a model that has this mix."""
        if self.mix is None:
            return self.held_out
        logits, familiarity = self.held_out.prediction
        return self.held_out._replace(prediction=Prediction(logits * (self.mix / mix)[:, None], familiarity))
