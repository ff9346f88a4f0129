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
from ..errors import HanError

CODE_POINTS = 0x110000

COLUMNS = [ORTH, LOWER, SPACY, SENT_START, IS_SPACE]

_given_texts: WeakKeyDictionary[Doc, str] = WeakKeyDictionary()


def with_text(doc: Doc, text: str) -> Doc:
    """Note the text that a new Doc was made from, and return the Doc.

    `doc.text` would make an object of every token to spell the text again.
    """
    _given_texts[doc] = text
    return doc


def text_of(doc: Doc) -> str:
    return _given_texts.get(doc) or doc.text


class Tokens:
    """The tokens of one or more non-empty Docs."""

    from_text = False
    """True for the classifier's own tokens, all of whose features a graph can compute."""
    text_rules = 2
    """The version of the rules for sentences, and in own tokens for capitals. A saved model keeps its own."""
    script: Any = None
    """The `Script` to read characters by, if a model has its own."""
    columns: Sequence[Mapping[str, Any] | None] = ()
    """Each document's other columns, if it has any."""

    def __init__(self, tokens: Ragged, strings: StringStore) -> None:
        """Wrap a table that has a row for each token, and whose columns start with `COLUMNS`."""
        table, self.documents = tokens
        self._table = table
        self.strings = strings
        self.spaces = table[:, 2].astype(bool)
        # spaCy's 1, 0 and -1, for yes, unknown and no. It exports -1 as 2**64 - 1.
        self.given_starts = table[:, 3].astype(np.int8)
        self.shared: dict[Any, Any] = {}
        """The results that several branches need, kept so that each is computed once."""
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
        """Return the key that `lower` would hold for each word, or None for a word that cannot be a token."""
        return [hash_string(word.lower()) for word in words]

    def __len__(self) -> int:
        return self.documents.total

    @cached_property
    def distinct(self) -> tuple[list[int], np.ndarray]:
        """Return the hashes of the distinct token texts, and each token's index among them."""
        orths, indexes = distinct(self.orths.copy())
        return orths.tolist(), indexes.astype(np.int32)

    def texts(self, tokens: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the texts of these tokens, as an array of `str`."""
        orths, indexes = self.distinct
        return np.array(list(map(self.strings.__getitem__, orths)), dtype=object)[indexes[tokens]]

    def lower_case_words(self, longest: int) -> tuple[np.ndarray, np.ndarray]:
        """Return lower-case code points, and the [tokens, 2] start and end of each token among them.

        The caller reads only a token's first `longest` characters, so the rest may be left out.
        """
        orths, indexes = self.distinct
        words = [self.strings[orth][:longest].lower() for orth in orths]
        places = Segments(list(map(len, words)))
        return encode("".join(words)), np.column_stack([places.starts, places.ends])[indexes]

    def to_doc_tokens(self, values: np.ndarray, docs: Sequence[Doc]) -> list[np.ndarray]:
        """Turn one value for each of these tokens into an array for each of their Docs, by the Doc's own tokens."""
        return self.documents.split(values)

    def not_blank(self, segments: Segments) -> np.ndarray:
        """Return a mask of the tokens that are not whitespace.

        A segment of whitespace alone keeps its first token, so that none is empty.
        """
        kept = ~self.blank
        kept[segments.starts] |= ~np.logical_or.reduceat(kept, segments.starts)
        return kept


class FirstRuleTokens(Tokens):
    """The tokens of Docs, for a model that was saved with the first version of the sentence rule."""

    text_rules = 1


def doc_tokens(docs: Sequence[Doc], text_rules: int | None) -> Tokens:
    """Return the Docs' own tokens, to be cut by that version of the sentence rule, or by the latest."""
    return (FirstRuleTokens if text_rules == 1 else Tokens).of(docs)


def encode(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype="<u4")


def check_text(text: str) -> None:
    """Raise a `HanError` if the text cannot be written as UTF-8, where spaCy would raise a bare encoding error."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise HanError(
            f"Character {error.start:,} of the text is half of a surrogate pair, as when an emoji is cut in two. "
            "Remove it."
        ) from None


def decode(codes: np.ndarray) -> str:
    return codes.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
