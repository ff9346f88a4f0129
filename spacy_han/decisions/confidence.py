"""How sure a model is, and the threshold above which it is precise enough.

The confidence is the probability of the decision, moved in log odds by how familiar each branch finds the text:
by the share of its words that are known, or the cosine to the nearest training text. Familiarity is standardised:
subtract the held-out median, and divide by the distance from there to the 10th percentile.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, expit, logit

BOUND = 0.95
"""The one-sided confidence with which a threshold's precision is at least the one asked for."""
NEVER = 2.0
"""A threshold that no confidence reaches."""
_SMALLEST_SPREAD = 0.1
# Among many fine labels, a text of an unknown one looks like a near miss, and familiarity tells them apart best.
LOG_ODDS_PER_SPREAD = 0.45  # Times the log of the number of labels.
FOREIGN_FROM, FOREIGN_LOG_ODDS_PER_SPREAD = 3.0, 2.0
LOG_ODDS_RANGE = -30.0, 12.0


class Abstention(NamedTuple):
    """A precision to keep, the threshold that keeps it, and what the held-out rows showed."""

    precision: float
    threshold: float = NEVER
    rows: int = 0
    coverage: float = 0.0
    rows_needed: int | None = None
    """With no threshold: about how many rows like these would give one, if any number would."""
    supported: float = 0.0
    """With no threshold: the highest precision that has one."""


def fit_familiarity(familiarity: np.ndarray) -> list[list[float]]:
    """Each branch's median over held-out texts, and its spread: the distance from there to the lowest tenth."""
    low, median = np.quantile(familiarity, [0.1, 0.5], axis=0)
    return [median.tolist(), np.maximum(median - low, _SMALLEST_SPREAD).tolist()]


def confidences(
    probability: np.ndarray, familiarity: np.ndarray, usual: Any, trust: np.ndarray, labels: int
) -> np.ndarray:
    """`usual` is from `fit_familiarity`, or None. `trust` is each branch's share of the say."""
    if usual is None:
        return probability
    spreads = (familiarity - usual[0]) / usual[1]
    shift = LOG_ODDS_PER_SPREAD * np.log(max(2, labels)) * np.minimum(spreads, 1) @ trust
    shift += FOREIGN_LOG_ODDS_PER_SPREAD * np.minimum(0, spreads + FOREIGN_FROM).sum(1)
    return expit(logit(probability).clip(*LOG_ODDS_RANGE) + shift)


def precision_curve(confidence: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct threshold from the highest down, how many documents reach it, and how many of those are right."""
    order = np.argsort(-confidence, kind="stable")
    last = np.flatnonzero(np.diff(confidence[order], append=-1))
    return confidence[order][last], last + 1, right[order].cumsum()[last]


def lower_bound(right: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Clopper and Pearson's, at `BOUND`."""
    return np.where(right > 0, betaincinv(np.maximum(right, 1e-9), total - right + 1, 1 - BOUND), 0)


def choose_threshold(confidence: np.ndarray, right: np.ndarray, precision: float) -> Abstention:
    """The lowest threshold whose precision is bounded above `precision`."""
    thresholds, totals, rights = precision_curve(confidence, right)
    if len(passing := np.flatnonzero(lower_bound(rights, totals) >= precision)):
        i = passing[-1]
        threshold = float(thresholds[i]) - 1e-6  # A text's confidence differs in its last digits from batch to batch.
        if totals[i] == len(confidence):  # No row had to go, so the least sure one marks no edge.
            threshold = min(threshold, precision)
        return Abstention(precision, threshold, len(confidence), float(totals[i] / len(confidence)))
    worthwhile = totals >= len(confidence) / 10
    enough = (
        f for f in 1.1 ** np.arange(1, 75) if (lower_bound(f * rights, f * totals)[worthwhile] >= precision).any()
    )
    factor = next(enough, None)
    needed = None if factor is None else int(np.ceil(factor * len(confidence)))
    return Abstention(precision, NEVER, len(confidence), 0.0, needed, float(lower_bound(rights, totals).max()))
