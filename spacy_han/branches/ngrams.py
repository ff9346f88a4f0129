"""A linear model over hashed n-grams."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from ..features.lookup import NO_KEYS, Vocabulary
from ..features.ngrams import choose_ngrams, ngram_keys, weigh_ngrams
from ..features.tokens import Tokens
from ..nn.losses import squared_hinge
from ..nn.mode import Mode
from ..nn.ngrams import NGramModel
from ..nn.tensors import extend, to_device
from ..protocols import Batch, Branch, BranchSettings, Features, Output, Probe, Setup
from ..ragged import Ragged
from ..validation import Share

_MOST_NGRAMS = 1_000_000


class NGramSettings(BranchSettings):
    unit: Literal["word", "char"]
    size: PositiveInt
    max_weights: PositiveInt
    learn_rate_scale: PositiveFloat
    ngram_dropout: Share = 0.0

    def load(self, vocabulary: Vocabulary) -> "NGramBranch":
        return NGramBranch(self, vocabulary)

    def create(self, setup: Setup, vocabulary: Vocabulary) -> "NGramBranch":
        most = max(1, min(_MOST_NGRAMS, self.max_weights // vocabulary.labels))
        if setup.corpus:
            keys, scales = choose_ngrams(setup.corpus, self.unit, self.size, most)
            vocabulary.set_lookup("ngrams", keys, spare=1)
        else:
            scales = np.ones(most, dtype=np.float32)
            vocabulary.set_lookup("ngrams", NO_KEYS, spare=1 + most)
        vocabulary.arrays["ngram_scales"] = np.append(np.float32(0), scales)  # Row 0 counts for nothing.
        return self.load(vocabulary)


class Inputs(NamedTuple):
    rows: Ragged
    """[units, size] The rows of the n-grams of each length that start at each word or character."""
    values: Tensor
    tokens: Ragged
    """[units] The token of each."""
    batch: Batch


class NGramBranch(Branch):
    loss = staticmethod(squared_hinge)  # It suits sparse features better than cross-entropy does.

    def __init__(self, settings: NGramSettings, vocabulary: Vocabulary) -> None:
        self.settings, self.lookup = settings, vocabulary.lookup("ngrams")
        self.scales = np.array(vocabulary.arrays["ngram_scales"])
        self.model = NGramModel(len(self.lookup), vocabulary.labels, settings.learn_rate_scale, settings.ngram_dropout)
        self.modules = {"ngrams": self.model}

    def read(self, tokens: Tokens) -> Features:
        keys, (owners, documents) = ngram_keys(tokens, self.settings.unit, self.settings.size)
        rows = self.lookup(keys)  # An absent n-gram gets row 0, whose scale is 0.
        arrays = {
            "rows": rows.astype(np.int32),
            "values": weigh_ngrams(rows, self.scales, documents),
            "tokens": owners.astype(np.int32),
        }
        return {name: Ragged(array, documents) for name, array in arrays.items()}

    def embed(self, features: Features, batch: Batch, mode: Mode) -> Inputs:
        values = to_device(features["values"].values, self.model.bias.device)
        return Inputs(features["rows"], values, features["tokens"], batch)

    def forward(self, inputs: Inputs, mode: Mode) -> Output:
        return Output(self.model(inputs.rows.values, inputs.values, inputs.rows.segments, mode))

    def probe(self, inputs: Inputs, scale: float) -> Probe:
        values, documents = (inputs.values * scale).requires_grad_(), inputs.batch.documents

        def token_scores(gradient: Tensor) -> np.ndarray:
            shares = _spread((gradient * inputs.values).cpu().numpy())
            return np.bincount(documents.to_flat(inputs.tokens), shares, documents.total)

        return Probe(inputs._replace(values=values), values, token_scores)

    def add_labels(self, count: int) -> None:
        extend(self.model.table, "weight", 1, count, 0.0)
        extend(self.model, "bias", 0, count, -1.0)


def _spread(terms: np.ndarray) -> np.ndarray:
    """Share each n-gram's term equally among its units. `terms[i, n - 1]` is the n-gram starting at unit i."""
    shares = np.zeros(len(terms))
    for n in range(1, min(terms.shape) + 1):
        for offset in range(n):
            shares[offset:] += terms[: len(terms) - offset, n - 1] / n
    return shares
