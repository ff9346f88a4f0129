"""What a new classifier sees of its corpus."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._util.lookup import Lookup
from ..text.ngrams import Counted, Weighting, choose_ngrams, ngram_scales, unit_vectors
from ..text.tokens import Tokens

SMALL_CORPUS = 3000
"""Up to this many documents, each can get a held-out score at little cost."""
_NEAR_COPY_COSINE = 0.8


@dataclass
class CorpusStats:
    """A sample of the training documents, in random order."""

    batches: Sequence[Tokens]
    targets: np.ndarray
    """[documents, labels] NaN where a label is unknown."""
    labels: Sequence[str] = ()
    small: bool = False
    """Whether the branches that can be solved exactly should be, with a held-out score for each document."""

    @cached_property
    def groups(self) -> np.ndarray:
        """A number for each of the first documents, which near-copies share. They have to be left out together."""
        count = min(len(self.targets), SMALL_CORPUS)
        needed = int(np.searchsorted(np.cumsum([len(tokens.documents) for tokens in self.batches]), count)) + 1
        counted = Counted(self.batches[:needed], "word", 2)
        keys = choose_ngrams([counted], most=10**7)
        matrix = counted.matrix(Lookup(keys, spare=1))[:count]
        vectors = unit_vectors([matrix], [1], ngram_scales(keys, [matrix], np.ones((count, 1)), Weighting(1, 0, 1)))
        near, groups = (vectors @ vectors.T).toarray() >= _NEAR_COPY_COSINE, np.full(count, -1)
        for i in range(count):
            if groups[i] < 0:  # Only a group's first member takes in others, so that groups do not chain.
                groups[near[i] & (groups < 0)] = groups[i] = i
        return groups

    def folds(self, count: int) -> list[np.ndarray]:
        """Masks of the documents to leave out in turn. Each fold gets its share of each label."""
        leaders = np.unique(self.groups)
        dealt = leaders[np.argsort(np.nan_to_num(self.targets[leaders]).argmax(1), kind="stable")]
        return [np.isin(self.groups, dealt[fold::count]) for fold in range(min(count, len(leaders)))]
