"""The scores that a model keeps of its held-out rows, so that it can set its thresholds for another precision.

They say how sure and how right each decision was. They hold no text and no label, and are in order of confidence.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .confidence import NEVER, Abstention, choose_threshold, lower_bound
from .groups import Design, number_groups

AGREEMENT = 0.995
_WHOLE, _CHEAP = range(2)


def choose_margin(sure: np.ndarray, *shares: tuple[np.ndarray, np.ndarray, float]) -> float | None:
    """Return the lowest margin at which every share's lower bound meets its target, by fixed-sequence testing.

    The cheap branch decides alone where `sure`, the probability of its decision, reaches the margin.

    Each of `shares` has the [documents, 2] numerators and denominators with the whole model, the same with the cheap
    branch alone, and the target. Return None if no margin passes.
    """
    order = np.argsort(-sure, kind="stable")
    holds = np.ones(len(sure), bool)
    for whole, alone, target in shares:
        # Entry k has the counts if the cheap branch decides the k + 1 surest rows, and the whole model the rest.
        right, total = (whole.sum(0) + (alone.astype(int) - whole)[order].cumsum(0)).T
        holds &= (lower_bound(right, total) >= target) | (total == 0)
    # This counts the entries before the first that fails. For so many rows, the other branches can be skipped.
    skipped = int(np.append(holds, False).argmin())
    return float(sure[order[skipped - 1]]) if skipped else None


class KeptScores(NamedTuple):
    """The confidence and outcome of each held-out row's decision.

    The deciders are the whole model, and then any cheap branch alone. The deepest level of a tree is first.
    """

    confidence: np.ndarray
    """[deciders, levels, rows] The confidence of each decision."""
    right: np.ndarray
    """[deciders, levels, rows] True where the decision is right."""
    agrees: np.ndarray
    """[levels, rows] True where the first decider and the last choose the same."""
    probability: np.ndarray
    """[rows] The probability of the last decider's decision."""
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None
    emphasis: np.ndarray | None = None
    """[rows] The emphasis on recent rows. It, `groups` and `weights` are as in `HeldOut`."""
    has_gap: np.ndarray | None = None
    """[rows] True where a row lacks some of the columns that the model reads."""

    def anonymous(self) -> "KeptScores":
        """Return a copy with nothing left of the rows' order, their groups' numbers or their weights' unit."""
        order = np.argsort(-self.confidence[_WHOLE, 0], kind="stable")
        ordered = KeptScores._make(part if part is None else part[..., order] for part in self)
        groups = None if ordered.groups is None else number_groups(ordered.groups.tolist())
        weights = None if ordered.weights is None else ordered.weights / ordered.weights.mean()
        return ordered._replace(groups=groups, weights=weights)

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {prefix + name: np.ascontiguousarray(part) for name, part in self._asdict().items() if part is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> "KeptScores | None":
        parts = {name: arrays[prefix + name] for name in cls._fields if prefix + name in arrays}
        return cls(**parts) if parts else None

    def _decisions(self, decider: int, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return, for each row, whether it is decided, at which level, and whether rightly."""
        passes = self.confidence[decider] >= threshold
        decided = passes.any(0)
        levels = passes.argmax(0)
        return decided, levels, decided & self.right[decider, levels, np.arange(len(levels))]

    def abstention(self, precision: float) -> Abstention:
        """Return the threshold that keeps `precision` on these rows, and the coverage that it gives."""
        design = Design(self.groups, self.weights)
        abstention = choose_threshold(
            self.confidence[_WHOLE], self.right[_WHOLE], precision, design.weighted_by(self.emphasis)
        )
        decided, _, right = self._decisions(_WHOLE, abstention.threshold)
        if self.has_gap is not None and (design.share(right, decided & self.has_gap) or 0) < precision:
            abstention = abstention._replace(covers_gaps=False)
            decided &= ~self.has_gap
        return abstention._replace(coverage=design.share(decided, np.ones_like(decided)) or 0.0)

    def refutes(self, abstention: Abstention) -> bool:
        """Return whether these rows miss the promised precision at that threshold, by more than noise."""
        decided, _, right = self._decisions(_WHOLE, abstention.threshold)
        design = Design(self.groups, self.weights)
        if (share := design.share(right, decided)) is None:
            return False
        rows = design.effective_rows(right, decided)
        # One minus the lower bound on the share that is wrong is the upper bound on the precision.
        return bool(1 - lower_bound((1 - share) * rows, rows, risk=0.025) < abstention.precision)

    def margin(self, abstention: Abstention | None) -> tuple[float, float]:
        """Return the probability from which the cheap branch may decide alone, and the share of rows that reach it."""
        threshold = abstention.threshold if abstention else 0
        decided, levels, right = self._decisions(_WHOLE, threshold)
        cheaply_decided, cheap_levels, cheaply_right = self._decisions(_CHEAP, threshold)
        is_same_decision = (levels == cheap_levels) & self.agrees[levels, np.arange(len(levels))]
        agree = self.agrees[0] & (decided == cheaply_decided) & (is_same_decision | ~decided)
        # Two shares must hold: that of all rows on which the result agrees with the whole model's, and any promised
        # precision. The whole model always agrees with itself, so it counts 1 of 1 on every row.
        everywhere = np.ones((len(agree), 2), bool)
        shares = [(everywhere, np.stack([agree, everywhere[:, 0]], 1), AGREEMENT)]
        if abstention:
            before, after = np.stack([right, decided], 1), np.stack([cheaply_right, cheaply_decided], 1)
            shares.append((before, after, abstention.precision))
        margin = choose_margin(self.probability, *shares)
        return (NEVER, 0.0) if margin is None else (margin, float(np.mean(self.probability >= margin)))
