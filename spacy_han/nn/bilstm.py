"""The flat BiLSTM with attention.

h_t = forward state + backward state, of the last layer
q = ReLU(W s + b), where s sums the final states of every layer and direction
alpha_t = softmax_t(q . tanh(h_t))
logits = linear(dropout(ReLU(linear(dropout(sum_t alpha_t h_t)))))
"""

import numpy as np
import torch
from torch import Tensor, nn

from .._util.ragged import Segments
from .chunks import Chunks
from .kernels import attend
from .mode import Mode
from .recurrent import BiRNN, Sequences
from .tensors import to_device

# A longer document is read in chunks, which bounds its memory. With a gradient that is slow, and so starts later.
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
        """The same interface as HAN's, with each document as a single sentence."""
        longest = LONGEST_WITH_GRADIENT if torch.is_grad_enabled() else CHUNK
        if inputs.segments.lengths.max() <= longest:
            pooled, weights = self._read(inputs, mode)
        else:
            groups = [inputs.select(*group) for group in inputs.segments.groups(longest)]
            parts = [(self._read_long if one.segments.total > longest else self._read)(one, mode) for one in groups]
            pooled, weights = map(torch.cat, zip(*parts))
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
        return torch.add(*states.split(self.hidden, 1))

    def _read_long(self, inputs: Sequences, mode: Mode) -> tuple[Tensor, Tensor]:
        """The same result for one document, but with no dropout between layers."""
        chunks = Chunks(list(self.encoders), inputs, mode, CHUNK)  # type: ignore[arg-type]
        query = self.query(torch.stack(chunks.finals).sum(0)).relu()

        def pool(states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            h = self._add_directions(states)
            scores = h.tanh() @ query
            return scores.detach(), scores.logsumexp(0), scores.softmax(0) @ h

        # A softmax over all positions is a softmax within each chunk, times one over the chunks.
        scores, masses, vectors = zip(*chunks.map(pool))
        pooled = torch.stack(masses).softmax(0) @ torch.stack(vectors)
        return pooled[None], torch.cat(scores).double().softmax(0).to(query.dtype)
