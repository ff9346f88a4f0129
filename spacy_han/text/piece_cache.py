"""A cache from pieces of text to their tokens, read by compiled loops.

A piece is a run of whitespace, a `<br />`, or what stands between those. Each is split by spaCy's rules only once.
The cache has a vocabulary of its own, so it adds nothing to the pipeline's and outlives any memory zone.
"""

import os
import threading
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
from spacy.attrs import IS_SPACE, LOWER, NORM, ORTH
from spacy.tokens import Doc
from spacy.vocab import Vocab

from .._util.jit import compiled, prefetch
from ..errors import HanError

PieceSplitter = Callable[[list[str]], list[bytes]]
"""For each piece, its tokens' `COLUMNS` as 64-bit integers."""

COLUMNS = [ORTH, NORM]
"""The norm is a special case's, or 0."""

# Past any of these sizes the cache starts again, which bounds its memory.
_MAX_WORDS, _MAX_TOKENS, _MAX_CHARACTERS = 150_000, 500_000, 3_000_000
_IS_SPACE = np.array([chr(code).isspace() for code in range(0x3001)])


class PieceCache:
    def __init__(self, vocab: Vocab, make_splitter: Callable[[Vocab], PieceSplitter], longest: int) -> None:
        """A piece that is no whitespace or `<br />` has up to `longest` characters."""
        self._getters = {name: vocab.lex_attr_getters[name] for name in (LOWER, IS_SPACE)}  # type: ignore[attr-defined]
        self._make_splitter, self._longest = make_splitter, longest
        self._lock = threading.Lock()
        self._contents = None
        self._seed = np.uint64(int.from_bytes(os.urandom(8)))  # So that nobody can prepare pieces that collide.

    def doc(self, vocab: Vocab, text: str) -> Doc:
        with self._lock:
            contents, places, spaced = self._find(text)
            orths = contents.table[places, 0].tolist()
            norms = contents.table[places, 1]
            if len(missing := places[~contents.in_vocab[places]]):
                for orth in set(contents.table[missing].ravel().tolist()) - {0}:
                    vocab.strings.add(contents.vocab.strings[orth], allow_transient=True)  # type: ignore[call-arg]
                contents.in_vocab[missing] = not vocab.in_memory_zone  # type: ignore[attr-defined]
        doc = Doc(vocab, words=orths, spaces=spaced.tolist())
        return doc.from_array([NORM], norms) if norms.any() else doc  # type: ignore[arg-type]

    def _find(self, text: str) -> tuple["_Contents", np.ndarray, np.ndarray]:
        """Each token's place in the contents, and whether a space follows it."""
        try:
            codes = np.frombuffer(text.encode("utf-32-le"), dtype="<u4")
        except UnicodeEncodeError as error:
            raise HanError(
                f"Character {error.start:,} of the text is half of a surrogate pair, as when an emoji is cut in two. "
                "Remove it."
            ) from None
        keys, bounds, spaced = _scan(codes, self._longest, self._seed)
        contents: Any
        contents, self._contents = self._contents, None  # An error halfway must not leave half an entry.
        if contents is None or contents.is_full(len(keys)):
            vocab = Vocab(lex_attr_getters=self._getters)
            contents = _Contents(vocab, self._make_splitter(vocab), len(keys))
        numbers, new = _number(keys, contents.keys, contents.numbers, contents.pieces)
        if len(new):
            contents.add([text[start:end] for start, end in bounds[new].tolist()])
        self._contents = contents
        return contents, *_expand(numbers, spaced, contents.ends)


class _Contents:
    def __init__(self, vocab: Vocab, split: PieceSplitter, pieces: int) -> None:
        self.vocab = vocab
        self._split = split
        self.pieces = 0
        self._characters = 0
        slots = 1 << (3 * max(_MAX_TOKENS, pieces) // 2).bit_length()
        self.keys, self.numbers = np.zeros(slots, np.uint64), np.zeros(slots, np.int32)
        self.ends = np.zeros(slots, np.int64)
        """Piece i has the tokens from ends[i] to ends[i + 1]."""
        self.table, self.in_vocab = np.zeros((0, len(COLUMNS)), np.uint64), np.zeros(0, bool)
        """Each token's columns, and whether the pipeline's vocabulary has its strings for good."""

    def is_full(self, coming: int) -> bool:
        crowded = self.pieces + coming > 0.75 * len(self.keys)
        large = self.ends[self.pieces] > _MAX_TOKENS or self._characters > _MAX_CHARACTERS
        return crowded or large or len(self.vocab.strings) > _MAX_WORDS

    def add(self, pieces: list[str]) -> None:
        packed = self._split(pieces)
        table = np.frombuffer(b"".join(packed), np.uint64).reshape(-1, len(COLUMNS))
        first = int(self.ends[self.pieces])
        last = first + len(table)
        if last > len(self.table):
            self.table = np.pad(self.table, [(0, last), (0, 0)])
            self.in_vocab = np.pad(self.in_vocab, (0, last))
        self.table[first:last] = table
        sizes = (len(own) // table.strides[0] for own in packed)
        self.ends[self.pieces : self.pieces + len(pieces) + 1] = list(accumulate(sizes, initial=first))
        self.pieces += len(pieces)
        self._characters += sum(map(len, pieces))


@compiled
def _is_space(code: int) -> bool:
    return code < len(_IS_SPACE) and _IS_SPACE[code]


@compiled
def _break_end(codes: np.ndarray, i: int, end: int) -> int:
    """Where the `<br>`, `<br/>` or `<br />` at `i` ends, or `i` if there is none."""
    if i + 3 >= end or codes[i] != 0x3C or codes[i + 1] | 0x20 != 0x62 or codes[i + 2] | 0x20 != 0x72:
        return i
    j = i + 3 + _is_space(codes[i + 3])
    j += j < end and codes[j] == 0x2F
    return j + 1 if j < end and codes[j] == 0x3E else i


@compiled
def _scan(codes: np.ndarray, longest: int, seed: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each piece's hash, its bounds and whether it takes the space after it."""
    keys = np.empty(len(codes), np.uint64)
    bounds = np.empty((len(codes), 2), np.int64)
    spaced = np.empty(len(codes), np.bool_)
    i = 0
    n = 0
    end = len(codes)
    while i < end:
        blank = _is_space(codes[i])
        j = _break_end(codes, i, end)
        if j == i:
            j = i + 1
            limit = end if blank else min(end, i + longest)
            while j < limit and _is_space(codes[j]) == blank and (codes[j] != 0x3C or _break_end(codes, j, end) == j):
                j += 1
        key = seed
        for k in range(i, j):
            key = (key + np.uint64(codes[k])) * np.uint64(0xD6E8FEB86659FD93)
            key ^= key >> np.uint64(32)
        keys[n] = key | np.uint64(1)
        bounds[n, 0] = i
        bounds[n, 1] = j
        spaced[n] = j < end and codes[j] == 0x20
        i = j + spaced[n]
        n = n + 1
    return keys[:n], bounds[:n], spaced[:n]


@compiled
def _number(wanted: np.ndarray, keys: np.ndarray, numbers: np.ndarray, known: int) -> tuple[np.ndarray, np.ndarray]:
    """Each piece's number in a hash table, where key 0 is a free slot, and which pieces got a new one."""
    found = np.empty(len(wanted), np.int64)
    new = np.empty(len(wanted), np.int64)
    count = 0
    mask = len(keys) - 1
    for i in range(len(wanted)):
        ahead = np.int64(wanted[min(i + 16, len(wanted) - 1)] >> np.uint64(32)) & mask
        prefetch(keys, ahead)
        prefetch(numbers, ahead)
        slot = np.int64(wanted[i] >> np.uint64(32)) & mask
        while keys[slot] != 0 and keys[slot] != wanted[i]:
            slot = (slot + 1) & mask
        if keys[slot] == 0:
            keys[slot] = wanted[i]
            numbers[slot] = known + count
            new[count] = i
            count += 1
        found[i] = numbers[slot]
    return found, new[:count]


@compiled
def _expand(numbers: np.ndarray, spaced: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    total = (ends[numbers + 1] - ends[numbers]).sum()
    places = np.empty(total, np.int64)
    spaces = np.zeros(total, np.bool_)
    n = 0
    for piece, number in enumerate(numbers):
        for place in range(ends[number], ends[number + 1]):
            places[n] = place
            n += 1
        spaces[n - 1] = spaced[piece]
    return places, spaces
