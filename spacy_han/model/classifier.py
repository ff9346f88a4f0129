"""Branches, mixed into one set of logits."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from spacy.tokens import Doc
from thinc.api import Model
from torch import Tensor, nn

from .._util.ragged import Ragged
from .._util.validation import Share, Validated
from ..decisions.calibration import Calibration
from ..decisions.held_out import Prediction
from ..nn.kernels.threads import sharing
from ..nn.losses import balanced_weights
from ..nn.mode import Mode
from ..nn.precision import full_precision
from ..nn.tensors import extend, to_device
from ..text.feature_cache import Features, cached_features
from ..text.own_tokens import OwnTokens
from ..text.tokens import Tokens
from .protocols import Attention, Batch, Branch, BranchSettings, PartSettings, Setup
from .vocabulary import Vocabulary


class ReadingState(NamedTuple):
    reading: dict[str, Any] | None = None
    """The options that its training data was read with. A pipeline's meta has room for only one classifier's."""


class ClassifierSettings(Validated):
    branches: tuple[BranchSettings, ...]
    """The network comes first."""
    exclusive_classes: bool
    dropout: Share | None
    class_weights: bool
    attention_key: str | None
    own_tokens: bool = False

    @property
    def network(self) -> Any:
        return self.branches[0]

    @property
    def token_type(self) -> type[Tokens]:
        """A tok2vec layer's vectors and a Doc's own sentences belong to the Doc's tokens."""
        return OwnTokens if self.own_tokens and not self.network.needs_docs else Tokens

    def parts(self) -> list[PartSettings]:
        return [part for branch in self.branches for part in branch.parts()]

    def word2vec_width(self) -> int | None:
        return next(filter(None, (part.word2vec_width() for part in self.parts())), None)

    def create(self, setup: Setup, labels: int) -> "Classifier":
        vocabulary = Vocabulary(labels)
        vocabulary.put(ReadingState(setup.corpus.reading if setup.corpus else None))
        return Classifier(self, vocabulary, [branch.create(setup, vocabulary) for branch in self.branches])

    def load(self, vocabulary: Vocabulary) -> "Classifier":
        return Classifier(self, vocabulary, [branch.load(vocabulary) for branch in self.branches])


class Outputs(NamedTuple):
    logits: Tensor
    """[documents, branches, labels]"""
    attention: Attention
    familiarity: np.ndarray
    """[documents, branches] 0 for a branch that has no such measure."""

    @property
    def prediction(self) -> Prediction:
        return Prediction(self.logits.detach().cpu().numpy(), self.familiarity)


class Classifier(nn.Module):
    """The branches' weights, and the `Calibration` that turns their logits into decisions."""

    label_counts: Tensor
    """[2, labels] How often training has seen each label false and true."""

    def __init__(self, settings: ClassifierSettings, vocabulary: Vocabulary, branches: list[Branch]) -> None:
        super().__init__()
        self.settings, self.vocabulary, self.branches = settings, vocabulary, branches
        self.exclusive = settings.exclusive_classes
        self._cache_key = object()
        self._has_transformer = any("transformers" in part.extras for part in settings.parts())
        self.open_vocabulary = False
        """Whether training adds the words that it meets, as it must to learn a label that was added later."""
        for branch in branches:
            for name, module in branch.modules.items():
                self.add_module(name, module)
        prior = np.array([branch.prior_weight for branch in branches]) / sum(one.prior_weight for one in branches)
        cheap = next((i for i, branch in enumerate(branches) if branch.is_cheap), None)
        offsets = np.zeros(vocabulary.labels, np.float32)
        self.calibration = Calibration(prior, prior.astype(np.float32), offsets, cheap=cheap)
        self.register_buffer("label_counts", torch.zeros(2, vocabulary.labels))

    @property
    def device(self) -> torch.device:
        return self.label_counts.device

    @contextmanager
    def running(self, tokens: int) -> Iterator[None]:
        """The threads and the precision for a pass, forward or backward, over this many tokens."""
        with (
            sharing(tokens, pytorch=self._has_transformer),
            full_precision() if self.label_counts.is_cuda else nullcontext(),
        ):
            yield

    def embed(
        self, docs: Sequence[Doc], layers: Sequence[Model], mode: Mode, *, solved: bool = True
    ) -> tuple[Batch, dict[Branch, Any]]:
        """Each branch's inputs, but for the solved ones unless `solved`. At least one Doc must have tokens."""
        filled, branches = [doc for doc in docs if len(doc)], [b for b in self.branches if solved or not b.solved]
        whole: list[Tokens] = []

        def read(some: Sequence[Doc]) -> list[Features]:
            tokens = self.settings.token_type.of(some)
            whole.extend([tokens] * (len(some) == len(filled)))
            return [*(one.read(tokens) for one in branches), {"": Ragged(np.empty((len(tokens), 0)), tokens.documents)}]

        *features, lengths = cached_features(filled, (self._cache_key, *map(self.branches.index, branches)), read)
        batch = Batch(docs, lengths[""].segments, layers, tokens=next(iter(whole), None))
        return batch, {branch: branch.embed(own, batch, mode) for branch, own in zip(branches, features)}

    def tokens_of(self, batch: Batch) -> Tokens:
        if batch.tokens is None:
            batch.tokens = self.settings.token_type.of(batch.docs)
        return batch.tokens

    def forward(self, inputs: dict[Branch, Any], mode: Mode) -> Outputs:
        """A branch without inputs has logits of 0."""
        outputs = {branch: branch.forward(own, mode) for branch, own in inputs.items()}
        first, attention, _ = outputs[self.branches[0]]
        assert attention is not None
        logits = [outputs[branch].logits if branch in outputs else torch.zeros_like(first) for branch in self.branches]
        familiarity = np.zeros((len(first), len(self.branches)))
        for branch, output in outputs.items():
            familiarity[:, self.branches.index(branch)] = 0 if output.familiarity is None else output.familiarity
        return Outputs(torch.stack(logits, 1), attention, familiarity)

    @torch.no_grad()
    def read_and_run(self, tokens: Tokens) -> Outputs:
        """With no Docs, which rules out a thinc layer under the classifier."""
        batch = Batch((), tokens.documents, ())
        with self.running(len(tokens)):
            return self({one: one.embed(one.read(tokens), batch, Mode()) for one in self.branches}, Mode())

    @torch.no_grad()
    def run_some(self, tokens: Tokens, indexes: Iterable[int]) -> Prediction:
        """As `read_and_run`, with zeros for the other branches."""
        batch, shape = Batch((), tokens.documents, ()), (len(tokens.documents), len(self.branches))
        found = Prediction(np.zeros((*shape, self.vocabulary.labels), np.float32), np.zeros(shape))
        with self.running(len(tokens)):
            for i in indexes:
                branch = self.branches[i]
                logits, _, familiarity = branch.forward(branch.embed(branch.read(tokens), batch, Mode()), Mode())
                found.logits[:, i] = logits.cpu().numpy()
                found.familiarity[:, i] = 0 if familiarity is None else familiarity
        return found

    def mixed(self, logits: Tensor) -> Tensor:
        """`Calibration.mixed`, with a gradient."""
        mix, offsets = (to_device(array, logits.device) for array in (self.calibration.mix, self.calibration.offsets))
        return (logits * mix[:, None]).sum(1) + offsets

    def loss(self, logits: Tensor, targets: Tensor, known: Tensor) -> Tensor:
        """Each branch has a loss of its own, so that none learns to lean on another."""
        weights = known
        if self.settings.class_weights:
            self.label_counts += torch.stack([((1 - targets) * known).sum(0), (targets * known).sum(0)])
            weights = known * balanced_weights(self.label_counts, targets, self.exclusive)
        pairs = [pair for pair in zip(self.branches, logits.unbind(1)) if not pair[0].solved]
        return torch.stack([branch.loss(own, targets, weights, self.exclusive) for branch, own in pairs]).sum()

    def add_labels(self, count: int) -> None:
        for branch in self.branches:
            branch.add_labels(count)
            branch.solved = False
        self.calibration = self.calibration.with_more_labels(count)
        extend(self, "label_counts", 1, count, 0.0)
        self.vocabulary.labels += count
        self.open_vocabulary = True

    def add_words(self, batches: Sequence[Tokens]) -> None:
        if [branch for branch in self.branches if branch.add_words(batches)]:
            self._cache_key = object()  # Features in the Docs' caches hold the old rows.

    def resume_on(self, setup: Setup) -> None:
        """Prepare a trained classifier, which already has any new labels, to learn from `setup`'s corpus."""
        assert setup.corpus is not None
        self.vocabulary.put(ReadingState(setup.corpus.reading))
        self.calibration = replace(self.calibration, shortcut=None)
        self.add_words(setup.corpus.batches)
        self.open_vocabulary = False
        for branch in self.branches:
            branch.resume_on(setup)
