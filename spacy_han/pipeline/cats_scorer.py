"""The pipe's scorer: spaCy's own scores, which here accept soft labels, and the dev likelihood after calibration."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from spacy.scorer import Scorer
from spacy.tokens import Doc
from spacy.training import Example

from ..decisions.mixing import fit_mix
from ..labels.space import LabelSpace
from ..text.feature_cache import get_cache


def create_scorer_v1() -> Callable[..., dict[str, Any]]:
    """Create a scorer that gives spaCy's textcat scores, and `cats_likelihood`: exp(-dev loss) after calibration."""
    return score_cats


def score_cats(examples: Iterable[Example], **settings: Any) -> dict[str, Any]:
    examples = list(examples)
    labels = settings["labels"]
    exclusive = "positive_label" in settings  # Only `textcat` has that setting.
    scores = Scorer.score_cats(map(_with_hard_labels, examples), "cats", multi_label=not exclusive, **settings)
    scored = [example for example in examples if len(example.predicted)]
    if not scored:
        return scores
    logits, priors = zip(*(_branch_logits(example.predicted, labels, exclusive) for example in scored))
    targets = LabelSpace(tuple(labels), exclusive).targets(example.reference.cats for example in scored)
    fit = fit_mix(np.array(logits), targets, priors[0], exclusive)
    return scores | {"cats_likelihood": math.exp(-fit.loss) if fit else 0.0}


def _with_hard_labels(example: Example) -> Example:
    """Return the example with cats of 0 or 1, which spaCy's scorer needs.

    A label is true from 0.5 up. If none reaches that, the highest is true: 0.4, 0.35 and 0.25 become 1, 0 and 0.
    """
    cats = example.reference.cats
    if all(float(value) in (0, 1) for value in cats.values()):
        return example
    reference = Doc(example.reference.vocab)
    reference.cats = {label: float(value >= min(0.5, max(cats.values())) > 0) for label, value in cats.items()}
    return Example(example.predicted, reference)


def _branch_logits(doc: Doc, labels: list[str], exclusive: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return a Doc's [branches, labels] logits, and the branches' prior weights.

    A Doc from another reader than ours has no cache, and then the whole model counts as one branch.
    """
    cache = get_cache(doc)
    if cache is not None and cache.prediction is not None and cache.prediction[0].shape[1] == len(labels):
        return cache.prediction
    scores = np.array([[doc.cats.get(label, 0) for label in labels]]).clip(1e-7, 1 - 1e-7)
    return np.log(scores if exclusive else scores / (1 - scores)), np.ones(1)
