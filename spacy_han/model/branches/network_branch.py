"""The branch that runs an attention network over an embedding."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._util.ragged import Ragged, Segments
from ...nn import prediction
from ...nn.bilstm import BiLSTMAttention
from ...nn.han import HAN
from ...nn.kernels import is_compiled
from ...nn.mode import Mode
from ...nn.prediction import BiLSTMPredictor, HANPredictor, ProjectedTable, WeightCache, predictor_of
from ...nn.recurrent import Sequences
from ...nn.tensors import extend
from ...text.feature_cache import Features
from ...text.sentences import SentenceRule
from ...text.tokens import Tokens
from ..network_settings import CommonNetworkSettings
from ..protocols import (
    Attention,
    Batch,
    Branch,
    Embedding,
    Lookups,
    Output,
    Predicted,
    Probe,
)

# A new label starts unlikely, so that it does not disturb a trained model's decisions.
NEW_LABEL_BIAS = -2.0


class NetworkInputs(NamedTuple):
    sequences: Sequences
    tokens: np.ndarray
    """[positions] The token that each position belongs to."""
    sentence_lengths: Ragged


class NetworkBranch(Branch):
    title = "network"

    def __init__(
        self, settings: CommonNetworkSettings, embedding: Embedding, network: HAN | BiLSTMAttention, rule: SentenceRule
    ) -> None:
        self.settings = settings
        self.rule = rule
        self.embedding = embedding
        self.network = network
        self.modules = {"embedding": embedding.module, "network": network}
        self._predictor = WeightCache([network, *([embedding.module] if embedding.has_tables else [])], self._prepare)

    def read(self, tokens: Tokens) -> Features:
        features = {"sentences": self.rule.split(tokens)}
        if self.settings.skip_whitespace is not False and not tokens.from_text:  # Own tokens hold no whitespace.
            features["kept"] = Ragged(tokens.not_blank(Segments(features["sentences"].values)), tokens.documents)
        sentences = self.settings.find_sentences(tokens) if self.embedding.needs_sentences else features["sentences"]
        return features | self.embedding.read(tokens, sentences)

    def embed(self, features: Features, batch: Batch, mode: Mode) -> NetworkInputs:
        sentences = Segments(features["sentences"].values)
        sequences, tokens = self.embedding.embed(features, batch, sentences, mode)
        (rows,), segments, tokens = _without_blanks(([sequences.rows], sequences.segments, tokens), features, sentences)
        return NetworkInputs(replace(sequences, rows=rows, segments=segments), tokens, features["sentences"])

    def forward(self, inputs: NetworkInputs, mode: Mode) -> Output:
        lengths, documents = inputs.sentence_lengths
        logits, *weights = self.network(inputs.sequences, documents, mode)
        if mode.learn:
            return Output(logits)
        words, sentences = (level_weights.detach().cpu().numpy() for level_weights in weights)
        return Output(logits, self._attention(words, sentences, inputs.tokens, Segments(lengths)))

    def predict(self, features: Features, batch: Batch) -> Predicted | None:
        if not is_compiled(self.network.output.weight):
            return None
        predictor, tables = self._predictor.get()
        lengths, documents = features["sentences"]
        sentences = Segments(lengths)
        if tables:
            lookups = self.embedding.look_up(features, batch, sentences)
        else:
            with torch.no_grad():
                sequences, tokens = self.embedding.embed(features, batch, sentences, Mode())
            tables = predictor.first_layer.project_tables([sequences.vectors])
            lookups = [sequences.rows], sequences.segments, tokens
        rows, segments, tokens = _without_blanks(lookups, features, sentences)
        # A sequence that is too long for the predictor is left to `forward`. The total is only a quicker first test.
        if segments.total > predictor.longest < segments.lengths.max():
            return None
        logits, *weights = predictor(prediction.TableRows(tables, rows, segments), documents)
        return Predicted(logits, self._attention(weights[0], weights[1], tokens, sentences))

    def _prepare(self) -> tuple[HANPredictor | BiLSTMPredictor, list[ProjectedTable]]:
        predictor = predictor_of(self.network)
        return predictor, predictor.first_layer.project_tables(self.embedding.tables())

    def _attention(self, words: np.ndarray, weights: np.ndarray, tokens: np.ndarray, sentences: Segments) -> Attention:
        """Return each token's attention: the sum of `words` over its positions, times its sentence's weight."""
        return Attention(np.bincount(tokens, words, sentences.total) * weights.repeat(sentences.lengths), self.rule)

    def probe(self, inputs: NetworkInputs, scale: float) -> Probe:
        sequences = inputs.sequences
        total = inputs.sentence_lengths.values.sum()
        if scale != 1:
            sequences = sequences.compact()
            sequences = replace(sequences, vectors=sequences.vectors * scale)
        # Each position's vector is multiplied by its 1, whose gradient is then input x gradient, times `scale`.
        ones = sequences.vectors.new_ones(len(sequences.rows), requires_grad=True)
        return Probe(
            inputs._replace(sequences=replace(sequences, probe=ones)),
            ones,
            lambda gradient: np.bincount(inputs.tokens, gradient.cpu().numpy(), total) / (scale or 1),
        )

    @torch.no_grad()
    def baseline(self, like: Tensor) -> Tensor:
        """Return the logits for a document vector of zeros."""
        network = self.network
        return network.output.bias.detach() if isinstance(network, HAN) else network.output(network.dense.bias.relu())

    def add_labels(self, count: int) -> None:
        self.network.output.out_features += count
        extend(self.network.output, "weight", 0, count, 0.0)
        extend(self.network.output, "bias", 0, count, NEW_LABEL_BIAS)

    def add_words(self, batches: Sequence[Tokens]) -> bool:
        return self.embedding.add_words(batches)


def _without_blanks(lookups: Lookups, features: Features, sentences: Segments) -> Lookups:
    """Drop the positions of whitespace tokens. The feature "kept", if there is one, is true for each token to read."""
    rows, _, tokens = lookups
    if "kept" not in features or (kept := features["kept"].values[tokens]).all():
        return lookups
    return (
        [table_rows[kept] for table_rows in rows],
        Segments(np.bincount(sentences.owners[tokens[kept]])),
        tokens[kept],
    )
