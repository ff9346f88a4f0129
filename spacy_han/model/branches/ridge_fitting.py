"""The exact fitting of heads over frozen document vectors, for the encoders and for the pretrained network alike.

Each head is a kernel ridge regression beside the cosines to the labels' names. The regression's held-out scores are
exact, so they choose its penalty and weigh the parts with no folds.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._util.progress import showing_progress
from ...decisions.groups import in_dominant_group
from ...decisions.held_out import MOST_TO_FOLD, Prediction
from ...decisions.mixing import fit_weights, least_weights
from ...io.label_files import describe_labels
from ...nn.kernel_head import KernelHead
from ...nn.mode import Mode
from ...nn.ridge import KernelRidge, kernel
from ...nn.tensors import to_device
from ...text.own_tokens import OwnTokens
from ...text.tokens import Tokens
from ..corpus_stats import CorpusStats
from ..protocols import Setup

_PENALTIES = (0.03, 0.1, 0.3, 1.0)
_PRIOR_WEIGHTS = (1, 0.25, 0.25)
_SMALLEST_SHARE = 0.05  # A reader with less weight in the mix is not worth running.
_LOGITS_PER_SCORE = 8.0  # About what the fitted weights come to, so that the pull toward the prior is fair.
_THINNING_PENALTY = 1e-3


class Regression(NamedTuple):
    centres: Tensor
    coefficients: Tensor


class Reader(ABC):
    """A model that turns documents into vectors, with a head that scores them."""

    head: KernelHead
    state: dict[str, Any]
    """The saved facts of the head: its `penalty`, its number of `centres`, and how many of those are `unlabelled`."""

    @abstractmethod
    def vectors(self, batches: Sequence[Tokens]) -> Tensor:
        """Return [documents, layers, width], with no gradient."""

    def set_regression(self, centres: Tensor, coefficients: Tensor) -> None:
        self.head.centres = centres.clone()
        self.head.coefficients = coefficients
        self.state["centres"] = len(centres)

    def add_unlabelled(self, regression: Regression, weight: Tensor) -> None:
        """Join a second regression to the first, with both weights folded into the coefficients."""
        head = self.head
        joined = torch.cat([weight * regression.coefficients, head.weights[0] * head.coefficients])
        self.set_regression(torch.cat([regression.centres, head.centres]), joined / (head.weights[0] + weight + 1e-9))
        head.weights[0] += weight
        self.state["unlabelled"] = len(regression.centres)

    def nearness(self, z: Tensor, left_out: Tensor | None = None) -> Tensor:
        """Return the cosine to the nearest labelled text. Unlabelled centres come first, and may fit no label."""
        return self.head.nearness(z, self.state.get("unlabelled", 0), left_out)


class Limits(NamedTuple):
    centres: int
    """The most training documents whose vectors are kept."""
    documents: int
    """The rough limit on the documents that are learned from, unless the corpus is small."""


class Solution(NamedTuple):
    readers: list[Reader]
    """The readers that are worth running."""
    bias: Tensor
    """[labels]"""
    held_out: Prediction | None
    """Each document's prediction from a fit without its group, or None unless the corpus is small."""


class _Sample(NamedTuple):
    batches: Sequence[Tokens]
    targets: Tensor
    copies: Tensor


class _Candidate(NamedTuple):
    """One reader's scores for rows that its regression did not learn from."""

    scores: Tensor
    """[documents, parts, labels] The scores of the regression, the names, and any regression on unlabelled texts."""
    nearness: Tensor


class _Weights(NamedTuple):
    parts: np.ndarray
    """[readers, parts]"""
    bias: float
    loss: float


_Weigh = Callable[[list[Tensor]], _Weights]


@torch.no_grad()
def encode_names(readers: Sequence[Reader], labels: Sequence[str], descriptions: Mapping[str, str]) -> None:
    """Give the heads a vector for each label. A label that has one keeps it, unless it is given a description."""
    texts = describe_labels(labels, descriptions)
    known = readers[0].head.names.any(1)
    if wanted := [i for i, text in enumerate(texts) if text and (text in descriptions.values() or not known[i])]:
        with showing_progress(False):
            for reader in readers:
                reader.head.names[wanted] = reader.vectors([OwnTokens.of_texts([texts[i] for i in wanted])])[:, -1]


@torch.no_grad()
def solve_heads(
    readers: Sequence[Reader], setup: Setup, limits: Limits, unlabelled: Mapping[Reader, Regression]
) -> Solution:
    """Fit each reader's regression, and then the weights of all the parts.

    A reader's parts are, in order, its regression, its cosines to the labels' names, and any `unlabelled` regression.
    """
    corpus = setup.corpus
    assert corpus is not None
    sample = _sample(corpus, limits, readers[0].head.mean.device)
    groups = corpus.groups[: min(len(sample.targets), MOST_TO_FOLD if corpus.small else limits.centres)]
    scored = slice(len(groups))
    copies = corpus.copies[scored] * ~in_dominant_group(groups)
    weigh = partial(_weigh, targets=corpus.targets[scored], exclusive=setup.exclusive, copies=copies)
    candidates = {
        reader: _fit_reader(reader, sample, limits.centres, groups, weigh, unlabelled.get(reader)) for reader in readers
    }
    scores, weights = _choose_parts(candidates, weigh)
    parts = _LOGITS_PER_SCORE * sample.targets.new_tensor(weights.parts)
    for reader, reader_parts in zip(scores, parts):
        reader.head.weights.copy_(reader_parts[:2])
        if len(reader_parts) > 2:
            reader.add_unlabelled(unlabelled[reader], reader_parts[2])
    bias = sample.targets.new_full(sample.targets.shape[1:], weights.bias)
    if setup.class_weights:  # Taking the labels' base rates out of the logits does what weighting the loss would.
        true = sample.targets.nansum(0) + 1
        false = (1 - sample.targets).nansum(0) + 1
        bias += (true.mean() / true).log() if setup.exclusive else (false / true).log() / 2
    if not corpus.small:
        return Solution(list(scores), bias, None)
    logits = torch.einsum("dpl,p->dl", torch.cat(list(scores.values()), 1), parts.flatten()) + bias
    nearness = torch.stack([candidates[reader].nearness for reader in scores]).mean(0)
    return Solution(list(scores), bias, Prediction(logits.cpu().numpy(), nearness.cpu().numpy()))


@torch.no_grad()
def continue_heads(readers: Sequence[Reader], bias: Tensor, corpus: CorpusStats, limits: Limits) -> Prediction | None:
    """Add what the new rows need to each regression, while the old centres ask for no change.

    That equals a fit to both. For a small corpus, this returns each new row's held-out prediction.
    """
    sample = _sample(corpus, limits, bias.device)
    logits = bias
    for reader in readers:
        head = reader.head
        new_z = head.normalise(reader.vectors(sample.batches))
        old = len(head.centres)
        z = torch.cat([head.centres, new_z])
        centres = old + limits.centres
        penalty = reader.state["penalty"]
        residuals = torch.cat([torch.zeros_like(head.coefficients), sample.targets - head.regression(new_z)])
        ridge = KernelRidge(z, centres, residuals, torch.cat([sample.copies.new_ones(old), sample.copies]))
        if corpus.small:
            # Each old centre is a group of its own, and the new rows' groups are numbered after those.
            changes = ridge.held_out(penalty, np.append(np.arange(old), old + corpus.groups))[old:]
            logits = logits + head(new_z, Mode()) + head.weights[0] * changes
        coefficients = ridge.coefficients(penalty)
        coefficients[:old] += head.coefficients
        reader.set_regression(z[:centres], coefficients)
        _thin_centres(reader, limits.centres)
    return Prediction(logits.cpu().numpy(), np.zeros(len(logits))) if corpus.small else None


def _thin_centres(reader: Reader, most: int) -> None:
    """Keep at most `most` labelled centres, evenly spread, with coefficients that give the scores that all gave."""
    centres = reader.head.centres
    unlabelled = reader.state.get("unlabelled", 0)  # So many of the first centres are from unlabelled texts.
    if len(centres) - unlabelled <= most:
        return
    kept = np.append(np.arange(unlabelled), np.linspace(unlabelled, len(centres) - 1, most).round().astype(int))
    # The kept centres go first, since `KernelRidge` takes its first vectors as its centres.
    z = centres[to_device(np.append(kept, np.setdiff1d(np.arange(len(centres)), kept)), centres.device)]
    ridge = KernelRidge(z, len(kept), reader.head.regression(z))
    reader.set_regression(z[: len(kept)], ridge.coefficients(_THINNING_PENALTY))


def _sample(corpus: CorpusStats, limits: Limits, device: torch.device) -> _Sample:
    """Take whole batches, up to about the limit of documents."""
    ends = np.cumsum([len(tokens.documents) for tokens in corpus.batches])
    count = len(ends) if corpus.small else min(len(ends), int(np.searchsorted(ends, limits.documents)) + 1)
    targets, copies = (to_device(array[: ends[count - 1]], device) for array in (corpus.targets, corpus.copies))
    return _Sample(corpus.batches[:count], targets, copies)


def _fit_reader(
    reader: Reader, sample: _Sample, centres: int, groups: np.ndarray, weigh: _Weigh, unlabelled: Regression | None
) -> _Candidate:
    """Set a reader's regression, and score the first rows, which `groups` covers."""
    vectors = reader.vectors(sample.batches)
    if unlabelled is None:
        reader.head.centre_on(vectors[:centres])
    z = torch.cat([reader.head.normalise(part) for part in vectors.split(4096)])
    del vectors
    scored = z[: len(groups)]
    ridge = KernelRidge(z, centres, sample.targets, sample.copies)
    cosines = reader.head.name_cosines(scored)
    trials = {penalty: torch.stack([ridge.held_out(penalty, groups), cosines], 1) for penalty in _PENALTIES}
    penalty = min(trials, key=lambda penalty: weigh([trials[penalty]]).loss)
    reader.set_regression(z[:centres], ridge.coefficients(penalty))
    reader.state["penalty"] = penalty
    scores = trials[penalty]
    if unlabelled:  # Its guesses owe nothing to the labels, so they are held out from every row.
        guesses = kernel(scored, unlabelled.centres).float() @ unlabelled.coefficients
        scores = torch.cat([scores, guesses[:, None]], 1)
    same_group = to_device(groups[:, None] == groups[:centres], z.device)
    return _Candidate(scores, reader.nearness(scored, same_group))


def _weigh(scores: list[Tensor], targets: np.ndarray, exclusive: bool, copies: np.ndarray) -> _Weights:
    """Fit a weight to each part of each reader's [documents, parts, labels] scores."""
    prior = np.tile(_PRIOR_WEIGHTS[: scores[0].shape[1]], len(scores)) / len(scores)
    logits = _LOGITS_PER_SCORE * torch.cat(scores, 1).cpu().numpy()
    smallest = least_weights(prior, len(targets), exclusive)
    weights, bias, loss = fit_weights(
        logits, targets, prior, exclusive, smallest=smallest, bias=-_LOGITS_PER_SCORE / 2, rows=copies
    )
    return _Weights(weights.reshape(len(scores), -1), bias, loss)


def _choose_parts(candidates: dict[Reader, _Candidate], weigh: _Weigh) -> tuple[dict[Reader, Tensor], _Weights]:
    """Leave out the unlabelled texts unless they lower the loss, and any reader with little weight.

    The unlabelled texts give the third part of a reader's scores, so the choice is between two parts and three.
    """
    counts = range(2, next(iter(candidates.values())).scores.shape[1] + 1)
    fits = {count: weigh([candidate.scores[:, :count] for candidate in candidates.values()]) for count in counts}
    count = min(fits, key=lambda count: fits[count].loss)
    scores = {reader: candidate.scores[:, :count] for reader, candidate in candidates.items()}
    spreads = np.array([parts.std(0, correction=0).mean(1).tolist() for parts in scores.values()])
    shares = (fits[count].parts * spreads).sum(1)
    kept = dict(compress(scores.items(), shares >= min(_SMALLEST_SHARE * shares.sum(), shares.max())))
    return kept, fits[count] if len(kept) == len(scores) else weigh(list(kept.values()))
