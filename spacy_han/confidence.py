"""How sure a model is, and the threshold above which it is precise enough.

confidence = the probability of the decision * a factor for each sign of familiarity

The signs are each branch's own, such as the share of known words, and the top logit. A factor is 1 for a text
as familiar as the median held-out one, and falls toward 0 for a text far below that.
"""

from typing import Any

import numpy as np
from scipy.special import betaincinv, expit, softmax

BOUND = 0.95
"""The one-sided confidence with which a threshold's precision is at least the one asked for."""
NEVER = 2.0
"""A threshold that no confidence reaches."""
_SMALLEST_SPREAD = 0.05
_HALVED_AT = 3.0  # Spreads below the median.


def _signs(logits: np.ndarray, familiarity: np.ndarray, exclusive: bool) -> np.ndarray:
    # With several labels, a text can rightly have none, so a low top logit is no bad sign.
    return np.column_stack([familiarity, logits.max(1)]) if exclusive else familiarity


def fit_familiarity(logits: np.ndarray, familiarity: np.ndarray, exclusive: bool) -> list[list[float]]:
    """Each sign's median over held-out texts, and its spread: the distance from there to the lowest tenth."""
    low, median = np.quantile(_signs(logits, familiarity, exclusive), [0.1, 0.5], axis=0)
    return [median.tolist(), np.maximum(median - low, _SMALLEST_SPREAD).tolist()]


def confidences(logits: np.ndarray, familiarity: np.ndarray, usual: Any, exclusive: bool) -> np.ndarray:
    """`logits` are mixed, [documents, labels]. `usual` is from `fit_familiarity`, or None if it has never run."""
    logits = logits.astype(np.float64)
    probability = softmax(logits, axis=1).max(1) if exclusive else expit(np.abs(logits)).prod(1)
    if usual is None:
        return probability
    shortfalls = np.minimum(0, (_signs(logits, familiarity, exclusive) - usual[0]) / usual[1])
    return probability * (expit(_HALVED_AT + shortfalls) / expit(_HALVED_AT)).prod(1)


def precision_curve(confidence: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct threshold from the highest down, how many documents reach it, and how many of those are right."""
    order = np.argsort(-confidence, kind="stable")
    last = np.flatnonzero(np.diff(confidence[order], append=-1))
    return confidence[order][last], last + 1, right[order].cumsum()[last]


def lower_bound(right: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Clopper and Pearson's, at `BOUND`."""
    return np.where(right > 0, betaincinv(np.maximum(right, 1e-9), total - right + 1, 1 - BOUND), 0)


def choose_threshold(confidence: np.ndarray, right: np.ndarray, precision: float) -> dict[str, Any]:
    """The lowest threshold whose precision is bounded above `precision`, with its held-out figures.

    If there is none, `rows_needed` is about how many held-out rows like these would give one, if any number would.
    """
    thresholds, totals, rights = precision_curve(confidence, right)
    found: dict[str, Any] = {"precision": precision, "rows": len(confidence)}
    if len(passing := np.flatnonzero(lower_bound(rights, totals) >= precision)):
        i = passing[-1]
        # A text's confidence differs in its last digits from batch to batch.
        return found | {"threshold": float(thresholds[i]) - 1e-6, "coverage": float(totals[i] / len(confidence))}
    worthwhile = totals >= len(confidence) / 10
    enough = (
        f for f in 1.1 ** np.arange(1, 75) if (lower_bound(f * rights, f * totals)[worthwhile] >= precision).any()
    )
    factor = next(enough, None)
    needed = None if factor is None else int(np.ceil(factor * len(confidence)))
    return found | {"threshold": NEVER, "rows_needed": needed, "supported": float(lower_bound(rights, totals).max())}
