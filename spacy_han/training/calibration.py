"""Fitting a classifier's mix on dev data."""

from collections.abc import Iterable

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

from ..bridge.model import NON_FINITE, branch_logits
from ..bridge.pipes import Component
from ..errors import HanError
from ..mixing import Fit, fit_mix, target_matrix

DEV_TOKENS = 1_500_000
"""The dev set stays in memory as Docs, so a larger one is sampled."""


def calibrate(nlp: Language, component: Component, examples: Iterable[tuple[Doc, dict[str, float]]]) -> Fit:
    """Store the best mix and offsets in the classifier. `examples` are Docs and their true cats."""
    logits, cats = [], []
    for batch in minibatch((example for example in examples if len(example[0])), 256):
        logits += list(predict_branches(nlp, component, [doc for doc, _ in batch]))
        cats += [own for _, own in batch]
    return calibrate_on(component, np.array(logits), target_matrix(cats, component.labels, component.exclusive))


def calibrate_on(component: Component, logits: np.ndarray, targets: np.ndarray) -> Fit:
    """`logits` [documents, branches, labels] must come from a model that did not learn from these documents."""
    if not np.isfinite(logits).all():
        raise HanError(NON_FINITE)
    classifier = component.classifier
    fit = fit_mix(logits, targets, classifier.prior_mix(), component.exclusive)
    if fit is None:
        labels = ", ".join(component.labels[:10])
        raise HanError(f"No dev document has any of the model's labels ({labels}). Check the data.")
    classifier.mix.copy_(classifier.mix.new_tensor(fit.mix))
    classifier.offsets.copy_(classifier.mix.new_tensor(fit.offsets))
    return fit


def predict_branches(nlp: Language, component: Component, docs: list[Doc], *, solved: bool = True) -> np.ndarray:
    """[documents, branches, labels] The components before the classifier run first, if it can depend on them."""
    before = nlp.pipe_names[: nlp.pipe_names.index(component.name)]
    needs_boundaries = getattr(component.shim.settings.branches[0], "sentences", None) == "doc"
    if component.pipe.model.layers or set(before) - {"han_sentencizer"} or needs_boundaries:
        docs = list(nlp.pipe((doc.copy() for doc in docs), disable=set(nlp.pipe_names) - set(before)))
    return branch_logits(component.pipe.model, docs, solved=solved).cpu().numpy()
