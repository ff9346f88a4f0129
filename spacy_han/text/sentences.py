"""The sentence rule, for English-like and Chinese text under any tokenizer.

Each token becomes one letter, and a sentence is `w[^TB]*(T[TC]*|B)[SB]*` over the letters:

    T  ends a sentence: . ! ? 。 …      B  a blank line or <br>       w  anything else
    C  a closing quote or bracket       S  other whitespace
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from spacy.attrs import SENT_START
from spacy.tokens import Doc

from .._util.jit import compiled
from .._util.ragged import Ragged, Segments
from ..errors import HanError
from .stops import MAY_END, NEVER_END, OPERATORS, PAUSES
from .tokens import Tokens, doc_tokens

_T, _C, _B, _S, _W, _ELLIPSIS, _POINT, _QUOTE, _NAME, _LOWER, _ALPHANUMERIC = b"TCBSwepqnla"
_OUTSIDE, _INSIDE, _CLOSING, _TRAILING = range(4)  # Before the w, and in each starred part of the expression.

# Kinds of token. Those in lower case depend on their neighbours before they become one of the five letters.
_KINDS = re.compile(
    r"""(?P<B>\s*(?:\n\s*\n|\r\s*\r|\u2029)\s*|(?i:<br\s*/?>|.*<br)|/>)
    |(?P<S>\s+)
    |(?P<ellipsis>\.{2,}|…+)
    |(?P<point>[.!?．]+)
    |(?P<T>[.!?。！？｡．؟।‼⁇⁈⁉]+)
    |(?P<C>[)\]}”’»」』）】》〉〕］]+)
    |(?P<quote>["']+)
    |(?P<name>[A-Z][a-z].*)
    |(?P<lower>[a-z].*)
    |(?P<alphanumeric>[A-Z0-9０-９].*)""",
    re.VERBOSE,
)


_known_kinds: dict[int, int] = {}
_MAX_KNOWN_KINDS = 100_000
_FEW_TOKENS = 100


# The traits of a token that the second sentence rule reads, one bit each.
_NEVER_ENDS, _MAY_END, _OPENS_TAG, _OPERATOR, _PAUSE, _IS_POINT, _IS_BANG = (1 << bit for bit in range(7))


def _traits(text: str) -> int:
    """Return a token's traits as bits. The tests are in the order of the bits, from `_NEVER_ENDS` to `_IS_BANG`."""
    word = text.lower()
    tests = (
        word in NEVER_END,
        word in MAY_END,
        word.endswith("<"),
        ord(word[0]) in OPERATORS,
        ord(word[0]) in PAUSES,
        word == ".",
        word in ("!", "?"),
    )
    return sum(passes << bit for bit, passes in enumerate(tests))


def _kinds(tokens: Tokens) -> np.ndarray:
    """Return each token's kind in the low byte, and its traits in the high one."""

    def classify(orth: int) -> int:
        match = _KINDS.fullmatch(tokens.strings[orth][:100])
        kind = ord(match.lastgroup[0]) if match and match.lastgroup else ord("w")
        kind |= _traits(tokens.strings[orth][:100]) << 8
        if len(_known_kinds) < _MAX_KNOWN_KINDS:
            _known_kinds[orth] = kind
        return kind

    if len(tokens) < _FEW_TOKENS:
        return np.array([_known_kinds.get(orth) or classify(orth) for orth in tokens.orths.tolist()], dtype=np.int32)
    orths, places = tokens.distinct
    return np.array([_known_kinds.get(orth) or classify(orth) for orth in orths], dtype=np.int32)[places]


def set_boundaries(docs: Sequence[Doc], text_rules: int) -> None:
    """Set the boundaries that are still open. No Doc may be empty."""
    tokens = doc_tokens(docs, text_rules)
    starts = _filled_in(tokens.given_starts, rule_starts(tokens))
    for doc, values in zip(docs, tokens.documents.split(starts)):
        doc.from_array([SENT_START], values)  # type: ignore[arg-type]


@compiled
def _filled_in(given: np.ndarray, by_rule: np.ndarray) -> np.ndarray:
    """Return the given starts, with the open ones set by the rule, as spaCy has them: 1 for a start and -1 for none."""
    return np.where(given != 0, given, 2 * by_rule - 1).astype(np.uint64)


def rule_starts(tokens: Tokens) -> np.ndarray:
    """Return a mask of the tokens at which the rule starts a sentence."""
    kinds = _kinds(tokens)
    if tokens.text_rules > 1:
        _pass_over_false_stops(kinds, tokens.spaces, tokens.documents.ends)
    return _starts(kinds.astype(np.uint8), tokens.spaces, tokens.documents.lengths)


@compiled
def _pass_over_false_stops(kinds: np.ndarray, spaces: np.ndarray, ends: np.ndarray) -> None:
    """Turn the marks that `stops.py` lists into words, in place. `kinds` has the traits in its high byte.

    A sentence goes on in `"Why?" he` and `etc. and`, markup is such as `<!--` and `?page=2`, and `Dr. No` has a title.
    """
    first = 0
    for end in ends:
        for i in range(first, end):
            if kinds[i] & 0xFF != _POINT:
                continue
            traits = kinds[i] >> 8
            # `before` has the previous token's traits, and `glued` the next one's entry. Each is 0 across a space.
            before = kinds[i - 1] >> 8 if i > first and not spaces[i - 1] else 0
            glued = kinds[i + 1] if i + 1 < end and not spaces[i] else 0
            after = i + 1
            while after < end and kinds[after] & 0xFF in (_C, _QUOTE) and not spaces[after - 1]:
                after += 1
            may_go_on = after > i + 1 or before & _MAY_END
            goes_on = may_go_on and after < end and (kinds[after] & 0xFF == _LOWER or kinds[after] >> 8 & _PAUSE)
            is_markup = traits & _IS_BANG and (before & _OPENS_TAG or glued >> 8 & _OPERATOR or glued & 0xFF == _LOWER)
            # A tokenizer of characters makes the last letter of any word look like an initial.
            is_in_word = i > first + 1 and not spaces[i - 2] and kinds[i - 2] & 0xFF in (_LOWER, _ALPHANUMERIC)
            if goes_on or is_markup or traits & _IS_POINT and before & _NEVER_ENDS and not is_in_word:
                kinds[i] = _W
        first = end


@compiled
def _starts(kinds: np.ndarray, spaces: Any, lengths: np.ndarray) -> np.ndarray:
    """Return a mask of the sentences' first tokens, by matching the module's expression one letter at a time."""
    starts = np.zeros(len(kinds), np.bool_)
    end = 0
    for length in lengths:
        first = end
        end = end + length
        starts[first] = True
        state = _OUTSIDE
        quotes = 0
        for i in range(first, end):
            quotes += kinds[i] == _QUOTE
            letter = _letter(kinds, spaces, i, first, end, quotes % 2 == 0)
            if state == _INSIDE:
                state = _CLOSING if letter == _T else _TRAILING if letter == _B else _INSIDE
            elif state != _OUTSIDE and letter in (_S, _B):
                state = _TRAILING
            elif not (state == _CLOSING and letter in (_T, _C)):
                starts[i] |= state != _OUTSIDE
                state = _INSIDE if letter == _W else _OUTSIDE
    return starts


@compiled
def _letter(kinds: np.ndarray, spaces: np.ndarray, i: int, first: int, end: int, even_quotes: bool) -> int:
    """Return the letter of token `i` in the sentence rule, from its kind and its neighbours.

    The document's tokens run from `first` to `end`. A token is "glued" on a side that has no whitespace.
    """
    kind = kinds[i]
    if kind in (_T, _B, _S, _C):
        return kind
    before = kinds[i - 1] if i > first else _S
    after = kinds[i + 1] if i + 1 < end else _S
    glued_left = before != _S and before != _B and not spaces[i - 1]
    glued_right = after != _S and after != _B and not spaces[i]
    if kind == _POINT:  # Character tokenizers split 6.5 and www.example.com at their points.
        between_letters = before in (_NAME, _LOWER, _ALPHANUMERIC) and after in (_LOWER, _ALPHANUMERIC)
        return _W if glued_left and glued_right and between_letters else _T
    if kind == _ELLIPSIS:
        return _W if after == _LOWER else _T
    # With no space on either side, as in Chinese, every second straight quote closes.
    return _C if kind == _QUOTE and glued_left and (even_quotes or not glued_right) else _W


class SentenceRule(NamedTuple):
    """A model's way of cutting documents into sentences."""

    source: str
    """The boundaries: "doc" for the Doc's, "rule" for ours, "auto" for the Doc's if any, or "whole" for none."""
    longest: int | None = None

    def split(self, tokens: Tokens) -> Ragged:
        if self.source == "whole":
            return Ragged(tokens.documents.lengths, Segments(np.ones(len(tokens.documents), np.int64)))
        return sentence_lengths(tokens, self.source, self.longest)


def sentence_lengths(tokens: Tokens, source: str, longest: int | None = None) -> Ragged:
    """Return each sentence's number of tokens. A sentence of more than `longest` tokens is cut into even pieces."""
    starts = tokens.given_starts == 1 if tokens.from_text else _chosen_starts(tokens, source)
    lengths, counts = _cut(starts, tokens.documents.lengths, longest or len(starts))
    return Ragged(lengths, Segments(counts))


def _chosen_starts(tokens: Tokens, source: str) -> np.ndarray:
    """Return a mask of the sentences' starts: a Doc's own if it has any and `source` allows, or else the rule's."""
    marked = tokens.given_starts != 0
    # spaCy marks every Doc's first token, so that mark is no sign of boundaries. A Doc of one token needs none.
    marked[tokens.documents.starts] = tokens.documents.lengths == 1
    annotated = np.logical_or.reduceat(marked, tokens.documents.starts) & (source != "rule")
    if annotated.all():
        return tokens.given_starts == 1
    if source == "doc":
        raise HanError(
            'The model has sentences = "doc", but a Doc has no sentence boundaries. Put a component that '
            "sets them before the classifier and in training.annotating_components, or use "
            'sentences = "auto".'
        )
    return np.where(np.repeat(annotated, tokens.documents.lengths), tokens.given_starts == 1, rule_starts(tokens))


@compiled
def _cut(starts: np.ndarray, documents: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each sentence's number of tokens, and each document's number of sentences."""
    lengths = np.empty(len(starts), np.int64)
    counts = np.zeros(len(documents), np.int64)
    total = 0
    first = 0
    for document in range(len(documents)):
        end = first + documents[document]
        for i in range(first + 1, end + 1):
            if i == end or starts[i]:
                # This division rounds up. With a longest of 4, a sentence of 10 tokens becomes 3, 3 and 4.
                pieces = -((first - i) // longest)
                for piece in range(pieces):
                    lengths[total] = (i - first + piece) // pieces
                    total += 1
                counts[document] += pieces
                first = i
    return lengths[:total].copy(), counts
