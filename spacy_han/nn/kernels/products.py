"""Matrix products on the CPU, shared among our own threads.

The work is cut at fixed places, so the result does not depend on the number of threads. Matrices are flat
arrays with strides, which lets any view or transpose be read where it is.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from ..._util.jit import compiled, prefetch
from . import threads
from .memory import LINE, empty, workspace
from .simd import LANES, fma, load, repeat, splat, store

PANEL = 3 * LANES
_ROWS_IN_CACHE, _DEPTH_IN_CACHE = 128, 192
_ROWS_PER_JOB = _DEPTH_PER_JOB = 1536
_SMALL = 64  # With fewer rows, packing the other matrix costs more than it saves.


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `left` @ `right` + `bias`, with no gradient."""
    rows, depth = left.shape
    width = right.shape[1]
    if rows < _SMALL and depth <= _DEPTH_PER_JOB or not left.numel():
        return left @ right if bias is None else torch.addmm(bias, left, right)
    strided_left = (_flat(left), *left.stride())
    strided_right = (_flat(right), *right.stride())
    # A job is one block of rows over one part of the depth. The parts are added up, so only part 0 gets the bias.
    parts = -(-depth // _DEPTH_PER_JOB)
    out = empty(parts, rows, width)
    sums = out.numpy()
    start = np.zeros(width, np.float32) if bias is None else bias.detach().numpy()

    def job(number: int) -> None:
        block, part = divmod(number, parts)
        bounds = block * _ROWS_PER_JOB, min(rows, (block + 1) * _ROWS_PER_JOB)
        depths = part * _DEPTH_PER_JOB, min(depth, (part + 1) * _DEPTH_PER_JOB)
        _product(*strided_left, *strided_right, start * (part == 0), sums[part], *bounds, *depths)

    threads.each(job, parts * -(-rows // _ROWS_PER_JOB))
    return out[0] if parts == 1 else out.sum(0)


def matmul(left: np.ndarray, panels: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Return `left` @ a `packed` matrix + `bias`. A row's result does not depend on the other rows."""
    if len(left) <= _ROWS_PER_JOB:
        return _matmul(left, panels, bias)
    parts: list[Any] = [left[first : first + _ROWS_PER_JOB] for first in range(0, len(left), _ROWS_PER_JOB)]
    out = workspace(len(left) * len(bias)).reshape(len(left), -1)

    def job(block: int) -> None:
        _matmul_into(parts[block], panels, bias, out[block * _ROWS_PER_JOB :])

    threads.each(job, len(parts))
    return out


@compiled
def _matmul(left: np.ndarray, panels: np.ndarray, bias: np.ndarray) -> np.ndarray:
    out = workspace(len(left) * len(bias)).reshape(len(left), -1)
    _matmul_into(left, panels, bias, out)
    return out


@compiled
def _matmul_into(left: np.ndarray, panels: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    rows, depth = left.shape
    for row in range(0, rows, _ROWS_IN_CACHE):
        _multiply(left, row * depth, depth, 1, depth, panels, bias, 0, out[row : min(rows, row + _ROWS_IN_CACHE)])


class Linear(torch.autograd.Function):
    """`F.linear` as an autograd function that multiplies with `product`."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return product(inputs, weight.T, bias)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (inputs, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            product(d_out, weight) if wanted[0] else None,
            product(inputs.T, d_out).T if wanted[1] else None,
            d_out.sum(0) if wanted[2] else None,
        )


def packed(matrix: Tensor) -> np.ndarray:
    """Return the matrix as panels [ceil(width / PANEL), depth, PANEL], which `multiply` reads in order."""
    panels = empty(-(-matrix.shape[1] // PANEL), len(matrix), PANEL).numpy()
    _pack(_flat(matrix), *matrix.stride(), 0, *matrix.shape, panels)
    return panels


def _flat(matrix: Tensor) -> np.ndarray:
    """Return a flat view of the memory that a matrix spans, to be read with the matrix's strides."""
    extent = 1 + sum((size - 1) * stride for size, stride in zip(matrix.shape, matrix.stride()))
    return matrix.detach().as_strided((extent,), (1,)).numpy()


@compiled
def _pack(
    matrix: np.ndarray, row_stride: int, step: int, first: int, depth: int, width: int, panels: np.ndarray
) -> None:
    """Copy `depth` rows of a flat matrix, from row `first`, into `panels`, with zeros past column `width`.

    `row_stride` is the distance between the matrix's rows, and `step` is that between its columns.
    """
    flat = panels.reshape(-1)
    for k in range(depth):
        for n in range(0, len(panels) * PANEL, LANES):
            source = (first + k) * row_stride + n * step
            target = (n // PANEL * panels.shape[1] + k) * PANEL + n % PANEL
            store(panels, target, LANES, load(matrix, source, width - n) if step == 1 else splat(0))
            for j in range(0 if step == 1 else min(LANES, width - n)):
                flat[np.uint64(target + j)] = matrix[np.uint64(source + j * step)]


@compiled
def _product(
    left: Any, left_stride: int, left_step: int, right: Any, right_stride: int, right_step: int,
    bias: np.ndarray, out: np.ndarray, first: int, last: int, near: int, far: int,
) -> None:  # fmt: skip
    """Write rows `first` to `last` of left @ right + bias to `out`, summing over depths `near` to `far` only."""
    width = len(bias)
    panels = workspace(-(-width // PANEL) * _DEPTH_IN_CACHE * PANEL).reshape(-1, _DEPTH_IN_CACHE, PANEL)
    for k in range(near, far, _DEPTH_IN_CACHE):
        depth = min(_DEPTH_IN_CACHE, far - k)
        _pack(right, right_stride, right_step, k, depth, width, panels)
        for row in range(first, last, _ROWS_IN_CACHE):
            block = out[row : min(last, row + _ROWS_IN_CACHE)]
            start = row * left_stride + k * left_step
            base, base_stride = (bias, 0) if k == near else (block.reshape(-1), width)
            _multiply(left, start, left_stride, left_step, depth, panels, base, base_stride, block)


@numba.njit(forceinline=True)
def multiply(left: Any, rows: int, panels: Any, zeros: Any, out: Any) -> None:
    """Set out[:rows] to left[:rows] @ the packed matrix. `zeros` is as long as a row of `out`."""
    _multiply(left, 0, left.shape[1], 1, panels.shape[1], panels, zeros, 0, out[:rows])


@numba.njit(forceinline=True)
def _multiply(
    left: Any, start: int, stride: int, step: int, depth: int, panels: Any, base: Any, base_stride: int, out: Any
) -> None:
    """Set `out` to left @ panels + base. A tile of 4 rows by 3 vectors stays in registers, and a panel in cache.

    left[row, k] is at the flat offset start + row * stride + k * step. A `base_stride` of 0 gives every row the same
    base, as a bias is.
    """
    rows, width = out.shape
    for panel in range(len(panels)):
        column = panel * PANEL
        weights = panel * panels.shape[1] * PANEL
        n = width - column
        for row in range(0, rows, 4):
            # A tile that runs past the end repeats the last row.
            r1, r2, r3 = min(row + 1, rows - 1), min(row + 2, rows - 1), min(row + 3, rows - 1)
            for ahead in range(row + 8, row + 12 if rows > _SMALL else 0):  # A large product waits for memory.
                for j in range(0, depth if panel == 0 and step == 1 else 0, LINE):
                    prefetch(left, start + ahead * stride + j)
                for j in range(column, column + PANEL, LINE):
                    prefetch(out, ahead * width + j)
            a = _load_three(base, row * base_stride + column, n)
            if row == r1:  # A lone row, as when one long text outlasts its block, need not pay for four.
                for k in range(depth):
                    w = _load_three(panels, weights + k * PANEL, PANEL)
                    a = _add_times(a, repeat(left, start + row * stride + k * step), w)
            else:
                b = _load_three(base, r1 * base_stride + column, n)
                c = _load_three(base, r2 * base_stride + column, n)
                d = _load_three(base, r3 * base_stride + column, n)
                for k in range(depth):
                    w = _load_three(panels, weights + k * PANEL, PANEL)
                    at = start + k * step
                    a = _add_times(a, repeat(left, at + row * stride), w)
                    b = _add_times(b, repeat(left, at + r1 * stride), w)
                    c = _add_times(c, repeat(left, at + r2 * stride), w)
                    d = _add_times(d, repeat(left, at + r3 * stride), w)
                _store_three(out, r1 * width + column, n, b)
                _store_three(out, r2 * width + column, n, c)
                _store_three(out, r3 * width + column, n, d)
            _store_three(out, row * width + column, n, a)


@numba.njit(forceinline=True)
def _load_three(array: Any, at: int, n: int) -> Any:
    return load(array, at, n), load(array, at + LANES, n - LANES), load(array, at + 2 * LANES, n - 2 * LANES)


@numba.njit(forceinline=True)
def _store_three(array: Any, at: int, n: int, values: Any) -> None:
    store(array, at, n, values[0])
    store(array, at + LANES, n - LANES, values[1])
    store(array, at + 2 * LANES, n - 2 * LANES, values[2])


@numba.njit(forceinline=True)
def _add_times(sums: Any, x: Any, w: Any) -> Any:
    return fma(x, w[0], sums[0]), fma(x, w[1], sums[1]), fma(x, w[2], sums[2])
