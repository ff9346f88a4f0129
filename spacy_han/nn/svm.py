"""Linear support vector machines, one for each label, by dual coordinate descent (Hsieh et al. 2008).

The loss is `losses.squared_hinge`, and the penalty pulls toward the starting weights.
"""

from __future__ import annotations

import numpy as np
import scipy

from .._util.jit import compiled

_MAX_EPOCHS = 40
_TOLERANCE = 0.05  # Fitting stops when no step of an epoch changes a margin by this much.
_BIAS_FEATURE = 0.5


def fit_svm(
    vectors: scipy.sparse.csr_array, margins: np.ndarray, costs: np.ndarray, weights: np.ndarray, bias: np.ndarray
) -> None:
    """Update `weights` [features, labels] and `bias` in place, toward `margins` [documents, labels].

    `costs` is C for each document and label, and 0 where a label is unknown.
    """
    rng = np.random.default_rng(0)
    duals = np.zeros_like(margins)
    for _ in range(_MAX_EPOCHS):
        order = rng.permutation(len(margins))
        if (
            _epoch(order, vectors.indptr, vectors.indices, vectors.data, margins, costs, duals, weights, bias)
            < _TOLERANCE
        ):
            break


@compiled
def _epoch(
    order: np.ndarray,
    ends: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    margins: np.ndarray,
    costs: np.ndarray,
    duals: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
) -> float:
    """Solve each document's dual variables in turn, and return the largest change in a margin.

    `ends`, `rows` and `values` are the `indptr`, `indices` and `data` of the documents' sparse matrix.
    `margins` holds 1 for a true label and -1 for a false one. A soft label's lies between, and is aimed at exactly.
    """
    labels = len(bias)
    largest = 0.0
    predicted = np.empty(labels, np.float32)
    for i in order:
        predicted[:] = bias
        squared_length = _BIAS_FEATURE**2
        for k in range(ends[i], ends[i + 1]):
            value = values[k]
            row = weights[rows[k]]
            squared_length += value * value
            for label in range(labels):
                predicted[label] += value * row[label]
        for label in range(labels):
            if costs[i, label] == 0:
                continue
            slack = 0.5 / costs[i, label]
            wanted = margins[i, label]
            old = duals[i, label]
            dual = old + (wanted - predicted[label] - slack * old) / (squared_length + slack)
            if abs(wanted) == 1 and dual * wanted < 0:  # Going past a full margin is free.
                dual = 0.0
            if dual != old:
                duals[i, label] = dual
                step = np.float32(dual - old)
                largest = max(largest, float(abs(step) * squared_length))
                bias[label] += step * _BIAS_FEATURE**2
                for k in range(ends[i], ends[i + 1]):
                    weights[rows[k], label] += step * values[k]
    return largest
