"""Turns tokens into hashed n-grams, weighted for a linear model.

An n-gram's weight in a document is (1 + log count) * scale, and a document's weights have unit length.
The scale favours n-grams that are rare (IDF) and that lean to some label (the naive-Bayes log ratio).
Each occurrence carries an equal share of its n-gram's weight, so explanations can follow it to its tokens.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from .._util.hashing import Lookup, count_keys, distinct, scatter
from .._util.jit import compiled
from .._util.ragged import Ragged, Segments
from .characters import read_characters
from .tokens import Tokens

ABSENT = 0  # The key of an n-gram that would run past the end of its document. It hashes to 0.
_SMOOTHING = 4.0
_SHARES = np.append(0, (1 + np.log(np.arange(1, 4096))) / np.arange(1, 4096))  # (1 + log count) / count.
LONGEST_WORD = 30  # Subwords come from this many of a token's first characters.
# The hash of own tokens' n-grams is a polynomial, which fits a graph's signed 64 bits at every step.
HASH_FACTOR = 3_635_633
HASH_MASK = 2**41 - 1
_EVERY_TOKEN = np.zeros(0, bool)


class Weighting(NamedTuple):
    """The settings of an n-gram's scale: IDF ** idf_power * log ratio ** ratio_power * length_discount ** n."""

    idf_power: float
    ratio_power: float
    length_discount: float


def ngram_keys(tokens: Tokens, unit: str, size: int) -> tuple[np.ndarray, Ragged]:
    """Return the [units, size] keys of the n-grams that start at each unit, and each unit's token in its document.

    A unit is a "word", a "char", a "syllable", or a "subword", which makes no longer n-grams.
    """
    # Line breaks must not part a phrase. Own tokens have none.
    wanted = _EVERY_TOKEN if tokens.from_text else tokens.not_blank(tokens.documents)
    documents = tokens.documents.lengths
    if unit == "subword":
        # A word in lower case can be longer, and then counts whole.
        longest = LONGEST_WORD if tokens.from_text else 3 * LONGEST_WORD
        words = tokens.lower_case_words(LONGEST_WORD)
        keys, owners, counts = _subwords(*words, longest, wanted, documents, tokens.from_text)
    elif unit == "word":
        keys, owners, counts = _ngrams(tokens.lower, np.arange(len(tokens)), wanted, documents, size, tokens.from_text)
    else:
        units, owners, syllables = read_characters(tokens, pinyin=unit == "syllable")
        if unit == "syllable":  # A character with no reading stands for itself, under another key than its own.
            units = np.where(syllables > 0, syllables, ~units)
        keys, owners, counts = _ngrams(
            units, owners.astype(np.int64, copy=False), wanted, documents, size, tokens.from_text
        )
    return keys, Ragged(owners, Segments(counts))


def weigh_ngrams(rows: np.ndarray, scales: np.ndarray, documents: Segments, share: float) -> np.ndarray:
    """Return each occurrence's part of its n-gram's weight, as [units, size].

    A document's squared weights add up to `share`.
    """
    return _weigh(rows.astype(np.int32, copy=False), scales, documents.lengths, share)


class Counted:
    """The distinct n-grams of one unit in each document, and how often the document has them."""

    def __init__(self, batches: Sequence[Tokens], unit: str, size: int) -> None:
        self.keys = []
        self._counts = []
        self._distinct = []
        for tokens in batches:
            keys, (_, units) = ngram_keys(tokens, unit, size)
            repeats, first = _repeats(keys.ravel().view(np.int64), units.lengths * keys.shape[1])
            first &= keys.ravel() != ABSENT
            self.keys.append(keys.ravel()[first])
            self._counts.append(1 + np.log(repeats[first], dtype=np.float32))
            self._distinct.append(np.add.reduceat(first, units.starts * keys.shape[1], dtype=np.int64))

    def matrix(self, lookup: Lookup) -> scipy.sparse.csr_array:
        """Return a [documents, rows] matrix of 1 + log count."""
        rows = np.concatenate([lookup(keys).astype(np.int32) for keys in self.keys])
        ends = np.append(0, np.concatenate(self._distinct).cumsum()).astype(np.int32)
        return scipy.sparse.csr_array((np.concatenate(self._counts), rows, ends), (len(ends) - 1, len(lookup)))


def choose_ngrams(counted: Sequence[Counted], most: int) -> np.ndarray:
    """Return the keys of up to `most` n-grams: those in the most documents, with a discount for longer ones."""
    present = [keys for unit_counts in counted for keys in unit_counts.keys]
    keys, frequencies = count_keys(present, least=2)
    if len(keys) < most:  # There is room for the words and pairs that one document alone has.
        keys, frequencies = count_keys(present)
        # A key % 4 is the n-gram's length, where 3 stands for 3 or more, and 0 for a subword.
        useful = (frequencies > 1) | (keys % 4 < 3)
        keys = keys[useful]
        frequencies = frequencies[useful]
    return keys[np.argsort(-frequencies * 0.5 ** np.maximum(1, keys % 4), kind="stable")[:most]]


def ngram_scales(
    keys: np.ndarray,
    matrices: Sequence[scipy.sparse.csr_array],
    targets: np.ndarray,
    weighting: Weighting,
    copies: np.ndarray | None = None,
) -> np.ndarray:
    """Return each n-gram's scale, as [1 + keys].

    The scale is 0 in row 0, which is for unknown n-grams, and for an n-gram that these documents lack. `copies` is how
    many documents each one counts as, and a key % 4 is its n-gram's length, up to 3.
    """
    # Column 0 counts all the documents that have an n-gram, and each later column counts those of one label.
    columns = np.column_stack([np.ones(len(targets), np.float32), np.nan_to_num(targets)])
    if copies is not None:
        columns = columns * copies[:, None]
    presences = (
        scipy.sparse.csr_array((np.ones_like(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
        for matrix in matrices
    )
    counts: Any = sum(presence.T @ columns for presence in presences)[1:]  # type: ignore[index]
    rarity = 1 + np.log((1 + columns[:, 0].sum()) / (1 + counts[:, 0]))
    scales = rarity**weighting.idf_power * _log_ratio(counts[:, 1:]) ** weighting.ratio_power * (counts[:, 0] > 0)
    return np.append(0, scales * weighting.length_discount ** (keys % 4).astype(np.int64)).astype(np.float32)


def unit_vectors(
    matrices: Sequence[scipy.sparse.csr_array], shares: Iterable[float], scales: np.ndarray
) -> scipy.sparse.csr_array:
    """Return the weights [documents, rows], at length 1 for each document.

    There is one matrix for each kind of unit, such as words or subwords, which has its share of the squared length.
    """
    parts = []
    for matrix, share in zip(matrices, shares):
        part = scipy.sparse.csr_array(
            (matrix.data * scales[matrix.indices], matrix.indices, matrix.indptr), matrix.shape
        )
        squares = scipy.sparse.csr_array((part.data**2, part.indices, part.indptr), part.shape) @ np.ones_like(scales)
        part.data /= np.repeat(np.sqrt((squares + 1e-12) / share), np.diff(part.indptr))
        parts.append(part)
    return sum(parts[1:], parts[0])


def tfidf(batches: Sequence[Tokens], most: int) -> scipy.sparse.csr_array:
    """Return each document's TF-IDF vector at unit length, over up to `most` words and pairs of words."""
    counted = Counted(batches, "word", 2)
    keys = choose_ngrams([counted], most)
    matrix = counted.matrix(Lookup(keys, spare=1))
    scales = ngram_scales(keys, [matrix], np.ones((matrix.shape[0], 1)), Weighting(1, 0, 1))
    vectors = unit_vectors([matrix], [1], scales)
    vectors.sum_duplicates()  # Every unknown n-gram is an entry of one column, and a product would pair them all.
    return vectors


def _log_ratio(counts: np.ndarray) -> np.ndarray:
    """Return 0.1 + the root mean square, over labels, of the log ratio of an n-gram's rate in and outside the label."""
    prior = (counts.sum(0) + 1) / (counts.sum() + counts.shape[1] + 1)
    inside = counts / prior + _SMOOTHING
    outside = (counts.sum(1, keepdims=True) - counts) / (1 - prior) + _SMOOTHING
    return 0.1 + np.sqrt(np.log(inside / outside) ** 2 @ prior)


@compiled
def _mix(mixed: Any, unit: Any, polynomial: bool) -> Any:
    """Return the hash of an n-gram, from its last unit and the hash of the units before that."""
    if polynomial:
        return (mixed * np.uint64(HASH_FACTOR) + np.uint64(unit) + np.uint64(1)) & np.uint64(HASH_MASK)
    mixed = (mixed + np.uint64(unit) + np.uint64(1)) * np.uint64(0xD6E8FEB86659FD93)
    return mixed ^ mixed >> np.uint64(32)


@compiled
def _ngrams(
    units: np.ndarray, tokens: np.ndarray, wanted: np.ndarray, documents: np.ndarray, size: int, polynomial: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the n-grams' keys, each unit's token, and each document's number of units.

    `units` has a number for each word, character or syllable, and `tokens` the token that each is in. `wanted` marks
    the tokens to read, or is empty for all. `documents` has each document's number of tokens.
    A key's two lowest bits hold the n-gram's length, up to 3.
    """
    kept = np.empty(len(units), np.uint64)
    owners = np.empty(len(units), np.int32)
    keys = np.zeros((len(units), size), np.uint64)
    counts = np.empty(len(documents), np.int64)
    read = 0
    end = 0
    first_token = 0
    for document in range(len(documents)):
        start = end
        while read < len(units) and tokens[read] < first_token + documents[document]:
            if not len(wanted) or wanted[tokens[read]]:
                kept[end] = units[read]
                owners[end] = tokens[read] - first_token
                end += 1
            read += 1
        for i in range(start, end):
            mixed = np.uint64(0)
            for n in range(min(size, end - i)):
                mixed = _mix(mixed, kept[i + n], polynomial)
                keys[i, n] = mixed << np.uint64(2) | np.uint64(min(n + 1, 3))
        counts[document] = end - start
        first_token += documents[document]
    return keys[:end], owners[:end], counts


@compiled
def _subwords(
    codes: np.ndarray, bounds: np.ndarray, longest: int, wanted: np.ndarray, documents: np.ndarray, polynomial: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return what `_ngrams` does, for every run of 3 to 5 characters in a word that has a space at each end.

    "cat" gives " ca", " cat", " cat ", "cat", "cat " and "at ". The two bits of a key that hold a length are 0.
    """
    room = 3 * np.minimum(bounds[:, 1] - bounds[:, 0], longest).sum()
    keys = np.empty((room, 1), np.uint64)
    owners = np.empty(room, np.int32)
    counts = np.empty(len(documents), np.int64)
    end = 0
    first_token = 0
    for document in range(len(documents)):
        start = end
        for token in range(first_token, first_token + documents[document]):
            length = min(bounds[token, 1] - bounds[token, 0], longest) if not len(wanted) or wanted[token] else 0
            for i in range(-1, length - 1):
                mixed = np.uint64(0)
                for j in range(i, min(i + 5, length + 1)):
                    mixed = _mix(mixed, codes[bounds[token, 0] + j] if 0 <= j < length else 0x20, polynomial)
                    if j >= i + 2:
                        keys[end, 0] = mixed << np.uint64(2)
                        owners[end] = token - first_token
                        end += 1
        counts[document] = end - start
        first_token += documents[document]
    return keys[:end], owners[:end], counts


@compiled
def _repeats(keys: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how often each key stands in its own document, and whether this is its first place there."""
    repeats = np.empty(len(keys), np.int32)
    first = np.empty(len(keys), np.bool_)
    start = 0
    for count in counts:
        distinct_keys, indexes = distinct(keys[start : start + count])
        tally = np.zeros(len(distinct_keys), np.int32)
        for i in range(count):
            first[start + i] = tally[indexes[i]] == 0
            tally[indexes[i]] += 1
        for i in range(count):
            repeats[start + i] = tally[indexes[i]]
        start += count
    return repeats, first


@compiled
def _weigh(table: np.ndarray, scales: np.ndarray, units: np.ndarray, share: float) -> np.ndarray:
    """Compute `weigh_ngrams` for a `table` of rows [units, size]. `units` has each document's number of units."""
    rows = table.reshape(-1).view(np.uint32)
    values = np.empty(len(rows), np.float32)
    for i in range(len(rows)):  # A loop with no branches lets the cache misses overlap.
        values[i] = scales[rows[i]]
    start = 0
    for count in units * table.shape[1]:
        tallies = _tallies(rows[start : start + count])
        shares = values[start : start + count]
        squares = 1e-12
        for i in range(count):
            tally = tallies[i]
            shares[i] *= _SHARES[tally] if tally < len(_SHARES) else (1 + np.log(tally)) / tally
            squares += tally * shares[i] * shares[i]
        shares *= np.float32(np.sqrt(share / squares))
        start += count
    return values.reshape(table.shape)


@compiled
def _tallies(rows: np.ndarray) -> np.ndarray:
    """Return how often each entry's value occurs in `rows`, with no branches to mispredict.

    The last row to fall in a slot of a small hash table is counted there. The few others wait for another round.
    """
    mask = 63
    while mask < 4 * len(rows):
        mask = 2 * mask + 1
    owners = np.empty(mask + 1, np.uint32)
    counts = np.empty(mask + 1, np.uint32)
    slots = np.empty(len(rows), np.uint32)
    tallies = np.empty(len(rows), np.uint32)
    waiting = np.arange(len(rows)).astype(np.uint32)
    count = len(rows)
    while count:
        for i in range(count):
            slots[i] = slot = np.uint32(scatter(rows[waiting[i]] ^ count) & mask)
            owners[slot] = rows[waiting[i]]
            counts[slot] = 0
        for i in range(count):
            counts[slots[i]] += owners[slots[i]] == rows[waiting[i]]
        still = np.uint64(0)
        for i in range(count):
            place = waiting[i]
            tallies[place] = counts[slots[i]]
            waiting[still] = place
            still += np.uint64(owners[slots[i]] != rows[place])
        count = int(np.int64(still))
    return tallies
