"""Calibrating a saved pipeline on labelled data."""

import shutil
from pathlib import Path
from typing import Any

from ..corpus.data import sample
from ..corpus.options import ReadOptions
from ..corpus.records import make_doc
from ..files import replacing
from ..training.calibration import Fit, calibrate
from .scorer import Scorer

_MAX_ROWS = 20_000


def calibrate_saved(scorer: Scorer, model: Path, data: Any, options: ReadOptions) -> Fit:
    """Of data with train, dev and test parts, the dev part is read."""
    nlp, records = scorer.nlp, scorer.read(data, options, labelled=True, part="dev")
    chosen = sample(records, _MAX_ROWS)
    records.finish_pass(len(chosen))
    examples = ((make_doc(nlp, one.text, one.row.tokens), scorer.targets(one, scorer.labels)) for one in chosen)
    fit = calibrate(nlp, scorer.component, examples)
    with replacing(model, folder=True) as draft:
        shutil.copytree(model, draft)
        scorer.component.pipe.to_disk(draft / scorer.component.name, exclude=["vocab"])
    return fit
