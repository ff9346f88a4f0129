"""Tests of whether a difference is more than noise. Rows of one group, or with uneven weights, count as fewer."""

from collections.abc import Sequence

import numpy as np
import scipy

from ..decisions.groups import PLAIN, Design
from .metrics import Metrics

_FALSE_DISCOVERIES = 0.05


def _effective_counts(right: np.ndarray, other_right: np.ndarray, design: Design) -> tuple[float, float, float]:
    """Return the rows gained, lost and in all, scaled to as many independent rows as would say the same."""
    changes = right.astype(float) - other_right
    weights = np.ones(len(changes)) if design.weights is None else design.weights
    weights = weights * weights.sum() / (weights @ weights)  # They add up to Kish's effective number of rows.
    if design.groups is not None:
        weights = weights / _design_effect(changes, weights, design.groups)
    return float(weights @ (changes > 0)), float(weights @ (changes < 0)), float(weights.sum())


def _design_effect(values: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> float:
    """Return by how many times the groups raise the variance of a mean, allowing for their being few."""
    residuals = weights * (values - np.average(values, weights=weights))
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], residuals)
    if len(sums) < 2:  # With a single group, the test is about that group alone.
        return 1.0
    ratio = (sums @ sums) * len(sums) / (len(sums) - 1) / (residuals @ residuals + 1e-12)
    student = scipy.special.stdtrit
    return max(1.0, ratio * float(student(len(sums) - 1, 0.975) / student(len(values), 0.975)) ** 2)


def paired_difference(right: np.ndarray, other_right: np.ndarray, design: Design = PLAIN) -> Metrics:
    """Return the gain in accuracy over another model on the same documents, with Agresti and Min's 95% interval.

    The result's `accuracy` is the other model's.
    """
    gained, lost, rows = _effective_counts(right, other_right, design)
    total = rows + 2
    centre = (gained - lost) / total
    half = 1.959964 * ((gained + lost + 1) - (gained - lost) ** 2 / total) ** 0.5 / total
    low = max(-1.0, centre - half)
    high = min(1.0, centre + half)
    verdict = "better" if low > 0 else "worse" if high < 0 else "noise"
    return {
        "accuracy": float(np.average(other_right, weights=design.weights)),
        "difference": (gained - lost) / rows,
        "interval": [low, high],
        "verdict": verdict,
        "only_this_right": int((right & ~other_right).sum()),
        "only_other_right": int((~right & other_right).sum()),
    }


def chance_of_loss(right: np.ndarray, other_right: np.ndarray, design: Design) -> float:
    """Return the chance of losing as many rows to another model that is no better: the sign test."""
    if not (other_right & ~right).any():
        return 1.0
    gained, lost, _ = _effective_counts(right, other_right, design)
    return float(scipy.special.betainc(lost, gained + 1, 0.5))


def chance_of_shortfall(right: np.ndarray, design: Design, all_right: int, all_rows: int) -> float:
    """Return the chance that as many rows, drawn at random from all, have as few right: Fisher's exact test.

    `right` is a mask over one slice's rows. The counts `all_right` and `all_rows` include that slice.
    """
    if not len(right):
        return 1.0
    effect = 1.0 if design.groups is None else _design_effect(right.astype(float), np.ones(len(right)), design.groups)
    hits = right.sum()
    table = np.array([hits, len(right) - hits, all_right - hits, all_rows - all_right - len(right) + hits])
    hits, misses, other_hits, other_misses = np.round(table / effect).astype(int).tolist()
    rows = hits + misses + other_hits + other_misses
    return float(scipy.stats.hypergeom.cdf(hits, rows, hits + other_hits, hits + misses)) if rows else 1.0


def are_findings(chances: Sequence[float]) -> list[bool]:
    """Return which p-values are significant by Benjamini and Hochberg's rule. Of many tests, some look bad by luck."""
    return (scipy.stats.false_discovery_control(chances) <= _FALSE_DISCOVERIES).tolist() if chances else []
