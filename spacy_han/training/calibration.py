"""Fits the temperature, the branches' weights and multi-label thresholds on dev data."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

from ..bridge.model import NON_FINITE, branch_logits
from ..bridge.pipes import Component
from ..errors import HanError

DEV_TOKENS = 1_500_000
"""The dev set stays in memory as Docs, so a larger one is sampled."""
# A label's own threshold counts as much as the common one when dev has this many examples of it.
_TRUSTED_EXAMPLES = 100
_THRESHOLDS = np.linspace(-3, 3, 61)


class Fit(NamedTuple):
    mix: np.ndarray
    offsets: np.ndarray
    loss: float
    """Cross-entropy a document, after calibration. Every way of training keeps the model where it is lowest."""
    score: float
    measure: str

    def __str__(self) -> str:
        return f"dev loss {self.loss:.4f}  {self.measure} {self.score:.2%}"


def calibrate(nlp: Language, component: Component, examples: Iterable[tuple[Doc, dict[str, float]]]) -> Fit:
    """Store the best mix and offsets in the classifier. `examples` are Docs and their true cats."""
    before = nlp.pipe_names[: nlp.pipe_names.index(component.name)]
    logits, cats = [], []
    for batch in minibatch((example for example in examples if len(example[0])), 256):
        docs = [doc for doc, _ in batch]
        if component.pipe.model.layers or set(before) - {"han_sentencizer"} or _needs_boundaries(component):
            docs = list(nlp.pipe((doc.copy() for doc in docs), disable=set(nlp.pipe_names) - set(before)))
        logits += list(branch_logits(component.pipe.model, docs).cpu().numpy())
        cats += [own for _, own in batch]
    fit = fit_mix(np.array(logits), cats, component.labels, component.exclusive)
    component.classifier.mix.copy_(torch.from_numpy(fit.mix))
    component.classifier.offsets.copy_(torch.from_numpy(fit.offsets))
    return fit


def target_matrix(cats: Iterable[dict[str, float]], labels: Sequence[str], exclusive: bool) -> np.ndarray:
    """[documents, labels] NaN where a label is unknown."""
    rows = [[own.get(label, 0 if exclusive else np.nan) for label in labels] for own in cats]
    return np.array(rows, dtype=np.float32).reshape(-1, len(labels))


def fit_mix(logits: np.ndarray, cats: Sequence[dict[str, float]], labels: Sequence[str], exclusive: bool) -> Fit:
    """`logits` is [documents, branches, labels]."""
    targets = target_matrix(cats, labels, exclusive).astype(np.float64)
    usable = np.abs(targets.sum(1) - 1) < 0.05 if exclusive else ~np.isnan(targets).all(1)
    if not usable.any():
        raise HanError(f"No dev document has any of the model's labels ({', '.join(labels[:10])}). Check the file.")
    if not np.isfinite(logits).all():
        raise HanError(NON_FINITE)
    return (_fit_exclusive if exclusive else _fit_multi_label)(logits[usable].astype(np.float64), targets[usable])


def _needs_boundaries(component: Component) -> bool:
    return getattr(component.shim.settings.branches[0], "sentences", None) == "doc"


def _fit_weights(inputs: np.ndarray, truths: np.ndarray, exclusive: bool) -> tuple[np.ndarray, float]:
    """Logistic regression on `inputs` [documents, branches, labels]; for multi-label, the last is a constant.

    A weak pull toward the plain average keeps a small or separable dev set from making the model cocksure.
    """
    known, truths = ~np.isnan(truths), np.nan_to_num(truths)
    branches = inputs.shape[1] - (not exclusive)
    start = np.append(np.full(branches, 1 / branches), [] if exclusive else [0])

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.einsum("dbl,b->dl", inputs, weights)
        if exclusive:
            logs = log_softmax(logits, axis=1)
            loss, errors = -(truths * logs).sum(), np.exp(logs) - truths
        else:
            loss, errors = ((np.logaddexp(0, logits) - truths * logits) * known).sum(), (expit(logits) - truths) * known
        pull = weights - start
        return loss + 2 * pull @ pull, np.einsum("dbl,dl->b", inputs, errors) + 4 * pull

    # No branch is ever switched off whole, so that attention always belongs to a part of the decision.
    bounds = [(0.02, None)] * branches + [(None, None)] * (not exclusive)
    result = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds)
    return result.x, float(result.fun) / len(inputs)


def _fit_exclusive(branches: np.ndarray, truths: np.ndarray) -> Fit:
    mix, loss = _fit_weights(branches, truths, exclusive=True)
    right = np.einsum("dbl,b->dl", branches, mix).argmax(1) == truths.argmax(1)
    return Fit(mix, np.zeros(truths.shape[1]), loss, right.mean(), "accuracy")


def _fit_multi_label(branches: np.ndarray, truths: np.ndarray) -> Fit:
    inputs = np.concatenate([branches, np.ones_like(branches[:, :1])], 1)
    weights, loss = _fit_weights(inputs, truths, exclusive=False)
    logits = np.where(np.isnan(truths), -np.inf, np.einsum("dbl,b->dl", inputs, weights))
    thresholds = fit_thresholds(logits, truths >= 0.5)
    chosen = logits >= thresholds
    micro_f1 = 2 * (chosen & (truths >= 0.5)).sum() / max(1, chosen.sum() + (truths >= 0.5).sum())
    return Fit(weights[:-1], weights[-1] - thresholds, loss, micro_f1, "micro F1")


def fit_thresholds(logits: np.ndarray, truths: np.ndarray) -> np.ndarray:
    """For each label, the logit that serves micro F1 best, shrunk toward the one that serves all labels."""
    hits, calls = np.zeros((2, len(_THRESHOLDS), truths.shape[1]))
    for i, threshold in enumerate(_THRESHOLDS):
        decisions = expit(4 * (logits - threshold))  # Soft, so that no single example places a threshold.
        hits[i], calls[i] = (decisions * truths).sum(0), decisions.sum(0)
    nearness = 1e-4 * np.abs(_THRESHOLDS)  # Ties go to a probability of one half.
    micro_f1 = 2 * hits.sum(1) / (calls.sum(1) + truths.sum() + 1e-9)
    best = np.argmax(micro_f1 - nearness)
    # A further call raises micro F1 if its chance of being right is above half of that F1.
    own = _THRESHOLDS[np.argmax(2 * hits - micro_f1[best] * calls - nearness[:, None], axis=0)]
    trust = truths.sum(0) / (truths.sum(0) + _TRUSTED_EXAMPLES)
    return trust * own + (1 - trust) * _THRESHOLDS[best]
