"""All that stands between the branches' logits and a decision."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import HanError
from ..labels.space import LabelSpace
from .confidence import Abstention, choose_threshold, confidences, fit_familiarity
from .held_out import HeldOut, Prediction
from .mixing import Fit, fit_mix


class Decisions(NamedTuple):
    scores: np.ndarray
    """[documents, labels]"""
    confidence: np.ndarray
    decided: np.ndarray
    """[documents] False where the model abstains."""
    chosen: np.ndarray
    """[documents, labels] The labels to act on."""

    @classmethod
    def none(cls, documents: int, labels: int) -> "Decisions":
        """What an empty text gets."""
        shape = documents, labels
        return cls(np.zeros(shape, np.float32), np.zeros(documents), np.zeros(documents, bool), np.zeros(shape, bool))

    def put(self, rows: Any, found: "Decisions") -> None:
        for array, values in zip(self, found):
            array[rows] = values


@dataclass(frozen=True)
class Calibration:
    """logits = the sum over branches of mix * the branch's logits, plus offsets"""

    prior: np.ndarray
    """[branches] Each branch's share of the say, before any held-out row."""
    mix: np.ndarray
    """[branches] Each branch's weight over the temperature."""
    offsets: np.ndarray
    """[labels] Moves each label's decision threshold to a probability of 0.5."""
    familiarity: list[list[float]] | None = None
    """From `fit_familiarity`."""
    abstention: Abstention | None = None

    def mixed(self, logits: np.ndarray) -> np.ndarray:
        return (logits * self.mix[:, None]).sum(1) + self.offsets

    def decide(self, space: LabelSpace, prediction: Prediction) -> Decisions:
        scores = space.probabilities(self.mixed(prediction.logits).astype(np.float64))
        sureness = scores.max(1) if space.exclusive else np.maximum(scores, 1 - scores).prod(1)
        confidence = confidences(sureness, prediction.familiarity, self.familiarity, self.prior, len(space))
        decided = confidence >= (self.abstention.threshold if self.abstention else 0)
        scores = scores.astype(np.float32)
        return Decisions(scores, confidence, decided, space.predict(scores) & decided[:, None])

    def fit(self, space: LabelSpace, held_out: HeldOut) -> tuple["Calibration", Fit]:
        """The best mix and offsets, and a threshold if there is a precision to keep."""
        prediction, targets = held_out
        if (fit := fit_mix(prediction.logits, targets, self.prior, space.exclusive)) is None:
            labels = ", ".join(space.names[:10])
            raise HanError(f"No dev document has any of the model's labels ({labels}). Check the data.")
        mix, offsets = fit.mix.astype(np.float32), fit.offsets.astype(np.float32)
        fitted = Calibration(self.prior, mix, offsets, fit_familiarity(prediction.familiarity))
        if self.abstention:
            found = fitted.decide(space, prediction)
            right = space.are_right(found.chosen, space.to_hard_labels(targets))
            fitted = replace(fitted, abstention=choose_threshold(found.confidence, right, self.abstention.precision))
        return fitted, fit

    def asking(self, precision: float | None) -> "Calibration":
        """Until the next fit, it abstains from every decision."""
        return self if precision is None else replace(self, abstention=Abstention(float(precision)))

    def with_more_labels(self, count: int) -> "Calibration":
        return replace(self, offsets=np.pad(self.offsets, (0, count)))
