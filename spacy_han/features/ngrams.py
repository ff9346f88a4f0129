"""Tokens to hashed n-grams, weighted for a linear model.

An n-gram's weight in a document is (1 + log count) * scale, and a document's weights have unit length.
The scale favours n-grams that are rare (IDF) and that lean to some label (the naive-Bayes log ratio).
Each occurrence carries an equal share of its n-gram's weight, so explanations can follow it to its tokens.
"""

from typing import Any

import numpy as np
import scipy.sparse

from ..jit import compiled
from ..ragged import Ragged, Segments
from .characters import read_characters
from .lookup import Lookup, count_keys, scatter
from .tokens import CorpusStats, Tokens

_ABSENT = 0  # The key of an n-gram that would run past the end of its document. It hashes to 0.
_SMOOTHING = 4.0
_LENGTH_DISCOUNT = 0.7


def ngram_keys(tokens: Tokens, unit: str, size: int) -> tuple[np.ndarray, Ragged]:
    """[units, size] The keys of the n-grams that start at each word or character, and the units' tokens."""
    wanted = tokens.not_blank(tokens.documents)  # Line breaks must not part a phrase.
    if unit == "word":
        units, owners = tokens.lower, np.arange(len(tokens))
    else:
        units, owners, _ = read_characters(tokens)
    kept = wanted[owners]
    local = tokens.documents.to_local(owners[kept])
    return _hash(units[kept], local.segments.lengths, size), local


def weigh_ngrams(rows: np.ndarray, scales: np.ndarray, documents: Segments) -> np.ndarray:
    """[units, size] Each occurrence's share of its n-gram's weight in its document."""
    return _weigh(rows.ravel(), scales.take(rows.ravel()), documents.lengths * rows.shape[1]).reshape(rows.shape)


def choose_ngrams(corpus: CorpusStats, unit: str, size: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The keys of up to `most` n-grams, those in the most documents, and their scales."""
    present, documents, seen = [], [], 0
    for tokens in corpus.batches:
        keys, (_, units) = ngram_keys(tokens, unit, size)
        _, first = _repeats(keys.ravel().view(np.int64), units.lengths * size)
        first &= keys.ravel() != _ABSENT
        present.append(keys.ravel()[first])
        documents.append(np.repeat(units.owners.astype(np.int32), size)[first])
        seen += len(units)
    keys, frequencies = count_keys(present, least=2)
    if len(keys) < most:  # There is room for the words and pairs that one document alone has.
        keys, frequencies = count_keys(present)
        useful = (frequencies > 1) | (keys % 4 < 3)
        keys, frequencies = keys[useful], frequencies[useful]
    lengths = (keys % 4).astype(np.int64)
    chosen = np.argsort(-frequencies * 0.5**lengths, kind="stable")[:most]
    keys, frequencies, lengths = keys[chosen], frequencies[chosen], lengths[chosen]

    lookup = Lookup(keys, spare=1)
    rows = np.concatenate([lookup(batch).astype(np.int32) for batch in present])
    per_document = np.concatenate([np.bincount(batch) for batch in documents])
    presence = scipy.sparse.csr_array(
        (np.ones(len(rows), np.float32), rows, np.append(0, per_document.cumsum())), (seen, len(lookup))
    )
    rarity = 1 + np.log((1 + seen) / (1 + frequencies))
    log_ratio = _log_ratio((presence.T @ np.nan_to_num(corpus.targets))[1:])
    return keys, (rarity**0.75 * log_ratio**0.6 * _LENGTH_DISCOUNT**lengths).astype(np.float32)


def _log_ratio(counts: np.ndarray) -> np.ndarray:
    """The root mean square, over labels, of the log ratio of an n-gram's rate in and outside the label."""
    prior = (counts.sum(0) + 1) / (counts.sum() + counts.shape[1] + 1)
    inside = counts / prior + _SMOOTHING
    outside = (counts.sum(1, keepdims=True) - counts) / (1 - prior) + _SMOOTHING
    return 0.1 + np.sqrt(np.log(inside / outside) ** 2 @ prior)


@compiled
def _hash(units: Any, counts: Any, size: int) -> Any:
    """A key's two lowest bits hold the n-gram's length, up to 3."""
    keys = np.zeros((len(units), size), np.uint64)
    end = 0
    for count in counts:
        end += count
        for i in range(end - count, end):
            mixed = np.uint64(0)
            for n in range(min(size, end - i)):
                mixed = (mixed + units[i + n] + np.uint64(1)) * np.uint64(0xD6E8FEB86659FD93)
                mixed ^= mixed >> np.uint64(32)
                keys[i, n] = mixed << np.uint64(2) | np.uint64(min(n + 1, 3))
    return keys


@compiled
def _repeats(keys: Any, counts: Any) -> tuple[Any, Any]:
    """How often each key stands in its own document, and whether this is its first place there."""
    first_place, repeats = np.empty(len(keys), np.int64), np.zeros(len(keys), np.int32)
    start = 0
    for count in counts:
        mask = 63
        while mask < 2 * count:
            mask = 2 * mask + 1
        slots = np.full(mask + 1, -1, np.int32)
        for i in range(start, start + count):
            slot = scatter(keys[i]) & mask
            while slots[slot] >= 0 and keys[slots[slot]] != keys[i]:
                slot = (slot + 1) & mask
            if slots[slot] < 0:
                slots[slot] = i
            first_place[i] = slots[slot]
            repeats[slots[slot]] += 1
        start += count
    first = np.empty(len(keys), np.bool_)
    for i in range(len(keys)):
        repeats[i], first[i] = repeats[first_place[i]], first_place[i] == i
    return repeats, first


@compiled
def _weigh(rows: Any, values: Any, counts: Any) -> Any:
    """Turns `values` from the occurrences' scales into their shares of the weights."""
    repeats, _ = _repeats(rows, counts)
    start = 0
    for count in counts:
        squares = 1e-12
        for i in range(start, start + count):
            if repeats[i] > 1 and values[i]:
                values[i] *= (1 + np.log(repeats[i])) / repeats[i]
            squares += repeats[i] * values[i] * values[i]
        norm = np.sqrt(squares)
        for i in range(start, start + count):
            values[i] /= norm
        start += count
    return values
