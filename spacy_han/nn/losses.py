"""The branches' losses, summed over a batch. `logits`, `targets` and `weights` are [documents, labels].

A target is a probability: 0, 1 or anything between. A weight of 0 marks a label that is unknown. With
`exclusive`, a document's targets sum to 1 and its weights are all equal.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

LOGITS_PER_MARGIN = 4.0
_SMALLEST_TARGET = 1e-6


def probabilities(logits: Tensor, exclusive: bool) -> Tensor:
    return logits.softmax(-1) if exclusive else logits.sigmoid()


def cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor, exclusive: bool) -> Tensor:
    if exclusive:
        return -(weights * targets * logits.log_softmax(-1)).sum()
    return F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")


def squared_hinge(logits: Tensor, targets: Tensor, weights: Tensor, exclusive: bool) -> Tensor:
    """Return half the squared distance from each margin to its target. Going past a target of +1 or -1 is free."""
    margins = logits / LOGITS_PER_MARGIN
    wanted = target_margins(targets, exclusive)
    overshoots = (wanted.abs() == 1) & (margins * wanted > 1)
    return 0.5 * (weights * ~overshoots * (margins - wanted).square()).sum()


def target_margins(targets: Tensor, exclusive: bool) -> Tensor:
    """Return a margin of +1 for a true label and -1 for a false one.

    A soft target gets the margin whose logit gives its probability.
    """
    if exclusive:
        logs = targets.clamp(min=_SMALLEST_TARGET).log()
        # A softmax leaves the offset free. This one puts 0 between the two most probable labels.
        logits = logs - logs.topk(2, dim=1).values.mean(1, keepdim=True)
    else:
        logits = targets.logit(_SMALLEST_TARGET)
    return (logits / LOGITS_PER_MARGIN).clamp(-1, 1)


def balanced_weights(counts: Tensor, targets: Tensor, exclusive: bool) -> Tensor:
    """Return weights that favour rare labels. `counts` [2, labels] is how often each label was false and true.

    With `exclusive`, a weight is inverse to the label's frequency. Otherwise a true label weighs sqrt(false / true).
    """
    false, true = counts + 1
    if exclusive:
        return (targets @ (true.mean() / true))[:, None].expand_as(targets)
    return 1 + targets * (torch.sqrt(false / true) - 1)  # The full ratio swamps a rare label with false alarms.
