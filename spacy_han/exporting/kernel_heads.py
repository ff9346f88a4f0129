"""The head of `nn/kernel_head.py` in a graph, over an encoder's vectors or the pretrained network's."""

import numpy as np
import torch

from ..model.branches.pretrained_branch import PretrainedBranch
from ..model.branches.ridge_fitting import Reader
from .graph import Value
from .networks import array


def pretrained_logits(branch: PretrainedBranch, vectors: Value) -> tuple[Value, Value]:
    """Return the logits [texts, labels] and the familiarity [texts] for the network's document vectors."""
    z = vectors.graph.LpNormalization(vectors - array(branch.head.mean), axis=1)
    scores, nearness = head_scores(branch, z, small=False)  # Its centres are few, and too narrow to round.
    return scores + array(branch.bias), nearness.to(float)


@torch.no_grad()
def head_scores(reader: Reader, z: Value, small: bool) -> tuple[Value, Value]:
    """Return the scores [texts, labels], and each text's cosine to the nearest labelled centre, or else 0.

    `z` has the texts' unit vectors, which end with the pooled vector. The centres are those of training texts.
    """
    graph = z.graph
    head = reader.head
    scores = z.take(np.arange(-head.names.shape[1], 0), axis=1) @ array(head.linear_terms())
    if not len(head.centres):
        return scores, z.length.filled(0, np.float32)
    cosines = _cosines(z, array(head.centres), small)
    # The unlabelled centres come first. The index past the last centre is that of a padded 0, the least nearness.
    labelled = np.arange(reader.state.get("unlabelled", 0), len(head.centres) + 1)
    nearness = cosines.pad(0, 1, axis=1).take(labelled, axis=1).reduce("Max", 1)
    # The terms of the regression are large and nearly cancel, so they are summed in double precision.
    kernel = graph.Exp(cosines.to(float) - 1) + 1
    regression = (kernel @ graph.widened(array(head.coefficients), float)).to(np.float32)
    return scores + regression * head.weights[0].item(), nearness


def _cosines(z: Value, centres: np.ndarray, small: bool) -> Value:
    """Return the cosines [texts, centres].

    With `small`, the centres are stored in 8 bits, and widened when the model is loaded. Their rounding errors cancel
    over their many dimensions.
    """
    if not small:
        return z @ centres.T
    steps = np.abs(centres).max(1).clip(min=1e-12) / 127
    return z @ z.graph.widened((centres.T / steps).round().astype(np.int8)) * steps
