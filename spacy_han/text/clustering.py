"""Groups texts by likeness, so that a choice can cover their kinds."""

import heapq
from collections.abc import Sequence

import numpy as np
from spacy.util import minibatch

from .ngrams import tfidf
from .own_tokens import OwnTokens

_PROJECTED_WIDTH = 256
_ROUNDS = 6


def word_vectors(texts: Sequence[str]) -> np.ndarray:
    """Return a vector for each text: a random projection of its TF-IDF."""
    vectors = tfidf([OwnTokens.of_texts(batch) for batch in minibatch(texts, 1000)], 50_000)
    return vectors @ np.random.default_rng(0).standard_normal((vectors.shape[1], _PROJECTED_WIDTH), dtype=np.float32)


def clusters(vectors: np.ndarray, count: int) -> list[np.ndarray]:
    """Return each cluster's ascending indexes, by bisecting k-means: the widest is split in two, again and again."""
    rng = np.random.default_rng(0)

    def entry(rows: np.ndarray) -> tuple[float, int, int, np.ndarray]:
        """Return a cluster's entry in the heap, where the greatest sum of squared distances to the mean comes first."""
        return -float(vectors[rows].var(0).sum()) * len(rows), -len(rows), int(rows[0]), rows

    heap = [entry(np.arange(len(vectors)))]
    while len(heap) < min(count, len(vectors)):
        rows = heapq.heappop(heap)[-1]
        centred = vectors[rows] - vectors[rows].mean(0)
        direction = rng.standard_normal(len(rows), dtype=np.float32) @ centred
        for _ in range(_ROUNDS):  # Toward the first principal component.
            direction = centred @ direction @ centred
            direction /= np.abs(direction).max() + 1e-20
        side = centred @ direction > 0
        # These are rounds of k-means with two centres. They need rows on both sides, which equal rows do not give.
        for _ in range(_ROUNDS if 0 < side.sum() < len(rows) else 0):
            first = centred[side].mean(0)
            second = centred[~side].mean(0)
            moved = (centred - (first + second) / 2) @ (first - second) > 0
            side = moved if 0 < moved.sum() < len(rows) else side
        if side.all() or not side.any():
            side = np.arange(len(rows)) < len(rows) // 2
        for half in rows[side], rows[~side]:
            heapq.heappush(heap, entry(half))
    return [rows for *_, rows in heap]
