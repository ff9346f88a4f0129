"""Finds texts that are nearly the same, in time and memory that grow with their number.

Two texts are near-copies if their weighted Jaccard similarity, over words and pairs of words, is at least 0.6.
A rare feature weighs more, by IDF squared, so "RE:" hardly counts even in a short text. The MinHash libraries
weigh only dense vectors. Here each feature draws an exponential time for each hash, at the rate of its weight, and
a signature keeps the earliest (Moulton and Jiang 2018). Texts that share a band of their signatures are compared.

The slots of a template hold rare words, so its mails differ by that measure. They are near-copies too if their plain
Jaccard similarity is at least 0.75, and they have one label. With several, what they share is just a footer.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache
from hashlib import blake2b

import numpy as np
import scipy
from spacy.util import minibatch

from .._util.hashing import distinct, scatter
from .._util.jit import compiled
from .ngrams import ngram_keys
from .own_tokens import OwnTokens
from .tokens import Tokens

_BAND_WIDTH = 3
_HASHES = 96
_PLAIN_HASHES = 30
_BUCKETS = 1 << 22
_PLAIN_SIMILARITY = 0.75
_ONE_LABEL_SHARE = 0.9
# Links can chain a large part of a corpus together. Within such a chain, a link needs the next higher similarity.
_SIMILARITIES = (0.6, 0.75, 0.9, 1.0)
_LARGEST_SHARE = 0.02
_SMALL_GROUP = 10
_LEAST_COHESION = 0.45  # The mean similarity of any two texts of a large group that is no chain.

RowLabels = Sequence[Hashable] | None


def near_copy_texts(texts: Callable[[], Iterable[str]], labels: RowLabels = None) -> np.ndarray:
    def batches() -> Iterator[Tokens]:
        return (OwnTokens.of_texts([text or " " for text in batch]) for batch in minibatch(texts(), 256))

    return near_copies(batches, labels)


def near_copies(batches: Callable[[], Iterable[Tokens]], labels: RowLabels = None) -> np.ndarray:
    """Return, for each document, the index of the first document of its group. `batches` is read twice."""
    weighted, plain = _signatures(batches)
    left, right, similarity = _similar_pairs(weighted)
    kept = np.ones(len(left), bool)
    # In a chain, A is like B and B is like C, but A is unlike C. Each round drops the weakest links of every chain.
    is_chained = np.ones(len(weighted), bool)
    for least in _SIMILARITIES:
        kept &= (similarity >= least) | ~is_chained[left]
        is_chained = _are_chained(_components(left[kept], right[kept], len(weighted)), weighted)
    links = [left[kept], right[kept]]
    if labels is not None:
        links = [np.append(*pair) for pair in zip(links, _template_links(plain, labels))]
    return _components(links[0], links[1], len(weighted))


def _signatures(batches: Callable[[], Iterable[Tokens]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the MinHash signatures [documents, hashes] with weights, and those without."""
    frequencies = np.zeros(_BUCKETS, np.float32)
    total = 0
    for tokens in batches():
        _count(*_features(tokens), frequencies)
        total += len(tokens.documents)
    # A feature's span is 1 / its weight. It scales the feature's times, so a rare one tends to come earliest.
    # A small corpus says little about which words are common, and the 100 makes its weights more even.
    spans = 1 / np.log((total + 100) / np.maximum(frequencies, 1)) ** 2
    times = (_earliest(*_features(tokens), spans, _exponentials()) for tokens in batches())
    # Times are only compared for equality, so the low 16 bits of each are enough.
    both = np.concatenate([batch_times.view(np.uint32).astype(np.uint16) for batch_times in times])
    return both[:, :_HASHES], both[:, _HASHES:]


def _components(left: np.ndarray, right: np.ndarray, total: int) -> np.ndarray:
    """Return, for each document, the first document that the links from `left` to `right` connect it with."""
    graph = scipy.sparse.coo_array((np.ones(len(left), bool), (left, right)), (total, total))
    _, components = scipy.sparse.csgraph.connected_components(graph, directed=False)
    _, firsts, groups = np.unique(components, return_index=True, return_inverse=True)
    return firsts[groups]


def _are_chained(groups: np.ndarray, signatures: np.ndarray) -> np.ndarray:
    """Return a mask of the documents in a large group whose texts are not all alike, or that holds nearly all texts."""
    sizes = np.bincount(groups)
    is_chained = np.zeros(len(groups), bool)
    for group in np.flatnonzero(sizes > max(_SMALL_GROUP, _LARGEST_SHARE * len(groups))):
        members = signatures[groups == group]
        members = members[np.lexsort(members.T)]  # So that the order of the file does not matter.
        cohesion = (members == np.random.default_rng(0).permutation(members)).mean()
        is_chained[groups == group] = cohesion < _LEAST_COHESION or sizes[group] > 0.9 * len(groups)
    return is_chained


def _template_links(plain: np.ndarray, labels: Sequence[Hashable]) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of documents that fill in one template, whose group has nearly always the same label.

    `plain` has the signatures without weights, by which long mails that differ only in a name or a number are alike.
    """
    left, right, similarity = _similar_pairs(plain)
    left, right = (side[similarity >= _PLAIN_SIMILARITY] for side in (left, right))
    groups = _components(left, right, len(plain))
    commonest = np.zeros(len(groups))
    for (group, _), count in Counter(zip(groups.tolist(), labels)).items():
        commonest[group] = max(commonest[group], count)
    is_template = (commonest[groups] >= _ONE_LABEL_SHARE * np.bincount(groups)[groups]) & ~_are_chained(groups, plain)
    return left[is_template[left]], right[is_template[left]]


def _features(tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
    """Return two keys for each token, its word's and its pair's, and where each document's keys end. 0 is no pair."""
    keys, (_, documents) = ngram_keys(tokens, "word", 2)
    return keys.ravel(), 2 * documents.ends


@cache
def _exponentials() -> np.ndarray:
    """Return a fixed pool of exponential draws. Each feature's draws are a stretch of it."""
    return np.random.default_rng(0).standard_exponential((1 << 20) + _HASHES + _PLAIN_HASHES, dtype=np.float32)


def _similar_pairs(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the left and right documents of the candidate pairs, and each pair's estimated similarity.

    Only neighbours within a band's bucket are paired, in an order that does not depend on the file's.
    """
    by_signature = np.lexsort(signatures.T[::-1])
    pair_codes = []
    for band in np.split(signatures, signatures.shape[1] // _BAND_WIDTH, axis=1):
        # A band is three 16-bit hashes, packed here into one number. Documents with the same number share a bucket.
        keys = (band.astype(np.int64) @ (1 << 16 * np.arange(_BAND_WIDTH)))[by_signature]
        order = np.argsort(keys, kind="stable")
        places = np.flatnonzero(np.diff(keys[order]) == 0)
        rows = by_signature[order]
        pair_codes.append(rows[places] * len(signatures) + rows[places + 1])
    left, right = np.divmod(np.unique(np.concatenate(pair_codes)), len(signatures))
    parts = zip(*(np.array_split(side, len(side) // 50_000 + 1) for side in (left, right)))
    return left, right, np.concatenate([(signatures[lefts] == signatures[rights]).mean(1) for lefts, rights in parts])


@compiled
def _count(keys: np.ndarray, ends: np.ndarray, frequencies: np.ndarray) -> None:
    for i in range(len(ends)):
        for key in distinct(keys[ends[i - 1] if i else 0 : ends[i]])[0]:
            frequencies[scatter(key) % _BUCKETS] += 1


@compiled
def _earliest(keys: np.ndarray, ends: np.ndarray, spans: np.ndarray, exponentials: np.ndarray) -> np.ndarray:
    """Return [documents, hashes]: the earliest time that any feature draws. Only the first `_HASHES` are weighted."""
    times = np.full((len(ends), _HASHES + _PLAIN_HASHES), np.inf, np.float32)
    for i in range(len(ends)):
        earliest = times[i]
        for key in keys[ends[i - 1] if i else 0 : ends[i]]:
            if key:
                span = spans[scatter(key) % _BUCKETS]
                draws = exponentials[scatter(key) >> 11 :]
                for j in range(_HASHES):
                    earliest[j] = min(earliest[j], span * draws[j])
                for j in range(_HASHES, _HASHES + _PLAIN_HASHES):
                    earliest[j] = min(earliest[j], draws[j])
    return times


def fingerprint(text: str) -> bytes:
    """Return a digest that is equal for texts that differ only in case or spacing."""
    return blake2b("".join(text.casefold().split()).encode(), digest_size=10).digest()
