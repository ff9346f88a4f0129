"""word2vec's skip-gram with negative sampling (Mikolov et al. 2013).

The words of one window share their negative samples (Ji et al. 2016). Those rows then stay in cache, which makes
it several times faster than drawing new ones for each pair.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

from .._util.jit import compiled
from .kernels.simd import LANES, fma, load, repeat, sigmoid, splat, store, total

BOUNDARY = -1
"""The id that stands between documents. No window crosses it."""
_FIRST_RATE, _LAST_RATE = 0.025, 0.0001
_NEGATIVES = 5
_NOISE_TABLE = 1 << 22


class SkipGram:
    def __init__(self, counts: np.ndarray, width: int, *, window: int, thinning: float, seed: int) -> None:
        """Start random vectors for words with these `counts`. A word above a share of `thinning` is often skipped."""
        self.window = window
        self.rng = np.random.default_rng(seed)
        self.vectors = self.rng.uniform(-1 / width, 1 / width, (len(counts), width)).astype(np.float32)
        self._outputs = np.zeros_like(self.vectors)
        ratios = counts / (thinning * counts.sum())
        # Each word's chance of not being skipped. `BOUNDARY` is -1, so it reads the 1 at the end.
        self._kept = np.append((np.sqrt(ratios) + 1) / ratios, 1)
        # Negative samples are drawn from a table in which each word fills a share in proportion to count ** 0.75.
        masses = (counts**0.75).cumsum()
        self._noise = np.searchsorted(masses, np.linspace(0, masses[-1], _NOISE_TABLE, endpoint=False)).astype(np.int32)

    def learn(self, words: np.ndarray, start: float, end: float, workers: int) -> None:
        """Train on these words, which are the share `start` to `end` of the whole training.

        The learning rate falls over the whole training.
        """
        words = words[self.rng.random(len(words)) < self._kept[words]]
        rates = (_FIRST_RATE + (_LAST_RATE - _FIRST_RATE) * np.linspace(start, end, len(words))).astype(np.float32)
        windows = self.rng.integers(1, self.window + 1, len(words))
        targets = np.column_stack([words, self._noise[self.rng.integers(_NOISE_TABLE, size=(len(words), _NEGATIVES))]])
        parts = (np.array_split(array, workers) for array in (targets, windows, rates))
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(lambda *worker_arrays: _learn(self.vectors, self._outputs, *worker_arrays), *parts))


class GensimSkipGram:
    """A trainer with `SkipGram`'s interface and settings, which runs gensim's `Word2Vec`."""

    def __init__(self, counts: np.ndarray, width: int, *, window: int, thinning: float, seed: int) -> None:
        from gensim.models import Word2Vec

        self._words = np.array(list(map(str, range(len(counts)))), dtype=object)
        settings = {"window": window, "sample": thinning, "negative": _NEGATIVES, "seed": seed}
        self._model = Word2Vec(vector_size=width, sg=1, min_count=1, sorted_vocab=0, **settings)
        self._model.build_vocab_from_freq(dict(zip(self._words, counts.tolist())))

    @property
    def vectors(self) -> np.ndarray:
        return self._model.wv[self._words]

    def learn(self, words: np.ndarray, start: float, end: float, workers: int) -> None:
        from gensim.models.word2vec import MAX_WORDS_IN_BATCH, logger

        # gensim would drop the end of a longer document.
        cuts = np.union1d(np.flatnonzero(words == BOUNDARY), np.arange(0, len(words), MAX_WORDS_IN_BATCH))
        texts = [self._words[part[part != BOUNDARY]].tolist() for part in np.split(words, cuts)]
        first, last = (_FIRST_RATE + (_LAST_RATE - _FIRST_RATE) * share for share in (start, end))
        self._model.workers, level = workers, logger.level
        logger.setLevel("ERROR")  # gensim warns of every call that sets its own learning rate.
        try:
            self._model.train(texts, total_examples=len(texts), epochs=1, start_alpha=first, end_alpha=last)
        finally:
            logger.setLevel(level)


@compiled
def _learn(vectors: np.ndarray, outputs: Any, targets: np.ndarray, windows: np.ndarray, rates: np.ndarray) -> None:
    """Update the vectors from each word's window. `targets` [words, 6] has each word, then its negative samples."""
    width = vectors.shape[1]
    words = targets[:, 0]
    # In these three, lane 0 is for the word itself, and lanes 1 to 5 are for its negative samples.
    errors = np.zeros(LANES, np.float32)
    truths = np.zeros(LANES, np.float32)
    steps = np.zeros(LANES, np.float32)
    truths[0] = 1
    for i in range(len(words)):
        if words[i] == BOUNDARY:
            continue
        for k in range(1 + _NEGATIVES):
            # A negative sample that happens to be the word itself takes no step.
            steps[k] = rates[i] if k == 0 or targets[i, k] != words[i] else 0
        ids = targets[i]
        rows = ids[0] * width, ids[1] * width, ids[2] * width, ids[3] * width, ids[4] * width, ids[5] * width
        for direction in -1, 1:
            for distance in range(1, windows[i] + 1):
                j = i + direction * distance
                if not 0 <= j < len(words) or words[j] == BOUNDARY:
                    break
                _dots(vectors, words[j] * width, outputs, rows, errors)
                missed = load(truths, 0, LANES) - sigmoid(load(errors, 0, LANES))
                store(errors, 0, LANES, missed * load(steps, 0, LANES))
                _step(vectors, words[j] * width, outputs, rows, errors)


@numba.njit(forceinline=True)
def _dots(vectors: Any, offset: int, outputs: Any, rows: Any, dots: Any) -> None:
    """Write to `dots` the dot products of the vector at flat `offset` with the six `rows` of `outputs`."""
    width = vectors.shape[1]
    a = b = c = d = e = f = splat(0)
    for j in range(0, width, LANES):
        n = width - j
        x = load(vectors, offset + j, n)
        a = fma(x, load(outputs, rows[0] + j, n), a)
        b = fma(x, load(outputs, rows[1] + j, n), b)
        c = fma(x, load(outputs, rows[2] + j, n), c)
        d = fma(x, load(outputs, rows[3] + j, n), d)
        e = fma(x, load(outputs, rows[4] + j, n), e)
        f = fma(x, load(outputs, rows[5] + j, n), f)
    dots[0] = total(a)
    dots[1] = total(b)
    dots[2] = total(c)
    dots[3] = total(d)
    dots[4] = total(e)
    dots[5] = total(f)


@numba.njit(forceinline=True)
def _step(vectors: Any, offset: int, outputs: Any, rows: Any, errors: Any) -> None:
    """Move the vector at flat `offset` and the six `rows` of `outputs` along each other, by their `errors`."""
    width = vectors.shape[1]
    for j in range(0, width, LANES):
        n = width - j
        x = moved = load(vectors, offset + j, n)
        for k in range(1 + _NEGATIVES):
            error = repeat(errors, k)
            output = load(outputs, rows[k] + j, n)
            moved = fma(error, output, moved)
            store(outputs, rows[k] + j, n, fma(error, x, output))
        store(vectors, offset + j, n, moved)
