"""All that stands between the branches' logits and a decision."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..errors import HanError
from ..labels.rules import NO_RULES, Rules
from ..labels.space import LACKING, LabelSpace
from ..labels.spelling import list_labels
from .confidence import NEVER, Abstention, choose_threshold, confidences, fit_familiarity, lower_bound
from .held_out import HeldOut, Prediction
from .mixing import Fit, fit_mix, fit_weights

AGREEMENT = 0.995
_SMALLEST_SCALE = 0.05


class Shortcut(NamedTuple):
    """When the cheap branch may decide alone, as `predict(fast=True)` lets it."""

    weight: float
    bias: float
    """These two calibrate the cheap branch's logits."""
    margin: float
    """The probability of its decision, from which the other branches need not run."""
    share: float
    """Of the held-out rows, which reach the margin."""


def choose_margin(sure: np.ndarray, *shares: tuple[np.ndarray, np.ndarray, float]) -> float | None:
    """The lowest margin at which each of `shares` is still bounded above its target, by fixed-sequence testing.

    A share is its [documents, 2] counts above and below the line with the whole model, the same with the cheap
    branch alone, and the target.
    """
    order = np.argsort(-sure, kind="stable")
    holds = np.ones(len(sure), bool)
    for whole, alone, target in shares:
        right, total = (whole.sum(0) + (alone.astype(int) - whole)[order].cumsum(0)).T
        holds &= (lower_bound(right, total) >= target) | (total == 0)
    skipped = int(np.append(holds, False).argmin())
    return float(sure[order[skipped - 1]]) if skipped else None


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

    def put(self, rows: np.ndarray | slice | list[int], found: "Decisions") -> None:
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
    rules: Rules = Rules()
    cheap: int | None = None
    """The branch that costs least to run."""
    shortcut: Shortcut | None = None
    columns: int | None = None
    """The branch that reads a row's other columns. Its familiarity is NaN for a text that has none."""
    text_alone: "Calibration | None" = None
    """For such a text. It has a mix and a threshold of its own."""

    @property
    def without_columns(self) -> "Calibration":
        if self.columns is None:
            return self
        own = self.text_alone or replace(self, abstention=self.abstention and Abstention(self.abstention.precision))
        is_text = np.arange(len(self.mix)) != self.columns
        prior = self.prior * is_text / (self.prior @ is_text)
        return replace(own, prior=prior, mix=own.mix * is_text, rules=self.rules, columns=None, text_alone=None)

    def lack_columns(self, prediction: Prediction) -> np.ndarray:
        """[documents]"""
        return np.isnan(prediction.familiarity).any(1)

    @property
    def precision(self) -> float | None:
        """The one that it promises."""
        return self.abstention.precision if self.abstention else None

    def mixed(self, logits: np.ndarray) -> np.ndarray:
        return np.add.reduce(logits * self.mix[:, None], 1) + self.offsets

    def _options(
        self, space: LabelSpace, prediction: Prediction
    ) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """The scores, and for each level from the leaves up, the labels chosen and the confidence."""
        scores = space.probabilities(self.mixed(prediction.logits).astype(np.float64))
        levels = [
            (chosen, confidences(probability, prediction.familiarity, self.familiarity, self.prior, among))
            for chosen, probability, among in space.options(scores)
        ]
        return scores, levels

    def decide(self, space: LabelSpace, prediction: Prediction) -> Decisions:
        """The deepest level that is sure enough decides."""
        if self.columns is None or not (bare := self.lack_columns(prediction)).any():
            return self._decide(space, prediction)
        known = prediction._replace(familiarity=np.nan_to_num(prediction.familiarity))
        found = self._decide(space, known)
        found.put(bare, self.without_columns._decide(space, known.rows(bare)))
        return found

    def _decide(self, space: LabelSpace, prediction: Prediction) -> Decisions:
        scores, ((chosen, confidence), *parents) = self._options(space, prediction)
        threshold = self.abstention.threshold if self.abstention else 0
        for nodes, own in parents:
            takes_over = (confidence < threshold) & (own >= threshold)
            chosen = np.where(takes_over[:, None], nodes, chosen)
            confidence = np.where(takes_over, own, confidence)
        decided = confidence >= threshold
        return Decisions(scores.astype(np.float32), confidence, decided, chosen & decided[:, None])

    def decide_cheaply(self, space: LabelSpace, prediction: Prediction) -> tuple[Decisions, np.ndarray]:
        """From the cheap branch alone, with the probability of each decision. The others count as usual."""
        assert self.shortcut and self.familiarity
        is_cheap = np.arange(len(self.mix)) == self.cheap
        alone = replace(self, mix=self.shortcut.weight * is_cheap, offsets=self.offsets + self.shortcut.bias)
        seen = Prediction(prediction.logits, np.where(is_cheap, prediction.familiarity, self.familiarity[0]))
        return alone.decide(space, seen), next(space.options(space.probabilities(alone.mixed(seen.logits))))[1]

    def fit(self, space: LabelSpace, held_out: HeldOut) -> tuple["Calibration", Fit]:
        """The best mix and offsets, a threshold if there is a precision to keep, and the shortcut."""
        if self.columns is None:
            return self._fit(space, held_out)
        alone, fit = self.without_columns._fit(space, self._as_text_alone(held_out))
        fitted = self
        if (given := ~self.lack_columns(held_out.prediction)).any():
            fitted, fit = self._fit(space, held_out.rows(given))
        return replace(fitted, text_alone=alone), fit

    def _as_text_alone(self, held_out: HeldOut) -> HeldOut:
        logits, familiarity = held_out.prediction
        is_text = np.arange(len(self.mix)) != self.columns
        return held_out._replace(prediction=Prediction(logits * is_text[:, None], np.nan_to_num(familiarity)))

    def _fit(self, space: LabelSpace, held_out: HeldOut) -> tuple["Calibration", Fit]:
        exact = _with_one_answer(space, held_out)
        logits, familiarity = exact.prediction
        if (
            fit := fit_mix(logits, exact.targets, self.prior, space.exclusive, self.rules.metric, exact.weights)
        ) is None:
            raise HanError(
                f"No dev document has any of the model's labels ({list_labels(space.names)}). Check the data."
            )
        mix = fit.mix.astype(np.float32)
        offsets = fit.offsets.astype(np.float32)
        fitted = replace(self, mix=mix, offsets=offsets, familiarity=fit_familiarity(familiarity))
        return fitted._with_thresholds(space, held_out), fit

    def refit(self, space: LabelSpace, harder: HeldOut) -> "Calibration":
        """For rows on which it is too sure. Only the temperature moves, so that it picks the same labels."""
        alone = None if self.columns is None else self.without_columns.refit(space, self._as_text_alone(harder))
        harder = harder.rows(~self.lack_columns(harder.prediction))
        exact = _with_one_answer(space, harder)
        if not len(exact.targets):
            return replace(self, text_alone=alone)
        logits = self.mixed(exact.prediction.logits)[:, None]
        (scale,), _, _ = fit_weights(
            logits, exact.targets, np.ones(1), space.exclusive, smallest=_SMALLEST_SCALE, rows=exact.weights
        )
        tempered = replace(
            self, mix=self.mix * np.float32(scale), offsets=self.offsets * np.float32(scale), text_alone=alone
        )
        return tempered._with_thresholds(space, harder)

    def _with_thresholds(self, space: LabelSpace, held_out: HeldOut) -> "Calibration":
        # A row that names only a parent cannot say whether a leaf is right.
        held_out = held_out.rows(~space.are_parents(held_out.targets)).without_copies()
        truths = space.to_hard_labels(held_out.targets)
        fitted = self
        if self.abstention:
            _, levels = self._options(space, held_out.prediction)
            confidence = np.array([own for _, own in levels])
            right = np.array([space.are_right(chosen, truths) for chosen, _ in levels])
            found = choose_threshold(confidence, right, self.abstention.precision, held_out.design)
            fitted = replace(self, abstention=found)
        return replace(fitted, shortcut=fitted._fit_shortcut(space, held_out.prediction, truths))

    def _fit_shortcut(self, space: LabelSpace, prediction: Prediction, truths: np.ndarray) -> Shortcut | None:
        """The cheap branch is fitted to the whole model's probabilities, which are less noisy than the labels."""
        if self.cheap is None:
            return None
        taught = space.probabilities(self.mixed(prediction.logits).astype(np.float64) - self.offsets)
        (weight,), bias, _ = fit_weights(prediction.logits[:, [self.cheap]], taught, np.ones(1), space.exclusive)
        shortcut = Shortcut(float(weight), bias, NEVER, 0.0)
        whole = self.decide(space, prediction)
        alone, sure = replace(self, shortcut=shortcut).decide_cheaply(space, prediction)
        agree = ((alone.chosen == whole.chosen) & (space.predict(alone.scores) == space.predict(whole.scores))).all(1)
        everywhere = np.ones((len(sure), 2), bool)
        shares = [(everywhere, np.stack([agree & (alone.decided == whole.decided), everywhere[:, 0]], 1), AGREEMENT)]
        if self.abstention:
            before, after = (
                np.stack([space.are_right(one.chosen, truths) & one.decided, one.decided], 1) for one in (whole, alone)
            )
            shares.append((before, after, self.abstention.precision))
        margin = choose_margin(sure, *shares)
        return shortcut if margin is None else shortcut._replace(margin=margin, share=float(np.mean(sure >= margin)))

    def asking(self, precision: float | None, rules: Rules) -> "Calibration":
        """What is not given stays. With a new precision, it abstains from every decision until the next fit."""
        abstention = self.abstention if precision is None else Abstention(float(precision))
        alone = self.text_alone and self.text_alone.asking(precision, rules)
        return replace(self, abstention=abstention, rules=rules.over(self.rules), text_alone=alone)

    def with_more_labels(self, count: int) -> "Calibration":
        alone = self.text_alone and self.text_alone.with_more_labels(count)
        return replace(self.outdated(), offsets=np.pad(self.offsets, (0, count)), text_alone=alone)

    def outdated(self) -> "Calibration":
        """For a model that has changed since. A promise stays, so it abstains until the next fit."""
        return replace(self.asking(self.precision, NO_RULES), shortcut=None)


def _with_one_answer(space: LabelSpace, held_out: HeldOut) -> HeldOut:
    return held_out.rows(space.are_exact(held_out.targets) & (held_out.targets[:, 0] != LACKING))
