"""A batch of documents as flat arrays, from which every feature is computed."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from spacy.attrs import IS_SPACE, LOWER, ORTH, SENT_START, SPACY
from spacy.strings import StringStore, hash_string  # type: ignore[attr-defined]
from spacy.tokens import Doc

from .._util.hashing import distinct
from .._util.ragged import Ragged, Segments

COLUMNS = [ORTH, LOWER, SPACY, SENT_START, IS_SPACE]

_given_texts: WeakKeyDictionary[Doc, str] = WeakKeyDictionary()


def with_text(doc: Doc, text: str) -> Doc:
    """Notes the text that a new Doc was made from. `doc.text` would make an object of every token to spell it again."""
    _given_texts[doc] = text
    return doc


def text_of(doc: Doc) -> str:
    return _given_texts.get(doc) or doc.text


class Tokens:
    """The tokens of one or more non-empty Docs."""

    from_text = False
    """Whether these are the classifier's own tokens. All features of those are ones that a graph can compute."""
    text_rules = 2
    """The version of the rules for sentences, and in own tokens for capitals. A saved model keeps its own."""
    script: Any = None
    """The `Script` to read characters by, if a model has its own."""
    columns: Sequence[Mapping[str, Any] | None] = ()
    """Each document's other columns, if it has any."""

    def __init__(self, tokens: Ragged, strings: StringStore) -> None:
        """`tokens` starts with `COLUMNS`."""
        table, self.documents = tokens
        self._table = table
        self.strings = strings
        self.spaces = table[:, 2].astype(bool)
        # spaCy's 1, 0 and -1, for yes, unknown and no. It exports -1 as 2**64 - 1.
        self.given_starts = table[:, 3].astype(np.int8)
        self.shared: dict[Any, Any] = {}
        """Work that several branches need, done once."""
        self.orths = table[:, 0]

    @cached_property
    def lower(self) -> np.ndarray:
        return self._table[:, 1].copy()

    @property
    def blank(self) -> np.ndarray:
        return self._table[:, 4].astype(bool)

    @classmethod
    def of(cls, docs: Sequence[Doc]) -> "Tokens":
        return cls(Ragged.join([doc.to_array(COLUMNS) for doc in docs]), docs[0].vocab.strings)

    @classmethod
    def keys_of(cls, words: Sequence[str]) -> list[int | None]:
        """What `lower` is for each word. None for one that cannot be a token."""
        return [hash_string(word.lower()) for word in words]

    def __len__(self) -> int:
        return self.documents.total

    @cached_property
    def distinct(self) -> tuple[list[int], np.ndarray]:
        """The hashes of the distinct texts, and each token's index among them."""
        orths, indexes = distinct(self.orths.copy())
        return orths.tolist(), indexes.astype(np.int32)

    def texts(self, tokens: np.ndarray | slice = slice(None)) -> np.ndarray:
        """[tokens] of str."""
        orths, indexes = self.distinct
        return np.array(list(map(self.strings.__getitem__, orths)), dtype=object)[indexes[tokens]]

    def lower_case_words(self, longest: int) -> tuple[np.ndarray, np.ndarray]:
        """Code points, and [tokens, 2] where each token's start and end among them. Only `longest` will be read."""
        orths, indexes = self.distinct
        words = [self.strings[orth][:longest].lower() for orth in orths]
        places = Segments(list(map(len, words)))
        return encode("".join(words)), np.column_stack([places.starts, places.ends])[indexes]

    def to_doc_tokens(self, values: np.ndarray, docs: Sequence[Doc]) -> list[np.ndarray]:
        """From one value for each of these tokens, which are of these Docs."""
        return self.documents.split(values)

    def not_blank(self, segments: Segments) -> np.ndarray:
        """[tokens] False for whitespace. A segment of whitespace alone keeps its first token, so none is empty."""
        kept = ~self.blank
        kept[segments.starts] |= ~np.logical_or.reduceat(kept, segments.starts)
        return kept


class FirstRuleTokens(Tokens):
    text_rules = 1


def doc_tokens(docs: Sequence[Doc], text_rules: int | None) -> Tokens:
    """Return the Docs' own tokens, to be cut by that version of the sentence rule, or by the latest."""
    return (FirstRuleTokens if text_rules == 1 else Tokens).of(docs)


def encode(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype="<u4")


def decode(codes: np.ndarray) -> str:
    return codes.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
