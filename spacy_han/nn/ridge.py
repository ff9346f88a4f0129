"""Kernel ridge regression on a subset of centres (Nyström), with exact held-out scores for those centres.

With every row a centre, this is A = (K + penalty I)^-1 Y. In the features F that whiten the kernel, the hat
matrix is H = F (F'F + penalty I)^-1 F', and a group g left out of the fit would have the residuals
(I - H_gg)^-1 (Y_g - fitted_g).
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

_ROWS_AT_ONCE = 4096
_IMPUTATION_ROUNDS = 8
# Near-copies add directions this small. They would need huge coefficients, which magnify rounding errors.
_SMALLEST_EIGENVALUE = 1e-3


def kernel(vectors: Tensor, centres: Tensor) -> Tensor:
    """Return the Gaussian kernel of unit vectors with the centres, plus 1, which gives each label a bias."""
    return ((vectors @ centres.T).double() - 1).exp() + 1


class KernelRidge:
    """A kernel ridge regression whose centres are the first `centres` of `vectors`. A target of NaN is unknown.

    A row that counts as several `copies` has its features and its target multiplied by their square root.
    """

    def __init__(self, vectors: Tensor, centres: int, targets: Tensor, copies: Tensor | None = None) -> None:
        self.vectors = vectors
        self.roots = (vectors.new_ones(len(vectors)) if copies is None else copies).double().sqrt()[:, None]
        self.centres = vectors[:centres].double()
        inner = kernel(self.centres, self.centres)
        values, basis = torch.linalg.eigh(inner)
        kept = values > _SMALLEST_EIGENVALUE
        self.spectrum = values[kept]
        self.projection = basis[:, kept] * values[kept].rsqrt()
        if len(vectors) > centres or (self.roots != 1).any():
            # Turn the features so that F'F is diagonal, as it already is otherwise.
            gram: Tensor = sum(features.T @ features for features in self._features())  # type: ignore[assignment]
            self.spectrum, turn = torch.linalg.eigh(gram)
            self.projection = self.projection @ turn
        self.features = inner @ self.projection * self.roots[: len(inner)]
        self.targets = targets.double() * self.roots
        unknown = targets.isnan()
        if unknown.any():  # Expectation-maximisation: an unknown target takes its fitted value, and so pulls nowhere.
            self.targets = torch.where(unknown, targets.nanmean(0).nan_to_num() * self.roots, self.targets)
            for _ in range(_IMPUTATION_ROUNDS):
                weights = self._moments() / (self.spectrum[:, None] + 0.3)
                self.targets = torch.where(unknown, torch.cat([f @ weights for f in self._features()]), self.targets)
        self.moments = self._moments()

    def _features(self) -> Iterator[Tensor]:
        parts = zip(self.vectors.split(_ROWS_AT_ONCE), self.roots.split(_ROWS_AT_ONCE))
        return (kernel(part.double(), self.centres) @ self.projection * roots for part, roots in parts)

    def _moments(self) -> Tensor:
        """Return F'Y, the features' products with the targets."""
        if len(self.vectors) == len(self.centres):
            return self.features.T @ self.targets
        pairs = zip(self._features(), self.targets.split(_ROWS_AT_ONCE))
        return sum(features.T @ targets for features, targets in pairs)  # type: ignore[return-value]

    def coefficients(self, penalty: float) -> Tensor:
        """Return the coefficients [centres, labels]. Scores are `kernel(vectors, centres) @ coefficients`."""
        return (self.projection @ (self.moments / (self.spectrum[:, None] + penalty))).float()

    def held_out(self, penalty: float, groups: np.ndarray) -> Tensor:
        """Return the first rows' scores [len(groups), labels], each from a fit without the rows of its group."""
        features = self.features[: len(groups)]
        roots = self.roots[: len(groups)]
        if len(groups) > len(self.centres):
            features = kernel(self.vectors[: len(groups)].double(), self.centres) @ self.projection * roots
        shrunk = features / (self.spectrum + penalty)
        targets = self.targets[: len(groups)]
        residuals = targets - shrunk @ self.moments
        # This is the module's formula for a group of one row. The loop solves it again for each larger group.
        left_out = residuals / (1 - (shrunk * features).sum(1, keepdim=True))
        for group in np.flatnonzero(np.bincount(groups) > 1):
            rows = torch.from_numpy(np.flatnonzero(groups == group))
            hat = shrunk[rows] @ features[rows].T
            left_out[rows] = torch.linalg.solve(torch.eye(len(rows), device=hat.device) - hat, residuals[rows])
        return ((targets - left_out) / roots).float()
