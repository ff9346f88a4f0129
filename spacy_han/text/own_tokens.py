"""The classifier's own tokens: a run of letters and digits, or one other character, with any combining marks.

Whitespace is no token, but a text of whitespace alone gets one. `exporting/text.py` does the same in a graph.
"""

from collections.abc import Sequence
from unicodedata import ucd_3_2_0

import numpy as np
from spacy.attrs import IDX
from spacy.tokens import Doc

from .._util.jit import compiled
from .._util.ragged import Ragged, Segments
from .character_kinds import (
    BEYOND,
    BREAKS,
    CLOSER,
    DOT_ABOVE,
    DOTLESS_I,
    FACTORS,
    FOLDED_BELOW,
    GREEK,
    JOINS,
    KINDS,
    LETTER,
    MARKS,
    PARAGRAPH,
    POINT,
    QUOTE,
    SINGLE,
    SMALL,
    SPACE,
    STOP,
    TO_LOWER,
    folding,
)
from .stops import MAY_END_KEYS, NEVER_END_KEYS, OPENING_TAG_KEY, OPERATORS, PAUSES
from .tokens import Tokens, decode, encode, text_of

_LAST = np.uint32(BEYOND)


class OwnTokens(Tokens):
    """The classifier's own tokens of one or more non-empty texts."""

    from_text = True
    folds = True
    """True if every Unicode form of a text is read alike."""

    def __init__(self, codes: np.ndarray, lengths: np.ndarray, is_ascii: bool = False) -> None:
        """Cut texts into tokens. `codes` are the texts' code points, end to end."""
        self._given_lengths = lengths
        self._origins = None
        """[codes] Each code point's place among those given, or None if folding was skipped."""
        if self.folds and not is_ascii:
            codes, lengths, self._origins = _fold(codes, lengths, *folding())
        self._as_written: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        """The codes, their lengths and their origins before capitals were folded, if that changed any."""
        if self.text_rules > 1 and self._origins is not None:
            folded, shorter, kept = _fold_capitals(codes, lengths)
            if not np.array_equal(folded, codes):
                self._as_written = codes, lengths, self._origins
                codes, lengths, self._origins = folded, shorter, self._origins[kept]
        self.codes = codes
        self.shared = {}
        scanned = _scan(codes, lengths, KINDS, TO_LOWER, self.text_rules > 1)
        self.lower, self.bounds, self.spaces, self.given_starts, counts = scanned
        self.documents = Segments(counts)

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> "OwnTokens":
        return cls(encode("".join(texts)), np.fromiter(map(len, texts), np.int64), all(map(str.isascii, texts)))

    @classmethod
    def in_batches(cls, texts: Sequence[str]) -> list["OwnTokens"]:
        return [cls.of_texts(texts[first : first + 256]) for first in range(0, len(texts), 256)]

    @classmethod
    def of(cls, docs: Sequence[Doc]) -> "OwnTokens":
        return cls.of_texts(list(map(text_of, docs)))

    @classmethod
    def keys_of(cls, words: Sequence[str]) -> list[int | None]:
        tokens = cls.of_texts([word or " " for word in words])
        keys = tokens.lower[tokens.documents.starts].tolist()
        counts = tokens.documents.lengths.tolist()
        return [key if count == 1 else None for key, count in zip(keys, counts)]

    @property
    def _written(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return the codes, the tokens' bounds and the origins, with the accents that folding capitals drops."""
        if self._as_written is None:
            return self.codes, self.bounds, self._origins
        codes, lengths, origins = self._as_written
        return codes, _scan(codes, lengths, KINDS, TO_LOWER, False)[1], origins

    def texts(self, tokens: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the texts of these tokens, composed again, as encoders and files of vectors have them."""
        codes, bounds, _ = self._written
        text = decode(codes)
        words = [text[start:end] for start, end in bounds[tokens].tolist()]
        if self._origins is not None:
            words = [ucd_3_2_0.normalize("NFC", word) for word in words]
        return np.array(words, dtype=object)

    @property
    def spans(self) -> np.ndarray:
        """Return the [tokens, 2] start and end of each token among the code points that were given."""
        _, bounds, origins = self._written
        return bounds if origins is None else origins[bounds - [0, 1]] + [0, 1]

    def spans_in_texts(self) -> np.ndarray:
        """Return `spans`, counted from the start of each token's own text."""
        lengths = self._given_lengths
        return (
            self.spans if len(lengths) == 1 else self.spans - (lengths.cumsum() - lengths)[self.documents.owners, None]
        )

    @property
    def blank(self) -> np.ndarray:
        return np.zeros(len(self), bool)

    def characters(self, tokens: np.ndarray | slice = slice(None), longest: int | None = None) -> Ragged:
        """Return the code points of these tokens, at most `longest` of each."""
        starts, ends = self.bounds[tokens].T
        lengths = ends - starts
        segments = Segments(lengths if longest is None else np.minimum(lengths, longest))
        return Ragged(self.codes[np.arange(segments.total) + (starts - segments.starts)[segments.owners]], segments)

    def lower_case_words(self, longest: int) -> tuple[np.ndarray, np.ndarray]:
        return _lower_case(self.codes, TO_LOWER), self.bounds

    def to_doc_tokens(self, values: np.ndarray, docs: Sequence[Doc]) -> list[np.ndarray]:
        pairs = zip(self.documents.split(values), self.documents.split(self.spans_in_texts()))
        return [share_out(doc_values, spans, doc.to_array(IDX)) for (doc_values, spans), doc in zip(pairs, docs)]


class FirstRuleOwnTokens(OwnTokens):
    """Own tokens for a model that was saved with the first version of the rules for sentences and capitals."""

    text_rules = 1


class UnfoldedTokens(FirstRuleOwnTokens):
    """Own tokens by the first version of the rules, for a model that does not fold Unicode forms."""

    folds = False


@compiled
def _fold_capitals(codes: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Drop the marks on Greek letters and the dot on I, and read ı as i.

    Return the code points, each text's number of them, and the places of those that were kept.
    """
    kept = np.empty(len(codes), np.int64)
    counts = np.zeros(len(lengths), np.int64)
    total = 0
    end = 0
    for text, length in enumerate(lengths):
        start = end
        end += length
        base = codes[start]
        for i in range(start, end):
            if not MARKS[0] <= codes[i] <= MARKS[1]:
                base = codes[i]
            # `base` is the letter that the mark is on. 0x69 is i, and setting the bit 0x20 turns I into it.
            elif GREEK[0] <= base <= GREEK[1] or codes[i] == DOT_ABOVE and (base | 0x20 == 0x69 or base == DOTLESS_I):
                continue
            kept[total] = i
            total += 1
            counts[text] += 1
    folded = codes[kept[:total]]
    folded[folded == DOTLESS_I] = 0x69
    return folded, counts, kept[:total]


@compiled
def _fold(
    codes: np.ndarray, lengths: np.ndarray, form_starts: np.ndarray, form_lengths: np.ndarray, forms: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the folded code points, each text's number of them, and the place that each came from."""
    room = len(lengths) + len(codes)
    for code in codes:
        if code >= 0xA0:
            room += form_lengths[min(code, FOLDED_BELOW)]
    folded = np.empty(room, np.uint32)
    origins = np.empty(room, np.uint32)
    counts = np.empty(len(lengths), np.int64)
    step = np.uint64(1)  # An index that cannot be negative is not checked for that.
    n = np.uint64(0)
    end = np.uint64(0)
    for text, length in enumerate(lengths):
        first = n
        start = end
        end += np.uint64(length)
        for i in range(start, end):
            folded[n] = codes[i]
            origins[n] = i
            if codes[i] < 0xA0:
                n += step
                continue
            entry = min(codes[i], FOLDED_BELOW)
            for j in range(form_lengths[entry]):
                folded[n] = forms[form_starts[entry] + j] if form_starts[entry] else codes[i]
                origins[n] = i
                n += step
        if n == first:  # All of the text's characters were invisible, so a space stands for them.
            folded[n] = 0x20
            origins[n] = start
            n += step
        counts[text] = n - first
    return folded[:n], counts, origins[:n]


@compiled
def _break_length(codes: np.ndarray, i: int, end: int) -> int:
    """Return the length of the tag of `LINE_BREAKS` that the `<` at `i` opens, or 0 if it opens none.

    A tag is `<br` in either case, an optional space, an optional slash and `>`.
    """
    if i + 3 >= end or codes[i + 1] | 0x20 != 0x62 or codes[i + 2] | 0x20 != 0x72:
        return 0
    j = i + 3 + (codes[i + 3] == 0x20)
    j += j < end and codes[j] == 0x2F
    return j + 1 - i if j < end and codes[j] == 0x3E else 0


@compiled
def _is_no_stop(code: int, key_before: int, following: int, following_kind: int) -> bool:
    """Return whether a mark ends no sentence, as the point in "Dr. No", or the ! or ? in `<!--`, `!=` and `?page=2`.

    `key_before` is that of the token directly before the mark, or 0 if whitespace parts them.
    """
    if code == 0x2E:
        return key_before in NEVER_END_KEYS
    if code != 0x21 and code != 0x3F:
        return False
    return key_before == OPENING_TAG_KEY or following in OPERATORS or following_kind == SMALL


@compiled
def _scan(
    codes: np.ndarray, lengths: np.ndarray, kinds: np.ndarray, to_lower: np.ndarray, second_rule: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Cut texts into tokens and sentences.

    Return each token's key, its bounds, whether a space follows it, and 1 if it starts a sentence or else -1. The last
    array has each text's number of tokens.

    A sentence ends at a blank line, or at a stop and up to two closing marks, but not within 6.5 or example.com. The
    second rule also passes over the stops that `stops.py` lists.
    """
    keys = np.empty(len(codes), np.uint64)
    bounds = np.empty((len(codes), 2), np.int64)
    spaces, starts = np.empty(len(codes), np.bool_), np.empty(len(codes), np.int8)
    counts = np.zeros(len(lengths), np.int64)
    n = 0
    end = 0
    for text in range(len(lengths)):
        i = end
        end = end + lengths[text]
        first = n
        breaks = 2  # This sums `BREAKS` since the last token. 2 or more starts a sentence.
        last = np.int64(SPACE)
        since_stop = 3  # This counts the closing marks since a stop. 3 or more means that no stop is pending.
        while i < end:
            code = codes[np.uint64(i)]
            kind = np.int64(kinds[min(code, _LAST)])
            skipped = _break_length(codes, i, end) if code == 0x3C else 0
            if skipped:
                i = i + skipped
                breaks = breaks + BREAKS[PARAGRAPH]
                continue
            if kind < LETTER:
                i = i + 1
                breaks = breaks + BREAKS[kind]
                continue
            j = i
            before = np.uint8(kind)
            key = 0
            while True:
                code = codes[np.uint64(j)]
                key += (code + to_lower[min(code, _LAST)] + 1) * FACTORS[np.uint64(min(j - i, len(FACTORS) - 1))]
                j += 1
                if j == end:
                    break
                after = kinds[min(codes[np.uint64(j)], _LAST)]
                if not JOINS[before, after]:
                    break
                before = after
            glued = n > first and bounds[n - 1, 1] == i
            code = codes[np.uint64(i)]
            if second_rule and STOP <= kind <= POINT:
                following = codes[j] if j < end else 0x20
                if _is_no_stop(code, keys[n - 1] if glued else np.uint64(0), following, kinds[min(following, _LAST)]):
                    kind = np.int64(SINGLE)
            stops = STOP <= kind <= POINT
            closes = kind == CLOSER or kind == QUOTE and glued
            ended = since_stop < 3 and not (stops or closes or last == POINT and glued and kind == SMALL)
            if second_rule and ended and (kind == SMALL or code in PAUSES):
                # The sentence goes on after a closing mark, as in "(Why?) he", and in "etc. and".
                ended = since_stop == 0 and not (last == POINT and n > first + 1 and keys[n - 2] in MAY_END_KEYS)
            keys[n] = key
            bounds[n, 0] = i
            bounds[n, 1] = j
            starts[n] = 2 * (ended or breaks > 1) - 1
            spaces[n] = False
            if n > first:
                spaces[n - 1] = not glued
            i = j
            n = n + 1
            breaks = 0
            last = kind
            since_stop = 0 if stops else since_stop + 1 if closes else 3
        if n == first:  # The text is whitespace alone, so its first character becomes a token.
            i = end - lengths[text]
            keys[n] = (codes[i] + 1) * FACTORS[0]
            bounds[n, 0] = i
            bounds[n, 1] = i + 1
            starts[n] = 1
            spaces[n] = False
            n += 1
        counts[text] = n - first
    return keys[:n].copy(), bounds[:n].copy(), spaces[:n].copy(), starts[:n].copy(), counts


@compiled
def _lower_case(codes: np.ndarray, to_lower: np.ndarray) -> np.ndarray:
    lower = np.empty(len(codes), np.uint32)
    for i in range(len(codes)):
        lower[i] = codes[i] + to_lower[min(codes[i], BEYOND)]
    return lower


def share_out(values: np.ndarray, spans: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Share each span's value among the tokens that start at `offsets`, by how many of its characters each has."""
    ends = np.append(offsets[1:].astype(np.int64), spans[-1, 1])
    return _share(values.astype(float), spans.astype(np.int64), ends)


@compiled
def _share(values: np.ndarray, bounds: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Compute `share_out`. `bounds` has each value's start and end, and `ends` the end of each receiving token."""
    shares = np.zeros(len(ends))
    j = 0
    for i in range(len(values)):
        start, end = bounds[i]
        while start < end:
            while ends[j] <= start:
                j += 1
            shares[j] += values[i] * (min(end, ends[j]) - start) / (end - bounds[i, 0])
            start = ends[j]
    return shares
