"""The flat BiLSTM with attention.

h_t = forward state + backward state, of the last layer
q = ReLU(W s + b), where s sums the final states of every layer and direction
alpha_t = softmax_t(q . tanh(h_t))
logits = linear(dropout(ReLU(linear(dropout(sum_t alpha_t h_t)))))
"""

import numpy as np
import torch
from torch import Tensor, nn

from ..ragged import Segments
from .encoder import BiRNN, Sequences
from .kernels import attend
from .mode import Mode
from .tensors import to_device

# Prediction reads a longer document in chunks of this many positions.
CHUNK = 1 << 15


class BiLSTMAttention(nn.Module):
    def __init__(self, width: int, labels: int, *, hidden: int, layers: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.encoders = nn.ModuleList(BiRNN("lstm", hidden * 2 if i else width, hidden) for i in range(layers))
        self.query = nn.Linear(hidden, hidden)
        self.dense = nn.Linear(hidden, hidden)
        self.output = nn.Linear(hidden, labels)

    def forward(self, inputs: Sequences, documents: Segments, mode: Mode) -> tuple[Tensor, Tensor, Tensor]:
        """The same interface as HAN's, with each document as a single sentence."""
        if not torch.is_grad_enabled() and len(inputs.segments) == 1 and inputs.segments.total > CHUNK:
            pooled, weights = self._read_in_chunks(inputs, mode)
        else:
            pooled, weights = self._read(inputs, mode)
        logits = self.output(mode.drop(self.dense(mode.drop(pooled)).relu()))
        return logits, weights, weights.new_ones(len(documents))

    def _read(self, inputs: Sequences, mode: Mode) -> tuple[Tensor, Tensor]:
        segments = inputs.segments
        # In the states seen as [T * 2, hidden]: forward at the last position, backward at the first.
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
        return states.unflatten(1, (2, self.hidden)).sum(1)

    def _read_in_chunks(self, inputs: Sequences, mode: Mode) -> tuple[Tensor, Tensor]:
        """The same result for one document, holding two chunks' states at most.

        Each layer is swept once to find the states with which both directions enter every chunk. After
        that, any chunk can be computed alone.
        """
        chunks = np.split(np.arange(inputs.segments.total), range(CHUNK, inputs.segments.total, CHUNK))
        entering = inputs.vectors.new_zeros(len(self.encoders), len(chunks), 2, 2, self.hidden)

        def run(layers: int, chosen: list[int]) -> tuple[Tensor, Tensor]:
            segments = Segments(np.array([len(chunks[i]) for i in chosen]))
            below = inputs.select(np.concatenate([chunks[i] for i in chosen]), segments)
            for layer in range(layers):
                carry = entering[layer, chosen]
                below = Sequences.of(self.encoders[layer](below, mode, carry), segments)
            return below.vectors, carry

        finals = []
        for layer in range(len(self.encoders)):
            for left, right in enumerate(reversed(range(len(chunks)))):  # From both ends at once.
                _, leaving = run(layer + 1, [left, right])
                if right:
                    entering[layer, left + 1, 0], entering[layer, right - 1, 1] = leaving[0, 0], leaving[1, 1]
            finals += [leaving[0, 0, 0], leaving[1, 1, 0]]
        query = self.query(torch.stack(finals).sum(0)).relu()

        # A softmax over all positions is a softmax within each chunk, times one over the chunks.
        scores, vectors = [], []
        for i in range(len(chunks)):
            h = self._add_directions(run(len(self.encoders), [i])[0])
            scores.append(h.tanh() @ query)
            vectors.append(scores[-1].softmax(0) @ h)
        shares = torch.stack([chunk.logsumexp(0) for chunk in scores]).softmax(0)
        return (shares @ torch.stack(vectors))[None], torch.cat(scores).double().softmax(0).to(query.dtype)
