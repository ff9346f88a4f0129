"""The attention network over an embedding: HAN, or the flat BiLSTM."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from ..._util.ragged import Ragged, Segments
from ...nn import prediction
from ...nn.bilstm import BiLSTMAttention
from ...nn.han import HAN
from ...nn.kernels import is_compiled
from ...nn.mode import Mode
from ...nn.prediction import BiLSTMPredictor, HANPredictor, ProjectedTable, predictor_of
from ...nn.recurrent import Sequences
from ...nn.tensors import extend
from ...text.feature_cache import Features
from ...text.sentences import SentenceRule, sentence_lengths
from ...text.tokens import Tokens
from ..embeddings.tok2vec import Tok2VecSettings
from ..protocols import (
    Attention,
    Batch,
    Branch,
    BranchSettings,
    Embedding,
    EmbeddingSettings,
    Lookups,
    Output,
    PartSettings,
    Predicted,
    Probe,
    Setup,
)
from ..vocabulary import Vocabulary

# A new label starts unlikely, so that it does not disturb a trained model's decisions.
_NEW_LABEL_BIAS = -2.0


class NetworkSettings(BranchSettings):
    """skip_whitespace: Whether the network passes over whitespace tokens. None is yes, unless a saved model did not."""

    embed: EmbeddingSettings = Tok2VecSettings()
    skip_whitespace: bool | None = None

    @abstractmethod
    def build(self, width: int, labels: int) -> HAN | BiLSTMAttention: ...

    @abstractmethod
    def find_sentences(self, tokens: Tokens) -> Ragged: ...

    @property
    @abstractmethod
    def rule(self) -> SentenceRule:
        """Cuts a text into the sequences that the network reads."""

    @property
    def needs_docs(self) -> bool:
        return isinstance(self.embed, Tok2VecSettings) or getattr(self, "sentences", None) == "doc"

    def parts(self) -> list[PartSettings]:
        return [self, self.embed]

    def load(self, vocabulary: Vocabulary) -> "NetworkBranch":
        return NetworkBranch(self, self.embed.load(vocabulary), vocabulary.labels)

    def create(self, setup: Setup, vocabulary: Vocabulary) -> "NetworkBranch":
        branch = NetworkBranch(self, self.embed.create(setup, vocabulary), vocabulary.labels)
        if setup.corpus and not setup.exclusive:
            # Starting at the labels' base rates spares many steps of learning that most are absent.
            targets = torch.from_numpy(setup.corpus.targets)
            branch.network.output.bias.data = ((targets.nansum(0) + 0.5) / (len(targets) + 1)).logit()
        return branch


class HANSettings(NetworkSettings):
    """The Hierarchical Attention Network (Yang et al. 2016), for a textcat pipe.

    embed: An embedding block, or any tok2vec layer or listener. By default, `spacy-han.WordEmbed.v1`.
    word_hidden: Units in each direction of the word encoder.
    sentence_hidden: Units in each direction of the sentence encoder.
    cell: "gru" or "lstm".
    pooling: "attention", or "mean" and "max" for the paper's HN-AVE and HN-MAX.
    key_projection: Whether attention scores tanh(W h + b), or h itself.
    sentences: "doc" for the Doc's boundaries, "rule" for ours, or "auto" for the Doc's if it has any.
    max_sentence_length: A sentence with more tokens is read in even pieces.
    """

    word_hidden: PositiveInt = 50
    sentence_hidden: PositiveInt = 50
    cell: Literal["gru", "lstm"] = "gru"
    pooling: Literal["attention", "mean", "max"] = "attention"
    key_projection: bool = True
    sentences: Literal["auto", "rule", "doc"] = "auto"
    max_sentence_length: PositiveInt = 200

    def build(self, width: int, labels: int) -> HAN:
        shape = self.model_dump(include={"word_hidden", "sentence_hidden", "cell", "pooling", "key_projection"})
        return HAN(width, labels, **shape)

    def find_sentences(self, tokens: Tokens) -> Ragged:
        return self.rule.split(tokens)

    @property
    def rule(self) -> SentenceRule:
        return SentenceRule(self.sentences, self.max_sentence_length)


class BiLSTMSettings(NetworkSettings):
    """A bidirectional LSTM with attention over the whole text, for a textcat pipe.

    embed: An embedding block, or any tok2vec layer or listener. By default, `spacy-han.CharPinyinEmbed.v1`.
    hidden: Units in each direction, and the width of the query and the hidden layer.
    layers: 1 or 2.
    """

    hidden: PositiveInt = 128
    layers: Literal[1, 2] = 2

    def build(self, width: int, labels: int) -> BiLSTMAttention:
        return BiLSTMAttention(width, labels, hidden=self.hidden, layers=self.layers)

    def find_sentences(self, tokens: Tokens) -> Ragged:
        return sentence_lengths(tokens, "auto")

    @property
    def rule(self) -> SentenceRule:
        return SentenceRule("whole")


class Inputs(NamedTuple):
    sequences: Sequences
    tokens: np.ndarray
    """[positions] The token that each position belongs to."""
    sentence_lengths: Ragged


class _Prepared(NamedTuple):
    """The weights as prediction reads them."""

    versions: list[tuple[int, int]]
    sources: list[Tensor]
    """Holding these keeps any other tensor from taking their addresses."""
    predictor: HANPredictor | BiLSTMPredictor
    tables: list[ProjectedTable]


class NetworkBranch(Branch):
    def __init__(self, settings: NetworkSettings, embedding: Embedding, labels: int) -> None:
        self.settings = settings
        self.rule = settings.rule
        self.embedding = embedding
        self.network = settings.build(embedding.width, labels)
        self.modules = {"embedding": embedding.module, "network": self.network}
        watched = [*self.network.modules(), *(embedding.module.modules() if embedding.tables() else ())]
        self._watched = [module._parameters for module in watched if module._parameters]
        self._prepared: _Prepared | None = None

    def read(self, tokens: Tokens) -> Features:
        features = {"sentences": self.rule.split(tokens)}
        if self.settings.skip_whitespace is not False and not tokens.from_text:  # Own tokens hold no whitespace.
            features["kept"] = Ragged(tokens.not_blank(Segments(features["sentences"].values)), tokens.documents)
        sentences = self.settings.find_sentences(tokens) if self.embedding.needs_sentences else features["sentences"]
        return features | self.embedding.read(tokens, sentences)

    def embed(self, features: Features, batch: Batch, mode: Mode) -> Inputs:
        sentences = Segments(features["sentences"].values)
        sequences, tokens = self.embedding.embed(features, batch, sentences, mode)
        (rows,), segments, tokens = _without_blanks(([sequences.rows], sequences.segments, tokens), features, sentences)
        return Inputs(replace(sequences, rows=rows, segments=segments), tokens, features["sentences"])

    def forward(self, inputs: Inputs, mode: Mode) -> Output:
        lengths, documents = inputs.sentence_lengths
        logits, *weights = self.network(inputs.sequences, documents, mode)
        if mode.learn:
            return Output(logits)
        words, sentences = (own.detach().cpu().numpy() for own in weights)
        return Output(logits, self._attention(words, sentences, inputs.tokens, Segments(lengths)))

    def predict(self, features: Features, batch: Batch) -> Predicted | None:
        if not (prepared := self._prepare()):
            return None
        lengths, documents = features["sentences"]
        sentences = Segments(lengths)
        if tables := prepared.tables:
            lookups = self.embedding.look_up(features, batch, sentences)
        else:
            with torch.no_grad():
                sequences, tokens = self.embedding.embed(features, batch, sentences, Mode())
            tables = prepared.predictor.first_layer.project_tables([sequences.vectors])
            lookups = [sequences.rows], sequences.segments, tokens
        rows, segments, tokens = _without_blanks(lookups, features, sentences)
        if segments.total > prepared.predictor.longest < segments.lengths.max():
            return None
        logits, *weights = prepared.predictor(prediction.Inputs(tables, rows, segments), documents)
        return Predicted(logits, self._attention(weights[0], weights[1], tokens, sentences))

    def _prepare(self) -> _Prepared | None:
        """Reused until a weight changes. None off the CPU."""
        sources = [one for own in self._watched for one in own.values() if one is not None]
        if not is_compiled(sources[0]):
            return None
        versions = [(source.data_ptr(), source._version) for source in sources]
        prepared = self._prepared
        if prepared is None or prepared.versions != versions:
            predictor = predictor_of(self.network)
            tables = predictor.first_layer.project_tables(self.embedding.tables())
            prepared = self._prepared = _Prepared(versions, [one.detach() for one in sources], predictor, tables)
        return prepared

    def _attention(self, words: np.ndarray, weights: np.ndarray, tokens: np.ndarray, sentences: Segments) -> Attention:
        return Attention(np.bincount(tokens, words, sentences.total) * weights.repeat(sentences.lengths), self.rule)

    def probe(self, inputs: Inputs, scale: float) -> Probe:
        sequences = inputs.sequences
        total = inputs.sentence_lengths.values.sum()
        if scale != 1:
            sequences = sequences.compact()
            sequences = replace(sequences, vectors=sequences.vectors * scale)
        ones = sequences.vectors.new_ones(len(sequences.rows), requires_grad=True)
        return Probe(
            inputs._replace(sequences=replace(sequences, probe=ones)),
            ones,
            lambda gradient: np.bincount(inputs.tokens, gradient.cpu().numpy(), total) / (scale or 1),
        )

    def add_labels(self, count: int) -> None:
        self.network.output.out_features += count
        extend(self.network.output, "weight", 0, count, 0.0)
        extend(self.network.output, "bias", 0, count, _NEW_LABEL_BIAS)

    def add_words(self, batches: Sequence[Tokens]) -> bool:
        return self.embedding.add_words(batches)


def _without_blanks(lookups: Lookups, features: Features, sentences: Segments) -> Lookups:
    rows, _, tokens = lookups
    if "kept" not in features or (kept := features["kept"].values[tokens]).all():
        return lookups
    return [own[kept] for own in rows], Segments(np.bincount(sentences.owners[tokens[kept]])), tokens[kept]
