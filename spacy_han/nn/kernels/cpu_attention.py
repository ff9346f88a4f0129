"""Attention on the CPU: scores, softmax and weighted sum in one pass over each sequence.

`reference.attend` is the definition.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._util.jit import compiled, prefetch
from ..._util.ragged import Segments
from . import threads
from .memory import as_arrays, empty
from .simd import LANES, flush, fma, load, splat, store, tanh, total

_BLOCK = 256
_AHEAD = 8  # A table is larger than the cache, so a row is fetched this many positions before it is read.


class Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, keys: Tensor, queries: Tensor, values: Tensor, segments: Segments, squash: bool
    ) -> tuple[Tensor, Tensor]:
        pooled = empty(len(segments), values.shape[1])
        weights = empty(segments.total)
        arrays = as_arrays(keys, queries, values, pooled, weights)
        threads.run(_forward, segments.total, segments.starts, segments.ends, squash, *arrays)
        ctx.save_for_backward(keys, queries, values, pooled, weights)
        ctx.segments, ctx.squash = segments, squash
        ctx.mark_non_differentiable(weights)
        return pooled, weights

    @staticmethod
    def backward(ctx: Any, d_pooled: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        saved = ctx.saved_tensors  # Under checkpointing, they can be read only once.
        gradients = [empty(*tensor.shape) for tensor in saved[:3]]
        arrays = as_arrays(*saved, d_pooled, *gradients)
        threads.run(_backward, ctx.segments.total, ctx.segments.starts, ctx.segments.ends, ctx.squash, *arrays)
        return *gradients, None, None


def predict(
    keys: np.ndarray, queries: np.ndarray, values: np.ndarray, segments: Segments, squash: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pooled vectors and the weights that `Attend.forward` gives, from contiguous arrays."""
    pooled = np.empty((len(segments), values.shape[1]), np.float32)
    weights = np.empty(segments.total, np.float32)
    arrays = keys, queries, values, pooled, weights
    threads.run(_forward, segments.total, segments.starts, segments.ends, squash, *arrays)
    return pooled, weights


def pool_rows(table: np.ndarray, rows: np.ndarray, weights: np.ndarray, segments: Segments) -> np.ndarray:
    """Return each sequence's weighted sum of its positions' rows of a table, without gathering them first."""
    pooled = np.empty((len(segments), table.shape[1]), np.float32)
    threads.run(_pool_rows, segments.total, segments.starts, segments.ends, table, rows, weights, pooled)
    return pooled


@compiled
def _share(worker: int, workers: int, starts: Any, ends: np.ndarray) -> tuple[int, int]:
    """Return the bounds of a worker's run of sequences. Every worker gets about the same number of positions."""
    first = np.searchsorted(starts, ends[-1] * worker // workers)
    return int(first), int(np.searchsorted(starts, ends[-1] * (worker + 1) // workers))


@compiled
def _forward(
    worker: int, workers: int, starts: np.ndarray, ends: np.ndarray, squash: bool,
    keys: np.ndarray, queries: Any, values: np.ndarray, pooled: Any, weights: np.ndarray,
) -> None:  # fmt: skip
    K = keys.shape[1]
    V = values.shape[1]
    first, last = _share(worker, workers, starts, ends)
    for s in range(first, last):
        highest = np.float32(-np.inf)
        for t in range(starts[s], ends[s]):
            score = splat(0)
            for j in range(0, K, LANES):
                key = load(keys, t * K + j, K - j)
                score = fma(tanh(key) if squash else key, load(queries, s * K + j, K - j), score)
            weights[t] = total(score)
            highest = max(highest, weights[t])
        mass = 0.0
        for t in range(starts[s], ends[s]):
            weights[t] = np.exp(weights[t] - highest)
            mass += weights[t]
        for t in range(starts[s], ends[s]):
            weights[t] /= mass
        for j in range(0, V, LANES):
            whole = splat(0)
            for block in range(starts[s], ends[s], _BLOCK):  # One running sum would drift over a very long text.
                part = splat(0)
                for t in range(block, min(ends[s], block + _BLOCK)):
                    part = fma(splat(weights[t]), load(values, t * V + j, V - j), part)
                whole = whole + part
            store(pooled, s * V + j, V - j, whole)


@compiled
def _pool_rows(
    worker: int, workers: int, starts: np.ndarray, ends: np.ndarray,
    table: np.ndarray, rows: np.ndarray, weights: np.ndarray, pooled: Any,
) -> None:  # fmt: skip
    V = table.shape[1]
    first, last = _share(worker, workers, starts, ends)
    for s in range(first, last):
        pooled[s] = 0
        for t in range(starts[s], ends[s]):
            weight = splat(weights[t])
            coming = rows[min(t + _AHEAD, len(rows) - 1)]
            for j in range(0, V, LANES):
                prefetch(table, coming * V + j)
                row = load(table, rows[t] * V + j, V - j)
                store(pooled, s * V + j, V - j, fma(weight, row, load(pooled, s * V + j, V - j)))


@compiled
def _backward(
    worker: int, workers: int, starts: np.ndarray, ends: np.ndarray, squash: bool,
    keys: np.ndarray, queries: Any, values: np.ndarray, pooled: Any, weights: np.ndarray,
    d_pooled: Any, d_keys: Any, d_queries: np.ndarray, d_values: Any,
) -> None:  # fmt: skip
    K = keys.shape[1]
    V = values.shape[1]
    first, last = _share(worker, workers, starts, ends)
    for s in range(first, last):
        d_queries[s] = 0
        for t in range(starts[s], ends[s]):
            # Through the softmax: d_score = weight * d_pooled . (value - pooled).
            weight = splat(weights[t])
            dot = splat(0)
            for j in range(0, V, LANES):
                n = V - j
                d_out = load(d_pooled, s * V + j, n)
                dot = fma(d_out, load(values, t * V + j, n) - load(pooled, s * V + j, n), dot)
                store(d_values, t * V + j, n, flush(weight * d_out))
            d_score = flush(weight * splat(total(dot)))
            for j in range(0, K, LANES):
                n = K - j
                at = s * K + j
                key = load(keys, t * K + j, n)
                d_key = d_score * load(queries, at, n)
                if squash:
                    key = tanh(key)
                    d_key = d_key * (splat(1) - key * key)
                store(d_keys, t * K + j, n, d_key)
                store(d_queries, at, n, fma(d_score, key, load(d_queries, at, n)))
