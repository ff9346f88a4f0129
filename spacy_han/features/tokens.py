"""A batch of Docs as flat arrays, from which every feature is computed."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from spacy.attrs import IS_SPACE, LOWER, ORTH, SENT_START, SPACY
from spacy.tokens import Doc


class Column(NamedTuple):
    """Values for a batch, document after document. An index of a token counts within its document."""

    values: np.ndarray
    counts: np.ndarray
    """How many values each document has."""

    def split(self) -> list[np.ndarray]:
        ends = self.counts.cumsum().tolist()
        return [self.values[start:end] for start, end in zip([0, *ends], ends)]

    @classmethod
    def join(cls, parts: Sequence[np.ndarray]) -> "Column":
        return cls(np.concatenate(parts), np.array([len(part) for part in parts]))


def token_array(doc: Doc) -> np.ndarray:
    return doc.to_array([ORTH, LOWER, SPACY, SENT_START, IS_SPACE])


class Tokens:
    """The tokens of one or more non-empty Docs."""

    def __init__(self, docs: Sequence[Doc]) -> None:
        table, self.lengths = Column.join([token_array(doc) for doc in docs])
        self.strings = docs[0].vocab.strings
        self.starts = self.lengths.cumsum() - self.lengths
        self.lower = table[:, 1].copy()
        self.spaces = table[:, 2].astype(bool)
        # spaCy's 1, 0 and -1, for yes, unknown and no. It exports -1 as 2**64 - 1.
        self.given_starts = table[:, 3].astype(np.int8)
        self.blank = table[:, 4].astype(bool)
        self._orths = table[:, 0].copy()

    def __len__(self) -> int:
        return len(self.lower)

    @cached_property
    def distinct(self) -> tuple[list[int], np.ndarray]:
        """The hashes of the distinct texts, and each token's place among them."""
        orths, places = np.unique(self._orths, return_inverse=True)
        return orths.tolist(), places.astype(np.int32)

    def texts(self) -> np.ndarray:
        """[tokens] of str."""
        orths, places = self.distinct
        return np.array(list(map(self.strings.__getitem__, orths)), dtype=object)[places]

    def local(self, owners: np.ndarray) -> Column:
        """Ascending indexes of tokens in the batch, as indexes within their documents."""
        counts = np.diff(np.searchsorted(owners, self.starts), append=len(owners))
        return Column(owners - np.repeat(self.starts, counts), counts)
