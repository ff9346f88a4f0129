from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .tokens import Tokens


class Census(NamedTuple):
    """Training documents to count words, characters and n-grams in."""

    batches: Sequence[Tokens]
    truths: Sequence[np.ndarray]
    """For each batch, [documents, labels]."""
