"""The flat BiLSTM with attention.

h_t = forward state + backward state, of the last layer
q = ReLU(W s + b), where s sums the final states of every layer and direction
alpha_t = softmax_t(q . tanh(h_t))
logits = linear(dropout(ReLU(linear(dropout(sum_t alpha_t h_t)))))
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._util.ragged import Segments
from .kernels import attend
from .mode import Mode
from .recurrent import BiRNN, Sequences
from .tensors import to_device, without_keeping

# A longer document is read in chunks, which bounds its memory. That is slow with a gradient, so its limit is higher.
CHUNK = 1 << 15
LONGEST_WITH_GRADIENT = 1 << 17


class BiLSTMAttention(nn.Module):
    def __init__(self, width: int, labels: int, *, hidden: int, layers: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.encoders = nn.ModuleList(BiRNN("lstm", hidden * 2 if i else width, hidden) for i in range(layers))
        self.query = nn.Linear(hidden, hidden)
        self.dense = nn.Linear(hidden, hidden)
        self.output = nn.Linear(hidden, labels)

    def forward(self, inputs: Sequences, documents: Segments, mode: Mode) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits, word weights and sentence weights as `HAN.forward` does. A document is one sentence."""
        longest = LONGEST_WITH_GRADIENT if torch.is_grad_enabled() else CHUNK
        if inputs.segments.lengths.max() <= longest:
            pooled, weights = self._read(inputs, mode)
        else:
            groups = [inputs.select(*group) for group in inputs.segments.groups(longest)]
            parts = [(self._read_long if run.segments.total > longest else self._read)(run, mode) for run in groups]
            pooled, weights = map(torch.cat, zip(*parts))
        logits = self.output(mode.drop(self.dense(mode.drop(pooled)).relu()))
        return logits, weights, weights.new_ones(len(documents))

    def _read(self, inputs: Sequences, mode: Mode) -> tuple[Tensor, Tensor]:
        """Return one vector for each sequence, and each position's weight in it."""
        segments = inputs.segments
        # Rows of the states viewed as [T * 2, hidden]. The forward state ends at the last position, and the backward
        # state at the first.
        final_rows = to_device(np.stack([2 * segments.ends - 2, 2 * segments.starts + 1]), inputs.vectors.device)
        finals = []
        for layer, encoder in enumerate(self.encoders):
            states = encoder(inputs, mode)
            finals.append(states.view(-1, self.hidden)[final_rows])
            if layer + 1 < len(self.encoders):
                inputs = Sequences.of(mode.drop(states), segments)
        h = self._add_directions(states)
        return attend(h, self.query(torch.cat(finals).sum(0)).relu(), h, segments, squash=True)

    def _add_directions(self, states: Tensor) -> Tensor:
        return torch.add(*states.split(self.hidden, 1))

    def _read_long(self, inputs: Sequences, mode: Mode) -> tuple[Tensor, Tensor]:
        """Return what `_read` does for one long document, reading it in chunks and with no dropout between layers."""
        chunks = Chunks(list(self.encoders), inputs, mode, CHUNK)  # type: ignore[arg-type]
        query = self.query(torch.stack(chunks.finals).sum(0)).relu()

        def pool(states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            h = self._add_directions(states)
            scores = h.tanh() @ query
            return scores.detach(), scores.logsumexp(0), scores.softmax(0) @ h

        # A softmax over all positions is a softmax within each chunk, times a softmax over the chunks.
        scores, masses, vectors = zip(*chunks.map(pool))
        pooled = torch.stack(masses).softmax(0) @ torch.stack(vectors)
        return pooled[None], torch.cat(scores).double().softmax(0).to(query.dtype)


class Chunks:
    """A pass of stacked BiLSTMs over one long document, with only one chunk's states in memory.

    Each layer is swept once to find the states with which both directions enter every chunk. After that, any chunk
    can be computed alone. A backward pass computes each chunk again.
    """

    def __init__(self, layers: Sequence[BiRNN], inputs: Sequences, mode: Mode, size: int) -> None:
        self.layers = layers
        self.inputs = inputs
        self.mode = mode
        total = inputs.segments.total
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
                    state = without_keeping(self._leaving, layer, direction, chunk)
                self.finals.append(state[0])

    def map(self, function: Callable[[Tensor], Any]) -> list[Any]:
        """Return `function` of each chunk's states [positions, 2 * hidden] in the last layer."""
        return [
            without_keeping(lambda chunk: function(self._inputs_of(len(self.layers), chunk).vectors), chunk)
            for chunk in range(len(self.bounds))
        ]

    def _leaving(self, layer: int, direction: int, chunk: int) -> Tensor:
        """Return the state [(h, c), hidden] with which one direction of a layer leaves a chunk."""
        return self._run(layer, direction, chunk, self._inputs_of(layer, chunk))[1]

    def _inputs_of(self, layer: int, chunk: int) -> Sequences:
        """Return what a layer reads of a chunk. The layer after the last gets the last one's states."""
        first, last = self.bounds[chunk]
        inputs = self.inputs.select(slice(first, last), Segments([last - first]))
        for below in range(layer):
            states = [self._run(below, direction, chunk, inputs)[0] for direction in range(2)]
            inputs = Sequences.of(torch.cat(states, 1), inputs.segments)
        return inputs

    def _run(self, layer: int, direction: int, chunk: int, inputs: Sequences) -> tuple[Tensor, Tensor]:
        return self.layers[layer].resume(inputs, self.mode, direction, self._entering[layer][direction][chunk])
