"""What a new classifier sees of its corpus."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..decisions.held_out import folds
from ..labels.space import LabelSpace
from ..text.near_copies import near_copies
from ..text.tokens import Tokens


@dataclass
class CorpusStats:
    """A sample of the training documents, in random order."""

    batches: Sequence[Tokens]
    targets: np.ndarray
    """[documents, labels] NaN where a label is unknown."""
    space: LabelSpace
    small: bool = False
    """Whether the branches that can be solved exactly should be, with a held-out score for each document."""
    reading: dict[str, Any] | None = None
    """The options that its file was read with."""

    @cached_property
    def groups(self) -> np.ndarray:
        """A number for each document, which near-copies share. They have to be left out together."""
        return near_copies(lambda: self.batches)

    def folds(self, count: int) -> list[np.ndarray]:
        return folds(self.groups, self.targets, count)
