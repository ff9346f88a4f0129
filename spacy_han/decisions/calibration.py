"""The calibration, which turns the branches' logits into scores, a confidence and a decision."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..errors import HanError
from ..labels.rules import NO_RULES, Rules
from ..labels.space import LACKING, LabelSpace
from ..labels.spelling import list_labels
from .confidence import NEVER, Abstention, confidences, fit_familiarity
from .held_out import Gap, HeldOut, Prediction
from .kept_scores import KeptScores
from .mixing import Fit, fit_mix, fit_weights

_SMALLEST_SCALE = 0.05
_ALTERNATIVES = 3


class Shortcut(NamedTuple):
    """The rule for when the cheap branch may decide alone, as `predict(fast=True)` lets it."""

    weight: float
    bias: float
    """The bias that, with `weight`, calibrates the cheap branch's logits."""
    margin: float
    """The probability that the cheap branch's decision must reach for the other branches to be skipped."""
    share: float
    """The share of the held-out rows that reach the margin."""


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
        """Return the decisions that empty texts get: scores of 0, and nothing decided."""
        shape = documents, labels
        return cls(np.zeros(shape, np.float32), np.zeros(documents), np.zeros(documents, bool), np.zeros(shape, bool))

    def put(self, rows: np.ndarray | slice | list[int], decisions: "Decisions") -> None:
        """Overwrite these rows with `decisions`, in place."""
        for array, values in zip(self, decisions):
            array[rows] = values


@dataclass(frozen=True)
class Calibration:
    """The weights and thresholds that turn the branches' logits into decisions.

    logits = the sum over branches of mix * the branch's logits, plus offsets
    """

    prior: np.ndarray
    """[branches] Each branch's share of the mix, before any held-out row is seen."""
    mix: np.ndarray
    """[branches] Each branch's weight, divided by the temperature."""
    offsets: np.ndarray
    """[labels] The shift that moves each label's decision threshold to a probability of 0.5."""
    familiarity: list[list[float]] | None = None
    """The branches' median familiarities and their spreads, from `fit_familiarity`."""
    abstention: Abstention | None = None
    rules: Rules = Rules()
    cheap: int | None = None
    """The branch that costs least to run."""
    shortcut: Shortcut | None = None
    columns: int | None = None
    """The branch that reads a row's other columns."""
    text_alone: "Calibration | None" = None
    """The calibration for a text with no other columns, which has a mix and a threshold of its own."""
    kept: KeptScores | None = None
    """The scores of the held-out rows that set the thresholds."""
    kept_later: KeptScores | None = None
    """The scores of the latest rows, which set the thresholds instead if they refute those from `kept`."""

    @property
    def without_columns(self) -> "Calibration":
        """Return the calibration for a text with no other columns, in which the column branch has no weight."""
        if self.columns is None:
            return self
        # If none was fitted for bare texts, this one serves, but without the threshold that its columns earned.
        base = self.text_alone or self.outdated()
        is_text = np.arange(len(self.mix)) != self.columns  # `columns` is the column branch's index.
        prior = self.prior * is_text / (self.prior @ is_text)
        return replace(base, prior=prior, mix=base.mix * is_text, rules=self.rules, columns=None, text_alone=None)

    @property
    def precision(self) -> float | None:
        """Return the precision that the model promises, if any."""
        return self.abstention.precision if self.abstention else None

    def mixed(self, logits: np.ndarray) -> np.ndarray:
        return np.add.reduce(logits * self.mix[:, None], 1) + self.offsets

    def _options(
        self, space: LabelSpace, prediction: Prediction
    ) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """Return the scores, and for each level from the leaves up, the labels chosen and the confidence."""
        scores = space.probabilities(self.mixed(prediction.logits).astype(np.float64))
        levels = [
            (chosen, confidences(probability, prediction.familiarity, self.familiarity, self.prior, among))
            for chosen, probability, among in space.options(scores)
        ]
        return scores, levels

    def decide(self, space: LabelSpace, prediction: Prediction) -> Decisions:
        """Return the scores and decisions. The deepest level of a tree that is sure enough decides.

        No held-out row vouches for a row with an unusual gap in its columns, so its text alone must agree.
        """
        decisions = self._decide(space, prediction)
        if prediction.gaps is None or not prediction.gaps.any():
            return decisions
        alone = self.without_columns._decide(space, prediction)
        # The first option is that of the leaves, so this asks whether both would choose the same labels.
        agrees = (next(space.options(decisions.scores))[0] == next(space.options(alone.scores))[0]).all(1)
        needs_text = prediction.gaps >= self.smallest_unproven_gap
        decided = np.where(needs_text, alone.decided & agrees, decisions.decided)
        chosen = np.where(needs_text[:, None], alone.chosen, decisions.chosen) & decided[:, None]
        decisions = decisions._replace(decided=decided, chosen=chosen)
        is_bare = prediction.has_gap(Gap.ALL)
        decisions.put(is_bare, Decisions._make(array[is_bare] for array in alone))
        return decisions

    @property
    def smallest_unproven_gap(self) -> Gap:
        """Return the smallest gap in a row's columns for which the threshold proves nothing."""
        if self.abstention is None:
            return Gap.ALL
        return Gap.UNUSUAL if self.abstention.covers_gaps else Gap.USUAL

    def _decide(self, space: LabelSpace, prediction: Prediction) -> Decisions:
        scores, ((chosen, confidence), *parents) = self._options(space, prediction)
        threshold = self.abstention.threshold if self.abstention else 0
        for nodes, parent_confidence in parents:
            takes_over = (confidence < threshold) & (parent_confidence >= threshold)
            chosen = np.where(takes_over[:, None], nodes, chosen)
            confidence = np.where(takes_over, parent_confidence, confidence)
        decided = confidence >= threshold
        return Decisions(scores.astype(np.float32), confidence, decided, chosen & decided[:, None])

    def decide_cheaply(self, space: LabelSpace, prediction: Prediction) -> tuple[Decisions, np.ndarray]:
        """Return the decisions of the cheap branch alone, and the probability of each.

        The other branches count as finding each text as familiar as their median.
        """
        alone, seen = self._cheap_alone(prediction)
        return alone.decide(space, seen), next(space.options(space.probabilities(alone.mixed(seen.logits))))[1]

    def _cheap_alone(self, prediction: Prediction) -> tuple["Calibration", Prediction]:
        """Return a calibration that weighs only the cheap branch, and the prediction to give it.

        In that prediction, every other branch has its median familiarity, which moves no confidence.
        """
        assert self.shortcut and self.familiarity
        is_cheap = np.arange(len(self.mix)) == self.cheap
        alone = replace(self, mix=self.shortcut.weight * is_cheap, offsets=self.offsets + self.shortcut.bias)
        return alone, Prediction(prediction.logits, np.where(is_cheap, prediction.familiarity, self.familiarity[0]))

    def fit(self, space: LabelSpace, held_out: HeldOut, *, balanced: bool = False) -> tuple["Calibration", Fit]:
        """Fit the mix and the offsets. A model that was `balanced` is not moved back to the labels' real shares."""
        if self.columns is None:
            return self._fit(space, held_out, balanced)
        alone, fit = self.without_columns._fit(space, self._as_text_alone(held_out), balanced)
        fitted = self
        if (has_columns := ~held_out.prediction.has_gap(Gap.ALL)).any():
            fitted, fit = self._fit(space, held_out.rows(has_columns), balanced)
        return replace(fitted, text_alone=alone), fit

    def _as_text_alone(self, held_out: HeldOut) -> HeldOut:
        """Return the rows as if they had no other columns: with logits of 0 from the column branch, and no gaps."""
        logits, familiarity, _ = held_out.prediction
        is_text = np.arange(len(self.mix)) != self.columns
        return held_out._replace(prediction=Prediction(logits * is_text[:, None], familiarity))

    def _fit(self, space: LabelSpace, held_out: HeldOut, balanced: bool) -> tuple["Calibration", Fit]:
        exact = _with_one_answer(space, held_out)
        logits, familiarity, _ = exact.prediction
        weights = exact.fitting_weights
        fit = fit_mix(
            logits,
            exact.targets,
            self.prior,
            space.exclusive,
            self.rules.metric,
            weights,
            balanced=balanced,
            groups=exact.groups,
        )
        if fit is None:
            raise HanError(
                f"No dev document has any of the model's labels ({list_labels(space.names)}). Check the data."
            )
        mix = fit.mix.astype(np.float32)
        offsets = fit.offsets.astype(np.float32)
        return replace(self, mix=mix, offsets=offsets, familiarity=fit_familiarity(familiarity)), fit

    def tempered(self, space: LabelSpace, harder: HeldOut) -> "Calibration":
        """Refit only the temperature, to rows on which the model is too sure. It still picks the same labels."""
        alone = None if self.columns is None else self.without_columns.tempered(space, self._as_text_alone(harder))
        exact = _with_one_answer(space, harder.rows(~harder.prediction.has_gap(Gap.ALL)))
        if not len(exact.targets):
            return replace(self, text_alone=alone)
        logits = self.mixed(exact.prediction.logits)[:, None]
        (scale,), _, _ = fit_weights(
            logits, exact.targets, np.ones(1), space.exclusive, smallest=_SMALLEST_SCALE, rows=exact.fitting_weights
        )
        return replace(
            self, mix=self.mix * np.float32(scale), offsets=self.offsets * np.float32(scale), text_alone=alone
        )

    def with_thresholds(self, space: LabelSpace, held_out: HeldOut, later: HeldOut | None = None) -> "Calibration":
        """Keep these rows' scores, and set the shortcut and any threshold by them. `later` rows check the result."""
        alone = None
        if self.columns is not None:
            bare_later = later and self._as_text_alone(later)
            alone = self.without_columns.with_thresholds(space, self._as_text_alone(held_out), bare_later)
        if (rows := self._fit_to_judge(space, held_out)) is None:
            return replace(self.forgetting_scores(), text_alone=alone)
        fitted = replace(self, shortcut=self._fit_shortcut(space, rows.prediction), text_alone=alone)
        later_rows = later and self._fit_to_judge(space, later)
        kept_later = later_rows and fitted._keep(space, later_rows)
        return replace(fitted, kept=fitted._keep(space, rows), kept_later=kept_later)._by_kept_scores()

    def with_precision(self, precision: float) -> "Calibration":
        """Return a copy with thresholds for another precision, set from the kept scores."""
        alone = self.text_alone and self.text_alone.with_precision(precision)
        return replace(self.with_target(precision, NO_RULES), text_alone=alone)._by_kept_scores()

    def alternatives(self) -> list[Abstention]:
        """Return a few lower precisions that the kept scores prove, each deciding more rows than the one before."""
        proven: list[Abstention] = []
        if not self.kept or not self.abstention:
            return proven
        highest = round(100 * self.abstention.supported)
        # If the highest is 87%, this tries 87, 85, 80, 75 and so on.
        for percent in [highest, *range((highest - 1) // 5 * 5, 0, -5)] if highest else ():
            lower = replace(self, text_alone=None, shortcut=None).with_precision(percent / 100).abstention
            if lower and lower.coverage > (proven[-1].coverage if proven else 0):
                proven.append(lower)
            if len(proven) == _ALTERNATIVES or lower and lower.coverage == 1:
                break
        return proven

    def _fit_to_judge(self, space: LabelSpace, held_out: HeldOut) -> HeldOut | None:
        """Return the rows that can vouch for a decision, if any. One that names only a parent cannot."""
        lacks_columns = held_out.prediction.has_gap(Gap.ALL) | held_out.prediction.has_gap(Gap.UNUSUAL)
        can_judge = ~lacks_columns & ~space.are_parents(held_out.targets)
        return held_out.rows(can_judge).without_copies() if can_judge.any() else None

    def _keep(self, space: LabelSpace, held_out: HeldOut) -> KeptScores:
        """Return how sure and how right each decision is: the whole model's, and with a shortcut the cheap branch's."""
        truths = space.to_hard_labels(held_out.targets)
        deciders = [(self, held_out.prediction), *([self._cheap_alone(held_out.prediction)] if self.shortcut else [])]
        options = [decider._options(space, prediction) for decider, prediction in deciders]
        (_, first_levels), (last_scores, last_levels) = options[0], options[-1]
        return KeptScores(
            confidence=np.array([[confidence for _, confidence in levels] for _, levels in options]),
            right=np.array([[space.are_right(chosen, truths) for chosen, _ in levels] for _, levels in options]),
            agrees=np.array([(first == last).all(1) for (first, _), (last, _) in zip(first_levels, last_levels)]),
            probability=next(space.options(last_scores))[1],
            groups=held_out.design.groups,
            weights=held_out.weights,
            emphasis=held_out.emphasis,
            has_gap=None if self.columns is None else held_out.prediction.has_gap(Gap.USUAL),
        ).anonymous()

    def _by_kept_scores(self) -> "Calibration":
        """Return a copy whose threshold and shortcut margin are set from the kept scores."""
        if (kept := self.kept) is None:
            return self
        abstention = self.abstention and kept.abstention(self.abstention.precision)
        if abstention and self.kept_later and self.kept_later.refutes(abstention):
            kept = self.kept_later
            abstention = kept.abstention(abstention.precision)
        shortcut = self.shortcut and Shortcut(self.shortcut.weight, self.shortcut.bias, *kept.margin(abstention))
        return replace(self, abstention=abstention, shortcut=shortcut)

    def _fit_shortcut(self, space: LabelSpace, prediction: Prediction) -> Shortcut | None:
        """Fit the cheap branch to the whole model's probabilities, which are less noisy than the labels."""
        if self.cheap is None:
            return None
        taught = space.probabilities(self.mixed(prediction.logits).astype(np.float64) - self.offsets)
        (weight,), bias, _ = fit_weights(prediction.logits[:, [self.cheap]], taught, np.ones(1), space.exclusive)
        # `_by_kept_scores` sets the margin and the share.
        return Shortcut(float(weight), bias, NEVER, 0.0)

    def forgetting_scores(self) -> "Calibration":
        """Return a copy without the kept scores, for when they cannot vouch for a precision."""
        alone = self.text_alone and self.text_alone.forgetting_scores()
        return replace(self, kept=None, kept_later=None, text_alone=alone)

    def with_target(self, precision: float | None, rules: Rules) -> "Calibration":
        """Return a copy with this precision and these rules. What is not given stays as it is.

        With a new precision, the model abstains from every decision until the next fit.
        """
        abstention = self.abstention if precision is None else Abstention(float(precision))
        alone = self.text_alone and self.text_alone.with_target(precision, rules)
        return replace(self, abstention=abstention, rules=rules.with_defaults(self.rules), text_alone=alone)

    def with_more_labels(self, count: int) -> "Calibration":
        alone = self.text_alone and self.text_alone.with_more_labels(count)
        return replace(self.outdated(), offsets=np.pad(self.offsets, (0, count)), text_alone=alone)

    def outdated(self) -> "Calibration":
        """Return the calibration for a model that has changed since it was fitted: no shortcut, and no kept scores.

        A promised precision stays, so the model then abstains until the next fit.
        """
        return replace(self.with_target(self.precision, NO_RULES), shortcut=None).forgetting_scores()


def _with_one_answer(space: LabelSpace, held_out: HeldOut) -> HeldOut:
    """Return the rows that are in scope, name more than a parent, and have no label that the model lacks."""
    return held_out.rows(space.are_exact(held_out.targets) & (held_out.targets[:, 0] != LACKING))
