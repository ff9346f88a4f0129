"""When a cheap branch may decide alone, as `predict(fast=True)` lets it."""

from typing import NamedTuple

import numpy as np

from .confidence import lower_bound

AGREEMENT = 0.995


class Shortcut(NamedTuple):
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
