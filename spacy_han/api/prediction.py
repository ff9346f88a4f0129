"""Texts to rows of predictions."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from .._util.progress import progress_bar
from ..errors import log, warn
from ..io.options import ReadOptions
from ..io.outputs import Outputs
from ..io.records import Record, in_batches
from ..io.results import Result, Results
from ..io.writers import Fields
from ..pipeline.loading import ModelSource
from ..report.terminal import format_traffic
from ..scoring.scorer import Scored, Scorer
from ..scoring.workers import Workers
from .calls import public_call
from .options import ComponentName, Force, GpuId, NProcess, Option, OutputTable, Scheduler

_MANY_LABELS = 20
_WORTHWHILE_SHARE = 0.2


@public_call(labels=False)
def predict(
    nlp: ModelSource,
    data: object,
    *,
    output: OutputTable = None,
    force: Force = False,
    top: Annotated[int | None, Option("Keep only this many labels' scores, and add `confidence`.", least=1)] = None,
    top_sentences: Annotated[int, Option("Add this many sentences with the most evidence.", least=0)] = 0,
    fast: Annotated[bool, Option("Run the network only where the n-grams are unsure.")] = False,
    n_process: NProcess = 1,
    scheduler: Scheduler = None,
    component: ComponentName = None,
    gpu_id: GpuId = -1,
    options: ReadOptions,
) -> Any:
    """Each row of `data`, in order, with `predicted` and `cats` added.

    A model with a threshold also adds `decision` and `confidence`, and one for ratings the `expected` rating.
    A DataFrame comes back as the same kind of DataFrame, and anything else as a list of dicts.

    nlp: A pipeline, its folder, or its installed name.
    data: Paths, a DataFrame, an Arrow table, a Dataset, or an iterable of texts or of dicts.
    """
    workers = Workers(n_process, scheduler, gpu_id)
    workers.check(nlp)
    scorer = Scorer(nlp, component, workers.own_gpu)
    records = scorer.read(data, replace(options, may_be_empty=True), labelled=False)
    labels = scorer.labels
    sample: Fields = {"predicted": labels[0] if scorer.exclusive else labels, "cats": dict.fromkeys(labels, 0.0)}
    sample |= {"decision": sample["predicted"]} if scorer.classifier.calibration.abstention else {}
    sample |= {"confidence": 0.0} if top or scorer.classifier.calibration.abstention else {}
    sample |= {"expected": 0.0} if scorer.space.rules.metric == "mae" else {}
    sample |= {"top_sentences": [""]} if top_sentences else {}
    if fast and (obstacle := _why_not_fast(scorer, top_sentences)):
        fast = False
        warn(f"With `fast=True`, the whole model still runs, because {obstacle}.")
    results = Results(records, output, sample, Outputs("predict", force=force))
    total = 0
    kept = [] if output else list(in_batches(records))  # Rows that are returned are all in memory anyway.
    for batch in kept or in_batches(records):  # A first pass finds any bad row before the long work starts.
        results.survey(batch)
        total += len(batch)
    if not top and len(labels) > _MANY_LABELS:
        log.info(f"Each row gets {len(labels):,} scores. `top=3` keeps the best three, in a far smaller file.")

    def finish(batch: list[Record], found: Scored) -> list[Result]:
        bar.update(len(batch))
        traffic.add(batch, found)
        return [*map(Result, batch, _columns(scorer, batch, found, top))]

    traffic = _Traffic(scorer)
    batches = kept or in_batches(records)
    scored = workers.score(scorer, scorer.component.name, batches, top_sentences=top_sentences, fast=fast)
    with closing(scored), progress_bar("Predicting", "rows", total=total) as bar:
        delivered = results.deliver(finish(*pair) for pair in scored)
    traffic.describe()
    return delivered


class _Traffic:
    """What the model made of all the rows that have a text."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self.rows = 0
        self.decided = 0
        self.counts = np.zeros(len(scorer.labels), int)

    def add(self, batch: list[Record], scored: Scored) -> None:
        found = scored.over(self.scorer.labels)
        filled = [bool(record.text) for record in batch]
        self.rows += sum(filled)
        self.decided += int(found.decided[filled].sum())
        self.counts += self.scorer.space.predict(found.scores)[filled].sum(0)

    def describe(self) -> None:
        if not self.rows or not log.isEnabledFor(logging.INFO):
            return
        classifier = self.scorer.classifier
        shares = (classifier.provenance.trained or {}).get("label_shares", {})
        abstention = classifier.calibration.abstention
        coverage = [self.decided / self.rows, abstention.coverage] if abstention else []
        log.info(format_traffic(dict(zip(self.scorer.labels, self.counts.tolist())), self.rows, shares, coverage))


def _why_not_fast(scorer: Scorer, top_sentences: int) -> str | None:
    calibration = scorer.classifier.calibration
    if top_sentences:
        return "`top_sentences=` needs the network"
    if not scorer.reads_text or calibration.cheap is None:
        return (
            "it reads spaCy's tokens, has no n-grams, or is followed by another component. "
            "Train with the default config"
        )
    if not calibration.shortcut:
        return "it has no margin. `spacy han calibrate` fits one to labelled rows"
    if calibration.shortcut.share < _WORTHWHILE_SHARE:
        return (
            f"its n-grams could be trusted alone on only {calibration.shortcut.share:.0%} of the held-out rows. "
            "It takes at least 600 such rows to show that they can"
        )
    return None


def _columns(scorer: Scorer, batch: list[Record], scored: Scored, top: int | None) -> Iterator[Fields]:
    space = scorer.space
    found = scored.over(scorer.labels)
    filled = np.array([bool(one.text) for one in batch])
    predicted = space.to_decisions(space.predict(found.scores), filled)
    decisions = space.to_decisions(found.chosen, found.decided & filled)
    rounded = found.scores.astype(float).round(7).tolist()
    confidence = found.confidence.round(7).tolist()
    expected = [] if space.numbers is None else (found.scores @ space.numbers).round(5).tolist()
    for i, row in enumerate(rounded):
        kept = np.argsort(-found.scores[i], kind="stable")[:top].tolist() if top else None
        yield {
            "predicted": predicted[i] if space.exclusive else predicted[i] or [],
            "cats": {space.names[j]: row[j] for j in kept} if kept else dict(zip(space.names, row)),
            "decision": decisions[i],
            "confidence": confidence[i],
            "expected": expected[i] if expected and filled[i] else None,
            "top_sentences": scored.top_sentences[i] if scored.top_sentences else None,
        }
