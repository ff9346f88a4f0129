"""One bidirectional recurrent layer over ragged sequences."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from .._util.ragged import Segments
from .kernels import cpu_recurrence, fused, linear, recurrence_kernels, reference
from .mode import Mode
from .tensors import to_device


@dataclass(frozen=True)
class Sequences:
    """Sequences of vectors, in which each distinct vector is stored, and so projected, only once."""

    vectors: Tensor
    """[R, D] The distinct vectors."""
    rows: np.ndarray
    """[T] Each position's row of `vectors`."""
    segments: Segments
    probe: Tensor | None = None
    """[T] Ones that multiply the positions' vectors. Their gradient is input x gradient."""

    @classmethod
    def of(cls, vectors: Tensor, segments: Segments) -> "Sequences":
        return cls(vectors, np.arange(len(vectors)), segments)

    def compact(self) -> "Sequences":
        """Return these sequences without the vectors that no position uses."""
        used, rows = np.unique(self.rows, return_inverse=True)
        vectors = self.vectors[to_device(used, self.vectors.device)]
        return replace(self, vectors=vectors, rows=rows)

    def select(self, positions: slice, segments: Segments) -> "Sequences":
        probe = None if self.probe is None else self.probe[positions]
        return replace(self, rows=self.rows[positions], segments=segments, probe=probe).compact()

    def dense(self) -> Tensor:
        """Return each position's vector, as [T, D]."""
        vectors = self.vectors.index_select(0, to_device(self.rows, self.vectors.device))
        return vectors if self.probe is None else vectors * self.probe[:, None]


class BiRNN(nn.Module):
    """A bidirectional GRU or LSTM with `hidden` units each way: h_t = [forward state at t; backward state at t]."""

    def __init__(self, cell: str, width: int, hidden: int) -> None:
        super().__init__()
        cell_type = {"gru": nn.GRU, "lstm": nn.LSTM}[cell]
        self.ahead: nn.RNNBase = cell_type(width, hidden)
        self.back: nn.RNNBase = cell_type(width, hidden)
        self.hidden = hidden

    def forward(self, inputs: Sequences, mode: Mode) -> Tensor:
        """Return the states [T, 2 * hidden]."""
        kernels = recurrence_kernels(inputs.vectors, self.hidden, lstm=isinstance(self.ahead, nn.LSTM))
        if kernels is None:
            cells = (self.ahead, self.back)
            vectors = inputs.dense()
            layout = reference.choose_layout(inputs.segments) if vectors.is_cuda else reference.packed
            return layout(cells, vectors, inputs.segments)
        gates_in, rows, w_hh, bias = self._operands(inputs, mode)
        if torch.is_grad_enabled():
            return fused.Recurrence.apply(gates_in, w_hh, bias, inputs.probe, rows, inputs.segments, kernels).flatten(1)
        return kernels.forward(gates_in, rows, w_hh, bias, inputs.segments, keep=False)[0].flatten(1)

    def resume(self, inputs: Sequences, mode: Mode, direction: int, state: Tensor) -> tuple[Tensor, Tensor]:
        """Run one direction of an LSTM over one sequence, from `state` [(h, c), hidden].

        `direction` is 0 for forward and 1 for backward. Return each position's h [T, hidden], and the last state.
        """
        kernels = recurrence_kernels(inputs.vectors, self.hidden, lstm=True)
        if kernels is not cpu_recurrence:
            vectors = inputs.dense().flip(0) if direction else inputs.dense()
            states, last = (self.back if direction else self.ahead)(vectors[:, None], tuple(state[:, None, None]))
            return states[:, 0].flip(0) if direction else states[:, 0], torch.cat(last)[:, 0]
        gates_in, rows, w_hh, bias = self._operands(inputs, mode)
        if torch.is_grad_enabled():
            states, last = fused.Resumed.apply(gates_in, w_hh, bias, inputs.probe, state, rows, direction, kernels)
        else:
            states, _, last = cpu_recurrence.resume(gates_in, rows, w_hh, bias, direction, state, keep=False)
        return states[:, direction], last

    def _operands(self, inputs: Sequences, mode: Mode) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return `gates_in`, `rows`, `w_hh` and `bias`, as `kernels/fused.py` describes them."""
        w_ih, w_hh, bias = self.weights(mode)
        rows = to_device(inputs.rows, inputs.vectors.device)
        return linear(inputs.vectors, w_ih).unflatten(1, (2, -1)), rows, w_hh, bias

    def weights(self, mode: Mode) -> tuple[Tensor, Tensor, Tensor]:
        """Return `w_ih`, with one direction's gates after the other's, and then `w_hh` and `bias`."""
        return self._both("weight_ih", mode).flatten(0, 1), self._both("weight_hh", mode), self._bias(mode)

    def _both(self, name: str, mode: Mode) -> Tensor:
        return torch.stack([mode.weight(getattr(cell, f"{name}_l0")) for cell in (self.ahead, self.back)])

    def _bias(self, mode: Mode) -> Tensor:
        """Return the bias [2, 4 * hidden].

        A GRU's reset gate multiplies the candidate's recurrent bias, so that stays apart, in the fourth slot.
        """
        b_ih = self._both("bias_ih", mode)
        b_hh = self._both("bias_hh", mode)
        split = 2 * self.hidden
        if isinstance(self.ahead, nn.LSTM):
            return b_ih + b_hh
        return torch.cat([(b_ih + b_hh)[:, :split], b_ih[:, split:], b_hh[:, split:]], 1)
