"""Logistic regression on sparse features, with a penalty that cross-validation chooses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

_PENALTIES = 16.0, 4.0, 1.0, 0.25
_MOST_STEPS = 80
_CHANCE_OF_NOISE = 0.02


class LinearModel(NamedTuple):
    """A linear model with no bias: logits = (features - means) @ weights.

    The logits are evidence alone, since each other branch has the base rates.
    """

    weights: np.ndarray
    means: np.ndarray

    def __call__(self, features: scipy.sparse.csr_array) -> np.ndarray:
        return features @ self.weights - self.means @ self.weights


class Problem(NamedTuple):
    """The data of one logistic regression, in which each row counts as many times as its `copies`."""

    features: scipy.sparse.csr_array
    targets: np.ndarray
    """[rows, labels] Each row's targets, with NaN where a label is unknown."""
    copies: np.ndarray
    exclusive: bool
    start: np.ndarray
    """[features, labels] The starting weights, toward which the penalty pulls."""
    blocks: Sequence[tuple[slice, bool]]
    """The features of each column, and whether all but its first are ramps."""

    def rows(self, chosen: np.ndarray) -> Problem:
        return self._replace(features=self.features[chosen], targets=self.targets[chosen], copies=self.copies[chosen])

    def solve(self, folds: Sequence[np.ndarray]) -> tuple[LinearModel, np.ndarray]:
        """Return the model fitted on all rows, and each row's logits from the fold that left it out.

        Weaker and weaker penalties are tried until the held-out loss rises.
        """
        folds = [fold for fold in folds if not fold.all()]
        rests = [self.rows(~fold) for fold in folds]
        solutions: list[np.ndarray | None] = [None] * len(folds)
        best = np.inf, _PENALTIES[0], np.zeros_like(self.targets)  # The held-out loss, the penalty and the logits.
        for penalty in _PENALTIES:
            logits = np.zeros_like(self.targets)
            loss = 0.0
            for i, (fold, rest) in enumerate(zip(folds, rests)):
                linear, bias, solutions[i] = rest._fit(penalty, solutions[i])
                logits[fold] = linear(self.features[fold])
                loss += self.rows(fold)._loss(logits[fold] + bias)[0]
            if loss >= best[0]:
                break
            best = loss, penalty, logits
        return self._fit(best[1], None)[0], best[2]

    def _loss(self, logits: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss, and its gradient with respect to the logits."""
        weights = ~np.isnan(self.targets) * self.copies[:, None]
        targets = np.nan_to_num(self.targets)
        if self.exclusive:
            logs = scipy.special.log_softmax(logits, axis=1)
            return float(-(weights * targets * logs).sum()), weights * (np.exp(logs) - targets)
        loss = (weights * (np.logaddexp(0, logits) - targets * logits)).sum()
        return float(loss), weights * (scipy.special.expit(logits) - targets)

    def _fit(self, penalty: float, guess: np.ndarray | None) -> tuple[LinearModel, np.ndarray, np.ndarray]:
        """Return the fitted model, its bias, and the solver's solution, which a later fit can take as its `guess`."""
        used = np.flatnonzero(self._informative_features())
        means = self.copies @ self.features / self.copies.sum()
        features = self.features[:, used]
        start_logits = LinearModel(self.start, means)(self.features)
        rates = (self.copies @ np.nan_to_num(self.targets) + 0.5) / (self.copies.sum() + 1)
        # Each step is scaled by the curvature, so that rare and common values are found as fast.
        scales = (np.append(self.copies @ features.power(2), self.copies.sum()) / 8 + penalty)[:, None] ** -0.5
        base = np.log(rates if self.exclusive else rates / (1 - rates))

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            """Return the penalised loss and its gradient, for changes to the starting weights and to the base rates."""
            changes = flat.reshape(len(scales), -1) * scales
            weight_changes, bias_changes = changes[:-1], changes[-1]
            added_logits = LinearModel(weight_changes, means[used])(features)
            loss, errors = self._loss(start_logits + added_logits + base + bias_changes)
            weight_gradient = features.T @ errors - np.outer(means[used], errors.sum(0)) + penalty * weight_changes
            gradient = np.vstack([weight_gradient, errors.sum(0)]) * scales
            return loss + penalty / 2 * (weight_changes**2).sum(), gradient.ravel()

        initial = np.zeros(scales.size * len(base)) if guess is None else (guess / scales).ravel()
        options = {"maxiter": _MOST_STEPS, "ftol": 1e-5}
        solution = scipy.optimize.minimize(objective, initial, jac=True, method="L-BFGS-B", options=options).x
        changes = solution.reshape(len(scales), -1) * scales
        weights = self.start.copy()
        weights[used] += changes[:-1]
        return LinearModel(weights, means), base + changes[-1], changes

    def _informative_features(self) -> np.ndarray:
        """Return a mask of the features of those columns whose link to the labels passes a chi-squared test.

        The other columns would only blur the logits.
        """
        # Kish's scale, so that a heavy row is no more evidence than one row.
        weights = self.copies * self.copies.sum() / (self.copies**2).sum()
        counts = weights[:, None] * np.column_stack([np.ones(len(weights)), np.nan_to_num(self.targets)])
        totals = counts.sum(0)
        rates = totals[1:] / totals[0]
        # [features, 1 + labels] The weight of the rows with each feature: in all, and then with each label.
        table = self.features.T @ counts
        kept = np.zeros(len(table), bool)
        for block, has_ramps in self.blocks:
            bins = table[block]
            if has_ramps:
                # The first feature marks a missing number. Each other is a ramp, which rises from 0 to 1 over one range
                # of the numbers, so the differences of neighbouring ramps are soft bins.
                given = totals - bins[0]
                bins = np.vstack([bins[0], -np.diff(np.vstack([given, bins[1:], 0 * given]), axis=0)])
            bins = bins[bins[:, 0] > 1e-6]
            expected = np.outer(bins[:, 0], rates)
            squares = (bins[:, 1:] - expected) ** 2 / (expected * (1 if self.exclusive else 1 - rates) + 1e-9)
            freedom = max(1, (len(bins) - 1) * (int((rates > 0).sum()) - self.exclusive))
            kept[block] = scipy.special.chdtrc(freedom, squares.sum()) < _CHANCE_OF_NOISE
        return kept
