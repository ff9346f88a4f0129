"""Signed scores for tokens, from gradients of a label's logit.

The logit is log(p / (1 - p)) for the label's probability p, in either pipe. The baseline is the same text
with every input vector and n-gram value at zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from spacy.tokens import Doc
from torch import Tensor

from ..decisions.held_out import Gap
from ..errors import warn
from ..model.batching import split_docs
from ..model.branches.columns import ColumnBranch
from ..model.classifier import BranchOutputs
from ..nn.mode import Mode
from ..nn.tensors import to_device
from ..pipeline.annotation import annotate_attention, annotate_decisions
from ..pipeline.components import Component

METHODS = ("gradient", "integrated")

# Integrated gradients is refined until a document's scores add up this closely.
_TOLERANCE = 0.01
_STEPS, _MAX_SPLITS = 16, 200


class Attribution(NamedTuple):
    label: int
    probabilities: np.ndarray
    token_scores: np.ndarray
    attention: np.ndarray
    logit: float
    column_scores: dict[str, float]
    baseline_logit: float | None


def attribute(component: Component, docs: Sequence[Doc], label: int | None, method: str) -> list[Attribution]:
    """For `label`, or each Doc's most probable one. Leaves attention on the Docs, as predicting does."""
    nothing = np.zeros(0, dtype=np.float32)
    results = [Attribution(label or 0, np.zeros(len(component.labels)), nothing, nothing, 0.0, {}, None)] * len(docs)
    classifier = component.classifier
    for group in split_docs(docs, classifier.device):
        run = _Run(component, [docs[i] for i in group], None if label is None else np.full(len(group), label))
        logits, scores, outputs = run.at(1.0)
        annotate_attention(component, run.batch, outputs.attention)
        assert outputs.attention is not None
        attention = [one.astype(np.float32) for one in run.by_doc(outputs.attention.weights)]
        cats = annotate_decisions(component, run.batch.docs, outputs.prediction)
        per_doc = [one.astype(np.float32) for one in run.by_doc(scores)], attention
        for i, *values in zip(group, run.labels.tolist(), cats, *per_doc, logits.tolist(), run.column_scores):
            results[i] = Attribution._make([*values, None])
        if method == "integrated":
            _integrate(component, docs, group, results)
    return results


def _integrate(component: Component, docs: Sequence[Doc], group: list[int], results: list[Attribution]) -> None:
    """Sundararajan et al. 2017: the mean gradient along the line from the baseline, times the input."""
    run = _Run(component, [docs[i] for i in group], np.array([results[i].label for i in group]))
    parts = run.by_doc(run.integral(0, 1, _STEPS))
    for i, scores, baseline in zip(group, parts, run.at(0.0)[0].tolist()):
        logit = results[i].logit
        if not _adds_up(scores, logit - baseline):
            scores = _refine(_Run(component, [docs[i]], np.array([results[i].label])), baseline, logit)
        results[i] = results[i]._replace(token_scores=scores.astype(np.float32), baseline_logit=baseline)


def _refine(run: "_Run", baseline: float, logit: float) -> np.ndarray:
    """Attention can switch within a tiny stretch of the line. Halve the stretch that misses its change most."""
    logits = {0.0: baseline, 1.0: logit}
    stretches = {(0.0, 1.0): run.integral(0, 1, 1)}
    for _ in range(_MAX_SPLITS):
        low, high = max(stretches, key=lambda ends: abs(stretches[ends].sum() - logits[ends[1]] + logits[ends[0]]))
        middle = (low + high) / 2
        logits[middle] = float(run.at(middle**run.power)[0][0])
        del stretches[low, high]
        stretches |= {ends: run.integral(*ends, _STEPS // 4) for ends in ((low, middle), (middle, high))}
        (scores,) = run.by_doc(np.sum(list(stretches.values()), axis=0))
        if _adds_up(scores, logit - baseline):
            return scores
    warn("Integrated gradients did not add up to the change in the logit for one text.")
    return scores


def _adds_up(scores: np.ndarray, change: float) -> bool:
    return bool(abs(scores.sum() - change) <= max(_TOLERANCE * abs(change), 1e-5))


class _Run:
    """Passes over one batch, whose features and embeddings are computed once."""

    def __init__(self, component: Component, docs: list[Doc], labels: np.ndarray | None) -> None:
        self.classifier = component.classifier
        self._tokens = sum(map(len, docs))
        with torch.no_grad(), self.classifier.running(self._tokens):
            self.batch = self.classifier.read_docs(docs, component.pipe.model.layers)
            self.inputs = self.classifier.embed(self.batch, Mode())
        self.labels: np.ndarray = np.zeros(0) if labels is None else labels
        self.column_scores: list[dict[str, float]] = [{} for _ in docs]
        """From the latest pass."""
        self.power = max(branch.path_power for branch in self.inputs)

    def by_doc(self, scores: np.ndarray) -> list[np.ndarray]:
        return self.classifier.tokens_of(self.batch).to_doc_tokens(scores, self.batch.docs)

    def at(self, scale: float) -> tuple[np.ndarray, np.ndarray, BranchOutputs]:
        """The logits with the inputs at `scale` times their size, and each token's input x gradient there."""
        with torch.enable_grad(), self.classifier.running(self._tokens):
            return self._at(scale)

    def _at(self, scale: float) -> tuple[np.ndarray, np.ndarray, BranchOutputs]:
        probes = [branch.probe(own, scale) for branch, own in self.inputs.items()]
        mode = Mode(for_evidence=scale == 1)  # The integral needs true gradients, and takes none at this scale.
        outputs = self.classifier({branch: probe.inputs for branch, probe in zip(self.inputs, probes)}, mode)
        logits = self.classifier.mixed(outputs)
        if not len(self.labels):
            self.labels = logits.argmax(1).cpu().numpy()
        target = self._log_odds(logits)
        gradients = torch.autograd.grad(target.sum(), [probe.leaf for probe in probes], materialize_grads=True)
        # In PyTorch 2.7, the zeros for an unused leaf require a gradient themselves.
        scores = np.zeros(self.batch.documents.total)
        for branch, probe, gradient in zip(self.inputs, probes, gradients):
            scores += probe.token_scores(gradient.detach())
            if isinstance(branch, ColumnBranch):
                rows = zip(gradient.tolist(), outputs.prediction.has_gap(Gap.ALL))
                self.column_scores = [{} if is_bare else dict(zip(branch.names, row)) for row, is_bare in rows]
        return target.detach().cpu().numpy(), scores, outputs

    def integral(self, low: float, high: float, steps: int) -> np.ndarray:
        """Of the token scores between the scales `low**power` and `high**power`, by Gauss-Legendre quadrature."""
        nodes, weights = np.polynomial.legendre.leggauss(steps)
        half = (high - low) / 2
        places = low + half * (nodes + 1)
        slopes = self.power * places ** (self.power - 1)
        return half * (weights * slopes) @ np.stack([self.at(scale)[1] for scale in (places**self.power).tolist()])

    def _log_odds(self, logits: Tensor) -> Tensor:
        index = to_device(self.labels, logits.device)[:, None]
        own = logits.gather(1, index)[:, 0]
        return own - logits.scatter(1, index, -torch.inf).logsumexp(1) if self.classifier.exclusive else own
