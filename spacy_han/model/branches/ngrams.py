"""A linear model over hashed n-grams. A small corpus is solved exactly, and a larger one takes gradient steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import scipy
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from ..._util.hashing import NO_KEYS, Lookup
from ..._util.ragged import Ragged, Segments
from ...decisions.held_out import Prediction
from ...nn.kernels import is_compiled
from ...nn.losses import LOGITS_PER_MARGIN, balanced_weights, squared_hinge, target_margins
from ...nn.mode import Mode
from ...nn.ngrams import NGramModel
from ...nn.svm import fit_svm
from ...nn.tensors import extend, to_device
from ...text.feature_cache import Features
from ...text.ngrams import (
    ABSENT,
    Counted,
    Weighting,
    choose_ngrams,
    ngram_keys,
    ngram_scales,
    unit_vectors,
    weigh_ngrams,
)
from ...text.tokens import Tokens
from ..corpus_stats import CorpusStats
from ..protocols import Batch, Branch, BranchSettings, Output, Predicted, Probe, Setup
from ..saved_state import SavedState
from ..settings import Share

_MAX_NGRAMS = 1_000_000
_WEIGHTING = Weighting(idf_power=0.75, ratio_power=0.6, length_discount=0.7)
_PINYIN_WEIGHTING = Weighting(1, 0.6, 1.1)  # One syllable stands for many characters, so longer runs count for more.
# Chosen on dev data with 1,000 labels. There, a character n-gram's counts say little about its label.
_SMALL_WEIGHTING = {"word": Weighting(1, 0.6, 0.8), "char": Weighting(1.5, 0, 1)}
_SMALL_SYLLABLE_SHARE = 0.2  # Syllables cost a small corpus some accuracy on clean text.
_COST = 1.5
# With this many folds, a fold's model is nearly the final model, and its scores do not understate the final model's.
_FOLDS = 20
_FOLDS_OF_MUCH_TEXT, _MUCH_TEXT = 8, 200_000  # In tokens.


class NGramState(NamedTuple):
    ngram_units: dict[str, float] | None = None
    ngrams_solved: bool = False


class NGramSettings(BranchSettings):
    """A linear branch over hashed n-grams.

    unit: "word" or "char".
    size: The longest n-gram.
    max_weights: The most n-grams times labels. The most widespread n-grams are kept.
    learn_rate_scale: Multiplies the table's usual learning rate.
    ngram_dropout: The share of n-grams left out of each training text.
    subwords_below: A corpus with fewer tokens also gets the runs of 3 to 5 characters within each word.
    pinyin: Whether to add n-grams of toneless pinyin syllables.
    """

    unit: Literal["word", "char"] = "word"
    size: PositiveInt = 3
    max_weights: PositiveInt = 8_000_000
    learn_rate_scale: PositiveFloat = 1.0
    ngram_dropout: Share = 0.0
    subwords_below: NonNegativeInt = 0
    pinyin: bool = False

    def syllable_tones(self) -> set[bool] | None:
        if self.pinyin:
            return {False}
        return set() if self.unit == "char" else None

    def capacity(self, labels: int) -> int:
        return max(1, min(_MAX_NGRAMS, self.max_weights // labels))

    def load(self, saved_state: SavedState) -> NGramBranch:
        return NGramBranch(self, saved_state)

    def create(self, setup: Setup, saved_state: SavedState) -> NGramBranch:
        corpus = setup.corpus
        most = self.capacity(saved_state.labels)
        subwords = self.unit == "word" and self.subwords_below > sum(map(len, corpus.batches if corpus else ()))
        units = {self.unit: 1.0} | ({"subword": 1.0} if subwords else {})
        units |= {"syllable": _SMALL_SYLLABLE_SHARE if corpus and corpus.small else 1.0} if self.pinyin else {}
        saved_state.put(
            NGramState(
                {unit: share / sum(units.values()) for unit, share in units.items()}, bool(corpus and corpus.small)
            )
        )
        # With no corpus to list n-grams from, they all share `most` rows by hash. Row 0 is for an absent one.
        if corpus is None:
            saved_state.set_lookup("ngrams", NO_KEYS, spare=1 + most)
            saved_state.arrays["ngram_scales"] = np.append(np.float32(0), np.ones(most, dtype=np.float32))
            return self.load(saved_state)
        counted = [Counted(corpus.batches, unit, self.size) for unit in units]
        keys = choose_ngrams(counted, most)
        matrices = [unit_counts.matrix(Lookup(keys, spare=1)) for unit_counts in counted]
        weighting = _SMALL_WEIGHTING[self.unit] if corpus.small else _PINYIN_WEIGHTING if self.pinyin else _WEIGHTING
        saved_state.set_lookup("ngrams", keys, spare=1)
        saved_state.arrays["ngram_scales"] = ngram_scales(keys, matrices, corpus.targets, weighting, corpus.copies)
        branch = self.load(saved_state)
        if corpus.small:
            branch.solve(setup, corpus, matrices, weighting)
        return branch


class NGramInputs(NamedTuple):
    """The n-grams of each length that start at each unit, as [units, size] arrays for each kind of unit."""

    rows: list[Ragged]
    values: Sequence[Tensor]
    tokens: list[Ragged]
    """[units] The token that each unit belongs to."""
    documents: Segments


class NGramBranch(Branch):
    title = "n-grams"
    is_cheap = True
    loss = staticmethod(squared_hinge)  # It suits sparse features better than cross-entropy does.

    def __init__(self, settings: NGramSettings, saved_state: SavedState) -> None:
        self.settings = settings
        self.saved_state = saved_state
        self.lookup = saved_state.lookup("ngrams")
        self.units = saved_state.get(NGramState).ngram_units or {settings.unit: 1.0}
        """Each kind of unit, and its share of a document's squared length."""
        self.scales = np.array(saved_state.arrays["ngram_scales"])
        self.prior_weight = 4.0 if saved_state.get(NGramState).ngrams_solved else 1.0  # A network needs more labels.
        self.model = NGramModel(len(self.lookup), saved_state.labels, settings.learn_rate_scale, settings.ngram_dropout)
        self.modules = {"ngrams": self.model}

    def read(self, tokens: Tokens) -> Features:
        features: Features = {}
        for unit, share in self.units.items():
            keys, owners = ngram_keys(tokens, unit, self.settings.size)
            documents = owners.segments
            rows = self.lookup.small_rows(keys)  # An absent n-gram gets row 0, whose scale is 0.
            features[f"{unit} rows"] = Ragged(rows, documents)
            features[f"{unit} values"] = Ragged(weigh_ngrams(rows, self.scales, documents, share), documents)
            features[f"{unit} tokens"] = owners
        return features

    def embed(self, features: Features, batch: Batch, mode: Mode) -> NGramInputs:
        rows, values, tokens = (
            [features[f"{unit} {name}"] for unit in self.units] for name in ("rows", "values", "tokens")
        )
        return NGramInputs(
            rows, [to_device(ragged.values, self.model.bias.device) for ragged in values], tokens, batch.documents
        )

    def forward(self, inputs: NGramInputs, mode: Mode) -> Output:
        logits = self.model(inputs.rows, inputs.values, mode)
        return Output(logits, familiarity=None if mode.learn else _known_share(inputs.rows[0]))

    def predict(self, features: Features, batch: Batch) -> Predicted | None:
        if not is_compiled(self.model.bias):
            return None
        rows = [features[f"{unit} rows"] for unit in self.units]
        values = [features[f"{unit} values"].values for unit in self.units]
        return Predicted(self.model.predict(rows, values), familiarity=_known_share(rows[0]))

    def probe(self, inputs: NGramInputs, scale: float) -> Probe:
        flat_values = torch.cat([values.flatten() for values in inputs.values])
        leaf = (flat_values * scale).requires_grad_()
        documents = inputs.documents

        def by_unit(flat: Tensor) -> list[Tensor]:
            parts = flat.split([values.numel() for values in inputs.values])
            return [part.view_as(values) for part, values in zip(parts, inputs.values)]

        def token_scores(gradient: Tensor) -> np.ndarray:
            shares = np.concatenate([_spread(terms.cpu().numpy()) for terms in by_unit(gradient * flat_values)])
            return np.bincount(np.concatenate(list(map(documents.to_flat, inputs.tokens))), shares, documents.total)

        return Probe(inputs._replace(values=by_unit(leaf)), leaf, token_scores)

    def baseline(self, like: Tensor) -> Tensor:
        return LOGITS_PER_MARGIN * self.model.bias.detach()

    def add_labels(self, count: int) -> None:
        extend(self.model.table, "weight", 1, count, 0.0)
        extend(self.model, "bias", 0, count, -1.0)

    def add_words(self, batches: Sequence[Tokens]) -> bool:
        """Add rows for unknown n-grams, and return whether any came.

        A new n-gram gets the median scale, which is that of a rare one. The table may grow to twice its usual capacity.
        """
        if self.lookup.spare > 1:  # Every n-gram already has a row, by hash.
            return False
        key_batches = (ngram_keys(tokens, unit, self.settings.size)[0] for tokens in batches for unit in self.units)
        room = 2 * self.settings.capacity(self.saved_state.labels) - len(self.lookup)
        # A key's two lowest bits hold its n-gram's length, up to 3. Only those shorter than 3 are added.
        added = self.saved_state.add_keys(
            "ngrams", (keys[(keys != ABSENT) & (keys % 4 < 3)] for keys in key_batches), room
        )
        rows = self.lookup(added)
        if len(rows):
            self.lookup = self.saved_state.lookup("ngrams")
            self.scales = np.append(self.scales, np.full(len(rows), np.median(self.scales[1:]), np.float32))
            self.saved_state.arrays["ngram_scales"] = self.scales
            self.model.table.copy_rows(rows)
        return bool(len(rows))

    def add_to_logits(self, offsets: Tensor) -> None:
        self.model.bias.data += offsets / LOGITS_PER_MARGIN

    def resume_on(self, setup: Setup) -> None:
        if (corpus := setup.corpus) and corpus.small:
            matrices = [Counted(corpus.batches, unit, self.settings.size).matrix(self.lookup) for unit in self.units]
            self.solve(setup, corpus, matrices, None)

    def solve(
        self, setup: Setup, corpus: CorpusStats, matrices: list[scipy.sparse.csr_array], weighting: Weighting | None
    ) -> None:
        """Fit the weights exactly, as a linear SVM. `weighting` is None if the scales came from an earlier corpus."""
        start = self.model.table.weight.detach().cpu().numpy().copy(), self.model.bias.detach().cpu().numpy().copy()
        fit = partial(_fit, setup, *start)
        weights, bias = fit(unit_vectors(matrices, self.units.values(), self.scales), corpus.targets, corpus.copies)
        self.model.table.weight.data.copy_(torch.from_numpy(weights))
        self.model.bias.data.copy_(torch.from_numpy(bias))
        self.solved = True
        self.held_out = partial(self._cross_validate, fit, corpus, matrices, weighting)

    def _cross_validate(
        self,
        fit: Callable[..., tuple],
        corpus: CorpusStats,
        matrices: list[scipy.sparse.csr_array],
        weighting: Weighting | None,
    ) -> Prediction:
        """Return each document's held-out prediction. The scales depend on the labels, so each fold needs its own."""
        held_out = Prediction(np.zeros_like(corpus.targets), np.zeros(len(corpus.targets)))
        # A key's two lowest bits hold its n-gram's length, so this marks the rows of single words or characters.
        is_single = np.append(False, self.lookup.keys % 4 == 1)
        counts = matrices[0].copy()
        counts.data = np.exp(counts.data - 1)  # The matrix holds 1 + log count.
        lengths = np.maximum(1, counts @ is_single)
        folds = _FOLDS_OF_MUCH_TEXT if sum(map(len, corpus.batches)) > _MUCH_TEXT else _FOLDS
        for out in corpus.folds(folds if weighting else min(folds, _FOLDS // 2)):
            targets = corpus.targets[~out]
            scales = self.scales
            if weighting:
                scales = ngram_scales(
                    self.lookup.keys, [matrix[~out] for matrix in matrices], targets, weighting, corpus.copies[~out]
                )
            vectors = unit_vectors(matrices, self.units.values(), scales)
            weights, bias = fit(vectors[~out], targets, corpus.copies[~out])
            held_out.logits[out] = LOGITS_PER_MARGIN * (vectors[out] @ weights + bias)
            # An n-gram that the other folds lack has a scale of 0, and so counts as unknown.
            held_out.familiarity[out] = counts[out] @ (is_single & (scales > 0)) / lengths[out]
        return held_out


def _known_share(ngrams: Ragged) -> np.ndarray:
    """Return the share of each document's words or characters that are known, which is this branch's familiarity."""
    rows, documents = ngrams  # Column 0 has the n-grams of length 1, and row 0 stands for an unknown one.
    return np.add.reduceat(rows[:, 0] > 0, documents.starts, dtype=np.int64) / documents.lengths


def _fit(
    setup: Setup,
    weights: np.ndarray,
    bias: np.ndarray,
    vectors: scipy.sparse.csr_array,
    targets: np.ndarray,
    copies: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a linear SVM's fitted weights and biases, starting from copies of `weights` and `bias`."""
    known = torch.from_numpy(~np.isnan(targets)).float()
    filled = torch.from_numpy(np.nan_to_num(targets))
    costs = _COST * known * torch.from_numpy(copies)[:, None]
    if setup.class_weights:
        counts = torch.stack([(known - filled).sum(0), filled.sum(0)])
        costs = costs * balanced_weights(counts, filled, setup.exclusive)
    weights = weights.copy()
    bias = bias.copy()
    fit_svm(vectors, target_margins(filled, setup.exclusive).numpy(), costs.numpy(), weights, bias)
    return weights, bias


def _spread(terms: np.ndarray) -> np.ndarray:
    """Share each n-gram's term equally among its units. `terms[i, n - 1]` is the n-gram starting at unit i."""
    shares = np.zeros(len(terms))
    for n in range(1, min(terms.shape) + 1):
        for offset in range(n):
            shares[offset:] += terms[: len(terms) - offset, n - 1] / n
    return shares
