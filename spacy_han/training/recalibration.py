"""Calibrating a saved pipeline on labelled data."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from .._util.files import replacing
from ..decisions.held_out import lacks_most_labels
from ..decisions.mixing import Fit
from ..errors import HanError
from ..io.data import sample
from ..io.records import Record, make_doc
from ..labels.rules import NO_RULES, Rules
from ..labels.spelling import list_labels
from ..scoring.scorer import Scorer
from ..text.near_copies import near_copy_texts
from .calibrating import calibrate, describe_abstention

_MAX_ROWS = 20_000


def calibrate_saved(scorer: Scorer, model: Path, records: Iterable[Record], precision: float | None) -> Fit:
    nlp, chosen, space = scorer.nlp, sample(records, _MAX_ROWS), scorer.space
    cats = [scorer.targets(record, scorer.labels) for record in chosen]
    counts = (space.to_hard_labels(space.targets(cats)) == 1).sum(0).tolist()
    if any(counts) and lacks_most_labels(counts):
        absent = [label for label, count in zip(space.names, counts) if not count]
        raise HanError(
            f"The rows lack most of the model's labels: {list_labels(absent)}. Calibrated on them, it would be wrong "
            "about those, so it is unchanged. Give rows like the texts that it will see."
        )
    docs = (make_doc(nlp, one.text, one.row.tokens) for one in chosen)
    scorer.classifier.calibration = scorer.classifier.calibration.asking(precision, NO_RULES)
    fit = calibrate(nlp, scorer.component, zip(docs, cats), near_copy_texts(lambda: (one.text for one in chosen)))
    with replacing(model, folder=True) as draft:
        shutil.copytree(model, draft)
        scorer.component.pipe.to_disk(draft / scorer.component.name, exclude=["vocab"])
    describe_abstention(scorer.classifier)
    return fit


def set_rules(scorer: Scorer, rules: Rules) -> Scorer:
    """A scorer that reads and decides by them."""
    if own := next(filter(rules.is_out_of_scope, scorer.labels), None):
        raise HanError(f"The model learned {own!r} as a class. To make it `out_of_scope=`, train again with that.")
    calibration = scorer.classifier.calibration.asking(None, rules)
    calibration.rules.check(scorer.labels, scorer.exclusive)
    scorer.classifier.calibration = calibration
    return Scorer(scorer.nlp, scorer.component.name)
