"""What a classifier says of rows that it did not learn from, and calibrating it on those."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import srsly
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

from .._util.files import replacing, write_json
from ..decisions.confidence import NEVER, Abstention
from ..decisions.groups import join_groups, uneven
from ..decisions.held_out import HeldOut, Prediction, Trial, lacks_most_labels
from ..decisions.mixing import Fit
from ..errors import HanError, log, warn
from ..io.data import sample
from ..io.records import Record, make_doc
from ..labels.rules import NO_RULES, Rules
from ..labels.spelling import list_labels
from ..model.classifier import Classifier
from ..pipeline.components import Component
from ..pipeline.reader import LabelledDoc, find_groups
from ..pipeline.thinc_model import NON_FINITE, predict_docs
from ..report.metrics import all_metrics, breaks_promise, is_worse
from ..scoring.scorer import Scorer
from ..text.near_copies import near_copy_texts
from ..text.own_tokens import OwnTokens
from ..text.tokens import Tokens

_MAX_ROWS = 20_000
DEV_TOKENS = 1_500_000
"""The dev set stays in memory as Docs, so a larger one is sampled."""


def predict_held_out(nlp: Language, component: Component, rows: Iterable[LabelledDoc], groups: np.ndarray) -> HeldOut:
    """No Doc may be empty."""
    parts = []
    cats = []
    weights = []
    for batch in minibatch(rows, 256):
        parts.append(predict_branches(nlp, component, [row.doc for row in batch]))
        cats += [row.cats for row in batch]
        weights += [row.weight for row in batch]
    return HeldOut(Prediction.join(parts), component.space.targets_to_judge(cats), groups, weights=uneven(weights))


def group_docs(rows: Sequence[LabelledDoc]) -> np.ndarray:
    def batches() -> Iterator[Tokens]:
        return (OwnTokens.of([row.doc for row in batch]) for batch in minibatch(rows, 256))

    return find_groups([row.group for row in rows], batches)


def calibrate(component: Component, held_out: HeldOut, later: Trial | None = None) -> Fit:
    """If `later` rows show the model to be worse than that, or to break its promise, they set the threshold."""
    if not np.isfinite(held_out.prediction.logits).all():
        raise HanError(NON_FINITE)
    classifier = component.classifier
    classifier.calibration, fit = classifier.calibration.fit(component.space, held_out)
    if later:
        rows = later.as_of(classifier.calibration.mix)
        metrics = measure_held_out(component, rows)
        if is_worse(metrics, measure_held_out(component, held_out)) or breaks_promise(metrics):
            classifier.calibration = classifier.calibration.refit(component.space, rows)
    return fit


def predict_branches(nlp: Language, component: Component, docs: list[Doc], *, solved: bool = True) -> Prediction:
    """The components before the classifier run first, if it can depend on them."""
    before = nlp.pipe_names[: nlp.pipe_names.index(component.name)]
    if not component.needs_only_tokens(before):
        docs = list(nlp.pipe((doc.copy() for doc in docs), disable=set(nlp.pipe_names) - set(before)))
    return predict_docs(component.pipe.model, docs, solved=solved)


def describe_abstention(classifier: Classifier) -> None:
    found = classifier.calibration.abstention
    if found is None:
        if classifier.calibration.rules.out_of_scope:
            warn("The model has no threshold, so it refuses no text, in scope or out. Give `precision=`, such as 0.95.")
    elif found.threshold < NEVER:
        log.info(
            f"To keep {100 * found.precision:g}% precision, the model abstains below a confidence of "
            f"{max(0, found.threshold):.3f}. "
            f"It then decides {found.coverage:.0%} of {found.rows:,} distinct held-out rows."
        )
    else:
        problem, cure = explain_shortfall(found)
        warn(f"{problem}, so the model abstains from every decision. {cure}")


def explain_shortfall(found: Abstention) -> tuple[str, str]:
    """Why there is no threshold, and the cure."""
    wanted = f"{100 * found.precision:g}% precision"
    if not found.rows:
        cure = "Give `spacy han calibrate` labelled rows that it did not learn from, or train with `dev=`."
        return f"No rows were held out to keep the earlier model's promise of {wanted}", cure
    cure = "Even its surest decisions are wrong too often, so it needs better labels, or several times as many rows."
    if found.rows_needed:
        cure = f"About {round(found.rows_needed - found.rows + 5, -1):,} more such rows should be enough to prove it."
    if found.supported >= 0.5:
        cure += f" The present rows support `precision={found.supported:.2g}`."
    return f"The {found.rows:,} held-out rows cannot support {wanted}", cure


def calibrate_on_rows(scorer: Scorer, records: Iterable[Record], precision: float | None) -> tuple[Fit, HeldOut]:
    nlp = scorer.nlp
    chosen = sample(records, _MAX_ROWS)
    space = scorer.space
    cats = [scorer.targets(record, scorer.labels) for record in chosen]
    counts = (space.to_hard_labels(space.targets(cats)) == 1).sum(0).tolist()
    if any(counts) and lacks_most_labels(counts):
        absent = [label for label, count in zip(space.names, counts) if not count]
        raise HanError(
            f"The rows lack most of the model's labels: {list_labels(absent)}. Calibrated on them, it would be wrong "
            "about those, so it is unchanged. Give rows like the texts that it will see."
        )
    rows = (
        LabelledDoc(make_doc(nlp, one.text, one.row.tokens, one.columns), own, weight=one.weight)
        for one, own in zip(chosen, cats)
    )
    groups = near_copy_texts(lambda: (one.text for one in chosen), [tuple(scorer.truth(one)) for one in chosen])
    scorer.classifier.calibration = scorer.classifier.calibration.asking(precision, NO_RULES)
    held_out = predict_held_out(nlp, scorer.component, rows, groups)
    if any(record.group is not None for record in chosen):
        held_out = held_out._replace(groups=join_groups(groups, [one.group for one in chosen]), by_column=True)
    return calibrate(scorer.component, held_out), held_out


def save_calibration(component: Component, model: Path, performance: dict[str, Any] | None = None) -> None:
    """In place, and whole or not at all."""
    with replacing(model, folder=True) as draft:
        shutil.copytree(model, draft)
        component.pipe.to_disk(draft / component.name, exclude=["vocab"])
        if performance is not None:
            write_json(draft / "meta.json", srsly.read_json(draft / "meta.json") | {"performance": performance})


def measure_held_out(component: Component, held_out: HeldOut) -> dict[str, Any]:
    space = component.space
    calibration = component.classifier.calibration
    found = calibration.decide(space, held_out.prediction)
    truths = space.to_hard_labels(held_out.targets)
    return all_metrics(space, found, truths, calibration.abstention, held_out.design) | {"unseen_labels": []}


def set_rules(component: Component, rules: Rules) -> None:
    """Those that are not given stay."""
    if own := next(filter(rules.is_out_of_scope, component.labels), None):
        raise HanError(f"The model learned {own!r} as a class. To make it `out_of_scope=`, train again with that.")
    calibration = component.classifier.calibration.asking(None, rules)
    calibration.rules.check(component.labels, component.exclusive)
    component.classifier.calibration = calibration
