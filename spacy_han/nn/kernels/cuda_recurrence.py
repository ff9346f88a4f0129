"""The bidirectional GRU and LSTM recurrence in Triton. `fused.py` describes the arrays.

One program runs one direction of 16 sequences of similar length. It loads the recurrent weights once,
keeps them and the states on chip, and loops over time, so a whole layer takes one launch.
"""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._util.ragged import Segments
from ..tensors import to_device

BLOCK = 16
# Four 64 x 64 float32 matrices take 64 KB. At 128 units they would outgrow a multiprocessor's memory.
MOST_UNITS = 64
# The backward kernel needs this much shared memory to keep its weights on chip. Most cards have 64 or 99 KB.
MEMORY_TO_HOLD_WEIGHTS = 136 * 1024
matmul = torch.matmul


def forward(
    gates_in: Tensor, rows: Tensor, w_hh: Tensor, bias: Tensor, segments: Segments, keep: bool
) -> tuple[Tensor, Tensor]:
    hidden = w_hh.shape[2]
    slots = 5 if w_hh.shape[1] == 4 * hidden else 4
    states = gates_in.new_empty(segments.total, 2, hidden)
    saved = gates_in.new_empty(segments.total if keep else 1, 2, slots * hidden)
    _launch(_forward, w_hh, segments, gates_in.contiguous(), rows, bias.contiguous(), states, saved, KEEP=keep)
    return states, saved


def backward(d_states: Tensor, states: Tensor, saved: Tensor, w_hh: Tensor, segments: Segments) -> None:
    holds = _shared_memory(w_hh.device) >= MEMORY_TO_HOLD_WEIGHTS
    _launch(_backward, w_hh, segments, d_states, states, saved, HOLD=holds)


def sum_by_row(d_gates: Tensor, rows: Tensor, count: int, width: int) -> Tensor:
    return d_gates.new_zeros(count, 2, width).index_add_(0, rows, d_gates[:, :, :width])


def dot_with_row(d_gates: Tensor, rows: Tensor, gates_in: Tensor) -> Tensor:
    return (d_gates[:, :, : gates_in.shape[2]] * gates_in[rows]).sum((1, 2))


def try_out(device: torch.device, hidden: int, lstm: bool) -> None:
    """Compile and launch every kernel for this shape."""
    gates = (4 if lstm else 3) * hidden
    segments = Segments([2])
    zeros = partial(torch.zeros, device=device)
    w_hh = zeros(2, gates, hidden)
    rows = zeros(2, dtype=torch.int64)
    for keep in False, True:
        states, saved = forward(zeros(1, 2, gates), rows, w_hh, zeros(2, 4 * hidden), segments, keep)
    backward(torch.zeros_like(states), states, saved, w_hh, segments)
    saved.cpu()  # A launch reports its failure only when something waits for it.


@cache
def _shared_memory(device: torch.device) -> int:
    """Return the most bytes of shared memory that one program can have. Triton's interpreter, on the CPU, has none."""
    if device.type != "cuda":
        return 0
    return triton.runtime.driver.active.utils.get_device_properties(device.index)["max_shared_mem"]


def _launch(kernel: Any, w_hh: Tensor, segments: Segments, *tensors: Tensor, **flags: bool) -> None:
    """Run a kernel with one program for each direction of each block of sequences.

    The kernel gets each sequence's start and length as `plan`. Triton's sizes are powers of 2, so it works on `WIDE`
    units, and masks those past `H`.
    """
    hidden = w_hh.shape[2]
    order = segments.longest_first
    blocks = -(-len(order) // BLOCK)
    plan = np.zeros((blocks * BLOCK, 2), dtype=np.int64)  # Spare sequences have length 0.
    plan[: len(order), 0] = segments.starts[order]
    plan[: len(order), 1] = segments.lengths[order]
    with torch.cuda.device_of(w_hh):
        kernel[blocks, 2](
            to_device(plan, w_hh.device),
            w_hh.detach().contiguous(),
            *(tensor.detach() for tensor in tensors),
            H=hidden,
            WIDE=max(16, triton.next_power_of_2(hidden)),
            LSTM=w_hh.shape[1] == 4 * hidden,
            B=BLOCK,
            num_stages=1,
            **flags,
        )


@triton.jit
def _tanh(x):  # type: ignore[no-untyped-def]
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _times(a, b):  # type: ignore[no-untyped-def]
    # Plain TF32 keeps 10 bits, too few to agree with the CPU over a long text.
    return tl.dot(a, b, input_precision="tf32x3")


@triton.jit
def _through(d_gate, w, square, HOLD: tl.constexpr):  # type: ignore[no-untyped-def]
    """Return `d_gate` @ `w`, where `w` is a matrix that is held on chip if `HOLD`, and otherwise its address."""
    if not HOLD:
        w = tl.load(w, square, 0.0)
    return _times(d_gate, w)


@triton.jit
def _forward(  # type: ignore[no-untyped-def]
    plan, w_hh, gates_in, rows, bias, states, saved,
    H: tl.constexpr, WIDE: tl.constexpr, LSTM: tl.constexpr, B: tl.constexpr, KEEP: tl.constexpr,
):  # fmt: skip
    G: tl.constexpr = 4 if LSTM else 3
    direction = tl.program_id(1)
    sequences = tl.program_id(0) * B + tl.arange(0, B)
    starts = tl.load(plan + 2 * sequences)
    lengths = tl.load(plan + 2 * sequences + 1)
    unit = tl.arange(0, WIDE)[None, :]
    source = tl.arange(0, WIDE)[:, None]
    real = unit < H
    square = (unit < H) & (source < H)

    w = w_hh + direction * G * H * H + unit * H + source  # Transposed as it is loaded.
    w0 = tl.load(w, square, 0.0)
    w1 = tl.load(w + H * H, square, 0.0)
    w2 = tl.load(w + 2 * H * H, square, 0.0)
    if LSTM:
        w3 = tl.load(w + 3 * H * H, square, 0.0)
    b = bias + direction * 4 * H + unit
    b0 = tl.load(b, real, 0.0)
    b1 = tl.load(b + H, real, 0.0)
    b2 = tl.load(b + 2 * H, real, 0.0)
    b3 = tl.load(b + 3 * H, real, 0.0)

    h, c = tl.zeros((B, WIDE), tl.float32), tl.zeros((B, WIDE), tl.float32)
    step = 0
    longest = tl.max(lengths, 0).to(tl.int32)
    while step < longest:
        live = step < lengths
        mask = live[:, None] & real
        # Direction 0 is at `starts + step`, and direction 1 is as many steps back from the sequence's last position.
        position = starts + step + direction * (lengths - 1 - 2 * step)
        place = (2 * position + direction)[:, None]
        x = gates_in + (2 * tl.load(rows + position, live, 0) + direction)[:, None] * (G * H) + unit
        out = saved + place * ((G + 1) * H) + unit
        g0 = tl.sigmoid(tl.load(x, mask, 0.0) + b0 + _times(h, w0))
        g1 = tl.sigmoid(tl.load(x + H, mask, 0.0) + b1 + _times(h, w1))
        if LSTM:  # The gates are input, forget, candidate and output.
            g2 = _tanh(tl.load(x + 2 * H, mask, 0.0) + b2 + _times(h, w2))
            g3 = tl.sigmoid(tl.load(x + 3 * H, mask, 0.0) + b3 + _times(h, w3))
            c = g1 * c + g0 * g2
            h = g3 * _tanh(c)
            if KEEP:
                tl.store(out + 4 * H, c, mask)
        else:  # They are reset, update, candidate, and the candidate's recurrent term.
            g3 = b3 + _times(h, w2)
            g2 = _tanh(tl.load(x + 2 * H, mask, 0.0) + b2 + g0 * g3)
            h = g2 + g1 * (h - g2)
        tl.store(states + place * H + unit, h, mask)
        if KEEP:
            _store_gates(out, H, mask, g0, g1, g2, g3)
        step += 1


@triton.jit
def _backward(  # type: ignore[no-untyped-def]
    plan, w_hh, d_states, states, saved,
    H: tl.constexpr, WIDE: tl.constexpr, LSTM: tl.constexpr, B: tl.constexpr, HOLD: tl.constexpr,
):  # fmt: skip
    G: tl.constexpr = 4 if LSTM else 3
    direction = tl.program_id(1)
    sequences = tl.program_id(0) * B + tl.arange(0, B)
    starts = tl.load(plan + 2 * sequences)
    lengths = tl.load(plan + 2 * sequences + 1)
    unit = tl.arange(0, WIDE)[None, :]
    gate_unit = tl.arange(0, WIDE)[:, None]
    real = unit < H
    square = (unit < H) & (gate_unit < H)

    w = w_hh + direction * G * H * H + gate_unit * H + unit
    w0 = w
    w1 = w + H * H
    w2 = w + 2 * H * H
    w3 = w + (G - 1) * H * H
    if HOLD:
        w0 = tl.load(w0, square, 0.0)
        w1 = tl.load(w1, square, 0.0)
        w2 = tl.load(w2, square, 0.0)
        w3 = tl.load(w3, square, 0.0)

    # Masked loads give 0, so a sequence's gradients stay 0 until the loop reaches its last step.
    d_h, d_c = tl.zeros((B, WIDE), tl.float32), tl.zeros((B, WIDE), tl.float32)
    step = tl.max(lengths, 0).to(tl.int32) - 1
    while step >= 0:
        mask = (step < lengths)[:, None] & real
        place = (2 * (starts + step + direction * (lengths - 1 - 2 * step)) + direction)[:, None]
        # A position has two places, so the step before is 2 places back for direction 0, and 2 ahead for direction 1.
        before = place + 4 * direction - 2
        has_before = mask & (tl.minimum(step, lengths) > 0)[:, None]
        at = saved + place * ((G + 1) * H) + unit
        g0 = tl.load(at, mask, 0.0)
        g1 = tl.load(at + H, mask, 0.0)
        g2 = tl.load(at + 2 * H, mask, 0.0)
        g3 = tl.load(at + 3 * H, mask, 0.0)
        d_h += tl.load(d_states + place * H + unit, mask, 0.0)
        if LSTM:
            previous = tl.load(saved + before * (5 * H) + 4 * H + unit, has_before, 0.0)
            squashed = _tanh(tl.load(at + 4 * H, mask, 0.0))
            d_c += d_h * g3 * (1 - squashed * squashed)
            d0 = d_c * g2 * g0 * (1 - g0)
            d1 = d_c * previous * g1 * (1 - g1)
            d2 = d_c * g0 * (1 - g2 * g2)
            d3 = d_h * squashed * g3 * (1 - g3)
            d_c = d_c * g1
            d_h = _through(d2, w2, square, HOLD) + _through(d3, w3, square, HOLD)
        else:
            previous = tl.load(states + before * H + unit, has_before, 0.0)
            d2 = d_h * (1 - g1) * (1 - g2 * g2)
            d1 = d_h * (previous - g2) * g1 * (1 - g1)
            d0 = d2 * g3 * g0 * (1 - g0)
            d3 = d2 * g0
            d_h = d_h * g1 + _through(d3, w2, square, HOLD)
        d_h += _through(d0, w0, square, HOLD) + _through(d1, w1, square, HOLD)
        tl.debug_barrier()  # Every thread has read the gates before any overwrites them.
        _store_gates(at, H, mask, d0, d1, d2, d3)
        step -= 1


@triton.jit
def _store_gates(at, H: tl.constexpr, mask, g0, g1, g2, g3):  # type: ignore[no-untyped-def]
    tl.store(at, g0, mask)
    tl.store(at + H, g1, mask)
    tl.store(at + 2 * H, g2, mask)
    tl.store(at + 3 * H, g3, mask)
