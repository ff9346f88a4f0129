"""The interfaces of branches and embeddings. To add either, write a class, its settings and a builder.

A branch reads a batch and gives logits, which the classifier mixes. An embedding gives the network branch
its input vectors.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from spacy.tokens import Doc
from spacy.vocab import Vocab
from thinc.api import Model
from torch import Tensor, nn

from .._util.ragged import Ragged, Segments
from ..decisions.held_out import Prediction
from ..nn.losses import cross_entropy
from ..nn.mode import Mode
from ..nn.recurrent import Sequences
from ..text.feature_cache import Features
from ..text.sentences import SentenceRule
from ..text.tokens import Tokens
from .corpus_stats import CorpusStats
from .saved_state import SavedState
from .settings import Validated


@dataclass
class Batch:
    """A batch of documents as the branches have read them, with anything else that a branch needs of a row."""

    documents: Segments
    """The batch's tokens, cut into documents."""
    features: dict["Branch", Features]
    """The features of each branch that is to run."""
    tokens: Tokens | None = None
    """The documents' tokens, or None if the features came from a cache."""
    docs: Sequence[Doc] = ()
    """All the Docs, even empty ones, which a listener counts. The rest of a batch leaves empty Docs out."""
    layers: Sequence[Model] = ()
    """The thinc layers under the classifier."""
    after_backward: list[Callable[[], None]] = field(default_factory=list)
    """The callbacks that pass PyTorch's gradients on to the thinc layers."""


class Setup(NamedTuple):
    """The data and the choices from which a new classifier is made."""

    vocab: Vocab
    exclusive: bool
    class_weights: bool
    corpus: CorpusStats | None
    """The sample of the training corpus, or None unless `spacy-han.ReadCorpus.v1` has read the corpus."""
    sample: Sequence[Doc]
    layers: Sequence[Model]
    device: torch.device
    token_type: type[Tokens]


class Attention(NamedTuple):
    weights: np.ndarray
    """[tokens] Each token's attention weight. A document's weights sum to 1."""
    rule: SentenceRule
    """The rule that cut the sentences, so that other tokens, such as a Doc's, can be cut in the same way."""


class Output(NamedTuple):
    logits: Tensor
    """[documents, labels]"""
    attention: Attention | None = None
    familiarity: np.ndarray | None = None
    """[documents] Each document's likeness to the training texts, from 0 to 1. Only prediction needs it."""
    gaps: np.ndarray | None = None
    """[documents] Each document's `Gap`, from the branch that reads the other columns."""


class Predicted(NamedTuple):
    """A branch's `Output` as NumPy arrays, in the host's memory."""

    logits: np.ndarray
    attention: Attention | None = None
    familiarity: np.ndarray | None = None
    gaps: np.ndarray | None = None


class Probe(NamedTuple):
    """A branch's inputs at some scale. `token_scores` turns `leaf`'s gradient into input x gradient, by token."""

    inputs: Any
    leaf: Tensor
    token_scores: Callable[[Tensor], np.ndarray]


class Branch(ABC):
    """A part of the classifier that reads a batch and gives logits of its own."""

    modules: dict[str, nn.Module]
    """The modules to train, by their saved names. A module's `learn_rate_scale` multiplies its rate."""
    title = "other branch"
    """The branch's name in reports."""
    loss = staticmethod(cross_entropy)
    prior_weight = 1.0
    """The branch's weight in the mix, relative to the other branches', until held-out scores say otherwise."""
    is_cheap = False
    """True if the branch costs so little that `predict(fast=True)` asks it first."""
    is_pretrained = False
    """True if the branch starts from weights that a few steps are enough to tune."""
    path_power = 1
    """The power p of the scales t ** p that integrated gradients samples. A higher one looks more closely near 0."""
    wants_words = False
    """True if training adds words as it meets them, as it must for a label or a corpus that is new to the branch."""
    solved = False
    """True if the branch was fitted exactly when this run began, and so takes no gradient steps."""
    held_out: Callable[[], Prediction] | None = None
    """A function that gives each document's held-out prediction, if the branch was solved for a small corpus."""

    @abstractmethod
    def read(self, tokens: Tokens) -> Features:
        """Return named arrays, cut into documents. Training caches them, so they must not depend on trained weights."""

    @abstractmethod
    def embed(self, features: Features, batch: Batch, mode: Mode) -> Any:
        """Return the inputs of `forward`. Explanations attribute the logits to them."""

    @abstractmethod
    def forward(self, inputs: Any, mode: Mode) -> Output:
        """Return a row of logits for each document. `mode` says whether this is training, and applies dropout."""

    def predict(self, features: Features, batch: Batch) -> Predicted | None:
        """Return the result of `embed` and `forward` without using tensors, or None to have those two run instead."""
        return None

    @abstractmethod
    def probe(self, inputs: Any, scale: float) -> Probe:
        """Return the inputs at some scale: with no words at 0, and as the text has them at 1."""

    def baseline(self, like: Tensor) -> Tensor:
        """Return the branch's logits before it has read anything, with the shape [labels] and the device of `like`."""
        return torch.zeros_like(like)

    @abstractmethod
    def add_labels(self, count: int) -> None:
        """Give the logits `count` more columns, which start out unlikely."""

    def add_words(self, batches: Sequence[Tokens]) -> bool:
        """Make room for the words or other units of these texts that are unknown so far. Return whether any came."""
        return False

    def mark_solved(self, held_out: Prediction | None) -> None:
        """Record that the branch was fitted exactly, with its held-out predictions if the corpus is small."""
        self.solved = True
        self.held_out = None if held_out is None else lambda: held_out

    def leave_out(self, documents: np.ndarray) -> None:  # noqa: B027
        """Forget what the first weights took from the corpus's masked `documents`, before a fold's steps."""

    def add_to_logits(self, offsets: Tensor) -> None:
        """Add `offsets` [labels] to every document's logits. Only a branch that sets `held_out` needs this method."""
        raise NotImplementedError

    def resume_on(self, setup: Setup) -> None:  # noqa: B027
        """Prepare a trained branch to learn from a new corpus. A branch that can be solved fits the corpus here."""


Lookups = tuple[list[np.ndarray], Segments, np.ndarray]
"""Each position's row of each table, the positions cut into sentences, and each position's token."""


class Embedding(ABC):
    """The source of the network branch's input vectors."""

    module: nn.Module
    width: int
    needs_sentences: ClassVar[bool] = False
    """True if `read` needs real sentences even under a network that reads a document whole."""
    has_tables: ClassVar[bool] = False
    """True if the embedding provides `tables` and `look_up`."""

    @abstractmethod
    def read(self, tokens: Tokens, sentences: Ragged) -> Features: ...

    @abstractmethod
    def embed(self, features: Features, batch: Batch, sentences: Segments, mode: Mode) -> tuple[Sequences, np.ndarray]:
        """Return each sentence's vectors, and the token of each position. A token can have several positions."""

    def tables(self) -> list[Tensor]:
        """Return the tables whose rows, side by side, make a position's vector, if any do. They speed up prediction."""
        return []

    def look_up(self, features: Features, batch: Batch, sentences: Segments) -> Lookups:
        """Return each position's rows of `tables`, in place of the vectors that `embed` gives."""
        raise NotImplementedError

    def add_words(self, batches: Sequence[Tokens], *, rare: bool = True) -> bool:
        """Give rows to these texts' unknown words, or without `rare` to the frequent ones. Return whether any came."""
        return False


class PartSettings(Validated, ABC):
    """A config block's settings: a field for each, and a line for each in the docstring."""

    extras: ClassVar[tuple[str, ...]] = ()
    """The spacy-han extras that the part needs in order to run."""

    @abstractmethod
    def load(self, saved_state: SavedState) -> Any:
        """Return the branch or embedding, in the right shape for saved weights."""

    def create(self, setup: Setup, saved_state: SavedState) -> Any:
        """Return a new branch or embedding, and put whatever `load` will need into `saved_state`."""
        return self.load(saved_state)

    def check(self, lang: str) -> None:  # noqa: B027
        """Raise an error now if `create` would fail for want of a file or a download."""

    def parts(self) -> list["PartSettings"]:
        return [self]

    def syllable_tones(self) -> set[bool] | None:
        """Return whether syllables have tones, for each way that the part reads them.

        The result is None if the part reads no characters at all.
        """
        return None

    def own_shape(self) -> list[str]:
        """Return the settings that are given, and that a pretrained network would have to ignore."""
        return []

    def word2vec_width(self) -> int | None:
        """Return the width of the word vectors that the part starts from, or None if it reads none."""
        return None


class BranchSettings(PartSettings):
    """The settings that make a `Branch`."""

    @property
    def needs_docs(self) -> bool:
        """Return whether the branch depends on a Doc's own tokens or sentences."""
        return False

    def find_sentences(self, tokens: Tokens) -> Ragged | None:
        """Return the lengths of the sentences that explanations show, or None if the branch has no rule for them."""
        return None


class EmbeddingSettings(PartSettings):
    """The settings that make an `Embedding`."""

    unit: ClassVar[str | None] = None
    """The unit that the table lists, "words" or "characters", if a pretrained network can bring that table."""
