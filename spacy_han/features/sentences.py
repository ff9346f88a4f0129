"""The sentence rule, for English-like and Chinese text under any tokenizer.

Each token becomes one letter, and a sentence is a regular expression over the letters:

    T  ends a sentence: . ! ? 。 …      B  a blank line or <br>       w  anything else
    C  a closing quote or bracket       S  other whitespace
"""

import re

import numpy as np

from ..errors import HanError
from ..ragged import Ragged, Segments
from .tokens import Tokens

_SENTENCE = re.compile(rb"w[^TB]*(?:(?:T[TC]*|B)[SB]*|$)")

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


def _kinds(tokens: Tokens) -> np.ndarray:
    def classify(orth: int) -> int:
        match = _KINDS.fullmatch(tokens.strings[orth][:100])
        kind = ord(match.lastgroup[0]) if match and match.lastgroup else ord("w")
        if len(_known_kinds) < _MAX_KNOWN_KINDS:
            _known_kinds[orth] = kind
        return kind

    orths, places = tokens.distinct
    return np.array([_known_kinds.get(orth) or classify(orth) for orth in orths], dtype=np.uint8)[places]


def _letters(tokens: Tokens) -> bytes:
    kinds = _kinds(tokens)
    before, after, glued_left = np.roll(kinds, 1), np.roll(kinds, -1), ~np.roll(tokens.spaces, 1)
    before[tokens.documents.starts] = after[tokens.documents.starts - 1] = ord("S")

    def among(values: np.ndarray, letters: bytes) -> np.ndarray:
        return np.bincount(list(letters), minlength=256).astype(bool).take(values)

    glued_left &= ~among(before, b"SB")
    glued_right = ~tokens.spaces & ~among(after, b"SB")
    # Character tokenizers split 6.5 and www.example.com at their points.
    inside_word = glued_left & glued_right & among(before, b"nla") & among(after, b"la")
    ends = (kinds == ord("T")) | (kinds == ord("p")) & ~inside_word | (kinds == ord("e")) & (after != ord("l"))
    # With no space on either side, as in Chinese, every second straight quote closes.
    quotes = kinds == ord("q")
    seen = quotes.cumsum()
    even = (seen - np.repeat((seen - quotes)[tokens.documents.starts], tokens.documents.lengths)) % 2 == 0

    letters = np.where(among(kinds, b"BSC"), kinds, np.uint8(ord("w")))
    letters[ends] = ord("T")
    letters[quotes & glued_left & (~glued_right | even)] = ord("C")
    return letters.tobytes()


def rule_starts(tokens: Tokens) -> np.ndarray:
    """[tokens] True where the rule starts a sentence."""
    letters, starts = _letters(tokens), np.zeros(len(tokens) + 1, dtype=bool)
    for first, last in tokens.documents.bounds():
        starts[[match.end() for match in _SENTENCE.finditer(letters, first, last)]] = True
    starts[tokens.documents.starts] = True
    return starts[:-1]


def sentence_lengths(tokens: Tokens, source: str, longest: int | None = None) -> Ragged:
    """Tokens in each sentence. One of more than `longest` tokens is cut into even pieces."""
    marked = tokens.given_starts != 0
    marked[tokens.documents.starts] = tokens.documents.lengths == 1
    annotated = np.logical_or.reduceat(marked, tokens.documents.starts) & (source != "rule")
    if source == "doc" and not annotated.all():
        raise HanError(
            'The model has sentences = "doc", but a Doc has no sentence boundaries. Put a component that '
            "sets them before the classifier and in training.annotating_components, or use "
            'sentences = "auto".'
        )
    starts = tokens.given_starts == 1
    if not annotated.all():
        starts = np.where(np.repeat(annotated, tokens.documents.lengths), starts, rule_starts(tokens))
    starts[tokens.documents.starts] = True
    lengths = np.diff(np.flatnonzero(starts), append=len(tokens))
    pieces = -(-lengths // (longest or len(tokens)))
    place = np.arange(pieces.sum()) - np.repeat(pieces.cumsum() - pieces, pieces)
    lengths = (np.repeat(lengths, pieces) + place) // np.repeat(pieces, pieces)
    return Ragged(lengths, tokens.documents.to_local(Segments(lengths).starts).segments)
