"""Signed scores for tokens and columns, which add up with a baseline to a label's logit.

The logit is log(p / (1 - p)) for the label's probability p, in either pipe. The baseline is that logit before the
model has read anything, so it is the same for every text.

1. The change from the baseline is divided exactly among the branches.
2. Gradients divide each branch's part among the tokens.
3. A branch that takes a mean of its tokens does not change if all of them grow alike, so gradients miss what they
   have in common. The tokens share that rest by their weights in the mean: their attention, or else equal ones.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from spacy.tokens import Doc
from torch import Tensor

from ..decisions.held_out import Gap
from ..model.batching import split_docs
from ..model.branches.columns import ColumnBranch
from ..model.classifier import BranchOutputs
from ..model.protocols import Probe
from ..nn.mode import Mode
from ..pipeline.annotation import annotate_attention, annotate_decisions
from ..pipeline.components import Component

METHODS = ("gradient", "integrated")
_STEPS_OVER_INPUTS = 16
_STEPS_OVER_LOGITS = 32


class Attribution(NamedTuple):
    """One Doc's evidence for the label with index `label`. `Explanation` describes the scores."""

    label: int
    probabilities: np.ndarray
    token_scores: np.ndarray
    attention: np.ndarray
    logit: float
    baseline_logit: float
    column_scores: dict[str, float]


def attribute(component: Component, docs: Sequence[Doc], label: int | None, method: str) -> list[Attribution]:
    """Explain `label`, or each Doc's most probable one. Attention is left on the Docs, as predicting leaves it."""
    no_scores = np.zeros(0, dtype=np.float32)
    # An empty Doc is in no group, so it keeps this blank result.
    results = [Attribution(label or 0, np.zeros(len(component.labels)), no_scores, no_scores, 0.0, 0.0, {})] * len(docs)
    for group in split_docs(docs, component.classifier.device):
        with torch.enable_grad(), component.classifier.running(sum(len(docs[i]) for i in group)):
            for i, result in zip(group, _Passes(component, [docs[i] for i in group]).attribute(label, method)):
                results[i] = result
    return results


class _Passes:
    """The forward and backward passes over one batch, whose features and embeddings are computed once."""

    def __init__(self, component: Component, docs: list[Doc]) -> None:
        self.component = component
        self.classifier = component.classifier
        with torch.no_grad():
            self.batch = self.classifier.read_docs(docs, component.pipe.model.layers)
            self.inputs = self.classifier.embed(self.batch, Mode())

    def attribute(self, label: int | None, method: str) -> list[Attribution]:
        """Return each Doc's attribution, by the three steps in this module's docstring."""
        classifier = self.classifier
        documents = self.batch.documents
        probes, outputs = self._forward(1.0, Mode(for_evidence=True))
        assert outputs.attention is not None
        annotate_attention(self.component, self.batch, outputs.attention)
        cats = annotate_decisions(self.component, self.batch.docs, outputs.prediction)

        # Everything from here to the gradients is [documents, labels], or has the branches between those.
        at_rest = torch.stack([branch.baseline(outputs.logits[0, 0]) for branch in classifier.branches])
        mix, offsets = classifier.mix_for(outputs)
        changes = (outputs.logits.detach() - at_rest) * mix[:, :, None]
        baseline = ((at_rest * mix[:, :, None]).sum(1) + offsets).expand(len(documents), -1)
        logits = baseline + changes.sum(1)
        labels = logits.argmax(1) if label is None else logits.new_full([len(logits)], label, dtype=torch.long)
        slopes = self._mean_slopes(baseline, logits, labels)
        parts = (changes * slopes[:, None]).sum(2).cpu().numpy()
        weights = mix[:, :, None] * slopes[:, None]

        gradients = self._gradients(probes, outputs, weights)
        by_branch = [probe.token_scores(gradient) for probe, gradient in zip(probes, gradients)]
        if method == "integrated":
            by_branch = self._integrated(weights)
        scores = np.zeros(documents.total)
        columns: list[dict[str, float]] = [{} for _ in range(len(documents))]
        for i, branch in enumerate(classifier.branches):
            if isinstance(branch, ColumnBranch):
                # This branch's gradient is [documents, columns], and is each column's score as it stands.
                rows = zip(gradients[i].tolist(), outputs.prediction.has_gap(Gap.ALL))
                columns = [{} if is_bare else dict(zip(branch.names, row)) for row, is_bare in rows]
                continue
            # This is step 3. Branch 0 is the network, whose attention gives the weights.
            rest = parts[:, i] - np.add.reduceat(by_branch[i], documents.starts)
            shares = outputs.attention.weights if i == 0 else 1 / documents.lengths[documents.owners]
            scores += by_branch[i] + rest[documents.owners] * shares

        per_token = map(self._by_doc, (scores, outputs.attention.weights))
        ends = (self._log_odds(end, labels).tolist() for end in (logits, baseline))
        return list(map(Attribution._make, zip(labels.tolist(), cats, *per_token, *ends, columns)))

    def _by_doc(self, values: np.ndarray) -> list[np.ndarray]:
        by_doc = self.classifier.tokens_of(self.batch).to_doc_tokens(values, self.batch.docs)
        return [doc_values.astype(np.float32) for doc_values in by_doc]

    def _forward(self, scale: float, mode: Mode) -> tuple[list[Probe], BranchOutputs]:
        """Run the branches with their inputs at `scale` times their size."""
        probes = [branch.probe(inputs, scale) for branch, inputs in self.inputs.items()]
        return probes, self.classifier({branch: probe.inputs for branch, probe in zip(self.inputs, probes)}, mode)

    def _gradients(self, probes: list[Probe], outputs: BranchOutputs, weights: Tensor) -> list[Tensor]:
        """Return each probe's gradient of the branches' logits, summed with these weights."""
        leaves = [probe.leaf for probe in probes]
        gradients = torch.autograd.grad((outputs.logits * weights).sum(), leaves, materialize_grads=True)
        # In PyTorch 2.7, the zeros for an unused leaf require a gradient themselves.
        return [gradient.detach() for gradient in gradients]

    def _integrated(self, weights: Tensor) -> list[np.ndarray]:
        """Return each branch's mean input x gradient on the line from inputs of zero (Sundararajan et al. 2017)."""
        power = max(branch.path_power for branch in self.inputs)
        totals = [np.zeros(self.batch.documents.total) for _ in self.inputs]
        for place, weight in zip(*_quadrature(_STEPS_OVER_INPUTS)):
            # The scale is place ** power, so the chain rule multiplies each term by that power's slope.
            probes, outputs = self._forward(float(place**power), Mode())
            for total, probe, gradient in zip(totals, probes, self._gradients(probes, outputs, weights)):
                total += weight * power * place ** (power - 1) * probe.token_scores(gradient)
        return totals

    def _log_odds(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return log(p / (1 - p)) for the probability p of each document's label."""
        chosen = logits.gather(1, labels[:, None])[:, 0]
        return chosen - _rivals(logits, labels).logsumexp(1) if self.classifier.exclusive else chosen

    def _mean_slopes(self, start: Tensor, end: Tensor, labels: Tensor) -> Tensor:
        """Return the slopes whose dot product with `end - start` is the change in each label's log odds.

        They are its mean gradient on the line between the two. Each rival label counts as much as it competes there.
        """
        slopes = torch.zeros_like(end).scatter(1, labels[:, None], 1.0)
        if not self.classifier.exclusive:
            return slopes
        for place, weight in zip(*_quadrature(_STEPS_OVER_LOGITS if end.shape[1] > 2 else 1)):
            slopes -= float(weight) * _rivals(start.lerp(end, float(place)), labels).softmax(1)
        return slopes


def _rivals(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the logits with each document's label masked out by -inf."""
    return logits.scatter(1, labels[:, None], -torch.inf)


@cache
def _quadrature(steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the places from 0 to 1, and the weights, of Gauss-Legendre quadrature."""
    nodes, weights = np.polynomial.legendre.leggauss(steps)
    return (nodes + 1) / 2, weights / 2
