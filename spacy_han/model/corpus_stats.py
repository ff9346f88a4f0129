"""The sample of its corpus that a new classifier sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._util.hashing import distinct
from .._util.ragged import Segments
from ..decisions.splitter import folds_of
from ..io.cells import Columns
from ..labels.space import LabelSpace
from ..text.tokens import Tokens
from .provenance import Provenance

_BATCHES_FOR_WORDS = 80
_USUAL_COPIES = 0.5, 5
FEWEST_GROUPS = 3
"""The fewest groups of rows that must have a word or a value for a model to store it."""


@dataclass
class CorpusStats:
    """A sample of the training documents, in random order."""

    batches: Sequence[Tokens]
    targets: np.ndarray
    """[documents, labels] Each document's targets, with NaN where a label is unknown."""
    space: LabelSpace
    find_groups: Callable[[], np.ndarray]
    is_made_up: np.ndarray
    """[documents] True for a document that spacy-han made up, and false for one of the user's."""
    small: bool = False
    """True if the branches that can be solved exactly should be, with a held-out score for each document."""
    schema: dict[str, Any] | None = None
    provenance: Provenance = Provenance()
    """The provenance of the whole corpus, and not only of this sample."""
    weights: np.ndarray | None = None
    """[documents] Each document's weight, or None if all are 1."""
    columns: Sequence[Columns | None] = ()

    @cached_property
    def copies(self) -> np.ndarray:
        """Return how many rows each document counts as.

        This is its weight. Weights such as shares or sums of money are scaled to put their median in `_USUAL_COPIES`.
        """
        if self.weights is None:
            return np.ones(len(self.targets), np.float32)
        median = np.median(self.weights)
        return (self.weights / median * np.clip(median, *_USUAL_COPIES)).astype(np.float32)

    @cached_property
    def groups(self) -> np.ndarray:
        """Return, for each document, the index of the first in its group. A group is left out whole."""
        return self.find_groups()

    def common_words(self) -> list[str]:
        """Return the words that at least `FEWEST_GROUPS` groups of rows have.

        These are the only words that a saved model spells out, since a rarer one could be someone's name.
        """
        batches = self.batches[:_BATCHES_FOR_WORDS]
        documents = Segments(np.concatenate([tokens.documents.lengths for tokens in batches]))
        is_real = ~self.is_made_up[documents.owners]
        keys, words = distinct(np.concatenate([tokens.lower for tokens in batches])[is_real])
        # Each pair of a word and a group is packed into one number, so that a group counts once for each word.
        pairs, _ = distinct(words * len(documents) + self.groups[documents.owners][is_real])
        is_common = np.bincount(pairs // len(documents), minlength=len(keys)) >= FEWEST_GROUPS
        wanted = set(keys[is_common].tolist())
        spellings: list[str] = []
        for tokens in batches:
            batch_keys, places = np.unique(tokens.lower, return_index=True)
            spellings += tokens.texts(places[[key in wanted for key in batch_keys.tolist()]]).tolist()
            wanted.difference_update(batch_keys.tolist())
        return sorted({word.lower() for word in spellings if word.isalpha()})

    def folds(self, count: int) -> list[np.ndarray]:
        return folds_of(self.groups, self.targets, count)
