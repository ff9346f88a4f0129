"""Calibrating a saved pipeline on labelled data."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from .._util.files import replacing
from ..decisions.mixing import Fit
from ..io.data import sample
from ..io.records import Record, make_doc
from ..scoring.scorer import Scorer
from .calibrating import calibrate, describe_abstention

_MAX_ROWS = 20_000


def calibrate_saved(scorer: Scorer, model: Path, records: Iterable[Record], precision: float | None) -> Fit:
    nlp, chosen = scorer.nlp, sample(records, _MAX_ROWS)
    examples = ((make_doc(nlp, one.text, one.row.tokens), scorer.targets(one, scorer.labels)) for one in chosen)
    scorer.classifier.calibration = scorer.classifier.calibration.asking(precision)
    fit = calibrate(nlp, scorer.component, examples)
    with replacing(model, folder=True) as draft:
        shutil.copytree(model, draft)
        scorer.component.pipe.to_disk(draft / scorer.component.name, exclude=["vocab"])
    describe_abstention(scorer.classifier)
    return fit
