"""The recurrence as one autograd step, around the CPU's or the GPU's kernels.

With T positions, R distinct inputs, H units and G gates (3 for a GRU, 4 for an LSTM), in PyTorch's order:

    gates_in  [R, 2, G*H]  W_ih x for each distinct input and direction, without bias
    rows      [T]          each position's row of gates_in
    w_hh      [2, G*H, H]
    bias      [2, 4*H]     b_ih + b_hh. A GRU's candidate keeps the two apart: b_hn is the fourth slot
    states    [T, 2, H]
    saved     [T, 2, 4*H]  the gates, and an LSTM's cell in a fifth slot

A device's kernels provide `forward`, `backward`, `sum_by_row`, `dot_with_row` and `matmul`. `backward`
overwrites the saved gates with the gradients of their inputs, which halves the memory that a step touches.
The CPU's also have `resume` and `resume_backward`.
"""

from typing import Any

import torch
from torch import Tensor

from ..._util.ragged import Segments
from ..tensors import to_device


class Recurrence(torch.autograd.Function):
    """The bidirectional recurrence as an autograd function.

    `probe` stands for a factor of 1 on each position's input, so its gradient is input x gradient.
    """

    @staticmethod
    def forward(
        ctx: Any,
        gates_in: Tensor,
        w_hh: Tensor,
        bias: Tensor,
        probe: Tensor | None,
        rows: Tensor,
        segments: Segments,
        kernels: Any,
    ) -> Tensor:
        states, gates = kernels.forward(gates_in, rows, w_hh, bias, segments, keep=True)
        ctx.save_for_backward(gates, gates_in, w_hh, rows, states)  # A checkpoint can then drop the gates too.
        ctx.segments, ctx.kernels = segments, kernels
        return states

    @staticmethod
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        _refuse_second_backward(ctx)
        d_gates, gates_in, w_hh, rows, states = ctx.saved_tensors
        ctx.kernels.backward(d_states.contiguous(), states, d_gates, w_hh, ctx.segments)
        return *_gradients(ctx, d_gates, gates_in, w_hh, rows, states), None, None, None


class Resumed(torch.autograd.Function):
    """An autograd function for one direction of an LSTM over one sequence, from `state` [(h, c), H].

    It returns the states, and the last state.
    """

    @staticmethod
    def forward(
        ctx: Any,
        gates_in: Tensor,
        w_hh: Tensor,
        bias: Tensor,
        probe: Tensor | None,
        state: Tensor,
        rows: Tensor,
        direction: int,
        kernels: Any,
    ) -> tuple[Tensor, Tensor]:
        states, gates, last = kernels.resume(gates_in, rows, w_hh, bias, direction, state, keep=True)
        ctx.save_for_backward(gates, gates_in, w_hh, rows, states, state)
        ctx.segments = Segments([len(rows)])
        ctx.kernels = kernels
        ctx.direction = direction
        return states, last

    @staticmethod
    def backward(ctx: Any, d_states: Tensor, d_last: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        _refuse_second_backward(ctx)
        (d_gates, gates_in, w_hh, rows, states, state), direction = ctx.saved_tensors, ctx.direction
        d_state = ctx.kernels.resume_backward(d_states.contiguous(), states, d_gates, w_hh, direction, state, d_last)
        # `_gradients` takes the starting state for zero, and clears the first step's gates. So their term comes first.
        first_step = d_gates[-1 if direction else 0, direction, : w_hh.shape[1]].outer(state[0])
        d_input, d_weights, d_bias, d_probe = _gradients(ctx, d_gates, gates_in, w_hh, rows, states)
        if d_weights is not None:
            d_weights[direction] += first_step
        return d_input, d_weights, d_bias, d_probe, d_state, None, None, None


def _refuse_second_backward(ctx: Any) -> None:
    if getattr(ctx, "has_run_backward", False):  # That pass wrote its gradients over the gates.
        raise RuntimeError("The fused recurrence allows one backward pass for each forward pass.")
    ctx.has_run_backward = True


def _gradients(
    ctx: Any, d_gates: Tensor, gates_in: Tensor, w_hh: Tensor, rows: Tensor, states: Tensor
) -> tuple[Tensor | None, ...]:
    """Return the gradients of `gates_in`, `w_hh`, `bias` and `probe`. One that is not needed may be None."""
    wants_input, wants_weights, wants_bias, wants_probe = ctx.needs_input_grad[:4]
    d_input = d_weights = d_bias = d_probe = None
    if wants_probe:
        d_probe = ctx.kernels.dot_with_row(d_gates, rows, gates_in)
    if wants_input or wants_bias:
        sums = ctx.kernels.sum_by_row(d_gates, rows, len(gates_in), 4 * states.shape[2])
        d_input = sums[:, :, : gates_in.shape[2]]
        d_bias = sums.sum(0)
    if wants_weights:
        d_weights = _recurrent_weight_gradient(d_gates, states, ctx.segments, w_hh.shape[1], ctx.kernels)
    return d_input, d_weights, d_bias, d_probe


def _recurrent_weight_gradient(d_gates: Tensor, states: Tensor, segments: Segments, width: int, kernels: Any) -> Tensor:
    """Return the gradient of `w_hh`: the sum over t of the outer product of d_gates[t] and the state before t.

    `d_gates` is [T, direction, 4 H], and its first steps are zeroed in place. `states` is [T, direction, H].
    The sum is computed as products of shifted views.
    """
    H = states.shape[2]
    # A sequence's first step follows a zero state, not its neighbour's last one.
    d_gates[:, 0].index_fill_(0, to_device(segments.starts, states.device), 0)
    d_gates[:, 1].index_fill_(0, to_device(segments.ends - 1, states.device), 0)
    # A GRU's third slot is the candidate's input term, which `w_hh` has no part in. Its recurrent term is the fourth.
    is_lstm = width == 4 * H
    slots = [slice(0, 4 * H)] if is_lstm else [slice(0, 2 * H), slice(3 * H, 4 * H)]
    ahead = torch.cat([kernels.matmul(d_gates[1:, 0, slot].T, states[:-1, 0]) for slot in slots])
    back = torch.cat([kernels.matmul(d_gates[:-1, 1, slot].T, states[1:, 1]) for slot in slots])
    return torch.stack([ahead, back])
