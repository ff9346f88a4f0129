"""The classifier, which mixes the logits of its branches, and its settings."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from spacy.tokens import Doc
from spacy.vocab import Vocab
from thinc.api import Model
from torch import Tensor, nn

from .._util.ragged import Ragged
from ..decisions.calibration import Calibration
from ..decisions.held_out import Gap, Prediction
from ..io.cells import Columns, columns_of_doc
from ..nn.kernels.threads import using_threads
from ..nn.losses import balanced_weights
from ..nn.mode import Mode
from ..nn.precision import full_precision
from ..nn.tensors import extend, to_device
from ..text.feature_cache import Features, cached_features, get_cache
from ..text.own_tokens import FirstRuleOwnTokens, OwnTokens, UnfoldedTokens
from ..text.script import Script, tables_to_keep
from ..text.sentences import sentence_lengths
from ..text.tokens import FirstRuleTokens, Tokens
from .branches.columns import ColumnBranch, ColumnState, columns_of
from .protocols import Attention, Batch, Branch, BranchSettings, Output, PartSettings, Predicted, Setup
from .provenance import Provenance
from .saved_state import SavedState
from .settings import Share, Validated

_SWITCHES = "own_tokens", "skip_whitespace", "fold_unicode"
_PRIOR_OF_COLUMNS = 0.7  # The columns' evidence adds to that of the text, but repeats some of it.


# The docstring has no summary, since `pipeline/architectures.py` appends it to a network's.
class ClassifierSettings(Validated):
    """ngrams: Another branch, such as `spacy-han.NGrams.v1`.
    encoder: Another branch, such as `spacy-han.SentenceEncoder.v1`.
    exclusive_classes: True in `textcat`, and false in `textcat_multilabel`.
    dropout: None follows `training.dropout`.
    class_weights: Whether rare labels count for more in the loss.
    attention_key: Where attention is stored on the Doc. None stores none.
    own_tokens: Whether it splits the text itself, as exporting needs. None is yes, unless a saved model did not.
    fold_unicode: Whether own tokens read every Unicode form of a text alike. None is as for `own_tokens`.
    text_rules: The version of the rules for capitals and sentences. None is a saved model's own, or the latest.
    """

    branches: tuple[BranchSettings, ...]
    exclusive_classes: bool = True
    dropout: Share | None = None
    class_weights: bool = False
    attention_key: str | None = "attention"
    own_tokens: bool | None = None
    fold_unicode: bool | None = None
    text_rules: Literal[1, 2] | None = None

    @property
    def needs_docs(self) -> bool:
        return any(branch.needs_docs for branch in self.branches)

    @property
    def token_type(self) -> type[Tokens]:
        """Return the class of tokens to read. A tok2vec layer and a Doc's own sentences both need the Doc's tokens."""
        if self.own_tokens is False or self.needs_docs:
            return FirstRuleTokens if self.text_rules == 1 else Tokens
        if self.fold_unicode is False:
            return UnfoldedTokens
        return FirstRuleOwnTokens if self.text_rules == 1 else OwnTokens

    def switches(self) -> dict[str, int]:
        """Return the settings that change how a text is read. A model saves them, for configs that omit them."""
        switches = {name: value for part in (self, *self.branches) for name, value in part if name in _SWITCHES}
        # A switch that is still None is on.
        return {name: value is not False for name, value in switches.items()} | {"text_rules": self.text_rules or 2}

    def with_switches(self, saved: dict[str, Any]) -> "ClassifierSettings":
        """Return a copy in which each switch that is None takes its `saved` value."""

        def left_open(part: Validated) -> dict[str, Any]:
            return {name: saved[name] for name, value in part if value is None and name in saved}

        branches = tuple(branch.model_copy(update=left_open(branch)) for branch in self.branches)
        return self.model_copy(update=left_open(self) | {"branches": branches})

    def find_sentences(self, tokens: Tokens) -> Ragged:
        lengths_by_branch = (branch.find_sentences(tokens) for branch in self.branches)
        return next(filter(None, lengths_by_branch), None) or sentence_lengths(tokens, "auto")

    def parts(self) -> list[PartSettings]:
        return [part for branch in self.branches for part in branch.parts()]

    def word2vec_width(self) -> int | None:
        return next(filter(None, (part.word2vec_width() for part in self.parts())), None)

    def create(self, setup: Setup, labels: int) -> "Classifier":
        saved_state = SavedState(labels, {"schema": None})
        if setup.corpus:
            saved_state.states.update(schema=setup.corpus.schema, words=setup.corpus.common_words())
            setup.corpus.provenance.store(saved_state)
        # A model that reads characters keeps its tables of script and pinyin, since the installed ones can change.
        if tones := [part_tones for part in self.parts() if (part_tones := part.syllable_tones()) is not None]:
            saved_state.arrays |= tables_to_keep(set().union(*tones), phrases=not self.token_type.from_text)
        classifier = Classifier(self, saved_state, [branch.create(setup, saved_state) for branch in self.branches])
        classifier.store_mean_weight(setup)
        classifier.fit_columns(setup)
        return classifier

    def load(self, saved_state: SavedState) -> "Classifier":
        classifier = Classifier(self, saved_state, [branch.load(saved_state) for branch in self.branches])
        if saved_state.get(ColumnState).columns:
            classifier.add_columns()
        return classifier


class BranchOutputs(NamedTuple):
    logits: Tensor
    """[documents, branches, labels]"""
    attention: Attention | None
    """The attention of the first branch that has any."""
    familiarity: np.ndarray
    """[documents, branches] Each document's likeness to the training texts, or 0 if a branch has no such measure."""
    gaps: np.ndarray | None

    @property
    def prediction(self) -> Prediction:
        return Prediction(self.logits.detach().cpu().numpy(), self.familiarity, self.gaps)


class Classifier(nn.Module):
    """The branches' weights, and the `Calibration` that turns their logits into decisions."""

    label_counts: Tensor
    """[2, labels] The number of times that training has seen each label false and true."""

    def __init__(self, settings: ClassifierSettings, saved_state: SavedState, branches: list[Branch]) -> None:
        super().__init__()
        self.settings = settings
        self.saved_state = saved_state
        self.branches = branches
        self.exclusive = settings.exclusive_classes
        self.token_type = settings.token_type
        self.script = Script.of(saved_state.arrays)
        self._cache_key = object()
        self._has_transformer = any("transformers" in part.extras for part in settings.parts())
        self.will_be_calibrated = False
        """True if spacy-han's own loop trains the classifier. Any other update makes its threshold void."""
        for branch in branches:
            for name, module in branch.modules.items():
                self.add_module(name, module)
        prior = np.array([branch.prior_weight for branch in branches]) / sum(branch.prior_weight for branch in branches)
        cheap = next((i for i, branch in enumerate(branches) if branch.is_cheap), None)
        offsets = np.zeros(saved_state.labels, np.float32)
        self.calibration = Calibration(prior, prior.astype(np.float32), offsets, cheap=cheap)
        self.register_buffer("label_counts", torch.zeros(2, saved_state.labels))

    def add_columns(self) -> ColumnBranch:
        """Add the column branch and return it. No config names that branch: a corpus that has columns brings it."""
        branch = ColumnBranch(self.saved_state)
        self.branches.append(branch)
        self.add_module("columns", branch.module.to(self.device))
        old = self.calibration
        self.calibration = replace(
            old,
            prior=np.append(old.prior, _PRIOR_OF_COLUMNS),
            mix=np.append(old.mix, np.float32(_PRIOR_OF_COLUMNS)),
            # The two lists are the branches' medians and spreads. The columns' familiarity is always 0.
            familiarity=old.familiarity and [[*old.familiarity[0], 0.0], [*old.familiarity[1], 1.0]],
            cheap=None,
            columns=len(self.branches) - 1,
        )
        return branch

    def store_mean_weight(self, setup: Setup) -> None:
        """Store the corpus's mean row weight, by which the loss divides each row's."""
        if setup.corpus:
            weights = setup.corpus.weights
            self.saved_state.states["mean_weight"] = None if weights is None else float(weights.mean())

    def fit_columns(self, setup: Setup) -> None:
        """Fit the column branch, if the corpus has other columns."""
        if setup.corpus and any(setup.corpus.columns):
            (columns_of(self.branches) or self.add_columns()).solve(setup, setup.corpus)

    @property
    def feature_columns(self) -> list[str]:
        return [state["name"] for state in self.saved_state.states.get("columns", ())]

    @property
    def provenance(self) -> Provenance:
        return Provenance.of(self.saved_state)

    @property
    def device(self) -> torch.device:
        return self.label_counts.device

    @contextmanager
    def running(self, tokens: int) -> Iterator[None]:
        """Set the threads and the precision for a pass, forward or backward, over this many tokens."""
        with (
            using_threads(tokens, pytorch=self._has_transformer),
            full_precision() if self.label_counts.is_cuda else nullcontext(),
        ):
            yield

    def read_tokens(
        self, tokens: Tokens, branches: Sequence[Branch] | None = None, columns: Sequence[Columns | None] = ()
    ) -> Batch:
        """Read tokens into a batch. The batch has no Docs, which rules out a thinc layer under the classifier."""
        tokens.script = self.script
        tokens.columns = columns
        with self._running_transformers(len(tokens)):
            features = {branch: branch.read(tokens) for branch in branches or self.branches}
        return Batch(tokens.documents, features, tokens)

    def read_texts(
        self, texts: Sequence[str], branches: Sequence[Branch] | None = None, columns: Sequence[Columns | None] = ()
    ) -> Batch:
        """Read texts into a batch. The model must have own tokens, and no text may be empty."""
        assert issubclass(self.token_type, OwnTokens)
        return self.read_tokens(self.token_type.of_texts(texts), branches, columns)

    def read_docs(
        self, docs: Sequence[Doc], layers: Sequence[Model], branches: Sequence[Branch] | None = None
    ) -> Batch:
        """Read Docs into a batch. At least one must have tokens.

        Docs from the training reader keep their features for the next epoch.
        """
        branches = branches or self.branches
        filled = [doc for doc in docs if len(doc)]
        if any(get_cache(doc) is None for doc in filled):
            batch = self._read(filled, branches)
            batch.docs = docs
            batch.layers = layers
            return batch

        def read(uncached_docs: Sequence[Doc]) -> list[Features]:
            batch = self._read(uncached_docs, branches)
            # The cache holds only ragged arrays. So the texts' lengths travel as the segments of an array of width 0.
            lengths = Ragged(np.empty((batch.documents.total, 0)), batch.documents)
            return [{"lengths": lengths}, *batch.features.values()]

        shared, *features = cached_features(filled, (self._cache_key, *map(self.branches.index, branches)), read)
        return Batch(shared["lengths"].segments, dict(zip(branches, features)), docs=docs, layers=layers)

    def _read(self, docs: Sequence[Doc], branches: Sequence[Branch]) -> Batch:
        columns = list(map(columns_of_doc, docs)) if self.calibration.columns is not None else ()
        return self.read_tokens(self.token_type.of(docs), branches, columns)

    @property
    def unsolved(self) -> list[Branch]:
        """Return the branches that learn by gradient steps."""
        return [branch for branch in self.branches if not branch.solved]

    def known_words(self, vocab: Vocab) -> list[str]:
        """Return some words that the model has learned from, or `vocab`'s if it was initialised without its corpus."""
        return self.saved_state.states.get("words") or sorted(
            {word.lower() for word in vocab.strings if word.isalpha()}
        )

    def tokens_of(self, batch: Batch) -> Tokens:
        if batch.tokens is None:
            batch.tokens = self.token_type.of(batch.docs)
        return batch.tokens

    def embed(self, batch: Batch, mode: Mode) -> dict[Branch, object]:
        return {branch: branch.embed(features, batch, mode) for branch, features in batch.features.items()}

    def forward(self, inputs: dict[Branch, object], mode: Mode) -> BranchOutputs:
        """Run the branches and stack their outputs. A branch without inputs has logits of 0."""
        by_branch = {branch: branch.forward(embedded, mode) for branch, embedded in inputs.items()}
        absent = Output(torch.zeros_like(next(iter(by_branch.values())).logits))
        outputs = [by_branch.get(branch, absent) for branch in self.branches]
        familiarity = np.zeros((len(absent.logits), len(outputs)))
        for i, output in enumerate(outputs):
            if output.familiarity is not None:
                familiarity[:, i] = output.familiarity
        attention = next((output.attention for output in outputs if output.attention is not None), None)
        gaps = next((output.gaps for output in outputs if output.gaps is not None), None)
        return BranchOutputs(torch.stack([output.logits for output in outputs], 1), attention, familiarity, gaps)

    def predict(self, batch: Batch) -> tuple[Prediction, Attention | None]:
        """Return every branch's prediction, and the attention of the first branch that has any.

        A branch that has not read the batch has logits of 0.
        """
        logits = np.zeros((len(batch.documents), len(self.branches), self.saved_state.labels), np.float32)
        familiarity = np.zeros(logits.shape[:2])
        attention = None
        gaps = None
        with self._running_transformers(batch.documents.total):
            for i, branch in enumerate(self.branches):
                if (features := batch.features.get(branch)) is not None:
                    predicted = branch.predict(features, batch) or self._predict_with_tensors(branch, features, batch)
                    logits[:, i] = predicted.logits
                    familiarity[:, i] = 0 if predicted.familiarity is None else predicted.familiarity
                    attention = attention or predicted.attention
                    gaps = gaps if predicted.gaps is None else predicted.gaps
        return Prediction(logits, familiarity, gaps), attention

    @torch.no_grad()
    def _predict_with_tensors(self, branch: Branch, features: Features, batch: Batch) -> Predicted:
        with self.running(batch.documents.total):
            output = branch.forward(branch.embed(features, batch, Mode()), Mode())
        return Predicted(output.logits.cpu().numpy(), *output[1:])

    def _running_transformers(self, tokens: int) -> AbstractContextManager[None]:
        """Return the `running` context if there is a transformer, since one can run while a branch reads or embeds."""
        return self.running(tokens) if self._has_transformer else nullcontext()

    def mix_for(self, outputs: BranchOutputs) -> tuple[Tensor, Tensor]:
        """Return the mix [documents or 1, branches] and the offsets. A text with no columns gets a separate pair."""
        usual = self.calibration
        alone = usual.without_columns
        # A model that reads no columns has None for `gaps`, which gives one row of False for all documents.
        is_bare = np.reshape(outputs.gaps == Gap.ALL, (-1, 1))
        mix = to_device(np.where(is_bare, alone.mix, usual.mix), outputs.logits.device)
        return mix, to_device(np.where(is_bare, alone.offsets, usual.offsets), outputs.logits.device)

    def loss(self, logits: Tensor, targets: Tensor, known: Tensor, row_weights: np.ndarray) -> Tensor:
        """Return the sum of the unsolved branches' losses. Each has its own, so that none learns to lean on another.

        `logits` is [documents, branches, labels]. `known` [documents, labels] is 0 where a target is unknown, else 1.
        """
        weights = known
        if self.settings.class_weights:
            self.label_counts += torch.stack([((1 - targets) * known).sum(0), (targets * known).sum(0)])
            weights = known * balanced_weights(self.label_counts, targets, self.exclusive)
        if mean := self.saved_state.states.get("mean_weight"):
            weights = weights * to_device(row_weights / np.float32(mean), weights.device)[:, None]
        pairs = [pair for pair in zip(self.branches, logits.unbind(1)) if not pair[0].solved]
        return torch.stack(
            [branch.loss(branch_logits, targets, weights, self.exclusive) for branch, branch_logits in pairs]
        ).sum()

    def add_labels(self, count: int) -> None:
        for branch in self.branches:
            branch.add_labels(count)
            branch.solved = False
            branch.wants_words = True
        self.calibration = self.calibration.with_more_labels(count)
        extend(self, "label_counts", 1, count, 0.0)
        self.saved_state.labels += count

    def add_words(self, batches: Sequence[Tokens], branches: Sequence[Branch]) -> None:
        for tokens in batches:
            tokens.script = self.script
        grew = [branch.add_words(batches) for branch in branches]
        if any(grew):
            self._cache_key = object()  # Features in the Docs' caches hold the old rows.

    def resume_on(self, setup: Setup) -> None:
        """Prepare a trained classifier, which already has any new labels, to learn from `setup`'s corpus."""
        assert setup.corpus is not None
        words = sorted({*self.saved_state.states.get("words", ()), *setup.corpus.common_words()})
        self.saved_state.states.update(schema=setup.corpus.schema, words=words)
        setup.corpus.provenance.store(self.saved_state)
        self.calibration = self.calibration.outdated()
        for branch in self.branches:
            branch.wants_words = False
        self.add_words(setup.corpus.batches, self.branches)
        for branch in self.branches:
            branch.resume_on(setup)
        self.store_mean_weight(setup)
        self.fit_columns(setup)
