"""Functions that fit the temperature, the branches' weights and multi-label thresholds to held-out logits."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy  # It loads its parts on first use, and predicting needs none.

# No branch is ever switched off whole, so that attention always belongs to a part of the decision.
_SMALLEST_WEIGHT = 0.02
# A label's own threshold counts as much as the common one when dev has this many examples of it.
_TRUSTED_EXAMPLES = 100
_FEW_ROWS = 40
_CHANCE_OF_NOISE = 0.01
_LEAST_EVIDENCE = 0.5  # In log odds.
_THRESHOLDS = np.linspace(-3, 3, 61)
_MACRO_THRESHOLDS = np.linspace(-4, 2, 31)

Weights = np.ndarray | float
"""[documents, 1] Each document's weight, or one number for all."""


class Fit(NamedTuple):
    mix: np.ndarray
    offsets: np.ndarray
    loss: float
    """The mean cross-entropy after calibration, with the weak pull of `fit_weights`. Training keeps the lowest."""
    score: float
    measure: str

    def __str__(self) -> str:
        return f"dev loss {self.loss:.4f}  {self.measure} {self.score:.2%}"


def fit_mix(
    logits: np.ndarray,
    targets: np.ndarray,
    prior: np.ndarray,
    exclusive: bool,
    metric: str | None = None,
    weights: np.ndarray | None = None,
    *,
    balanced: bool = False,
    groups: np.ndarray | None = None,
) -> Fit | None:
    """Fit `logits` [documents, branches, labels] to their targets. Return None if no document has a label.

    Each label gets an offset of its own if the scores miss the labels' shares, unless they were `balanced` on purpose.
    Documents of one of the `groups` count as one draw in that test.
    """
    # Exclusive targets add up to 1 only for a document that has one of the labels. NaN marks an unknown label.
    usable = np.abs(targets.sum(1) - 1) < 0.05 if exclusive else ~np.isnan(targets).all(1)
    if not usable.any():
        return None
    logits = logits[usable].astype(np.float64)
    targets = targets[usable].astype(np.float64)
    weights = np.ones(len(targets)) if weights is None else weights[usable] / weights[usable].mean()
    column = weights[:, None]
    smallest = np.maximum(_SMALLEST_WEIGHT, least_weights(prior, len(targets), exclusive))
    fit = partial(fit_weights, logits, targets, prior, exclusive, smallest=smallest, rows=weights)
    mix, bias, loss = fit()
    mixed = np.einsum("dbl,b->dl", logits, mix) + bias
    groups = np.arange(len(targets)) if groups is None else np.unique(groups[usable], return_inverse=True)[1]
    if not balanced and _misses_shares(mixed, targets, column, groups, exclusive):
        mix, bias, loss = fit(bias=np.full(targets.shape[1], bias))
        mixed = np.einsum("dbl,b->dl", logits, mix) + bias
    if exclusive:
        offsets = fit_priors(mixed, targets, column) if metric == "macro_f1" else np.zeros(targets.shape[1])
        right = (mixed + offsets).argmax(1) == targets.argmax(1)
        return Fit(mix, offsets + bias - np.mean(bias), loss, float(np.mean(right * weights)), "accuracy")
    mixed[np.isnan(targets)] = -np.inf  # An unknown label is then never chosen, and so is never a mistake.
    true = targets >= 0.5
    if metric == "accuracy":  # The likeliest set of labels has each label that is likelier than not.
        thresholds = np.zeros(targets.shape[1])
    else:
        thresholds = (fit_macro_thresholds if metric == "macro_f1" else fit_thresholds)(mixed, true, column)
        # On a weak model, F1 is highest if every text gets every label. So a label needs more than its base rate.
        shares = ((true * column).sum(0) + 0.5) / ((np.isfinite(mixed) * column).sum(0) + 1)
        thresholds = np.maximum(thresholds, np.minimum(0, scipy.special.logit(shares) + _LEAST_EVIDENCE))
    chosen = (mixed >= thresholds) * column
    micro_f1 = 2 * (chosen * true).sum() / max(1, chosen.sum() + (true * column).sum())
    return Fit(mix, bias - thresholds, loss, micro_f1, "micro F1")


def least_weights(prior: np.ndarray, rows: int, exclusive: bool) -> np.ndarray:
    """Return the weight that each part keeps, whatever so few held-out rows say of it.

    A dozen rows that share no word cannot vouch for any part. The top label survives weights near 0, but with several
    labels the model would then give every text the same ones, even the texts that it learned from.
    """
    return 0 * prior if exclusive else prior / (1 + (rows / _FEW_ROWS) ** 2)


def _misses_shares(
    logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, groups: np.ndarray, exclusive: bool
) -> bool:
    """Return whether the probabilities add up to other counts than the labels have, by more than noise."""
    probabilities = scipy.special.softmax(logits, axis=1) if exclusive else scipy.special.expit(logits)
    errors = np.zeros((groups.max() + 1, targets.shape[1]))
    np.add.at(errors, groups, np.nan_to_num(probabilities - targets) * weights)
    # One more row's worth of variance keeps a label with hardly any rows from counting as proof.
    statistic = (errors.sum(0) ** 2 / ((errors**2).sum(0) + 1)).sum()
    return bool(scipy.special.chdtrc(targets.shape[1], statistic) < _CHANCE_OF_NOISE)


def fit_weights(
    scores: np.ndarray,
    targets: np.ndarray,
    prior: np.ndarray,
    exclusive: bool,
    *,
    smallest: float | np.ndarray = 0,
    bias: float | np.ndarray = 0,
    rows: np.ndarray | None = None,
) -> tuple[np.ndarray, Any, float]:
    """Fit a logistic regression to `scores` [documents, parts, labels]. Return the weights, a bias and the mean loss.

    A weak pull toward `prior` and `bias` keeps a small or separable set from making the model overconfident.
    `rows` are the documents' weights. The bias is one number, or one for each label if `bias` is given so.
    """
    # [documents, labels] Each target's weight in the loss, which is 0 where it is unknown.
    known = ~np.isnan(targets) * (1 if rows is None else rows[:, None] / rows.mean())
    targets = np.nan_to_num(targets)
    flat = np.moveaxis(scores, 1, 0).reshape(len(prior), -1).astype(np.float64)
    start = np.append(prior, bias)
    parts = len(prior)

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (weights[:parts] @ flat).reshape(targets.shape) + weights[parts:]
        if exclusive:
            logs = scipy.special.log_softmax(logits, axis=1)
            loss = -(targets * logs * known).sum()
            errors = (np.exp(logs) - targets) * known
        else:
            loss = ((np.logaddexp(0, logits) - targets * logits) * known).sum()
            errors = (scipy.special.expit(logits) - targets) * known
        pull = weights - start
        return loss + 2 * pull @ pull, np.append(
            flat @ errors.ravel(), errors.sum(0 if np.ndim(bias) else None)
        ) + 4 * pull

    bounds = [(least, None) for least in np.broadcast_to(smallest, parts)] + [(None, None)] * np.size(bias)
    result = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds)
    fitted_bias = result.x[parts:] if np.ndim(bias) else float(result.x[-1])
    return result.x[:parts], fitted_bias, float(result.fun) / len(scores)


def _soft_counts(logits: np.ndarray, truths: np.ndarray, thresholds: np.ndarray, weights: Weights) -> np.ndarray:
    """Return the [2, thresholds, labels] counts of right choices of a label (hits), and of all its choices (calls).

    A logit near a threshold counts in part, so that no single example places the threshold.
    """
    decisions = (scipy.special.expit(4 * (logits - threshold)) * weights for threshold in thresholds)
    return np.stack([[(calls * truths).sum(0), calls.sum(0)] for calls in decisions], 1)


def fit_thresholds(logits: np.ndarray, truths: np.ndarray, weights: Weights = 1.0) -> np.ndarray:
    """Return each label's logit threshold that serves micro F1 best, shrunk toward the best one for all labels."""
    hits, calls = _soft_counts(logits, truths, _THRESHOLDS, weights)
    nearness = 1e-4 * np.abs(_THRESHOLDS)  # Ties go to a probability of one half.
    micro_f1 = 2 * hits.sum(1) / (calls.sum(1) + (truths * weights).sum() + 1e-9)
    best = np.argmax(micro_f1 - nearness)
    # A further call raises micro F1 if its chance of being right is above half of that F1.
    label_thresholds = _THRESHOLDS[np.argmax(2 * hits - micro_f1[best] * calls - nearness[:, None], axis=0)]
    trust = truths.sum(0) / (truths.sum(0) + _TRUSTED_EXAMPLES)
    return trust * label_thresholds + (1 - trust) * _THRESHOLDS[best]


def fit_macro_thresholds(logits: np.ndarray, truths: np.ndarray, weights: Weights = 1.0) -> np.ndarray:
    """Return each label's logit threshold with the best F1.

    A rare label has too few rows, so the model's probabilities count as well as the truths.
    """
    expected = (truths + scipy.special.expit(logits)) / 2
    hits, calls = _soft_counts(logits, expected, _MACRO_THRESHOLDS, weights)
    return _MACRO_THRESHOLDS[(hits / (calls + (expected * weights).sum(0) + 1e-9)).argmax(0)]


def fit_priors(logits: np.ndarray, targets: np.ndarray, weights: Weights = 1.0) -> np.ndarray:
    """Return offsets that take as much of the labels' frequencies out of exclusive logits as serves macro F1 best."""
    # A rare label has too few rows, so the model's probabilities count as well as the targets.
    expected = (targets + np.exp(scipy.special.log_softmax(logits, axis=1))) / 2
    totals = (expected * weights).sum(0)
    rarity = -np.log(totals + 1)

    def macro_f1(offsets: np.ndarray) -> float:
        decisions = np.exp(scipy.special.log_softmax(4 * (logits + offsets), axis=1)) * weights
        return ((decisions * expected).sum(0) / (decisions.sum(0) + totals + 1e-9)).mean()

    return max((power * (rarity - rarity.mean()) for power in np.linspace(0, 1.5, 16)), key=macro_f1)
