"""An embedding and a branch from outside the package. Neither needs a change anywhere else."""

import numpy as np
import spacy
import torch
from torch import nn

from spacy_han._util.ragged import Ragged
from spacy_han.model.protocols import Branch, BranchSettings, Embedding, EmbeddingSettings, Output, Probe
from spacy_han.nn.recurrent import Sequences
from spacy_han.nn.tensors import extend
from spacy_han.pipeline.thinc_model import make_block


def initials(tokens):
    """One number for each token of the batch, end to end, with where each document starts and ends."""
    return Ragged(np.array([ord(text[0]) % 128 for text in tokens.texts()]), tokens.documents)


class Initials(Embedding):
    """A vector for each token's first letter."""

    def __init__(self, width):
        self.width, self.module = width, nn.Embedding(128, width)

    def read(self, tokens, sentences):
        return {"ids": initials(tokens)}

    def embed(self, features, batch, sentences, mode):
        ids = features["ids"].values
        return Sequences(mode.weight(self.module.weight), ids, sentences), np.arange(len(ids))


class InitialsSettings(EmbeddingSettings):
    width: int

    def load(self, saved_state):
        return Initials(self.width)


@spacy.registry.architectures("toy.Initials.v1")
def build_initials(width: int = 8):
    return make_block(InitialsSettings(width=width))


class Counts(Branch):
    """A linear layer over the counts of first letters."""

    def __init__(self, labels):
        self.linear = nn.Linear(128, labels)
        self.linear.learn_rate_scale = 20
        self.modules = {"counts": self.linear}

    def read(self, tokens):
        return {"ids": initials(tokens)}

    def embed(self, features, batch, mode):
        return features["ids"], torch.ones(batch.documents.total)  # Each token's presence, which `probe` scales.

    def forward(self, inputs, mode):
        (ids, documents), values = inputs
        places = torch.from_numpy(documents.owners), torch.from_numpy(ids)  # Each token's document and letter.
        return Output(self.linear(torch.zeros(len(documents), 128).index_put(places, values, accumulate=True)))

    def probe(self, inputs, scale):
        values = (inputs[1] * scale).requires_grad_()
        return Probe((inputs[0], values), values, torch.Tensor.numpy)

    def add_labels(self, count):
        extend(self.linear, "weight", 0, count, 0.0)
        extend(self.linear, "bias", 0, count, -2.0)


class CountsSettings(BranchSettings):
    def load(self, saved_state):
        return Counts(saved_state.labels)


@spacy.registry.architectures("toy.Counts.v1")
def build_counts():
    return make_block(CountsSettings())
