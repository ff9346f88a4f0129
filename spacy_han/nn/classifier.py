"""An embedding, a network and an optional n-gram branch, mixed into one set of logits."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .bilstm import BiLSTMAttention
from .encoder import BiRNN, Sequences
from .han import HAN
from .mode import Mode
from .ngrams import NGramModel
from .segments import Segments, to_device
from .transformer import TransformerEmbedding

# A new label starts unlikely, so that it does not disturb a trained model's decisions.
_NEW_LABEL_BIAS = -2.0


@dataclass
class Batch:
    """B non-empty documents. Indexes of tokens run over the whole batch."""

    sentences: Segments
    """Tokens, cut into sentences."""
    documents: Segments
    """Sentences, cut into documents."""
    ids: np.ndarray | None = None
    """Words, characters or word pieces; `owners` gives the token of each."""
    owners: np.ndarray | None = None
    windows: Segments | None = None
    vectors: Tensor | None = None
    """[tokens, width] from a tok2vec layer, in place of `ids`."""
    ngrams: tuple[np.ndarray, np.ndarray, Segments] | None = None
    """Rows, values, and their units cut into documents."""


class Inputs(NamedTuple):
    """What the branches read, and so what explanations attribute to."""

    sequences: Sequences
    tokens: np.ndarray
    """[positions] The token that each position belongs to."""
    ngram_values: Tensor | None


class Output(NamedTuple):
    branches: Tensor
    """[B, branches, labels] The network's logits, then the n-grams'."""
    position_weights: Tensor
    sentence_weights: Tensor


class Classifier(nn.Module):
    mix: Tensor
    """[branches] Each branch's weight over the temperature."""
    offsets: Tensor
    """[labels] Moves each label's decision threshold to a probability of 0.5."""
    label_counts: Tensor
    """[2, labels] How often training has seen each label false and true."""

    def __init__(self, embedding: nn.Module | None, network: HAN | BiLSTMAttention, ngrams: NGramModel | None) -> None:
        super().__init__()
        self.embedding, self.network, self.ngrams = embedding, network, ngrams
        labels = network.output.out_features
        self.register_buffer("mix", torch.tensor([1.0] if ngrams is None else [0.5, 0.5]))
        self.register_buffer("offsets", torch.zeros(labels))
        self.register_buffer("label_counts", torch.zeros(2, labels))

    def embed(self, batch: Batch, mode: Mode) -> Inputs:
        vectors, tokens = batch.vectors, np.arange(batch.sentences.total)
        if isinstance(self.embedding, TransformerEmbedding):
            vectors = self.embedding(batch.ids, batch.owners, batch.windows, len(tokens), mode)
        if vectors is not None:
            sequences = Sequences.of(mode.drop(vectors), batch.sentences)
        else:
            assert self.embedding is not None
            tokens = tokens if batch.owners is None else batch.owners
            segments = Segments(np.bincount(batch.sentences.owners[tokens]))
            sequences, sources = self.embedding(batch.ids, segments, mode)
            tokens = tokens[sources]
        return Inputs(sequences, tokens, batch.ngrams and to_device(batch.ngrams[1], self.mix.device))

    def forward(self, batch: Batch, inputs: Inputs, mode: Mode) -> Output:
        logits, position_weights, sentence_weights = self.network(inputs.sequences, batch.documents, mode)
        branches = [logits]
        if self.ngrams is not None and batch.ngrams is not None:
            branches.append(self.ngrams(batch.ngrams[0], inputs.ngram_values, batch.ngrams[2], mode))
        return Output(torch.stack(branches, 1), position_weights, sentence_weights)

    def logits(self, branches: Tensor) -> Tensor:
        return (branches * self.mix[:, None]).sum(1) + self.offsets

    def weights_changed(self) -> None:
        for module in self.modules():
            if isinstance(module, BiRNN):
                module.kept_projection = None

    def add_labels(self, count: int) -> None:
        def grow(module: nn.Module, name: str, dim: int, value: float) -> None:
            old = getattr(module, name)
            extra = old.new_full((*old.shape[:dim], count, *old.shape[dim + 1 :]), value)
            new = torch.cat([old.detach(), extra], dim)
            setattr(module, name, nn.Parameter(new, old.requires_grad) if isinstance(old, nn.Parameter) else new)

        self.network.output.out_features += count
        grow(self.network.output, "weight", 0, 0.0)
        grow(self.network.output, "bias", 0, _NEW_LABEL_BIAS)
        grow(self, "offsets", 0, 0.0)
        grow(self, "label_counts", 1, 0.0)
        if self.ngrams is not None:
            grow(self.ngrams.table, "weight", 1, 0.0)
            grow(self.ngrams, "bias", 0, -1.0)


def probed(inputs: Inputs, scale: float) -> Inputs:
    """The inputs at `scale` times their size, ready to give input x gradient."""
    sequences = inputs.sequences
    if scale != 1:
        sequences = sequences.compact()
        sequences = replace(sequences, vectors=sequences.vectors * scale)
    probe = sequences.vectors.new_ones(len(sequences.rows), requires_grad=True)
    values = None if inputs.ngram_values is None else (inputs.ngram_values * scale).requires_grad_()
    return Inputs(replace(sequences, probe=probe), inputs.tokens, values)
