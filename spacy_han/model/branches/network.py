"""The settings of the attention network: HAN, or the flat BiLSTM."""

from abc import abstractmethod
from typing import ClassVar, Literal

import torch
from pydantic import PositiveInt

from ..._util.ragged import Ragged
from ...errors import log, warn
from ...nn.bilstm import BiLSTMAttention
from ...nn.han import HAN
from ...text.sentences import SentenceRule, sentence_lengths
from ...text.tokens import Tokens
from ..embeddings.transformer import TransformerSettings
from ..network_settings import LONGEST_SENTENCE, CommonNetworkSettings
from ..protocols import Embedding, Setup
from ..saved_state import SavedState
from ..starting_point import Circumstances, choose_start
from .network_branch import NetworkBranch
from .pretrained_branch import PretrainedBranch, PretrainedState
from .tuned_branch import TunedBranch


class NetworkSettings(CommonNetworkSettings):
    """The settings that make the network branch, from pretrained weights or from scratch."""

    @abstractmethod
    def build(self, width: int, labels: int) -> HAN | BiLSTMAttention:
        """Return the network for a start from scratch."""

    def load(self, saved_state: SavedState) -> NetworkBranch:
        embedding = self.embed.load(saved_state)
        if not saved_state.get(PretrainedState).pretrained_network:
            return self._from_scratch(embedding, saved_state.labels)
        return (PretrainedBranch if self.embed.unit else TunedBranch)(self, saved_state, embedding)

    def create(self, setup: Setup, saved_state: SavedState) -> NetworkBranch:
        """Return a new branch, started in the first of three ways that fits.

        Over a transformer, it starts as the mean of the token vectors. Otherwise it takes the pretrained network's
        weights, or else random ones.
        """
        corpus = setup.corpus
        if corpus and self._can_start_as_mean(setup):
            return TunedBranch.start(self, setup, saved_state)
        circumstances = Circumstances(setup.vocab.lang, setup.token_type, 0 not in setup.vocab.vectors.shape)
        if corpus:
            circumstances = circumstances._replace(sample=corpus.batches[0], documents=len(corpus.targets))
        start = choose_start(self, circumstances)
        if start.network:
            return PretrainedBranch.create(self, start.network, setup, saved_state)
        if start.message:  # Plain `spacy train` shows no log. Our own commands have decided, and said so, by now.
            (warn if corpus else log.info)(f"{start.message} Set its `pretrained` to false to hear no more of this.")
        branch = self._from_scratch(self.embed.create(setup, saved_state), saved_state.labels)
        if corpus and not setup.exclusive:
            # Starting at the labels' base rates spares many steps of learning that most are absent.
            targets = torch.from_numpy(corpus.targets)
            branch.network.output.bias.data = ((targets.nansum(0) + 0.5) / (len(targets) + 1)).logit()
        return branch

    def _can_start_as_mean(self, setup: Setup) -> bool:
        """Return whether this is a HAN over a transformer, with settings that let it start as a `TunedBranch`."""
        settings_allow = isinstance(self, HANSettings) and self.pretrained in (None, True) and not self.own_shape()
        has_transformer = any("transformer" in node.name for layer in setup.layers for node in layer.walk())
        return settings_allow and (has_transformer or isinstance(self.embed, TransformerSettings))

    def _from_scratch(self, embedding: Embedding, labels: int) -> NetworkBranch:
        network = self.build(embedding.width, labels)
        rule = self.sentence_rule if isinstance(network, HAN) else SentenceRule("whole")
        return NetworkBranch(self, embedding, network, rule)


class HANSettings(NetworkSettings):
    """The Hierarchical Attention Network (Yang et al. 2016), for a textcat pipe.

    embed: An embedding block, or any tok2vec layer or listener. By default, `spacy-han.WordEmbed.v1`.
    word_hidden: Units in each direction of the word encoder. None is the pretrained network's, or 48.
    sentence_hidden: Units in each direction of the sentence encoder. None is the pretrained network's, or 48.
    cell: "gru" or "lstm". None is the pretrained network's, or "gru".
    pooling: "attention", or "mean" and "max" for the paper's HN-AVE and HN-MAX.
    key_projection: Whether attention scores tanh(W h + b), or h itself.
    sentences: "doc" for the Doc's boundaries, "rule" for ours, or "auto" for the Doc's if it has any.
    max_sentence_length: A sentence with more tokens is read in even pieces.
    """

    units: ClassVar[tuple[str, ...]] = "words", "characters"

    word_hidden: PositiveInt | None = None
    sentence_hidden: PositiveInt | None = None
    cell: Literal["gru", "lstm"] | None = None
    pooling: Literal["attention", "mean", "max"] = "attention"
    key_projection: bool = True
    sentences: Literal["auto", "rule", "doc"] = "auto"
    max_sentence_length: PositiveInt = LONGEST_SENTENCE

    def build(self, width: int, labels: int) -> HAN:
        return HAN(
            width,
            labels,
            word_hidden=self.word_hidden or 48,
            sentence_hidden=self.sentence_hidden or 48,
            cell=self.cell or "gru",
            pooling=self.pooling,
            key_projection=self.key_projection,
        )

    def own_shape(self) -> list[str]:
        return self.changed("word_hidden", "sentence_hidden", "cell", "pooling", "key_projection")

    def find_sentences(self, tokens: Tokens) -> Ragged:
        return self.sentence_rule.split(tokens)

    @property
    def sentence_rule(self) -> SentenceRule:
        return SentenceRule(self.sentences, self.max_sentence_length)


class BiLSTMSettings(NetworkSettings):
    """A bidirectional LSTM with attention over the whole text, for a textcat pipe.

    The pretrained network reads each sentence with such an LSTM, and then the sentences, as a HAN does.

    embed: An embedding block, or any tok2vec layer or listener. By default, `spacy-han.CharPinyinEmbed.v1`.
    hidden: Units in each direction, and the width of the query and the hidden layer. None is as pretrained, or 96.
    layers: 1 or 2. None is 1.
    """

    units: ClassVar[tuple[str, ...]] = ("characters",)

    hidden: PositiveInt | None = None
    layers: Literal[1, 2] | None = None

    def build(self, width: int, labels: int) -> BiLSTMAttention:
        return BiLSTMAttention(width, labels, hidden=self.hidden or 96, layers=self.layers or 1)

    def own_shape(self) -> list[str]:
        return self.changed("hidden", "layers")

    def find_sentences(self, tokens: Tokens) -> Ragged:
        return sentence_lengths(tokens, "auto")
