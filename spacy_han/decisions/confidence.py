"""A model's confidence in a decision, and the threshold above which its decisions are precise enough.

The confidence is the probability of the decision, moved in log odds by how familiar each branch finds the text:
by the share of its words that are known, or the cosine to the nearest training text. Familiarity is standardised:
subtract the held-out median, and divide by the distance from there to the 10th percentile.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy

from .._util.jit import compiled
from .groups import PLAIN, Design

BOUND = 0.95
"""The one-sided confidence with which a threshold's precision is at least the one asked for."""
NEVER = 2.0
"""A threshold that no confidence reaches."""
_SMALLEST_SPREAD = 0.1
# Among many fine labels, a text of an unknown one looks like a near miss, and familiarity tells them apart best.
LOG_ODDS_PER_SPREAD = 0.45  # This is multiplied by the log of the number of labels.
FOREIGN_FROM, FOREIGN_LOG_ODDS_PER_SPREAD = 3.0, 2.0
LOG_ODDS_RANGE = -30.0, 12.0
_STEPS = 50  # Thresholds that are tried, for each level of a tree.
_STARTS = np.array([0.4, 0.65, 1.0])


class Abstention(NamedTuple):
    """A precision to keep, the threshold that keeps it, and what the held-out rows showed."""

    precision: float
    threshold: float = NEVER
    rows: int = 0
    coverage: float = 0.0
    rows_needed: int | None = None
    """A rough count of rows like these that would give a threshold, if there is none and any number would."""
    supported: float = 0.0
    """The highest precision that has a threshold, if `precision` has none."""
    covers_gaps: bool = True
    """True if the held-out rows that lacked some of their columns kept the precision too."""


def fit_familiarity(familiarity: np.ndarray) -> list[list[float]]:
    """Return each branch's median over held-out texts, and its spread: the distance down to the 10th percentile."""
    low, median = np.quantile(familiarity, [0.1, 0.5], axis=0)
    return [median.tolist(), np.maximum(median - low, _SMALLEST_SPREAD).tolist()]


def confidences(
    probability: np.ndarray, familiarity: np.ndarray, usual: list[list[float]] | None, trust: np.ndarray, labels: int
) -> np.ndarray:
    """Return each decision's confidence: its probability, moved in log odds by the text's familiarity.

    `usual` is from `fit_familiarity`, or None to move nothing. `trust` is each branch's share of the mix.
    """
    if usual is None:
        return probability
    medians, spreads = np.array(usual)
    per_spread = LOG_ODDS_PER_SPREAD * math.log(max(2, labels))
    return _shifted(probability.astype(float, copy=False), familiarity, medians, spreads, per_spread * trust)


@compiled
def _shifted(
    probability: np.ndarray, familiarity: np.ndarray, medians: np.ndarray, spreads: np.ndarray, per_spread: np.ndarray
) -> np.ndarray:
    """Return the probabilities, moved in log odds by each branch's distance from its median, in spreads.

    A familiar text gains for one spread at most. A text more than `FOREIGN_FROM` spreads below the median, as one in
    another language may be, loses faster from there on.
    """
    confidence = np.empty(len(probability))
    for i in range(len(probability)):
        log_odds = np.log(probability[i] / max(1 - probability[i], 0.0))
        log_odds = min(max(log_odds, LOG_ODDS_RANGE[0]), LOG_ODDS_RANGE[1])
        for branch in range(len(medians)):
            distance = (familiarity[i, branch] - medians[branch]) / spreads[branch]
            log_odds += per_spread[branch] * min(distance, 1.0)
            log_odds += FOREIGN_LOG_ODDS_PER_SPREAD * min(0.0, distance + FOREIGN_FROM)
        confidence[i] = 1 / (1 + np.exp(-log_odds))
    return confidence


def precision_curve(confidence: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each distinct threshold from the highest down, how many documents reach it, and how many are right."""
    order = np.argsort(-confidence, kind="stable")
    # This is the last place of each run of equal confidences. No confidence is -1, so the final run ends too.
    last = np.flatnonzero(np.diff(confidence[order], append=-1))
    return confidence[order][last], last + 1, right[order].cumsum()[last]


def lower_bound(right: Any, total: Any, risk: float = 1 - BOUND) -> np.ndarray:
    """Return Clopper and Pearson's one-sided lower bound on the share that is right."""
    return np.where(right > 0, scipy.special.betaincinv(np.maximum(right, 1e-9), total - right + 1, risk), 0)


def choose_threshold(confidence: np.ndarray, right: np.ndarray, precision: float, design: Design = PLAIN) -> Abstention:
    """Return the lowest threshold that keeps `precision`, or `NEVER` with what would be needed to get one.

    For a tree, both arrays are [levels, documents], deepest first.
    """
    confidence = np.atleast_2d(confidence)
    right = np.atleast_2d(right)
    rows = confidence.shape[1]
    ranked = np.sort(confidence, axis=None)
    thresholds = np.unique(ranked[np.linspace(0, len(ranked), _STEPS * len(confidence), False).astype(int)])[::-1]
    passes = confidence[:, None] >= thresholds[:, None]  # [levels, thresholds, documents]
    decided = passes.sum(0) > 0
    # At each threshold, a document is decided at the deepest level that passes. `claimed` is its confidence there.
    deepest = passes.argmax(0)
    claimed = np.take_along_axis(confidence, deepest, 0) * decided
    totals = decided.sum(1)
    answers = np.take_along_axis(right, deepest, 0)
    # At each threshold, the decided rows count as `evidence` independent ones, of which `rights` are right.
    evidence = np.array(list(map(design.effective_rows, answers, decided)))
    rights = evidence * np.array(list(map(design.share, answers, decided)))

    def last_passing(wanted: float) -> int | None:
        """Return the index of the lowest threshold that is proven to keep the `wanted` precision, or None.

        This is fixed-sequence testing (Learn then Test, Angelopoulos et al. 2021) with several starts. Each start has a
        share of the risk. A test that passes hands its share down, and one that fails loses it. The starts must not
        depend on `right`. So the last is where the confidences say that a test has most power, and the others are
        higher up, in case the confidences are too bold.
        """
        expected = np.minimum(claimed, 1 - (1 - wanted) / 4).sum(1)
        # A start needs twice the rows that would prove `wanted` if all were right, or else every row.
        enough = totals >= min(rows, 2 * np.log(1 - BOUND) / np.log(wanted))
        best = np.where(enough, (expected - wanted * totals) / np.sqrt(totals), -np.inf).argmax()
        starts = np.searchsorted(totals, totals[best] * _STARTS).clip(min=enough.argmax())
        shares = np.bincount(starts, minlength=len(totals)) / len(starts)
        risk = 0.0
        last = None
        for i, share in enumerate(shares):
            if (risk := risk + share * (1 - BOUND)) and lower_bound(rights[i], evidence[i], risk) >= wanted:
                last = i
            else:
                risk = 0.0
        return last

    if (i := last_passing(precision)) is not None:
        threshold = float(thresholds[i]) - 1e-6  # A text's confidence differs in its last digits from batch to batch.
        if thresholds[i] == ranked[0]:  # No row had to go, so the least sure one marks no edge.
            threshold = min(threshold, precision)
        return Abstention(precision, threshold, rows, design.total(decided[i]) / design.total(np.ones(rows, bool)))
    # No threshold is proven. Estimate how many rows like these would prove one that decides at least a tenth of them.
    worthwhile = totals >= rows / 10
    factors = (
        growth
        for growth in 1.1 ** np.arange(4, 75)
        if (lower_bound(growth * rights, growth * evidence)[worthwhile] >= precision).any()
    )
    needed = next((int(np.ceil(factor * rows)) for factor in factors), None)
    # This is a search of all thresholds, so they share the risk. Asking for the result must then succeed.
    bound = min(lower_bound(rights, evidence, (1 - BOUND) / len(totals)).max(), precision)
    lower = (percent / 100 for percent in range(int(100 * bound), 0, -1))
    return Abstention(
        precision, NEVER, rows, 0.0, needed, next((target for target in lower if last_passing(target) is not None), 0.0)
    )
