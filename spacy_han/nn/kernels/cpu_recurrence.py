"""The bidirectional GRU and LSTM recurrence on the CPU. `fused.py` describes the arrays.

A job is one direction of one block of sequences, longest first. At each step the block's live sequences
take one small matrix product together, and then their gates, all within the cache.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from ...jit import compiled
from ...ragged import Segments
from . import threads
from .memory import as_arrays, empty
from .simd import LANES, PANEL, flush, fma, load, multiply, pack, sigmoid, splat, store, tanh, total

BLOCK = 32


def forward(
    gates_in: Tensor,
    rows: Tensor,
    w_hh: Tensor,
    bias: Tensor,
    segments: Segments,
    keep: bool,
    carry: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    hidden = w_hh.shape[2]
    lstm = w_hh.shape[1] == 4 * hidden
    states = empty(segments.total, 2, hidden)
    saved = empty(segments.total if keep else 0, 2, (5 if lstm else 4) * hidden)
    carry = empty(0, 2, 2, hidden) if carry is None else carry
    arrays = as_arrays(gates_in, rows, bias, states, saved, carry)
    threads.run(_forward, segments.total, lstm, _packed(w_hh.transpose(1, 2)), *_plan(segments), *arrays)
    return states, saved


def backward(d_states: Tensor, states: Tensor, saved: Tensor, w_hh: Tensor, segments: Segments) -> None:
    lstm = w_hh.shape[1] == 4 * w_hh.shape[2]
    threads.run(_backward, segments.total, lstm, _packed(w_hh), *_plan(segments), *as_arrays(d_states, states, saved))


def sum_by_row(d_gates: Tensor, rows: Tensor, count: int, width: int) -> Tensor:
    sums = empty(count, 2, width).zero_()
    threads.run(_sum_by_row, len(rows), *as_arrays(d_gates, rows, sums))
    return sums


def dot_with_row(d_gates: Tensor, rows: Tensor, gates_in: Tensor) -> Tensor:
    dots = empty(len(rows))
    threads.run(_dot_with_row, len(rows), *as_arrays(d_gates, rows, gates_in, dots))
    return dots


def _packed(matrices: Tensor) -> np.ndarray:
    _, depth, width = matrices.shape
    # PyTorch aligns to cache lines, so no vector load straddles two.
    packed = torch.zeros(2, -(-width // PANEL), depth, PANEL, device="cpu").numpy()
    for matrix, target in zip(*as_arrays(matrices), packed):
        pack(matrix, target)
    return packed


def _plan(segments: Segments) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    order = segments.longest_first
    blocks_wanted = max(1, torch.get_num_threads() // 2)
    block = min(BLOCK, 4 * -(-len(order) // (4 * blocks_wanted)))
    return order, segments.starts[order], segments.lengths[order], block


@numba.njit(forceinline=True)
def _place(start: int, length: int, step: int, direction: int) -> int:
    """The flat index, over [positions, 2], of a sequence's state at one step."""
    return 2 * (start + length - 1 - step if direction else start + step) + direction


@compiled
def _forward(
    worker: int, workers: int, lstm: bool, w_hh: Any, order: Any, starts: Any, lengths: Any, block: int,
    gates_in: Any, rows: Any, bias: Any, states: Any, saved: Any, carry: Any,
) -> None:  # fmt: skip
    H = states.shape[2]
    h = np.empty((BLOCK, H), np.float32)
    c = np.empty((BLOCK, H), np.float32)
    recurrent = np.empty((BLOCK, w_hh.shape[1] * PANEL), np.float32)
    keep, carried = len(saved) > 0, len(carry) > 0
    for job in range(worker, 2 * -(-len(starts) // block), workers):
        first, direction = job // 2 * block, job % 2
        size = live = min(block, len(starts) - first)
        weights, b = w_hh[direction], direction * 4 * H
        h[:] = 0
        c[:] = 0
        for s in range(size if carried else 0):
            for j in range(H):
                h[s, j] = carry[order[first + s], direction, 0, j]
                c[s, j] = carry[order[first + s], direction, 1, j]
        for step in range(lengths[first]):
            while lengths[first + live - 1] <= step:
                live -= 1
            multiply(h, live, weights, recurrent)
            for s in range(live):
                place = _place(starts[first + s], lengths[first + s], step, direction)
                x = (2 * rows[place // 2] + direction) * gates_in.shape[2]
                u, out = s * recurrent.shape[1], place * saved.shape[2]
                for j in range(0, H, LANES):
                    n, k = H - j, j + 2 * H
                    g0 = load(gates_in, x + j, n) + load(recurrent, u + j, n) + load(bias, b + j, n)
                    g1 = load(gates_in, x + j + H, n) + load(recurrent, u + j + H, n) + load(bias, b + j + H, n)
                    g0, g1 = sigmoid(g0), sigmoid(g1)
                    g2, g3 = load(gates_in, x + k, n) + load(bias, b + k, n), load(bias, b + k + H, n)
                    if lstm:  # The gates are input, forget, candidate and output.
                        g2 = tanh(g2 + load(recurrent, u + k, n))
                        g3 = sigmoid(g3 + load(gates_in, x + k + H, n) + load(recurrent, u + k + H, n))
                        cell = fma(g1, load(c, s * H + j, n), g0 * g2)
                        state = g3 * tanh(cell)
                        store(c, s * H + j, n, cell)
                        if keep:
                            store(saved, out + j + 4 * H, n, cell)
                    else:  # They are reset, update, candidate, and the candidate's recurrent term.
                        g3 = g3 + load(recurrent, u + k, n)
                        g2 = tanh(fma(g0, g3, g2))
                        state = fma(g1, load(h, s * H + j, n) - g2, g2)
                    store(h, s * H + j, n, state)
                    store(states, place * H + j, n, state)
                    if keep:
                        _store_gates(saved, out + j, H, n, g0, g1, g2, g3)
        for s in range(size if carried else 0):
            for j in range(H):
                carry[order[first + s], direction, 0, j] = h[s, j]
                carry[order[first + s], direction, 1, j] = c[s, j]


@compiled
def _backward(
    worker: int, workers: int, lstm: bool, w_hh: Any, order: Any, starts: Any, lengths: Any, block: int,
    d_states: Any, states: Any, saved: Any,
) -> None:  # fmt: skip
    H, slots = states.shape[2], saved.shape[2]
    d_recurrent = np.empty((BLOCK, 4 * H), np.float32)
    d_through_gates = np.empty((BLOCK, w_hh.shape[1] * PANEL), np.float32)
    d_direct = np.empty((BLOCK, H), np.float32)  # Along the LSTM's cell, or past the GRU's update gate.
    one = splat(1)
    for job in range(worker, 2 * -(-len(starts) // block), workers):
        first, direction = job // 2 * block, job % 2
        size, live = min(block, len(starts) - first), 0
        weights = w_hh[direction]
        d_recurrent[:] = 0
        d_through_gates[:] = 0
        d_direct[:] = 0
        for step in range(lengths[first] - 1, -1, -1):
            while live < size and lengths[first + live] > step:
                live += 1
            for s in range(live):
                place = _place(starts[first + s], lengths[first + s], step, direction)
                before = place + 2 if direction else place - 2
                for j in range(0, H, LANES):
                    n, at = H - j, place * slots + j
                    g0, g1 = load(saved, at, n), load(saved, at + H, n)
                    g2, g3 = load(saved, at + 2 * H, n), load(saved, at + 3 * H, n)
                    d_h = load(d_states, place * H + j, n)
                    d_h = flush(d_h + load(d_through_gates, s * d_through_gates.shape[1] + j, n))
                    direct = flush(load(d_direct, s * H + j, n))
                    if lstm:
                        previous = load(saved, before * slots + 4 * H + j, n) if step else splat(0)
                        squashed = tanh(load(saved, at + 4 * H, n))
                        d_cell = fma(d_h * g3, one - squashed * squashed, direct)
                        d0 = d_cell * g2 * g0 * (one - g0)
                        d1 = d_cell * previous * g1 * (one - g1)
                        d2 = d_cell * g0 * (one - g2 * g2)
                        d3 = d_h * squashed * g3 * (one - g3)
                        store(d_direct, s * H + j, n, d_cell * g1)
                        _store_gates(d_recurrent, s * 4 * H + j, H, n, d0, d1, d2, d3)
                    else:
                        previous = load(states, before * H + j, n) if step else splat(0)
                        d_h = d_h + direct
                        d2 = d_h * (one - g1) * (one - g2 * g2)
                        d1 = d_h * (previous - g2) * g1 * (one - g1)
                        d0 = d2 * g3 * g0 * (one - g0)
                        d3 = d2 * g0
                        store(d_direct, s * H + j, n, d_h * g1)
                        _store_gates(d_recurrent, s * 4 * H + j, H, n, d0, d1, d3, d3)
                    _store_gates(saved, at, H, n, d0, d1, d2, d3)
            if step:
                multiply(d_recurrent, live, weights, d_through_gates)


@numba.njit(forceinline=True)
def _store_gates(array: Any, offset: int, H: int, count: int, g0: Any, g1: Any, g2: Any, g3: Any) -> None:
    store(array, offset, count, g0)
    store(array, offset + H, count, g1)
    store(array, offset + 2 * H, count, g2)
    store(array, offset + 3 * H, count, g3)


@compiled
def _sum_by_row(worker: int, workers: int, d_gates: Any, rows: Any, sums: Any) -> None:
    width = sums.shape[2]
    for position in range(len(rows)):
        for direction in range(2):
            target = 2 * rows[position] + direction
            if target % workers == worker:  # One writer a row keeps the order of additions fixed.
                source = (2 * position + direction) * d_gates.shape[2]
                for j in range(0, width, LANES):
                    n, at = width - j, target * width + j
                    store(sums, at, n, load(sums, at, n) + load(d_gates, source + j, n))


@compiled
def _dot_with_row(worker: int, workers: int, d_gates: Any, rows: Any, gates_in: Any, dots: Any) -> None:
    width = gates_in.shape[2]
    for position in range(len(rows) * worker // workers, len(rows) * (worker + 1) // workers):
        dot = splat(0)
        for direction in range(2):
            source = (2 * position + direction) * d_gates.shape[2]
            row = (2 * rows[position] + direction) * width
            for j in range(0, width, LANES):
                dot = fma(load(d_gates, source + j, width - j), load(gates_in, row + j, width - j), dot)
        dots[position] = total(dot)
