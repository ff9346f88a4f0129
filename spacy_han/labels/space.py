"""What a model's labels are, and so what its logits and its truths mean."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import compress, repeat

import numpy as np

Decision = str | list[str] | None


@dataclass(frozen=True)
class LabelSpace:
    """Every array here is [documents, labels]. A target of NaN is unknown."""

    names: tuple[str, ...]
    exclusive: bool
    """Whether exactly one label is true of a text."""

    def __len__(self) -> int:
        return len(self.names)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        if not self.exclusive:
            return np.exp(-np.logaddexp(0, -logits))
        masses = np.exp(logits - logits.max(1, keepdims=True))
        return masses / masses.sum(1, keepdims=True)

    def targets(self, cats: Iterable[Mapping[str, float]]) -> np.ndarray:
        missing = 0 if self.exclusive else np.nan
        rows = [np.array(list(map(own.get, self.names, repeat(missing))), np.float32) for own in cats]
        return np.array(rows, dtype=np.float32).reshape(-1, len(self))

    def to_hard_labels(self, targets: np.ndarray) -> np.ndarray:
        """Soft targets as 0 and 1."""
        return np.where(np.isnan(targets), np.nan, self.predict(targets) & (targets > 0))

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """True for the labels that the scores speak for."""
        return np.arange(len(self)) == scores.argmax(1)[:, None] if self.exclusive else scores >= 0.5

    def are_right(self, chosen: np.ndarray, truths: np.ndarray) -> np.ndarray:
        """[documents] Whether every label that is known is chosen rightly."""
        return ((chosen == truths) | np.isnan(truths)).all(1)

    def to_decisions(self, chosen: np.ndarray, decided: Iterable[bool]) -> list[Decision]:
        if self.exclusive:
            return [self.names[i] if on else None for i, on in zip(chosen.argmax(1).tolist(), decided)]
        return [list(compress(self.names, row)) if on else None for row, on in zip(chosen.tolist(), decided)]

    def to_chosen(self, decisions: Iterable[Decision]) -> np.ndarray:
        """The inverse of `to_decisions`."""
        cats = (dict.fromkeys([one] if isinstance(one, str) else one or (), 1.0) for one in decisions)
        return self.targets(cats) == 1
