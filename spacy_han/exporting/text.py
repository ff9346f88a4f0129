"""Bytes to tokens and sentences in a graph, as `text/own_tokens.py` makes them."""

import numpy as np

from ..text.character_kinds import (
    BEYOND,
    BREAKS,
    CLOSER,
    FACTORS,
    FOLDED_BELOW,
    JOINS,
    KIND_COUNT,
    KINDS,
    LETTER,
    LINE_BREAKS,
    PARAGRAPH,
    POINT,
    QUOTE,
    SINGLE,
    SMALL,
    STOP,
    TO_LOWER,
    folding,
)
from ..text.script import Script
from .graph import Runs, Value

# By a character's number of bytes: the bits that each byte gives, and their weight in the code point.
_MASKS = np.array([[0] * 4, [0xFF, 0, 0, 0], [0x1F, 0x3F, 0, 0], [0x0F, 0x3F, 0x3F, 0], [0x07, 0x3F, 0x3F, 0x3F]])
_WEIGHTS = np.array([[64 ** (size - 1 - i) if i < size else 0 for i in range(4)] for size in range(5)])
_BLOCK = 128


class TextGraph:
    """One more text, of one token, follows those given. So no array is ever empty, which some operators refuse."""

    def __init__(self, utf8: Value, lengths: Value, folds: bool, script: Script) -> None:
        self.script = script
        graph = self.graph = utf8.graph
        # Lengths that are negative or do not add up make this fail, before anything is allocated by them.
        fits = graph.Min(graph.Max(lengths, 0), utf8.size).equals(lengths).to(np.int64)
        expected = graph.Where(fits.pad(0, 1, 1).reduce("Min") > 0, lengths.pad(0, 1).reduce("Sum"), utf8.size + 1)
        data = utf8.reshape(expected).pad(0, 1, ord("a")).to(np.int64)
        codes, offsets, characters = _decode(data, Runs(graph.Min(lengths, data.size).pad(0, 1, 1)))
        first_bytes = offsets.starts
        last_bytes = offsets.ends
        if folds:
            codes, origins, characters = _fold(codes, characters)
            first_bytes = first_bytes[origins]
            last_bytes = last_bytes[origins]

        index = graph.Min(codes, BEYOND)
        lower = codes + graph.constant(TO_LOWER)[index].to(np.int64)
        kinds = _with_line_breaks(graph.constant(KINDS)[index].to(np.int64), lower, characters)
        is_blank = characters.sum(kinds >= LETTER).equals(0) & (characters.lengths > 0)
        kinds = kinds.scatter(characters.starts, is_blank.to(np.int64) * SINGLE, "max")

        visible = (kinds >= LETTER).nonzero
        before = graph.Where(characters.firsts > 0, 0, kinds.previous)
        opens = graph.constant(~JOINS.ravel())[(before * KIND_COUNT + kinds)[visible]]
        self.codes, self.lower = codes[visible], lower[visible]
        """[characters of tokens]"""
        self.tokens = Runs.starting_at(opens.nonzero, visible.size)
        self.characters = Runs(characters.sum(kinds >= LETTER))
        """The same characters, cut into texts."""
        self.documents = Runs(self.characters.sum(opens))
        """Tokens, cut into texts."""
        starts = visible[self.tokens.starts]
        ends = visible[self.tokens.ends - 1] + 1
        self.spans = graph.Concat(first_bytes[starts].column, last_bytes[ends - 1].column, axis=1)
        self._kinds = kinds
        self._starts = starts
        self._ends = ends

    @property
    def keys(self) -> Value:
        graph, tokens = self.graph, self.tokens
        terms = (self.lower + 1) * graph.constant(FACTORS)[graph.Min(tokens.places, len(FACTORS) - 1)]
        return graph.full(tokens.lengths.size, 0).scatter(tokens.owners, terms, "add")  # A running sum would overflow.

    def sentences(self, longest: int) -> tuple[Runs, Runs]:
        """Tokens cut into sentences of at most `longest`, and those cut into texts."""
        graph = self.graph
        kinds = self._kinds[self._starts]
        first = self.documents.firsts > 0
        breaks = graph.constant(BREAKS)[self._kinds].cumsum()[self._starts]
        glued = self._starts.equals(self._ends.previous)
        stops = kinds.equals(STOP) | kinds.equals(POINT)
        closes = (kinds.equals(CLOSER) | kinds.equals(QUOTE) & glued) & ~first
        has_ended = stops | closes & (stops | closes & stops.previous).previous
        goes_on = stops | closes | kinds.equals(POINT).previous & glued & kinds.equals(SMALL)
        opens = first | (breaks - breaks.previous > 1) | has_ended.previous & ~goes_on
        whole = Runs.starting_at(opens.nonzero, opens.size)
        pieces = Runs((whole.lengths + (longest - 1)) // longest)
        lengths = (whole.lengths[pieces.owners] + pieces.places) // pieces.lengths[pieces.owners]
        return Runs(lengths), Runs(Runs(self.documents.sum(opens)).sum(pieces.lengths))


def _decode(data: Value, texts: Runs) -> tuple[Value, Runs, Runs]:
    """The code points, the bytes cut into characters, and the characters cut into texts.

    A character is a byte with the continuation bytes after it, so bytes that are not UTF-8 make some other character.
    """
    graph = data.graph
    leads = ~(data & 0xC0).equals(0x80) | (texts.firsts > 0)
    characters = Runs.starting_at(leads.nonzero, data.size)
    wide = (characters.lengths > 1).nonzero
    sizes = graph.Min(characters.lengths[wide], 4)
    windows = data.pad(0, 3)[characters.starts[wide].column + np.arange(4)]
    codes = ((windows & graph.constant(_MASKS)[sizes]) * graph.constant(_WEIGHTS)[sizes]).reduce("Sum", 1)
    return data[characters.starts].scatter(wide, codes, "none"), characters, Runs(texts.sum(leads))


def _fold(codes: Value, texts: Runs) -> tuple[Value, Value, Runs]:
    """The folded code points, the character that each came from, and the folded ones cut into texts."""
    graph = codes.graph
    forms = folding()
    entries = np.pad(forms.starts * 32 + forms.lengths, (0, _BLOCK - 1))
    # Most blocks of code points are alike, so each different one is stored once.
    blocks, block_of = np.unique(entries.reshape(-1, _BLOCK), axis=0, return_inverse=True)
    index = graph.Min(codes, FOLDED_BELOW)
    places = graph.constant(block_of.ravel() * _BLOCK, np.int64)[index // _BLOCK] + index % _BLOCK
    entry = graph.constant(blocks.ravel())[places].to(np.int64)
    would_vanish = texts.sum(entry % 32).equals(0) & (texts.lengths > 0)
    folded = Runs((entry % 32).scatter(texts.starts, would_vanish.to(np.int64), "add"))
    starts = (entry // 32)[folded.owners]
    form = graph.constant(forms.codes, np.int32)[starts + folded.places].to(np.int64)
    return graph.Where(starts > 0, form, codes[folded.owners]), folded.owners, Runs(texts.sum(folded.lengths))


def _with_line_breaks(kinds: Value, lower: Value, texts: Runs) -> Value:
    graph = kinds.graph
    width = max(map(len, LINE_BREAKS))
    patterns = np.array([list(one.ljust(width, "\0").encode()) for one in LINE_BREAKS])
    places = lower.equals(ord("<")).nonzero.column + np.arange(width)  # [brackets, width]
    owners = texts.owners.pad(0, width, -1)[places]
    in_text = owners.equals(graph.Slice(owners, np.array([0]), np.array([1]), np.array([1])))
    windows = graph.Unsqueeze(graph.Where(in_text, lower.pad(0, width)[places], 0), np.array([1]))
    matches = (windows.equals(patterns) | (patterns == 0)).to(np.int64).reduce("Min", 2, keep=True)
    covered = (matches * (patterns > 0).astype(np.int64)).reduce("Max", 1)
    # Where a line break covers a character, this lowers its kind to whitespace.
    ceilings = (KIND_COUNT - covered * (KIND_COUNT - PARAGRAPH)).reshape(-1)
    return kinds.pad(0, width).scatter(places.reshape(-1), ceilings, "min")[:-width]
