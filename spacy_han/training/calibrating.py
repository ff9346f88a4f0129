"""Fitting a classifier's mix, its confidence and its threshold to texts that it did not learn from."""

from collections.abc import Iterable

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

from ..decisions.confidence import BOUND, NEVER
from ..decisions.held_out import HeldOut, Prediction
from ..decisions.mixing import Fit
from ..errors import HanError, log, warn
from ..model.classifier import Classifier
from ..pipeline.components import Component
from ..pipeline.thinc_model import NON_FINITE, predict_docs
from ..text.near_copies import near_copies
from ..text.own_tokens import OwnTokens

DEV_TOKENS = 1_500_000
"""The dev set stays in memory as Docs, so a larger one is sampled."""


def calibrate(
    nlp: Language,
    component: Component,
    examples: Iterable[tuple[Doc, dict[str, float]]],
    groups: np.ndarray | None = None,
) -> Fit:
    """`calibrate_on`, for Docs and their true cats."""
    parts, cats = [], []
    for batch in minibatch((example for example in examples if len(example[0])), 256):
        parts.append(predict_branches(nlp, component, [doc for doc, _ in batch]))
        cats += [own for _, own in batch]
    if not parts:
        raise HanError("No dev document has any text. Check the data.")
    prediction = Prediction(*map(np.concatenate, zip(*parts)))
    return calibrate_on(component, HeldOut(prediction, component.space.targets(cats), groups))


def group_docs(docs: Iterable[Doc]) -> np.ndarray:
    batches = [OwnTokens.of(batch) for batch in minibatch(filter(len, docs), 256)]
    return near_copies(lambda: batches)


def calibrate_on(component: Component, held_out: HeldOut) -> Fit:
    if not np.isfinite(held_out.prediction.logits).all():
        raise HanError(NON_FINITE)
    classifier = component.classifier
    classifier.calibration, fit = classifier.calibration.fit(component.space, held_out)
    return fit


def predict_branches(nlp: Language, component: Component, docs: list[Doc], *, solved: bool = True) -> Prediction:
    """The components before the classifier run first, if it can depend on them."""
    before = nlp.pipe_names[: nlp.pipe_names.index(component.name)]
    if not component.needs_only_tokens(before):
        docs = list(nlp.pipe((doc.copy() for doc in docs), disable=set(nlp.pipe_names) - set(before)))
    return predict_docs(component.pipe.model, docs, solved=solved)


def check_precision(precision: float | None) -> None:
    if precision is not None and not 0 < precision < 1:
        raise HanError(f"`precision={precision:g}` is not a share. Give a number between 0 and 1, such as 0.95.")


def describe_abstention(classifier: Classifier) -> None:
    if not (found := classifier.calibration.abstention):
        if classifier.calibration.rules.out_of_scope:
            warn("The model has no threshold, so it refuses no text, in scope or out. Give `precision=`, such as 0.95.")
        return
    wanted = f"{100 * found.precision:g}% precision"
    if found.threshold < NEVER:
        log.info(
            f"For {wanted}, with {BOUND:.0%} confidence, the model decides from a confidence of "
            f"{max(0, found.threshold):.3f} up. "
            f"That covers {found.coverage:.0%} of {found.rows:,} held-out rows."
        )
        return
    cure = "Even its surest decisions are wrong too often, so it needs better labels, or several times as many rows."
    if found.rows_needed:
        cure = f"About {round(found.rows_needed - found.rows + 5, -1):,} more such rows should be enough."
    lower = f" They do support `precision={found.supported:.2g}`." if found.supported else ""
    warn(
        f"The {found.rows:,} held-out rows cannot support {wanted}, "
        f"so the model abstains from every decision. {cure}{lower}"
    )
