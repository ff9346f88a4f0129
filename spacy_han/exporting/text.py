"""Turns bytes into tokens and sentences in a graph, as `text/own_tokens.py` does."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from ..text.character_kinds import (
    BEYOND,
    BREAKS,
    CLOSER,
    DOT_ABOVE,
    DOTLESS_I,
    FACTORS,
    GREEK,
    JOINS,
    KIND_COUNT,
    KINDS,
    LETTER,
    LINE_BREAKS,
    MARKS,
    PARAGRAPH,
    POINT,
    QUOTE,
    SINGLE,
    SMALL,
    STOP,
    TO_LOWER,
    Folding,
    folding,
)
from ..text.script import Script
from ..text.stops import MAY_END_KEYS, NEVER_END_KEYS, OPENING_TAG_KEY, OPERATORS, PAUSES
from .graph import Value
from .runs import OneRun, Runs
from .tables import by_code_point

# By a character's number of bytes: the bits that each byte gives, and their weight in the code point.
_MASKS = np.array([[0] * 4, [0xFF, 0, 0, 0], [0x1F, 0x3F, 0, 0], [0x0F, 0x3F, 0x3F, 0], [0x07, 0x3F, 0x3F, 0x3F]])
_WEIGHTS = np.array([[64 ** (size - 1 - i) if i < size else 0 for i in range(4)] for size in range(5)])
_IS_NO_SPACE = np.array([not chr(code).isspace() for code in range(0x3002)])  # The last space is U+3000.
_SHORT_BYTES = 600
_LONGEST_FORM = 32
# The roles that a token can have in the sentence rule.
_OTHER, _STOP, _POINT, _CLOSES, _GLUED_SMALL = range(5)


class DecodedText(NamedTuple):
    """The characters of a batch of texts, each of which has at least one token."""

    codes: Value
    lower: Value
    kinds: Value
    before: Value
    """The kind of the character before each one, in the same text."""
    texts: Runs
    first_bytes: Value | None = None
    last_bytes: Value | None = None
    """The end of each character among the bytes. Like `first_bytes`, it is None if every character is one byte."""
    is_blank: Value | None = None
    """[texts] A mask of the texts that are whitespace alone, or None where none can be."""


def is_one_short_text(utf8: Value, lengths: Value) -> Value:
    """Return whether the input is one short, non-empty text, for which most of the bookkeeping can be left out."""
    is_one = lengths.length.equals(1) & lengths.reduce("Sum", keep=True).equals(utf8.length)
    return is_one & (utf8.length > 0) & (utf8.length <= _SHORT_BYTES)


def is_plain(utf8: Value) -> Value:
    """Return whether a short text is ASCII, with a token and no `<`."""
    codes = np.arange(256)
    # A token's byte counts 1, whitespace 0 and a forbidden byte -inf, so that one sum tests all three conditions.
    weights = np.where((codes < 128) & (codes != ord("<")), KINDS[codes] >= LETTER, -np.inf).astype(np.float32)
    return utf8.graph.constant(weights).pick(utf8[:_SHORT_BYTES].to(np.int64)).reduce("Sum", keep=True) > 0


def plain_characters(utf8: Value) -> DecodedText:
    """Decode one text that passes `is_plain`."""
    graph = utf8.graph
    codes = utf8.to(np.int64)
    kinds = graph.constant(KINDS[:128], np.int64).pick(codes)
    lower = graph.constant(np.arange(128) + TO_LOWER[:128], np.int64).pick(codes)
    return DecodedText(codes, lower, kinds, kinds.previous, OneRun(utf8.length))


def any_characters(utf8: Value, texts: Runs, folds: bool) -> DecodedText:
    """Decode any texts, and fold their Unicode forms if `folds` is set. No text may be empty."""
    graph = utf8.graph

    def are_blank(codes: Value, text_runs: Runs) -> Value:
        return text_runs.sum(graph.constant(_IS_NO_SPACE).pick(codes.at_most(len(_IS_NO_SPACE) - 1))).equals(0)

    def ascii_only() -> list[Value]:
        codes = utf8.to(np.int64)
        return [codes, texts.lengths, utf8.indexes, utf8.indexes + 1, are_blank(codes, texts)]

    def decoded() -> list[Value]:
        codes, characters = _decode(utf8, texts)
        text_runs = texts.resized(characters.firsts, codes.length)
        is_blank = are_blank(codes, text_runs)
        if not folds:
            return [codes, text_runs.lengths, characters.starts, characters.ends, is_blank]
        codes, origins, text_runs = replace_each(folding(), codes, text_runs)
        return [codes, text_runs.lengths, characters.starts.pick(origins), characters.ends.pick(origins), is_blank]

    is_ascii = utf8.to(np.float32).reduce("Max") < 128
    codes, counts, first_bytes, last_bytes, is_blank = graph.choose(is_ascii, ascii_only, decoded)
    characters = texts.of_lengths(counts)
    index = codes.at_most(BEYOND)
    lower = codes + graph.constant(TO_LOWER).pick(index).to(np.int64)
    kinds = _with_line_breaks(graph.constant(KINDS).pick(index).to(np.int64), lower, characters)
    # The kinds below LETTER are whitespace. In a text of nothing else, the first character becomes a token.
    has_no_token = characters.sum(kinds >= LETTER).equals(0)
    kinds = kinds.scatter(characters.starts, graph.Where(has_no_token, SINGLE, kinds[characters.starts]))
    before = graph.Where(characters.firsts, 0, kinds.previous)
    return DecodedText(codes, lower, kinds, before, characters, first_bytes, last_bytes, is_blank)


def without_capitals_marks(characters: DecodedText) -> DecodedText:
    """Drop the accents on Greek letters and the dot of İ, and read ı as i, so that a word reads alike in capitals."""
    graph = characters.codes.graph
    texts = characters.texts
    assert characters.first_bytes and characters.last_bytes

    def are_marks(codes: Value) -> Value:
        return (codes >= MARKS[0]) & (codes <= MARKS[1])

    def dropped() -> list[Value]:
        lower = characters.lower
        bases = Runs.of_opens(~are_marks(lower) | texts.firsts)
        base = bases.spread(lower.pick(bases.starts))
        is_greek = (base >= GREEK[0]) & (base <= GREEK[1])
        is_dot = lower.equals(DOT_ABOVE) & (base.equals(ord("i")) | base.equals(DOTLESS_I))
        is_kept = ~(are_marks(lower) & is_greek | is_dot)
        kept = is_kept.nonzero
        # A character ends where the last mark that it has lost ended.
        return [kept, kept[1:].append(lower.length) - 1, texts.resized(is_kept, kept.length).lengths]

    def whole() -> list[Value]:
        return [characters.codes.indexes, characters.codes.indexes, texts.lengths]

    has_marks = are_marks(characters.codes).to(np.float32).reduce("Max") > 0
    kept, lasts, lengths = graph.choose(has_marks, dropped, whole)
    codes, lower, kinds = (array.pick(kept) for array in characters[:3])
    kinds = graph.Where(codes.equals(DOTLESS_I), SMALL, kinds)
    codes, lower = (graph.Where(array.equals(DOTLESS_I), ord("i"), array) for array in (codes, lower))
    shorter = texts.of_lengths(lengths)
    before = graph.Where(shorter.firsts, 0, kinds.previous)
    first_bytes = characters.first_bytes.pick(kept)
    last_bytes = characters.last_bytes.pick(lasts)
    return DecodedText(codes, lower, kinds, before, shorter, first_bytes, last_bytes, characters.is_blank)


class TextGraph:
    """The tokens of a batch of texts, in a graph."""

    def __init__(self, characters: DecodedText, script: Script, text_rules: int) -> None:
        self._text_rules = text_rules
        self.script = script
        self.is_short = isinstance(characters.texts, OneRun)
        graph = self.graph = characters.codes.graph
        is_visible = characters.kinds >= LETTER
        visible = is_visible.nonzero
        opens = graph.constant(~JOINS.ravel()).pick((characters.before * KIND_COUNT + characters.kinds).pick(visible))
        self.codes = characters.codes.pick(visible)
        self.lower = characters.lower.pick(visible)
        """[characters of tokens] The code points in lower case. `codes` has them as they are."""
        self.tokens = Runs.of_opens(opens)
        self.characters = characters.texts.resized(is_visible, visible.length)
        """The tokens' characters, cut into texts."""
        self.documents = self.characters.resized(opens, self.tokens.starts.length)
        """The tokens, cut into texts."""
        self._kinds = characters.kinds
        self._starts = visible.pick(self.tokens.starts)
        ends = self._starts + self.tokens.lengths
        self.is_glued = self._starts.equals(ends.previous)
        """[tokens] A mask of the tokens that have no whitespace before them."""
        spans = [self._starts, ends]
        if characters.first_bytes and characters.last_bytes:
            spans = [characters.first_bytes.pick(self._starts), characters.last_bytes.pick(ends - 1)]
        self.spans = spans[0].column.append(spans[1].column, axis=1)

    def cells(self, count: int) -> int | None:
        """Return the `cells` for `Runs.map`: `count`, or None for one short text, which is read all at once."""
        return None if self.is_short else count

    @property
    def keys(self) -> Value:
        """Return each token's key, as `character_kinds.FACTORS` defines it."""
        places = self.tokens.places
        factors = np.pad(FACTORS, (0, _SHORT_BYTES))
        place_factors = self.graph.constant(factors).pick(places if self.is_short else places.at_most(len(FACTORS)))
        return self.tokens.sum((self.lower + 1) * place_factors)

    def sentences(self, longest: int | None) -> tuple[Runs, Runs]:
        """Return the tokens cut into sentences of at most `longest` tokens, and those sentences cut into texts."""
        graph = self.graph
        firsts = self.documents.firsts
        kinds = self._kinds.pick(self._starts)
        first_codes = self.codes.pick(self.tokens.starts)
        if self._text_rules > 1:
            kinds = graph.Where(self._are_no_stops(first_codes, kinds), SINGLE, kinds)
        roles = graph.Where(self.is_glued, *(graph.constant(_roles(glued)).pick(kinds) for glued in (True, False)))
        if not self.is_short:  # A closing mark carries no stop over from the text before.
            roles = graph.Where(firsts & roles.equals(_CLOSES), _OTHER, roles)
        # Each row has the roles of the three tokens before and of the token itself, which index `_endings`.
        recent = roles.pad(3, 0)[graph.arange(self.documents.total).column + np.arange(4)]
        has_ended = graph.constant(_endings())[recent @ 5 ** np.arange(4)]
        if self._text_rules > 1:
            # A small letter or a pause continues a sentence after the point of "etc. and", or a closing mark as in
            # "(Why?) he". `may_go_on` first marks words such as "etc", and then those points and closing marks.
            may_go_on = _are_among(self.keys, MAY_END_KEYS) & ~firsts[1:].append(np.array([True]))
            may_go_on = may_go_on.previous & kinds.equals(POINT) | roles.equals(_CLOSES)
            goes_on = may_go_on.previous & (kinds.equals(SMALL) | _are_among(first_codes, PAUSES))
            has_ended = has_ended & ~goes_on
        breaks = graph.constant(BREAKS).pick(self._kinds).cumsum().pick(self._starts)
        opens = firsts | has_ended | (breaks - breaks.previous > 1)
        if longest is not None:
            (opens,) = graph.choose(self.documents.total > longest, lambda: [_cut(opens, longest)], lambda: [opens])
        sentences = Runs.of_opens(opens)
        return sentences, self.documents.resized(opens, sentences.starts.length)

    def _are_no_stops(self, first_codes: Value, kinds: Value) -> Value:
        """Return a mask of the tokens that look like stops but, by `text/stops.py`, end no sentence.

        They are the point in "Dr. No", the ! in `<!DOCTYPE` or `!=`, and the ? in `?page=2`.
        """
        graph = self.graph
        is_glued = self.is_glued & ~self.documents.firsts
        keys_before = graph.Where(is_glued, self.keys.previous, 0)
        is_code = is_glued & (kinds.equals(SMALL) | _are_among(first_codes, OPERATORS))
        is_markup = is_code[1:].append(np.array([False])) | keys_before.equals(int(OPENING_TAG_KEY))
        is_abbreviation = first_codes.equals(ord(".")) & _are_among(keys_before, NEVER_END_KEYS)
        return is_abbreviation | _are_among(first_codes, tuple(b"!?")) & is_markup


def _are_among(values: Value, listed: Sequence[int] | np.ndarray) -> Value:
    """Return a mask of the values that are listed. The lookup is by remainder, modulo a size that has no collisions."""
    numbers = np.array(listed, np.int64)
    size = next(size for size in count(len(numbers)) if len(set(numbers % size)) == len(numbers))
    table = np.full(size, -1)
    table[numbers % size] = numbers
    return values.graph.constant(table).pick(values % size).equals(values)


def _roles(is_glued: bool) -> np.ndarray:
    """Return the role in the sentence rule of each kind of token.

    `is_glued` says that no whitespace is before the token. Only then does a straight quote count as a closing mark.
    """
    roles = np.full(KIND_COUNT, _OTHER)
    roles[[STOP, POINT, CLOSER]] = _STOP, _POINT, _CLOSES
    if is_glued:
        roles[[QUOTE, SMALL]] = _CLOSES, _GLUED_SMALL
    return roles


def _endings() -> np.ndarray:
    """Return a table of whether a sentence ends before a token.

    The index has four digits in base 5: the token's role, and the roles of the three tokens before it.
    A sentence ends after a stop and up to two closing marks, as in `(Fine.") Next`, but not within `?!` or `6.5`.
    """
    current, last, second, third = np.indices([5] * 4).reshape(4, -1)
    stops = [_STOP, _POINT]
    has_ended = np.isin(last, stops) | (last == _CLOSES) & (
        np.isin(second, stops) | (second == _CLOSES) & np.isin(third, stops)
    )
    return has_ended & ~(np.isin(current, [*stops, _CLOSES]) | (last == _POINT) & (current == _GLUED_SMALL))


def _cut(opens: Value, longest: int) -> Value:
    """Return the mask of sentence starts after cutting each sentence of over `longest` tokens into even pieces."""
    whole = Runs.of_opens(opens)
    pieces = Runs.of_lengths((whole.lengths + (longest - 1)) // longest)
    return Runs.of_lengths((pieces.spread(whole.lengths) + pieces.places) // pieces.spread(pieces.lengths)).firsts


def _decode(utf8: Value, texts: Runs) -> tuple[Value, Runs]:
    """Return the code points, and the bytes cut into characters.

    A character is a byte with the continuation bytes after it, so bytes that are not UTF-8 make some other character.
    """
    graph = utf8.graph
    data = utf8.to(np.int32)
    characters = Runs.of_opens(~(data & 0xC0).equals(0x80) | texts.firsts)
    wide = (characters.lengths > 1).nonzero
    sizes = characters.lengths.pick(wide).at_most(4)
    windows = data.pad(0, 3)[characters.starts.pick(wide).column + np.arange(4)]
    masks, weights = (graph.constant(table, np.int32)[sizes] for table in (_MASKS, _WEIGHTS))
    codes = ((windows & masks) * weights).reduce("Sum", 1)
    return data.pick(characters.starts).scatter(wide, codes).to(np.int64), characters


def replace_each(forms: Folding, codes: Value, texts: Runs) -> tuple[Value, Value, Runs]:
    """Replace each code point by its form. No text becomes empty.

    Return the new code points, the place that each came from, and the new code points cut into texts.
    """
    graph = codes.graph
    # An entry packs a form's start and its length into one number. A start of 0 keeps the code point.
    entries = by_code_point((forms.starts * _LONGEST_FORM + forms.lengths).astype(np.int32), codes)
    lengths = entries & (_LONGEST_FORM - 1)
    lengths = lengths.scatter(texts.starts, texts.sum(lengths).equals(0).to(np.int64), "add")
    replaced = Runs.of_lengths(lengths)
    starts = replaced.spread(entries // _LONGEST_FORM)
    form = graph.constant(forms.codes, np.int32).pick(starts + replaced.places).to(np.int64)
    new = graph.Where(starts > 0, form, replaced.spread(codes))
    return new, replaced.owners, texts.resized(lengths, replaced.total)


def _with_line_breaks(kinds: Value, lower: Value, texts: Runs) -> Value:
    """Return the kinds, with `PARAGRAPH` for every character of a tag in `LINE_BREAKS`."""
    graph = kinds.graph
    width = max(map(len, LINE_BREAKS))
    patterns = np.array([list(tag.ljust(width, "\0").encode()) for tag in LINE_BREAKS])
    is_bracket = lower.equals(ord("<"))

    def replaced() -> list[Value]:
        brackets = is_bracket.nonzero
        places = brackets.column + np.arange(width)
        windows = graph.Where(
            (texts.ends.pick(texts.owners.pick(brackets)) - brackets).column > np.arange(width),
            lower.pad(0, width)[places],
            0,
        )
        # This is [brackets, tags]. The zeros that pad a shorter tag match any character.
        matches = (windows.unsqueeze(1).equals(patterns) | (patterns == 0)).to(np.float32).reduce("Min", 2)
        covered = places.where(matches @ (patterns > 0).astype(np.float32) > 0)
        return [kinds.scatter(covered, covered.length.filled(PARAGRAPH))]

    return graph.choose(is_bracket.to(np.float32).reduce("Max") > 0, replaced, lambda: [kinds])[0]
