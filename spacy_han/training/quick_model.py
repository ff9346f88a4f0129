"""A linear model that takes a second, for trying out what a column or a weighting would do to the real one."""

from functools import cached_property

import numpy as np

from ..text.ngrams import tfidf
from ..text.own_tokens import OwnTokens
from .corpus import Corpus

_PENALTY = 0.3
_CHARACTERS_READ = 3000
_MOST_NGRAMS = 50_000


class QuickModel:
    """Kernel ridge regression on the TF-IDF of a sample of rows."""

    def __init__(self, corpus: Corpus, most_rows: int) -> None:
        self.corpus = corpus
        self.rows = np.random.default_rng(0).permutation(len(corpus.items))[:most_rows]
        self.items = [corpus.items[i] for i in self.rows]

    @cached_property
    def truths(self) -> np.ndarray:
        return np.array([[label in item.true for label in self.corpus.labels] for item in self.items], float)

    @cached_property
    def _kernel(self) -> np.ndarray:
        texts = [self.corpus.load(item).text[:_CHARACTERS_READ] for item in self.items]
        vectors = tfidf([OwnTokens.of_texts(texts)], _MOST_NGRAMS)
        return (vectors @ vectors.T).toarray() + 1  # The 1 gives the fit an intercept.

    @cached_property
    def _even_inverse(self) -> np.ndarray:
        return self._inverse(np.ones(len(self.items)))

    def _inverse(self, weights: np.ndarray) -> np.ndarray:
        return np.linalg.inv(self._kernel + np.diag(_PENALTY / weights))

    def held_out(self, groups: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Return each row's scores from a fit without its group. One inverse gives them for every group."""
        inverse = self._even_inverse if weights is None else self._inverse(weights)
        coefficients = inverse @ self.truths
        # A group's held-out residuals solve its block of the inverse against its coefficients.
        # For a group of one row, that is a division.
        residuals = coefficients / inverse.diagonal()[:, None]
        values, counts = np.unique(groups, return_counts=True)
        for group in values[counts > 1]:
            rows = np.flatnonzero(groups == group)
            residuals[rows] = np.linalg.solve(inverse[np.ix_(rows, rows)], coefficients[rows])
        return self.truths - residuals

    def accuracy(self, scores: np.ndarray) -> float:
        return float(self.truths[np.arange(len(scores)), scores.argmax(1)].mean())
