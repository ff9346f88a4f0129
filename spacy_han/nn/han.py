"""The Hierarchical Attention Network (Yang et al. 2016, section 2)."""

import torch
from torch import Tensor, nn

from .._util.ragged import Segments
from .mode import Mode
from .pooling import make_pooling
from .recurrent import BiRNN, Sequences

# On a GPU, prediction reads this many positions at a time, which bounds its memory on a long document.
POSITIONS_AT_ONCE = 1 << 16


class HAN(nn.Module):
    def __init__(
        self,
        width: int,
        labels: int,
        *,
        word_hidden: int,
        sentence_hidden: int,
        cell: str,
        pooling: str,
        key_projection: bool,
    ) -> None:
        super().__init__()
        self.word_encoder = BiRNN(cell, width, word_hidden)
        self.word_pooling = make_pooling(pooling, 2 * word_hidden, key_projection)
        self.sentence_encoder = BiRNN(cell, 2 * word_hidden, sentence_hidden)
        self.sentence_pooling = make_pooling(pooling, 2 * sentence_hidden, key_projection)
        self.output = nn.Linear(2 * sentence_hidden, labels)

    def forward(self, words: Sequences, documents: Segments, mode: Mode) -> tuple[Tensor, Tensor, Tensor]:
        """`words` holds S sentences of T positions in all, and `documents` groups them into B documents.

        Returns the logits [B, labels], the word weights [T] and the sentence weights [S].
        """
        sentences, word_weights = self._read_sentences(words, mode)  # Equations 5-7: s_i and alpha_it.
        states = self.sentence_encoder(Sequences.of(mode.drop(sentences), documents), mode)
        document, sentence_weights = self.sentence_pooling(states, documents)  # 8-10: v and alpha_i.
        return self.output(mode.drop(document)), word_weights, sentence_weights  # 11, before its softmax.

    def _read_sentences(self, words: Sequences, mode: Mode) -> tuple[Tensor, Tensor]:
        if torch.is_grad_enabled() or words.segments.total <= POSITIONS_AT_ONCE:
            return self.word_pooling(self.word_encoder(words, mode), words.segments)
        vectors, weights = [], []
        for positions, segments in words.segments.groups(POSITIONS_AT_ONCE):
            part = self.word_pooling(self.word_encoder(words.select(positions, segments), mode), segments)
            vectors.append(part[0])
            weights.append(part[1])
        return torch.cat(vectors), torch.cat(weights)
