"""What a model says of rows that it did not learn from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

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
        return cls(*map(np.concatenate, zip(*parts)))

    def rows(self, chosen: np.ndarray) -> "Prediction":
        return Prediction(self.logits[chosen], self.familiarity[chosen])


class HeldOut(NamedTuple):
    """Each row's prediction from a model that did not learn from it. Calibration, the report and `audit` read it."""

    prediction: Prediction
    targets: np.ndarray
    """[documents, labels] NaN where a label is unknown."""
    groups: np.ndarray | None = None
    """[documents] A number that near-copies share."""

    def rows(self, chosen: np.ndarray) -> "HeldOut":
        groups = None if self.groups is None else self.groups[chosen]
        return HeldOut(self.prediction.rows(chosen), self.targets[chosen], groups)

    def independent(self) -> "HeldOut":
        """One row of each group. A bound on a share would take copies for more evidence."""
        return self if self.groups is None else self.rows(np.unique(self.groups, return_index=True)[1])


def lacks_most_labels(counts: Sequence[int]) -> bool:
    """Whether rows, of which each label has `counts`, are of only a part of the model's task.

    A fair sample of many labels misses some too. It is known by its many labels that have a single row.
    """
    present = sum(map(bool, counts))
    return bool(2 * present <= len(counts) and 5 * list(counts).count(1) <= max(present, 5))
