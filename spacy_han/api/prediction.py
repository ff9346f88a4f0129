"""The `predict` function, which adds a model's predictions to rows of text."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from itertools import repeat, starmap
from typing import Annotated, Any, NamedTuple

import numpy as np

from .._util.progress import progress_bar
from ..decisions.calibration import Decisions
from ..errors import HanError, log, warn
from ..io.cells import Columns
from ..io.data import Data, plain_texts
from ..io.options import ReadOptions
from ..io.outputs import Outputs
from ..io.records import in_batches
from ..io.results import Results
from ..io.writers import Fields
from ..model.branches.column_encoding import ROWS_TO_COMPARE, warn_of_changed_columns
from ..pipeline.loading import ModelSource
from ..report.terminal import format_traffic
from ..scoring.base import OwnScorer, Scored, Sentence, Text
from ..scoring.graph_scorer import own_scorer
from ..scoring.scorer import Scorer
from ..scoring.workers import Workers
from .calls import public_call
from .options import ComponentName, Force, GpuId, NProcess, Option, OutputTable, Scheduler

_MANY_LABELS = 20
_WORTHWHILE_SHARE = 0.2
_NO_OPTIONS = ReadOptions()


@public_call(labels=False)
def predict(
    nlp: ModelSource,
    data: object,
    *,
    output: OutputTable = None,
    force: Force = False,
    top: Annotated[int | None, Option("Keep only this many labels' scores, and add `confidence`.", least=1)] = None,
    top_sentences: Annotated[
        int, Option("Add this many sentences with the most evidence, and their scores and offsets.", least=0)
    ] = 0,
    fast: Annotated[bool, Option("Run the network only where the n-grams are unsure.")] = False,
    n_process: NProcess = 1,
    scheduler: Scheduler = None,
    component: ComponentName = None,
    gpu_id: GpuId = -1,
    options: ReadOptions,
) -> Any:
    """Return each row of `data`, in order, with `predicted` and `cats` added.

    A model with a threshold also adds `decision` and `confidence`, and one for ratings the `expected` rating.
    A DataFrame comes back as the same kind of DataFrame, and anything else as a list of dicts.

    nlp: A pipeline, its folder, its installed name, or an exported file.
    data: Paths, a DataFrame, an Arrow table, a Dataset, or an iterable of texts or of dicts.
    """
    workers = Workers(n_process, scheduler, gpu_id)
    workers.check(nlp)
    scorer = own_scorer(nlp, component, workers.own_gpu)
    if top_sentences and not isinstance(scorer, Scorer):
        raise HanError("An exported file gives no evidence. For `top_sentences=`, give the pipeline.")
    sample = _sample_columns(scorer, top, top_sentences)
    if fast and (obstacle := _why_not_fast(scorer, top_sentences)):
        fast = False
        warn(f"With `fast=True`, the whole model still runs, because {obstacle}.")
    traffic = _Traffic(scorer)

    if output is None and options == _NO_OPTIONS and (texts := plain_texts(data)):
        rows = _Rows(in_batches(map(Text, texts)), len(texts), _as_dicts)
    else:
        records = scorer.read(data, replace(options, may_be_empty=True), labelled=False)
        rows = _survey(scorer, records, Results(records, output, sample, Outputs("predict", force=force)))
    if not top and len(scorer.labels) > _MANY_LABELS:
        log.info(f"Each row gets {len(scorer.labels):,} scores. `top=3` keeps the best three, in a far smaller file.")

    def with_predictions(batch: list[Any], scored: Scored) -> Iterable[tuple[Any, Fields]]:
        decisions = scored.over(scorer.labels)
        filled = [bool(row.text) and not row.text.isspace() for row in batch]
        traffic.add(decisions, filled)
        added = _columns(scorer, decisions, filled, sample, top)
        # `scored.top_sentences` is empty unless they were asked for.
        for fields, row, sentences in zip(added, batch, scored.top_sentences):
            fields["top_sentences"] = [row.text[start:end] for _, start, end in sentences]
            fields["top_sentence_spans"] = [sentence._asdict() for sentence in sentences]
        if bar is not None:
            bar.update(len(batch))
        return zip(batch, added)

    scores = workers.score(scorer, scorer.name, rows.batches, top_sentences=top_sentences, fast=fast)
    # Making a bar would take a tenth of the time for one text.
    with (
        closing(scores),
        progress_bar("Predicting", "rows", total=rows.total) if rows.total > 1 else nullcontext() as bar,
    ):
        delivered = rows.deliver(starmap(with_predictions, scores))
    traffic.describe()
    return delivered


class _Rows(NamedTuple):
    batches: Iterable[list[Any]]
    total: int
    deliver: Callable[[Iterable[Iterable[tuple[Any, Fields]]]], Any]
    """The function that turns batches of rows, each with its added columns, into what `predict` returns."""


def _as_dicts(batches: Iterable[Iterable[tuple[Text, Fields]]]) -> list[Fields]:
    return [{"text": row.text, **added} for batch in batches for row, added in batch]


def _survey(scorer: OwnScorer, records: Data, results: Results) -> _Rows:
    """Read a table once, to find any bad row or changed column before the long work starts."""
    kept = [] if results.output else list(in_batches(records))  # Rows that are returned are all in memory anyway.
    count = 0
    cells: list[Columns] = []
    for batch in kept or in_batches(records):
        results.survey(batch)
        count += len(batch)
        if scorer.features and len(cells) < ROWS_TO_COMPARE:
            cells += [record.columns for record in batch]
    warn_of_changed_columns(scorer.columns, cells, records.name)
    return _Rows(kept or in_batches(records), count, results.deliver)


class _Traffic:
    """Counts of the model's predicted labels and decisions, over all the rows that have a text."""

    def __init__(self, scorer: OwnScorer) -> None:
        self.scorer = scorer
        self.rows = 0
        self.decided = 0
        self.counts = np.zeros(len(scorer.labels), int)

    def add(self, decisions: Decisions, filled: list[bool]) -> None:
        if not log.isEnabledFor(logging.INFO):
            return
        self.rows += sum(filled)
        self.decided += int(decisions.decided[filled].sum())
        self.counts += self.scorer.space.predict(decisions.scores)[filled].sum(0)

    def describe(self) -> None:
        if not self.rows:
            return
        shares = (self.scorer.provenance.trained or {}).get("label_shares", {})
        abstention = self.scorer.abstention
        coverage = [self.decided / self.rows, abstention.coverage] if abstention else []
        log.info(format_traffic(dict(zip(self.scorer.labels, self.counts.tolist())), self.rows, shares, coverage))


def _why_not_fast(scorer: OwnScorer, top_sentences: int) -> str | None:
    """Return why `fast=True` cannot skip the network, in words that follow "because", or None if it can."""
    if not isinstance(scorer, Scorer) or scorer.features:
        return "it is an exported file, or reads other columns"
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


def _sample_columns(scorer: OwnScorer, top: int | None, top_sentences: int) -> Fields:
    """Return a typical value of each column that `predict` adds."""
    labels = scorer.labels
    abstains = scorer.abstention is not None
    sample: Fields = {"predicted": labels[0] if scorer.exclusive else labels, "cats": dict.fromkeys(labels, 0.0)}
    sample |= {"decision": sample["predicted"]} if abstains else {}
    sample |= {"confidence": 0.0} if top or abstains else {}
    sample |= {"expected": 0.0} if scorer.space.rules.metric == "mae" else {}
    return sample | (
        {"top_sentences": [""], "top_sentence_spans": [Sentence(0.0, 0, 0)._asdict()]} if top_sentences else {}
    )


def _columns(
    scorer: OwnScorer, decisions: Decisions, filled: list[bool], wanted: Fields, top: int | None
) -> list[Fields]:
    """Return the columns to add to each row. `filled` marks the rows that have a text."""
    space = scorer.space
    predicted = space.to_decisions(space.predict(decisions.scores), filled)
    rounded = decisions.scores.astype(float).round(7)
    columns: dict[str, Sequence[Any]] = {
        "predicted": predicted if space.exclusive else [labels or [] for labels in predicted]
    }
    if top:
        best = np.argsort(-decisions.scores, kind="stable")[:, :top].tolist()
        columns["cats"] = [{space.names[i]: row[i] for i in kept} for row, kept in zip(rounded.tolist(), best)]
    else:
        # One flat list, since a list for each row would soon set off Python's slowest garbage collection.
        scores = iter(rounded.ravel().tolist())
        # `zip` stops at the last name, so each row takes only its own scores from the iterator.
        columns["cats"] = [dict(zip(space.names, scores)) for _ in filled]
    if "decision" in wanted:
        columns["decision"] = space.to_decisions(decisions.chosen, decisions.decided & filled)
    if "confidence" in wanted:
        columns["confidence"] = decisions.confidence.round(7).tolist()
    if "expected" in wanted:
        means = (decisions.scores @ space.numbers).round(5).tolist()
        columns["expected"] = [mean if has_text else None for mean, has_text in zip(means, filled)]
    # This turns {"a": [1, 2], "b": [3, 4]} into [{"a": 1, "b": 3}, {"a": 2, "b": 4}].
    return list(map(dict, map(zip, repeat(list(columns)), zip(*columns.values()))))
