"""Tricks that get our model the facts that spaCy's stock textcat pipes do not pass to it.

A pipe of our own would need none of this, but then no stock config, scorer or recipe would know the model. Each trick
rests on a detail of spaCy, which `tests/pipeline/test_stock_pipe.py` checks against the installed release.
"""

from collections.abc import Iterator, Sequence
from inspect import currentframe
from typing import Any

import numpy as np
from spacy.language import Language
from spacy.pipeline import TextCategorizer
from spacy.tokens import Doc
from thinc.api import Model

from ..errors import HanError

# Training scores stay this far from 0 and 1, so that a gradient of exactly 0 means an unknown label.
SCORE_MARGIN = 1e-6
_WEIGHT_KEY = "spacy_han:weight"


def _callers(method: str) -> Iterator[Any]:
    """Yield the `self` of each call on the stack to a method of this name, innermost first."""
    frame = currentframe()
    while frame:
        if frame.f_code.co_name == method:
            yield frame.f_locals.get("self")
        frame = frame.f_back


def calling_pipe(model: Model) -> TextCategorizer | None:
    """Find the model's pipe on the call stack, since a model is told neither its labels nor its pipe's name."""
    return next((pipe for pipe in _callers("predict") if getattr(pipe, "model", None) is model), None)


def loading_pipeline() -> Language | None:
    """Return the pipeline that is being loaded from disk, from the call stack.

    A model is not told its pipeline, whose meta `spacy package` reads after loading it.
    """
    return next((nlp for nlp in _callers("from_disk") if isinstance(nlp, Language)), None)


class SoftLabel(float):
    """A target between 0 and 1. The stock pipes compute the right gradient for one, but first refuse any value
    that does not equal 0 or 1. So this compares as the nearer of those."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return other == (self > 0.501)

    __hash__ = None  # type: ignore[assignment]


def set_row_weight(doc: Doc, weight: float) -> None:
    """Store a row's weight on its Doc, which is the only part of an example that a pipe hands to its model."""
    if weight != 1:
        doc.user_data[_WEIGHT_KEY] = weight


def row_weights(docs: Sequence[Doc]) -> np.ndarray:
    return np.array([doc.user_data.get(_WEIGHT_KEY, 1.0) for doc in docs], np.float32)


def recover_targets(scores: np.ndarray, d_scores: np.ndarray, exclusive: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets, and a mask of the labels that are known.

    The pipe hands back only `scores - targets`, with 0 for an unknown label.
    """
    targets = (scores - d_scores).clip(0, 1)
    if exclusive:
        check_exclusive(targets)
    return targets, ((d_scores != 0) | exclusive).astype(np.float32)


def check_exclusive(targets: np.ndarray) -> None:
    if (np.abs(targets.sum(1) - 1) > 1e-3).any():
        raise HanError(
            "The model has exclusive_classes = true, but an example's labels do not add up to 1. "
            "For multi-label data, use the textcat_multilabel pipe with exclusive_classes = false."
        )
