"""What a new classifier sees of its corpus."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..decisions.held_out import SMALL_CORPUS, folds
from ..labels.space import LabelSpace
from ..text.ngrams import tfidf
from ..text.tokens import Tokens

_NEAR_COPY_COSINE = 0.8


@dataclass
class CorpusStats:
    """A sample of the training documents, in random order."""

    batches: Sequence[Tokens]
    targets: np.ndarray
    """[documents, labels] NaN where a label is unknown."""
    space: LabelSpace
    small: bool = False
    """Whether the branches that can be solved exactly should be, with a held-out score for each document."""

    @cached_property
    def groups(self) -> np.ndarray:
        """A number for each of the first documents, which near-copies share. They have to be left out together."""
        count = min(len(self.targets), SMALL_CORPUS)
        needed = int(np.searchsorted(np.cumsum([len(tokens.documents) for tokens in self.batches]), count)) + 1
        vectors = tfidf(self.batches[:needed], 10**7)[:count]
        near, groups = (vectors @ vectors.T).toarray() >= _NEAR_COPY_COSINE, np.full(count, -1)
        for i in range(count):
            if groups[i] < 0:  # Only a group's first member takes in others, so that groups do not chain.
                groups[near[i] & (groups < 0)] = groups[i] = i
        return groups

    def folds(self, count: int) -> list[np.ndarray]:
        return folds(self.groups, self.targets, count)
