"""Scores rows that a classifier did not learn from, and calibrates and measures it on them."""

import shlex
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
from ..decisions.calibration import Calibration
from ..decisions.confidence import NEVER
from ..decisions.groups import join_groups, number_groups, uneven
from ..decisions.held_out import HeldOut, Prediction, Trial, lacks_most_labels
from ..decisions.mixing import Fit
from ..errors import HanError, log, warn
from ..io.data import sample
from ..io.records import Record, make_doc
from ..labels.rules import NO_RULES, Rules
from ..labels.spelling import list_labels
from ..model.branches.columns import ColumnBranch
from ..model.classifier import Classifier
from ..pipeline.components import Component
from ..pipeline.reader import LabelledDoc, find_groups
from ..pipeline.thinc_model import NON_FINITE, predict_docs
from ..report.metrics import all_metrics, is_worse
from ..scoring.scorer import Scorer
from ..text.near_copies import near_copy_texts
from ..text.own_tokens import OwnTokens
from ..text.tokens import Tokens
from .learned_rows import without_learned

_MAX_ROWS = 20_000
DEV_TOKENS = 1_500_000
"""The most tokens of a dev set to use. It stays in memory as Docs, so a larger one is sampled."""


def predict_held_out(
    nlp: Language, component: Component, rows: Iterable[LabelledDoc], *, solved: bool = True
) -> HeldOut:
    """Score rows that the model did not learn from. No Doc may be empty. Rows with no group each stand alone."""
    parts = []
    facts = []
    for batch in minibatch(rows, 256):
        parts.append(predict_branches(nlp, component, [row.doc for row in batch], solved=solved))
        facts += [row[1:] for row in batch]  # All but the Doc is kept, so that memory stays bounded.
    cats, groups, weights, emphasis = zip(*facts)
    targets = component.space.targets_to_judge(cats)
    return HeldOut(Prediction.join(parts), targets, number_groups(groups), False, uneven(weights), uneven(emphasis))


def group_docs(rows: Sequence[LabelledDoc]) -> np.ndarray:
    """Return a group number for each row, from its stored group, or from its near-copies if no row has one."""

    def batches() -> Iterator[Tokens]:
        return (OwnTokens.of([row.doc for row in batch]) for batch in minibatch(rows, 256))

    return find_groups([row.group for row in rows], batches)


def calibrate(component: Component, held_out: HeldOut, later: Trial | None = None) -> Fit:
    """Fit the model's mix, offsets and thresholds to held-out rows, and to `later` rows where those are harder.

    The scores are flattened only if the texts have changed. Other shares of the labels make them no less true.
    """
    if not np.isfinite(held_out.prediction.logits).all():
        raise HanError(NON_FINITE)
    classifier = component.classifier
    space = component.space
    classifier.calibration, fit = classifier.calibration.fit(
        space, held_out, balanced=classifier.settings.class_weights
    )
    latest = later and later.as_of(classifier.calibration.mix)
    if later and latest:
        usual = measure_held_out(component, held_out)
        at_usual_shares = later.with_learned_shares(classifier.calibration.mix)
        if is_worse(measure_held_out(component, latest), usual):
            # Harder later rows set the thresholds. Otherwise they only check those that `held_out` sets.
            held_out, latest = latest, None
        if is_worse(measure_held_out(component, at_usual_shares), usual):
            classifier.calibration = classifier.calibration.tempered(space, at_usual_shares)
    classifier.calibration = classifier.calibration.with_thresholds(space, held_out, latest)
    return fit


def predict_branches(nlp: Language, component: Component, docs: list[Doc], *, solved: bool = True) -> Prediction:
    """Return each branch's prediction. The components before the classifier run first, if it can depend on them."""
    before = nlp.pipe_names[: nlp.pipe_names.index(component.name)]
    if not component.needs_only_tokens(before):
        docs = list(nlp.pipe((doc.copy() for doc in docs), disable=set(nlp.pipe_names) - set(before)))
    return predict_docs(component.pipe.model, docs, solved=solved)


def describe_abstention(classifier: Classifier, model: Path | None = None) -> None:
    """Tell the user when the model decides. `model` is its folder, if it has one."""
    abstention = classifier.calibration.abstention
    if abstention is None:
        if classifier.calibration.rules.out_of_scope:
            warn("The model has no threshold, so it refuses no text, in scope or out. Give `precision=`, such as 0.95.")
    elif abstention.threshold < NEVER:
        log.info(
            f"To keep {100 * abstention.precision:g}% precision, the model abstains below a confidence of "
            f"{max(0, abstention.threshold):.3f}. "
            f"It then decides {abstention.coverage:.0%} of {abstention.rows:,} distinct held-out rows."
        )
    else:
        problem, cure = explain_shortfall(classifier.calibration, model)
        warn(f"{problem}, so the model abstains from every decision. {cure}")


def explain_shortfall(calibration: Calibration, model: Path | None, files: Sequence[Path] = ()) -> tuple[str, str]:
    """Return why there is no threshold, and the cure. `files` hold the calibration's rows, if it was not saved."""
    abstention = calibration.abstention
    assert abstention is not None
    wanted = f"{100 * abstention.precision:g}% precision"
    # A precision that is set but not yet fitted has 0 rows.
    if not abstention.rows:
        cure = "Give `spacy han calibrate` labelled rows that it did not learn from, or train with `dev=`."
        return f"No rows were held out to keep the earlier model's promise of {wanted}", cure
    cure = "Even its surest decisions are wrong too often, so it needs better labels, or several times as many rows."
    if abstention.rows_needed:
        cure = (
            f"About {round(abstention.rows_needed - abstention.rows + 5, -1):,} more such rows "
            "should be enough to prove it."
        )
    if lower := calibration.alternatives():
        offers = ", ".join(f"{100 * offer.precision:g}% on {offer.coverage:.0%} of the rows" for offer in lower)
        command = (
            f"spacy han calibrate {shlex.join(map(str, [model or 'MODEL', *files]))} --precision {lower[0].precision:g}"
        )
        cure += f"\nThese precisions do hold: {offers}. To set one, with no training: {command}"
    return f"The {abstention.rows:,} held-out rows cannot support {wanted}", cure


def calibrate_on_rows(
    scorer: Scorer, records: Iterable[Record], precision: float | None, name: str
) -> tuple[Fit, HeldOut]:
    """Calibrate on the records that the model has not learned from. `name` names their data in messages."""
    nlp = scorer.nlp
    chosen = without_learned(scorer.provenance, sample(records, _MAX_ROWS), name)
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
        LabelledDoc(make_doc(nlp, record.text, record.row.tokens, record.columns), record_cats, weight=record.weight)
        for record, record_cats in zip(chosen, cats)
    )
    groups = near_copy_texts(
        lambda: (record.text for record in chosen), [tuple(scorer.truth(record)) for record in chosen]
    )
    scorer.classifier.calibration = scorer.classifier.calibration.with_target(precision, NO_RULES)
    with scorer.passing_docs():
        held_out = predict_held_out(nlp, scorer.component, rows)._replace(groups=groups)
    if any(record.group is not None for record in chosen):
        held_out = held_out._replace(groups=join_groups(groups, [record.group for record in chosen]), by_column=True)
    return calibrate(scorer.component, held_out), held_out


def save_calibration(component: Component, model: Path, performance: dict[str, Any] | None = None) -> None:
    """Save the component and any `performance` into the model's folder, whole or not at all."""
    with replacing(model, folder=True) as draft:
        shutil.copytree(model, draft)
        component.pipe.to_disk(draft / component.name, exclude=["vocab"])
        if performance is not None:
            write_json(draft / "meta.json", srsly.read_json(draft / "meta.json") | {"performance": performance})


def measure_held_out(component: Component, held_out: HeldOut) -> dict[str, Any]:
    space = component.space
    calibration = component.classifier.calibration
    decisions = calibration.decide(space, held_out.prediction)
    truths = space.to_hard_labels(held_out.targets)
    metrics = all_metrics(space, decisions, truths, calibration.abstention, held_out.design)
    return metrics | {"unseen_labels": [], "alone": accuracies_alone(component, held_out)}


def accuracies_alone(component: Component, held_out: HeldOut) -> dict[str, float]:
    """Return the accuracy of each branch by itself, and that of always guessing the commonest label."""
    space = component.space
    rows = held_out.rows(space.are_exact(held_out.targets))
    if not len(rows.targets):
        return {}
    truths = space.to_hard_labels(rows.targets)
    is_true = truths == 1
    weights = np.ones(len(truths)) if rows.weights is None else rows.weights
    shares = (weights @ is_true + 0.5) / (weights.sum() + 1)
    base_rates = np.log(shares if space.exclusive else shares / (1 - shares))
    chosen = {}
    for branch, logits in zip(component.classifier.branches, rows.prediction.logits.swapaxes(0, 1)):
        # The column branch's logits are only evidence, and lack the labels' base rates.
        logits = logits + base_rates if isinstance(branch, ColumnBranch) else logits
        chosen[branch.title] = space.predict(space.probabilities(logits.astype(float)))
    # An answer is a row's whole set of true labels, so that this serves multi-label data too.
    answers, answer_of_row = np.unique(is_true, axis=0, return_inverse=True)
    chosen["commonest label"] = answers[np.bincount(answer_of_row.ravel(), weights).argmax(), None]
    return {
        name: float(np.average(space.are_right(labels, truths), weights=weights)) for name, labels in chosen.items()
    }


def set_rules(component: Component, rules: Rules) -> None:
    """Set the rules of a trained model. A rule that is not given stays as it was."""
    if label := next(filter(rules.is_out_of_scope, component.labels), None):
        raise HanError(f"The model learned {label!r} as a class. To make it `out_of_scope=`, train again with that.")
    component.classifier.calibration = component.classifier.calibration.with_target(None, rules)
