"""The bidirectional GRU and LSTM recurrence on the CPU. `fused.py` describes the arrays.

A job is one direction of one block of sequences, longest first. At each step the block's live sequences
take one small matrix product together, and then their gates, all within the cache.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from ..._util.jit import compiled, prefetch
from ..._util.ragged import Segments
from . import threads
from .memory import LINE, as_arrays, empty, workspace
from .products import PANEL, multiply, packed, product
from .simd import LANES, flush, fma, load, sigmoid, splat, store, tanh, total

BLOCK = 32
matmul = product
_NOT_KEPT = np.empty((0, 2, 0), np.float32)
_NOT_CARRIED = np.empty((0, 0), np.float32)


def forward(
    gates_in: Tensor, rows: Tensor, w_hh: Tensor, bias: Tensor, segments: Segments, keep: bool
) -> tuple[Tensor, Tensor]:
    hidden = w_hh.shape[2]
    lstm = w_hh.shape[1] == 4 * hidden
    states = empty(segments.total, 2, hidden)
    saved = empty(segments.total if keep else 0, 2, (5 if lstm else 4) * hidden)
    arrays = as_arrays(gates_in, rows, bias, states, saved, empty(0, hidden))
    threads.run(_forward, segments.total, lstm, packed_weights(w_hh), *_plan(segments), *arrays)
    return states, saved


def predict(
    gates_in: np.ndarray, rows: np.ndarray, w_hh: tuple[np.ndarray, np.ndarray], bias: np.ndarray, segments: Segments
) -> np.ndarray:
    """Return the states that `forward` gives, from arrays. `w_hh` is from `packed_weights`."""
    hidden = bias.shape[1] // 4
    lstm = gates_in.shape[2] == 4 * hidden
    states = workspace(segments.total * 2 * hidden).reshape(-1, 2, hidden)
    arrays = gates_in, rows, bias, states, _NOT_KEPT, _NOT_CARRIED
    threads.run(_forward, segments.total, lstm, w_hh, *_plan(segments), *arrays)
    return states


def packed_weights(w_hh: Tensor) -> tuple[np.ndarray, np.ndarray]:
    return _packed(w_hh.transpose(1, 2))


def backward(d_states: Tensor, states: Tensor, saved: Tensor, w_hh: Tensor, segments: Segments) -> None:
    lstm = w_hh.shape[1] == 4 * w_hh.shape[2]
    arrays = as_arrays(d_states, states, saved, empty(0, w_hh.shape[2]))
    threads.run(_backward, segments.total, lstm, _packed(w_hh), *_plan(segments), *arrays)


def resume(
    gates_in: Tensor, rows: Tensor, w_hh: Tensor, bias: Tensor, direction: int, state: Tensor, keep: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Run one direction of an LSTM over one sequence, from `state`. Return the states, the gates and the last state.

    Of one sequence's two jobs, worker `direction` gets just that direction's. The other's arrays stay zero.
    """
    hidden = w_hh.shape[2]
    state = state.clone()
    states = empty(len(rows), 2, hidden).zero_()
    saved = empty(len(rows) * keep, 2, 5 * hidden).zero_()
    arrays = as_arrays(gates_in, rows, bias, states, saved, state)
    _forward(direction, 2, True, packed_weights(w_hh), *_plan(Segments([len(rows)])), *arrays)
    return states, saved, state


def resume_backward(
    d_states: Tensor, states: Tensor, saved: Tensor, w_hh: Tensor, direction: int, state: Tensor, d_last: Tensor
) -> Tensor:
    """Run `backward` for `resume`, given also the last state's gradient, and return the first state's gradient."""
    carry = torch.cat([d_last, state[1:]])
    arrays = as_arrays(d_states, states, saved, carry)
    _backward(direction, 2, True, _packed(w_hh), *_plan(Segments([len(states)])), *arrays)
    return carry[:2]


def sum_by_row(d_gates: Tensor, rows: Tensor, count: int, width: int) -> Tensor:
    """Return the sums [count, 2, width] of the gates' gradients over the positions that share each input row."""
    sums = empty(count, 2, width).zero_()
    threads.run(_sum_by_row, len(rows), *as_arrays(d_gates, rows, sums))
    return sums


def dot_with_row(d_gates: Tensor, rows: Tensor, gates_in: Tensor) -> Tensor:
    """Return the dot product of each position's gate gradients with its row of `gates_in`: input x gradient."""
    dots = empty(len(rows))
    threads.run(_dot_with_row, len(rows), *as_arrays(d_gates, rows, gates_in, dots))
    return dots


def _packed(matrices: Tensor) -> tuple[np.ndarray, np.ndarray]:
    return packed(matrices[0]), packed(matrices[1])


def _plan(segments: Segments) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the sequences' starts and lengths, longest first, and the number of sequences in a block."""
    if len(segments) == 1:
        return segments.starts, segments.lengths, 4
    order = segments.longest_first
    # A block is two jobs, one for each direction. Its size is rounded up to the 4 rows that `multiply` takes at once.
    blocks_wanted = max(1, threads.count() // 2)
    block = min(BLOCK, 4 * -(-len(order) // (4 * blocks_wanted)))
    return segments.starts[order], segments.lengths[order], block


@numba.njit(forceinline=True)
def _place(start: int, length: int, step: int, direction: int) -> int:
    """Return the flat index, over [positions, 2], of a sequence's state at one step."""
    return 2 * (start + length - 1 - step if direction else start + step) + direction


@compiled
def _forward(
    worker: int, workers: int, lstm: bool, w_hh: np.ndarray, starts: np.ndarray, lengths: np.ndarray, block: int,
    gates_in: np.ndarray, rows: np.ndarray, bias: Any, states: np.ndarray, saved: np.ndarray, carry: np.ndarray,
) -> None:  # fmt: skip
    """Write the states of this worker's jobs, and also their gates unless `saved` is empty.

    `carry` is empty, or holds the h and c from which a single sequence starts. They are overwritten with its last.
    """
    H = states.shape[2]
    h = workspace(BLOCK * H).reshape(BLOCK, -1)
    c = workspace(BLOCK * H).reshape(BLOCK, -1)
    recurrent = workspace(BLOCK * len(w_hh[0]) * PANEL).reshape(BLOCK, -1)
    zeros = np.zeros(recurrent.shape[1], np.float32)
    keep = len(saved) > 0
    carried = len(carry) > 0
    for job in range(worker, 2 * -(-len(starts) // block), workers):
        first = job // 2 * block
        direction = job % 2
        live = min(block, len(starts) - first)
        weights = w_hh[direction]
        b = direction * 4 * H  # The flat offset into `bias`.
        h[:] = 0
        c[:] = 0
        recurrent[:] = 0
        for j in range(H if carried else 0):
            h[0, j] = carry[0, j]
            c[0, j] = carry[1, j]
        for step in range(lengths[first]):
            # The block is sorted longest first, so the sequences that have not ended are its first `live`.
            while lengths[first + live - 1] <= step:
                live -= 1
            if step or carried:
                multiply(h, live, weights, zeros, recurrent)
            for s in range(live):
                place = _place(starts[first + s], lengths[first + s], step, direction)
                x = (2 * rows[place // 2] + direction) * gates_in.shape[2]  # The flat offset of W_ih x.
                if step + 1 < lengths[first + s]:  # The next step's rows are scattered over large arrays.
                    after = place - 2 if direction else place + 2
                    for j in range(0, gates_in.shape[2], LINE):
                        prefetch(gates_in, (2 * rows[after // 2] + direction) * gates_in.shape[2] + j)
                    for j in range(0, H, LINE):
                        prefetch(states, after * H + j)
                    for j in range(0, saved.shape[2] if keep else 0, LINE):
                        prefetch(saved, after * saved.shape[2] + j)
                u = s * recurrent.shape[1]  # The flat offset of W_hh h.
                out = place * saved.shape[2]
                for j in range(0, H, LANES):
                    n = H - j
                    k = j + 2 * H
                    g0 = load(gates_in, x + j, n) + load(recurrent, u + j, n) + load(bias, b + j, n)
                    g1 = load(gates_in, x + j + H, n) + load(recurrent, u + j + H, n) + load(bias, b + j + H, n)
                    g0, g1 = sigmoid(g0), sigmoid(g1)
                    g2 = load(gates_in, x + k, n) + load(bias, b + k, n)
                    g3 = load(bias, b + k + H, n)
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
        for j in range(H if carried else 0):
            carry[0, j] = h[0, j]
            carry[1, j] = c[0, j]


@compiled
def _backward(
    worker: int, workers: int, lstm: bool, w_hh: np.ndarray, starts: np.ndarray, lengths: np.ndarray, block: int,
    d_states: Any, states: np.ndarray, saved: np.ndarray, carry: np.ndarray,
) -> None:  # fmt: skip
    """Overwrite the saved gates with the gradients of their inputs.

    `carry` is empty, or holds the gradients of h and c, which are carried through, and then the starting cell state.
    """
    H = states.shape[2]
    slots = saved.shape[2]
    carried = len(carry) > 0
    d_recurrent = workspace(BLOCK * 4 * H).reshape(BLOCK, -1)
    d_through_gates = workspace(BLOCK * len(w_hh[0]) * PANEL).reshape(BLOCK, -1)
    d_direct = workspace(BLOCK * H).reshape(BLOCK, -1)  # Along the LSTM's cell, or past the GRU's update gate.
    ones = splat(1)
    zeros = np.zeros(d_through_gates.shape[1], np.float32)
    for job in range(worker, 2 * -(-len(starts) // block), workers):
        first = job // 2 * block
        direction = job % 2
        size = min(block, len(starts) - first)
        live = 0
        weights = w_hh[direction]
        d_recurrent[:] = 0
        d_through_gates[:] = 0
        d_direct[:] = 0
        for j in range(H if carried else 0):
            d_through_gates[0, j] = carry[0, j]
            d_direct[0, j] = carry[1, j]
        for step in range(lengths[first] - 1, -1, -1):
            while live < size and lengths[first + live] > step:
                live += 1
            for s in range(live):
                place = _place(starts[first + s], lengths[first + s], step, direction)
                before = place + 2 if direction else place - 2
                for j in range(0, slots, LINE):
                    prefetch(saved, before * slots + j)
                for j in range(0, H, LINE):
                    prefetch(d_states, before * H + j)
                    prefetch(states, (2 * before - place) * H + j)
                for j in range(0, H, LANES):
                    n = H - j
                    at = place * slots + j
                    g0 = load(saved, at, n)
                    g1 = load(saved, at + H, n)
                    g2 = load(saved, at + 2 * H, n)
                    g3 = load(saved, at + 3 * H, n)
                    d_h = load(d_states, place * H + j, n)
                    d_h = flush(d_h + load(d_through_gates, s * d_through_gates.shape[1] + j, n))
                    direct = flush(load(d_direct, s * H + j, n))
                    if lstm:
                        if step:
                            previous = load(saved, before * slots + 4 * H + j, n)
                        else:
                            previous = load(carry, 2 * H + j, n) if carried else splat(0)
                        squashed = tanh(load(saved, at + 4 * H, n))
                        d_cell = fma(d_h * g3, ones - squashed * squashed, direct)
                        d0 = d_cell * g2 * g0 * (ones - g0)
                        d1 = d_cell * previous * g1 * (ones - g1)
                        d2 = d_cell * g0 * (ones - g2 * g2)
                        d3 = d_h * squashed * g3 * (ones - g3)
                        store(d_direct, s * H + j, n, d_cell * g1)
                        _store_gates(d_recurrent, s * 4 * H + j, H, n, d0, d1, d2, d3)
                    else:
                        previous = load(states, before * H + j, n) if step else splat(0)
                        d_h = d_h + direct
                        d2 = d_h * (ones - g1) * (ones - g2 * g2)
                        d1 = d_h * (previous - g2) * g1 * (ones - g1)
                        d0 = d2 * g3 * g0 * (ones - g0)
                        d3 = d2 * g0
                        store(d_direct, s * H + j, n, d_h * g1)
                        _store_gates(d_recurrent, s * 4 * H + j, H, n, d0, d1, d3, d3)
                    _store_gates(saved, at, H, n, d0, d1, d2, d3)
            if step or carried:
                multiply(d_recurrent, live, weights, zeros, d_through_gates)
        for j in range(H if carried else 0):
            carry[0, j] = d_through_gates[0, j]
            carry[1, j] = d_direct[0, j]


@numba.njit(forceinline=True)
def _store_gates(array: Any, offset: int, H: int, count: int, g0: Any, g1: Any, g2: Any, g3: Any) -> None:
    store(array, offset, count, g0)
    store(array, offset + H, count, g1)
    store(array, offset + 2 * H, count, g2)
    store(array, offset + 3 * H, count, g3)


@compiled
def _sum_by_row(worker: int, workers: int, d_gates: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    width = sums.shape[2]
    for position in range(len(rows)):
        for direction in range(2):
            target = 2 * rows[position] + direction
            if target % workers == worker:  # One writer a row keeps the order of additions fixed.
                source = (2 * position + direction) * d_gates.shape[2]
                for j in range(0, width, LANES):
                    n = width - j
                    at = target * width + j
                    store(sums, at, n, load(sums, at, n) + load(d_gates, source + j, n))


@compiled
def _dot_with_row(
    worker: int, workers: int, d_gates: np.ndarray, rows: np.ndarray, gates_in: np.ndarray, dots: np.ndarray
) -> None:
    width = gates_in.shape[2]
    for position in range(len(rows) * worker // workers, len(rows) * (worker + 1) // workers):
        dot = splat(0)
        for direction in range(2):
            source = (2 * position + direction) * d_gates.shape[2]
            row = (2 * rows[position] + direction) * width
            for j in range(0, width, LANES):
                dot = fma(load(d_gates, source + j, width - j), load(gates_in, row + j, width - j), dot)
        dots[position] = total(dot)
