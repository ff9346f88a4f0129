"""Whether a difference is more than noise."""

from collections.abc import Sequence

import numpy as np
import scipy

from .metrics import Metrics

_FALSE_DISCOVERIES = 0.05


def paired_difference(right: np.ndarray, other_right: np.ndarray) -> Metrics:
    """The gain in accuracy over another model on the same documents, with Agresti and Min's 95% interval."""
    gained = int((right & ~other_right).sum())
    lost = int((~right & other_right).sum())
    total = len(right) + 2
    centre = (gained - lost) / total
    half = 1.959964 * ((gained + lost + 1) - (gained - lost) ** 2 / total) ** 0.5 / total
    low = max(-1.0, centre - half)
    high = min(1.0, centre + half)
    verdict = "better" if low > 0 else "worse" if high < 0 else "noise"
    return {
        "accuracy": float(other_right.mean()),
        "difference": (gained - lost) / len(right),
        "interval": [low, high],
        "verdict": verdict,
        "only_this_right": gained,
        "only_other_right": lost,
    }


def chance_of_loss(right: np.ndarray, other_right: np.ndarray) -> float:
    """That of losing as many rows to another model that is no better: the sign test."""
    gained = int((right & ~other_right).sum())
    lost = int((~right & other_right).sum())
    return float(scipy.special.bdtr(gained, gained + lost, 0.5)) if lost else 1.0


def chance_of_shortfall(right: np.ndarray, among: np.ndarray) -> float:
    """That of as few being right in as many rows drawn from all: Fisher's exact test."""
    if not among.any():
        return 1.0
    return float(scipy.stats.hypergeom.cdf(right[among].sum(), len(right), right.sum(), among.sum()))


def are_findings(chances: Sequence[float]) -> list[bool]:
    """Among many tests some look bad by luck. Benjamini and Hochberg's rule allows for that."""
    return (scipy.stats.false_discovery_control(chances) <= _FALSE_DISCOVERIES).tolist() if chances else []
