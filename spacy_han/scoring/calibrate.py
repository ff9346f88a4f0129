"""Calibrating a saved pipeline on a labelled file."""

import shutil
from pathlib import Path

from ..corpus.docbins import holds_docbins
from ..corpus.reader import Corpus, sample_docs
from ..corpus.records import make_doc
from ..corpus.tables import ReadOptions
from ..files import replacing
from ..training.calibration import DEV_TOKENS, Fit, calibrate
from .evaluate import held_out, sample
from .scorer import Scorer

_MOST_ROWS = 20_000


def calibrate_saved(scorer: Scorer, model: Path, path: Path, options: ReadOptions) -> tuple[Fit, list[str]]:
    """Also returns notes on skipped rows."""
    nlp, notes = scorer.nlp, []
    if holds_docbins(path):
        examples = sample_docs(nlp, Corpus(path), DEV_TOKENS)
    else:
        source = scorer.read(path, options, labelled=True)
        records, notes = sample(held_out(source, "dev"), _MOST_ROWS), source.notes()
        examples = ((make_doc(nlp, r.text, r.row.tokens), scorer.true_cats(r, source, scorer.labels)) for r in records)
    fit = calibrate(nlp, scorer.component, examples)
    with replacing(model, folder=True) as draft:
        shutil.copytree(model, draft)
        scorer.component.pipe.to_disk(draft / scorer.component.name, exclude=["vocab"])
    return fit, notes
