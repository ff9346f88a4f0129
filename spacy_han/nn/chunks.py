"""One long document through stacked BiLSTMs, with only one chunk's states in memory.

Each layer is swept once to find the states with which both directions enter every chunk. After that, any chunk
can be computed alone. A backward pass computes each chunk again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .._util.ragged import Segments
from .mode import Mode
from .recurrent import BiRNN, Sequences


class Chunks:
    def __init__(self, layers: Sequence[BiRNN], inputs: Sequences, mode: Mode, size: int) -> None:
        self.layers, self.inputs, self.mode, total = layers, inputs, mode, inputs.segments.total
        self.bounds = [(first, min(total, first + size)) for first in range(0, total, size)]
        self.finals: list[Tensor] = []
        """Each layer's and direction's last state."""
        zeros = inputs.vectors.new_zeros(2, layers[0].hidden)
        # By layer, direction and chunk: [(h, c), hidden]
        self._entering = [[[zeros] * len(self.bounds) for _ in range(2)] for _ in layers]
        for layer in range(len(layers)):
            for direction, order in enumerate([range(len(self.bounds)), reversed(range(len(self.bounds)))]):
                state = zeros
                for chunk in order:
                    self._entering[layer][direction][chunk] = state
                    state = _without_keeping(self._leaving, layer, direction, chunk)
                self.finals.append(state[0])

    def map(self, function: Callable[[Tensor], Any]) -> list[Any]:
        """Of each chunk's states [positions, 2 * hidden] in the last layer."""
        return [
            _without_keeping(lambda chunk: function(self._inputs_of(len(self.layers), chunk).vectors), chunk)
            for chunk in range(len(self.bounds))
        ]

    def _leaving(self, layer: int, direction: int, chunk: int) -> Tensor:
        return self._run(layer, direction, chunk, self._inputs_of(layer, chunk))[1]

    def _inputs_of(self, layer: int, chunk: int) -> Sequences:
        first, last = self.bounds[chunk]
        inputs = self.inputs.select(slice(first, last), Segments([last - first]))
        for below in range(layer):
            states = [self._run(below, direction, chunk, inputs)[0] for direction in range(2)]
            inputs = Sequences.of(torch.cat(states, 1), inputs.segments)
        return inputs

    def _run(self, layer: int, direction: int, chunk: int, inputs: Sequences) -> tuple[Tensor, Tensor]:
        return self.layers[layer].resume(inputs, self.mode, direction, self._entering[layer][direction][chunk])


def _without_keeping(function: Callable[..., Any], *args: Any) -> Any:
    return checkpoint(function, *args, use_reentrant=False) if torch.is_grad_enabled() else function(*args)
