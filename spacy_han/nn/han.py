"""The Hierarchical Attention Network (Yang et al. 2016, section 2).

The pretrained network adds a shortcut around each encoder: attention pools [x_t; h_t], where the paper pools h_t. So a
document's vector holds a weighted mean of its words' own vectors, and the encoders only learn what context adds.
"""

import torch
from torch import Tensor, nn

from .._util.ragged import Segments
from .mode import Mode
from .pooling import make_pooling
from .recurrent import BiRNN, Sequences
from .tensors import to_device, without_keeping

# A long document is read this many positions at a time, which bounds its memory. A gradient then reads each part again,
# so a training batch may be twice as long before it is cut.
POSITIONS_AT_ONCE = 1 << 16


class HAN(nn.Module):
    def __init__(
        self,
        width: int,
        outputs: int,
        *,
        word_hidden: int,
        sentence_hidden: int,
        cell: str,
        pooling: str = "attention",
        key_projection: bool = True,
        key_width: int | None = None,
        shortcuts: bool = False,
        by_length: bool = False,
    ) -> None:
        """Build the layers.

        `by_length` multiplies a sentence's weight by its length, so even attention averages words.
        """
        super().__init__()
        self.by_length = by_length
        self.shortcuts = shortcuts
        sentence_width = 2 * word_hidden + (width if shortcuts else 0)
        document_width = 2 * sentence_hidden + (sentence_width if shortcuts else 0)
        self.word_encoder = BiRNN(cell, width, word_hidden)
        self.word_pooling = make_pooling(pooling, 2 * word_hidden, key_projection, key_width)
        self.sentence_encoder = BiRNN(cell, sentence_width, sentence_hidden)
        self.sentence_pooling = make_pooling(pooling, 2 * sentence_hidden, key_projection, key_width)
        self.output = nn.Linear(document_width, outputs)

    @torch.no_grad()
    def start_as_mean(self) -> None:
        """Make attention even, and let only the shortcuts reach the output, which must be as wide as a word vector."""
        for pooling in self.word_pooling, self.sentence_pooling:
            pooling.get_parameter("context").zero_()
        nn.init.eye_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, words: Sequences, documents: Segments, mode: Mode) -> tuple[Tensor, Tensor, Tensor]:
        """Return the outputs [B, outputs], the word weights [T] and the sentence weights [S].

        `words` holds S sentences of T positions in all, and `documents` groups them into B documents.
        """
        vectors, word_weights = self._read_sentences(words, mode)  # Equations 5-7: s_i and alpha_it.
        sentences = Sequences.of(mode.drop(vectors), documents)
        lengths = to_device(words.segments.lengths, vectors.device).to(vectors.dtype) if self.by_length else None
        # Equations 8-10: v and alpha_i.
        document, sentence_weights = self._read(self.sentence_encoder, self.sentence_pooling, sentences, mode, lengths)
        return self.output(mode.drop(document)), word_weights, sentence_weights  # Equation 11, before softmax.

    def _read_sentences(self, words: Sequences, mode: Mode) -> tuple[Tensor, Tensor]:
        if words.segments.total <= (2 if torch.is_grad_enabled() else 1) * POSITIONS_AT_ONCE:
            return self._read(self.word_encoder, self.word_pooling, words, mode)

        def read(positions: slice, segments: Segments) -> tuple[Tensor, Tensor]:
            return self._read(self.word_encoder, self.word_pooling, words.select(positions, segments), mode)

        groups = words.segments.groups(POSITIONS_AT_ONCE)
        vectors, weights = zip(*(without_keeping(read, *group) for group in groups))
        return torch.cat(vectors), torch.cat(weights)

    def _read(
        self, encoder: BiRNN, pooling: nn.Module, inputs: Sequences, mode: Mode, priors: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return one vector for each sequence, and each position's weight in it."""
        states = encoder(inputs, mode)
        if self.shortcuts:
            # With attention held constant, a position's evidence is its weight times what its own vector says.
            keys = states.detach() if mode.for_evidence else states
            return pooling(keys, inputs.segments, torch.cat([inputs.dense(), states], 1), priors)
        return pooling(states, inputs.segments)
