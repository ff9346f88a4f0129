"""All the features of a batch, computed once a document while training."""

from collections.abc import Callable, Sequence
from hashlib import blake2b

import numpy as np
from spacy.tokens import Doc

from .sentences import sentence_lengths
from .tokens import Column, Tokens, token_array

Extractor = Callable[[Tokens, Column], dict[str, Column]]

_MOST_REMEMBERED_BYTES = 400 << 20


class Featurizer:
    def __init__(self, extractors: Sequence[Extractor], sentences: str | None, longest_sentence: int | None) -> None:
        """`sentences` is where they come from, or None to take each document as one."""
        self.extractors, self.sentences, self.longest_sentence = extractors, sentences, longest_sentence
        self._remembered: dict[bytes, dict[str, np.ndarray]] = {}
        self._room = _MOST_REMEMBERED_BYTES

    def __call__(self, docs: Sequence[Doc], *, remember: bool = False) -> dict[str, Column]:
        """The columns of non-empty Docs. With `remember`, they are kept for the next epoch."""
        if not remember:
            return self._compute(docs)
        # Keyed by content, because `nlp.update` hands over a new copy of each Doc.
        keys = [blake2b(token_array(doc).tobytes(), digest_size=16).digest() for doc in docs]
        found = {key: self._remembered[key] for key in keys if key in self._remembered}
        if new := {key: doc for key, doc in zip(keys, docs) if key not in found}:
            columns = self._compute(list(new.values()))
            if len(new) == len(docs) and self._room <= 0:
                return columns
            parts = zip(*(column.split() for column in columns.values()))
            fresh = {key: dict(zip(columns, values)) for key, values in zip(new, parts)}
            found |= fresh
            if self._room > 0:
                self._remembered |= fresh
                self._room -= sum(column.values.nbytes + 200 * len(new) for column in columns.values())
        return {name: Column.join([found[key][name] for key in keys]) for name in found[keys[0]]}

    def _compute(self, docs: Sequence[Doc]) -> dict[str, Column]:
        tokens = Tokens(docs)
        columns = {"sentences": Column(tokens.lengths, np.ones_like(tokens.lengths))}
        if self.sentences:
            columns["sentences"] = sentence_lengths(tokens, self.sentences, self.longest_sentence)
        for extractor in self.extractors:
            columns |= extractor(tokens, columns["sentences"])
        return columns
