"""Soft labels for a pile of texts, from the labels' names alone.

Nothing here assumes that labels are equally common. Methods that assume so win on benchmarks, and fail on real piles.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .ridge_fitting import Reader

_NEIGHBOURS = 10
_FIRST_ENCODERS_SAY = 1.5
# Some names are near every text. More centring than this would also flatten the labels' true shares.
_CENTRING = 0.1
_LOGITS_PER_SPREAD = 5.0
_SECOND_LABEL_WITHIN = 0.3  # The distance from the best label's score, in standard deviations.


def guess_labels(readers: Sequence[Reader], vectors: Sequence[Tensor], exclusive: bool) -> Tensor:
    """Return soft labels [texts, labels] from each text's cosines to the names, averaged with its nearest texts'."""
    cosines, similarities = [], []
    for reader, text_vectors in zip(readers, vectors):
        names = F.normalize(reader.head.names)
        name_cosines = F.normalize(text_vectors[:, -1]) @ names.T
        # A name that says nothing has a vector of zeros. Its label gets the mean of the other names' cosines.
        named = names.any(1)
        cosines.append(_standardised(torch.where(named, name_cosines, name_cosines[:, named].mean(1, keepdim=True))))
        z = reader.head.normalise(text_vectors)
        similarities.append(z @ z.T)
    scores = _standardised(sum(cosines[1:], _FIRST_ENCODERS_SAY * cosines[0]))
    scores = scores - _CENTRING * scores.mean(0)
    nearest = torch.stack(similarities).sum(0).fill_diagonal_(-torch.inf).topk(min(_NEIGHBOURS, len(scores) // 10 + 1))
    scores = (scores + scores[nearest.indices].mean(1)) / 2
    if exclusive:
        return (_LOGITS_PER_SPREAD * scores).softmax(1)
    # A text's best label always gets over 0.5, and so does any other within `_SECOND_LABEL_WITHIN` of it.
    return (2 * _LOGITS_PER_SPREAD * (scores - scores.amax(1, keepdim=True) + _SECOND_LABEL_WITHIN)).sigmoid()


def _standardised(scores: Tensor) -> Tensor:
    centred = scores - scores.mean(1, keepdim=True)
    return centred / centred.std().clamp(min=1e-9)
