"""What a branch and an embedding provide. A new one is a module with a class and its settings, and a builder.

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
    """Some documents, as the branches have read them. Whatever else a branch needs of a row goes here too."""

    documents: Segments
    """Tokens, cut into documents."""
    features: dict["Branch", Features]
    """Of the branches that are to run."""
    tokens: Tokens | None = None
    """None if the features came from a cache."""
    docs: Sequence[Doc] = ()
    """With the empty ones, which a listener counts. All else in a batch leaves them out."""
    layers: Sequence[Model] = ()
    """The thinc layers under the classifier."""
    after_backward: list[Callable[[], None]] = field(default_factory=list)
    """These pass PyTorch's gradients on to those layers."""


class Setup(NamedTuple):
    """What a new classifier is made from."""

    vocab: Vocab
    exclusive: bool
    class_weights: bool
    corpus: CorpusStats | None
    """None unless `spacy-han.ReadCorpus.v1` has read the corpus."""
    sample: Sequence[Doc]
    layers: Sequence[Model]
    device: torch.device
    token_type: type[Tokens]


class Attention(NamedTuple):
    weights: np.ndarray
    """[tokens] Sums to 1 in each document."""
    rule: SentenceRule
    """Cuts other tokens, such as a Doc's, into the same kind of sentences."""


class Output(NamedTuple):
    logits: Tensor
    """[documents, labels]"""
    attention: Attention | None = None
    familiarity: np.ndarray | None = None
    """[documents] From 0 to 1: how like the training texts each one is. Only prediction needs it."""
    gaps: np.ndarray | None = None
    """[documents] Each one's `Gap`, from the branch that reads the other columns."""


class Predicted(NamedTuple):
    """An `Output`, in the host's memory."""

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
    modules: dict[str, nn.Module]
    """The weights to train and save, under these names. A module's `learn_rate_scale` multiplies its rate."""
    title = "other branch"
    """What a report calls it."""
    loss = staticmethod(cross_entropy)
    prior_weight = 1.0
    """Its part in the mix, against the other branches', until held-out scores say otherwise."""
    is_cheap = False
    """Whether it costs so little that `predict(fast=True)` asks it first."""
    is_pretrained = False
    """Whether it starts from weights that a few steps are enough to tune."""
    path_power = 1
    """Integrated gradients samples the scales t ** path_power, so a higher power looks more closely near 0."""
    wants_words = False
    """Whether training adds words as it meets them, as it must for a label or a corpus that it was not made for."""
    solved = False
    """Whether it was fitted exactly when this run began. It then takes no gradient steps."""
    held_out: Callable[[], Prediction] | None = None
    """If it was solved for a small corpus, this gives each document's prediction from a fit without it."""

    @abstractmethod
    def read(self, tokens: Tokens) -> Features:
        """Named arrays, cut into documents. Training caches them, so they must not depend on trained weights."""

    @abstractmethod
    def embed(self, features: Features, batch: Batch, mode: Mode) -> Any:
        """The inputs of `forward`. Explanations attribute the logits to them."""

    @abstractmethod
    def forward(self, inputs: Any, mode: Mode) -> Output:
        """One row of logits for each document. `mode` says whether this is training, and applies dropout."""

    def predict(self, features: Features, batch: Batch) -> Predicted | None:
        """`embed` and `forward` with no tensors. None leaves it to them."""
        return None

    @abstractmethod
    def probe(self, inputs: Any, scale: float) -> Probe:
        """Return the inputs at some scale: with no words at 0, and as the text has them at 1."""

    def baseline(self, like: Tensor) -> Tensor:
        """Return its logits before it has read anything. They have the shape [labels] and the device of `like`."""
        return torch.zeros_like(like)

    @abstractmethod
    def add_labels(self, count: int) -> None:
        """Give the logits `count` more columns, which start out unlikely."""

    def add_words(self, batches: Sequence[Tokens]) -> bool:
        """Make room for what these texts hold that is unknown so far. Returns whether there was any."""
        return False

    def mark_solved(self, held_out: Prediction | None) -> None:
        """Note that it was fitted exactly, with these held-out predictions if the corpus is small."""
        self.solved = True
        self.held_out = None if held_out is None else lambda: held_out

    def leave_out(self, documents: np.ndarray) -> None:  # noqa: B027
        """Before a fold's steps, forget whatever its first weights took from the corpus's masked `documents`."""

    def add_to_logits(self, offsets: Tensor) -> None:
        """Only a branch that sets `held_out` needs it."""
        raise NotImplementedError

    def resume_on(self, setup: Setup) -> None:  # noqa: B027
        """Before a trained model learns from a new corpus. A branch that can be solved takes in the corpus here."""


Lookups = tuple[list[np.ndarray], Segments, np.ndarray]
"""Each position's row of each table, the positions cut into sentences, and each position's token."""


class Embedding(ABC):
    module: nn.Module
    width: int
    needs_sentences: ClassVar[bool] = False
    """Whether `read` needs real sentences even under a network that reads a document whole."""
    has_tables: ClassVar[bool] = False
    """Whether it provides `tables` and `look_up`."""

    @abstractmethod
    def read(self, tokens: Tokens, sentences: Ragged) -> Features: ...

    @abstractmethod
    def embed(self, features: Features, batch: Batch, sentences: Segments, mode: Mode) -> tuple[Sequences, np.ndarray]:
        """The vectors of each sentence, and the token of each position. A token can have several."""

    def tables(self) -> list[Tensor]:
        """If a position's vector is just a row of each of some tables, side by side: those. Prediction is faster so."""
        return []

    def look_up(self, features: Features, batch: Batch, sentences: Segments) -> Lookups:
        """`embed`, for an embedding that has `tables`."""
        raise NotImplementedError

    def add_words(self, batches: Sequence[Tokens], *, rare: bool = True) -> bool:
        """Give rows to the unknown words of these texts, or without `rare` to the frequent ones. True if any came."""
        return False


class PartSettings(Validated, ABC):
    """A config block's settings: a field for each, and a line for each in the docstring."""

    extras: ClassVar[tuple[str, ...]] = ()
    """Those of spacy-han's extras that the part needs to run."""

    @abstractmethod
    def load(self, saved_state: SavedState) -> Any:
        """The branch or embedding, in the right shape for saved weights."""

    def create(self, setup: Setup, saved_state: SavedState) -> Any:
        """A new one. Whatever `load` will need goes into `vocabulary`."""
        return self.load(saved_state)

    def check(self, lang: str) -> None:  # noqa: B027
        """Raises now if `create` would fail for want of a file or a download."""

    def parts(self) -> list["PartSettings"]:
        return [self]

    def syllable_tones(self) -> set[bool] | None:
        """For each way in which it reads syllables, whether they have tones. None if it reads no characters at all."""
        return None

    def own_shape(self) -> list[str]:
        """Return the settings that are given, and that a pretrained network would have to ignore."""
        return []

    def word2vec_width(self) -> int | None:
        """The width of the word vectors that it starts from, or None if it reads none."""
        return None


class BranchSettings(PartSettings):
    """Makes a `Branch`."""

    @property
    def needs_docs(self) -> bool:
        """Whether it depends on a Doc's own tokens or sentences."""
        return False

    def find_sentences(self, tokens: Tokens) -> Ragged | None:
        """The lengths of the sentences that explanations show, if the branch has a view on that."""
        return None


class EmbeddingSettings(PartSettings):
    """Makes an `Embedding`."""

    unit: ClassVar[str | None] = None
    """What its table lists, if a pretrained network can bring that table: "words" or "characters"."""
