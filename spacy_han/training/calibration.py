"""Fitting a classifier's mix, its confidence and its threshold to texts that it did not learn from."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

from ..decisions.confidence import BOUND, NEVER, choose_threshold, fit_familiarity
from ..decisions.mixing import Fit, fit_mix, target_matrix
from ..errors import HanError, log, warn
from ..model.classifier import Classifier
from ..model.protocols import Prediction
from ..pipeline.components import Component
from ..pipeline.thinc_model import NON_FINITE, predict_docs
from ..report.metrics import are_right, harden

DEV_TOKENS = 1_500_000
"""The dev set stays in memory as Docs, so a larger one is sampled."""


class HeldOut(NamedTuple):
    """Each document's results from a model that did not learn from it."""

    scores: np.ndarray
    confidence: np.ndarray
    targets: np.ndarray
    fit: Fit


def calibrate(nlp: Language, component: Component, examples: Iterable[tuple[Doc, dict[str, float]]]) -> Fit:
    """`calibrate_on`, for Docs and their true cats."""
    parts, cats = [], []
    for batch in minibatch((example for example in examples if len(example[0])), 256):
        parts.append(predict_branches(nlp, component, [doc for doc, _ in batch]))
        cats += [own for _, own in batch]
    if not parts:
        raise HanError("No dev document has any text. Check the data.")
    prediction = Prediction(*map(np.concatenate, zip(*parts)))
    return calibrate_on(component, prediction, target_matrix(cats, component.labels, component.exclusive)).fit


def calibrate_on(component: Component, prediction: Prediction, targets: np.ndarray) -> HeldOut:
    """Store the best mix, offsets and usual familiarity, and a threshold if the classifier has a precision to keep."""
    if not np.isfinite(prediction.logits).all():
        raise HanError(NON_FINITE)
    classifier, exclusive = component.classifier, component.exclusive
    fit = fit_mix(prediction.logits, targets, classifier.prior_mix(), exclusive)
    if fit is None:
        labels = ", ".join(component.labels[:10])
        raise HanError(f"No dev document has any of the model's labels ({labels}). Check the data.")
    classifier.mix.copy_(classifier.mix.new_tensor(fit.mix))
    classifier.offsets.copy_(classifier.mix.new_tensor(fit.offsets))
    logits, facts = classifier.mix.new_tensor(prediction.logits), classifier.vocabulary.facts
    facts["familiarity"] = fit_familiarity(prediction.familiarity)
    scores, confidence = classifier.decide(logits, prediction.familiarity)
    if classifier.abstention:
        right = are_right(scores, harden(targets, exclusive), exclusive)
        facts["abstention"] = choose_threshold(confidence, right, classifier.abstention["precision"])
    return HeldOut(scores, confidence, targets, fit)


def predict_branches(nlp: Language, component: Component, docs: list[Doc], *, solved: bool = True) -> Prediction:
    """The components before the classifier run first, if it can depend on them."""
    before = nlp.pipe_names[: nlp.pipe_names.index(component.name)]
    if not component.needs_only_tokens(before):
        docs = list(nlp.pipe((doc.copy() for doc in docs), disable=set(nlp.pipe_names) - set(before)))
    logits, familiarity = predict_docs(component.pipe.model, docs, solved=solved)
    return Prediction(logits.cpu().numpy(), familiarity)


def check_precision(precision: float | None) -> None:
    if precision is not None and not 0 < precision < 1:
        raise HanError(f"`precision={precision:g}` is not a share. Give a number between 0 and 1, such as 0.95.")


def ask_for_precision(classifier: Classifier, precision: float | None) -> None:
    """Until the next calibration, the classifier abstains from every decision."""
    if precision is not None:
        classifier.vocabulary.facts["abstention"] = {"precision": float(precision), "threshold": NEVER}


def describe_abstention(classifier: Classifier) -> None:
    if not (found := classifier.abstention):
        return
    wanted = f"{100 * found['precision']:g}% precision"
    if found["threshold"] < NEVER:
        log.info(
            f"For {wanted}, with {BOUND:.0%} confidence, the model decides from a confidence of "
            f"{max(0, found['threshold']):.3f} up. "
            f"That covers {found['coverage']:.0%} of {found['rows']:,} held-out rows."
        )
        return
    cure = "Even its surest decisions are wrong too often, so it needs better labels, or several times as many rows."
    if found["rows_needed"]:
        more = found["rows_needed"] - found["rows"]
        cure = f"About {round(more + 5, -1):,} more such rows should be enough."
    lower = math.floor(100 * found["supported"]) / 100
    warn(
        f"The {found['rows']:,} held-out rows cannot support {wanted}, so the model abstains from every decision. "
        f"{cure} They do support `precision={lower:g}`."
    )
