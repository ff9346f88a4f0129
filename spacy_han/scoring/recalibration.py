"""Calibrating a saved pipeline on labelled data."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from ..corpus.data import sample
from ..corpus.records import Record, make_doc
from ..files import replacing
from ..mixing import Fit
from ..training.calibration import ask_for_precision, calibrate, describe_abstention
from .scorer import Scorer

_MAX_ROWS = 20_000


def calibrate_saved(scorer: Scorer, model: Path, records: Iterable[Record], precision: float | None) -> Fit:
    nlp, chosen = scorer.nlp, sample(records, _MAX_ROWS)
    examples = ((make_doc(nlp, one.text, one.row.tokens), scorer.targets(one, scorer.labels)) for one in chosen)
    ask_for_precision(scorer.classifier, precision)
    fit = calibrate(nlp, scorer.component, examples)
    with replacing(model, folder=True) as draft:
        shutil.copytree(model, draft)
        scorer.component.pipe.to_disk(draft / scorer.component.name, exclude=["vocab"])
    describe_abstention(scorer.classifier)
    return fit
