"""Branches, mixed into one set of logits."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import torch
from spacy.attrs import ORTH, SENT_START
from spacy.tokens import Doc
from thinc.api import Model
from torch import Tensor, nn

from .._util.lookup import Vocabulary
from .._util.ragged import Ragged, Segments
from .._util.validation import Share, Validated
from ..decisions.confidence import confidences
from ..nn.kernels.threads import sharing
from ..nn.losses import balanced_weights, probabilities
from ..nn.mode import Mode
from ..nn.precision import full_precision
from ..nn.tensors import extend
from ..text.feature_cache import get_notes
from ..text.tokens import Tokens
from .protocols import Attention, Batch, Branch, BranchSettings, Features, PartSettings, Setup

_TOKENS_AT_ONCE = {"cpu": 1 << 15, "cuda": 1 << 18}


class ClassifierSettings(Validated):
    branches: tuple[BranchSettings, ...]
    """The network comes first."""
    exclusive_classes: bool
    dropout: Share | None
    class_weights: bool
    attention_key: str | None

    def parts(self) -> list[PartSettings]:
        return [part for branch in self.branches for part in branch.parts()]

    def word2vec_width(self) -> int | None:
        return next(filter(None, (part.word2vec_width() for part in self.parts())), None)

    def create(self, setup: Setup, labels: int) -> "Classifier":
        vocabulary = Vocabulary({"labels": labels})
        return Classifier(self, vocabulary, [branch.create(setup, vocabulary) for branch in self.branches])

    def load(self, vocabulary: Vocabulary) -> "Classifier":
        return Classifier(self, vocabulary, [branch.load(vocabulary) for branch in self.branches])


class Outputs(NamedTuple):
    logits: Tensor
    """[documents, branches, labels]"""
    attention: Attention
    familiarity: np.ndarray
    """[documents, branches] 0 for a branch that has no such measure."""


class Classifier(nn.Module):
    """logits = the sum over branches of mix * the branch's logits, plus offsets"""

    mix: Tensor
    """[branches] Each branch's weight over the temperature."""
    offsets: Tensor
    """[labels] Moves each label's decision threshold to a probability of 0.5."""
    label_counts: Tensor
    """[2, labels] How often training has seen each label false and true."""

    def __init__(self, settings: ClassifierSettings, vocabulary: Vocabulary, branches: list[Branch]) -> None:
        super().__init__()
        self.settings, self.vocabulary, self.branches = settings, vocabulary, branches
        self.exclusive = settings.exclusive_classes
        self._notes_key = object()
        self._has_transformer = any("transformers" in part.extras for part in settings.parts())
        self.open_vocabulary = False
        """Whether training adds the words that it meets, as it must to learn a label that was added later."""
        for branch in branches:
            for name, module in branch.modules.items():
                self.add_module(name, module)
        self.register_buffer("mix", torch.from_numpy(self.prior_mix()).float())
        self.register_buffer("offsets", torch.zeros(vocabulary.labels))
        self.register_buffer("label_counts", torch.zeros(2, vocabulary.labels))

    def groups(self, docs: Sequence[Doc]) -> Iterator[list[int]]:
        """The indexes of the non-empty Docs, in runs that bound the memory of one pass."""
        return self.groups_by_size((len(doc), doc[-1].idx + len(doc[-1])) if len(doc) else (0, 0) for doc in docs)

    def groups_by_size(self, sizes: Iterable[tuple[int, int]]) -> Iterator[list[int]]:
        """The same, from each document's tokens and characters."""
        group: list[int] = []
        size, limit = 0, _TOKENS_AT_ONCE.get(self.mix.device.type, _TOKENS_AT_ONCE["cpu"])
        for i, (tokens, characters) in enumerate(sizes):
            if not tokens:
                continue
            cost = max(tokens, characters // 6)  # One token can hold a million characters, and some models read them.
            if group and size + cost > limit:
                yield group
                group, size = [], 0
            group.append(i)
            size += cost
        if group:
            yield group

    @contextmanager
    def running(self, tokens: int) -> Iterator[None]:
        """The threads and the precision for a pass, forward or backward, over this many tokens."""
        with sharing(tokens, pytorch=self._has_transformer), full_precision() if self.mix.is_cuda else nullcontext():
            yield

    def prior_mix(self) -> np.ndarray:
        weights = np.array([branch.prior_weight for branch in self.branches])
        return weights / weights.sum()

    def read(self, docs: Sequence[Doc], branches: Sequence[Branch]) -> list[Features]:
        """Each branch's features of non-empty Docs. A Doc from the training reader keeps them in its notes."""
        notes: list[Any] = [get_notes(doc) for doc in docs]
        if any(one is None for one in notes):
            return self._read(docs, branches)
        key = self._notes_key, *map(self.branches.index, branches)
        # An annotating component can change a Doc's sentences from one epoch to the next.
        digests = [blake2b(doc.to_array([ORTH, SENT_START]).tobytes(), digest_size=16).digest() for doc in docs]
        if new := [i for i, one in enumerate(notes) if one.features.get(key, [None])[0] != digests[i]]:
            fresh = enumerate(self._read([docs[i] for i in new], branches))
            parts = {(b, name): ragged.split() for b, features in fresh for name, ragged in features.items()}
            for i, arrays in zip(new, zip(*parts.values())):
                notes[i].features[key] = digests[i], dict(zip(parts, arrays))
        kept = [one.features[key][1] for one in notes]
        joined: list[Features] = [{} for _ in branches]
        for b, name in kept[0]:
            joined[b][name] = Ragged.join([arrays[b, name] for arrays in kept])
        return joined

    def _read(self, docs: Sequence[Doc], branches: Sequence[Branch]) -> list[Features]:
        tokens = Tokens.of(docs)
        return [branch.read(tokens) for branch in branches]

    def embed(
        self, docs: Sequence[Doc], layers: Sequence[Model], mode: Mode, *, solved: bool = True
    ) -> tuple[Batch, dict[Branch, Any]]:
        """Each branch's inputs, but for the solved ones unless `solved`. At least one Doc must have tokens."""
        filled, branches = [doc for doc in docs if len(doc)], [b for b in self.branches if solved or not b.solved]
        batch = Batch(docs, Segments([len(doc) for doc in filled]), layers)
        features = self.read(filled, branches)
        return batch, {branch: branch.embed(own, batch, mode) for branch, own in zip(branches, features)}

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
    def score(self, tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
        """`decide`, with no Docs. That rules out a thinc layer under the classifier."""
        batch = Batch((), tokens.documents, ())
        with self.running(len(tokens)):
            outputs = self({one: one.embed(one.read(tokens), batch, Mode()) for one in self.branches}, Mode())
            return self.decide(outputs.logits, outputs.familiarity)

    def mixed(self, logits: Tensor) -> Tensor:
        return (logits * self.mix[:, None]).sum(1) + self.offsets

    def probabilities(self, logits: Tensor) -> Tensor:
        return probabilities(self.mixed(logits), self.exclusive)

    def decide(self, logits: Tensor, familiarity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and the confidence in each document's decision."""
        mixed, usual = self.mixed(logits.detach()), self.vocabulary.facts.get("familiarity")
        scores = probabilities(mixed, self.exclusive).cpu().numpy()
        return scores, confidences(mixed.cpu().numpy(), familiarity, usual, self.prior_mix(), self.exclusive)

    @property
    def abstention(self) -> dict[str, Any] | None:
        """The precision to keep and its threshold, if one was asked for."""
        return self.vocabulary.facts.get("abstention")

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
        extend(self, "offsets", 0, count, 0.0)
        extend(self, "label_counts", 1, count, 0.0)
        self.vocabulary.facts["labels"] += count
        self.open_vocabulary = True

    def add_words(self, batches: Sequence[Tokens]) -> None:
        if [branch for branch in self.branches if branch.add_words(batches)]:
            self._notes_key = object()  # Features in the Docs' notes hold the old rows.

    def go_on(self, setup: Setup) -> None:
        """Prepare a trained classifier, which already has any new labels, to learn from `setup`'s corpus."""
        assert setup.corpus is not None
        self.add_words(setup.corpus.batches)
        self.open_vocabulary = False
        for branch in self.branches:
            branch.go_on(setup)
