"""From the stock pipe's gradient to one for each branch's logits.

The pipe hands back `scores - truths`, which is the cross-entropy gradient for the logits. The truths
recovered from it give each branch its own loss, so neither learns to lean on the other.
"""

import numpy as np
import torch
from torch import Tensor

from ..errors import HanError
from ..nn.classifier import Classifier
from ..nn.ngrams import LOGITS_A_MARGIN
from ..nn.segments import to_device
from ..settings import Settings
from .batches import probabilities

# Training scores stay this far from 0 and 1, so that a gradient of exactly 0 means a missing label.
EDGE = 1e-6


def check_one_hot(truths: np.ndarray) -> None:
    if (np.abs(truths.sum(1) - 1) > 1e-3).any():
        raise HanError(
            "The model has exclusive_classes = true, but an example does not have exactly one true label. "
            "For multi-label data, use the textcat_multilabel pipe with exclusive_classes = false."
        )


def branch_gradients(
    module: Classifier, settings: Settings, branches: Tensor, scores: np.ndarray, d_scores: np.ndarray
) -> Tensor:
    """`branches` is [B, branches, labels]; `scores` are what the pipe was given."""
    exclusive = settings.exclusive_classes
    if exclusive:
        check_one_hot(scores - d_scores)
    truths = to_device(scores - d_scores, branches.device)
    weights = to_device((d_scores != 0).astype(np.float32), branches.device)
    if settings.class_weights:
        weights = weights * _balance(module.label_counts, truths, weights, exclusive)
    gradients = [probabilities(branches.detach()[:, 0], exclusive) - truths]  # Cross-entropy.
    if module.ngrams is not None:  # The squared hinge, which suits sparse features better.
        signs = 2 * truths - 1
        shortfall = (1 - signs * branches.detach()[:, 1] / LOGITS_A_MARGIN).relu()
        gradients.append(-signs * shortfall / LOGITS_A_MARGIN)
    return torch.stack(gradients, 1) * weights[:, None]


def _balance(counts: Tensor, truths: Tensor, known: Tensor, exclusive: bool) -> Tensor:
    """Weights inverse to each label's share of the examples so far, which `counts` keeps."""
    counts += torch.stack([((1 - truths) * known).sum(0), (truths * known).sum(0)])
    false, true = counts + 1
    if exclusive:
        return (truths @ (true.mean() / true))[:, None]
    return 1 + truths * (false / true).sqrt().sub(1)  # The full ratio swamps a rare label with false alarms.
