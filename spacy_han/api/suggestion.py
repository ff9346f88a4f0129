"""The `suggest` function, which picks varied rows to label next from those that the model is least sure of."""

import heapq
import json
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from random import Random
from typing import Annotated, Any

import numpy as np

from .._util.progress import progress_bar
from ..errors import HanError, log, warn
from ..io.data import Data, find_files, looks_like_paths, sample
from ..io.options import ReadOptions
from ..io.outputs import Outputs
from ..io.records import Record, in_batches
from ..io.results import Results
from ..io.schema import Schema, is_found_unasked
from ..model.branches.encoder import encoder_of
from ..pipeline.loading import ModelSource
from ..report.metrics import wilson_interval
from ..scoring.scorer import Scorer
from ..scoring.workers import Workers
from ..text.clustering import clusters, word_vectors
from ..text.near_copies import fingerprint
from ..text.own_tokens import OwnTokens
from .calls import public_call
from .options import ComponentName, Force, GpuId, NProcess, Option, OutputTable, Scheduler

_CANDIDATES_PER_ROW = 4

Chosen = list[tuple[Record, np.ndarray]]
"""The chosen rows, each with its scores."""


@public_call(labels=False)
def suggest(
    nlp: ModelSource,
    unlabelled: object,
    *,
    n: Annotated[int, Option("How many rows to suggest.", least=1)] = 200,
    exclude: Annotated[object, Option("Texts to leave out, such as those already labelled.", flag=list[Path])] = None,
    random: Annotated[bool, Option("Draw the rows at random, to measure the model with their labels.")] = False,
    output: OutputTable = None,
    force: Force = False,
    n_process: NProcess = 1,
    scheduler: Scheduler = None,
    component: ComponentName = None,
    gpu_id: GpuId = -1,
    options: ReadOptions,
) -> Any:
    """Return the `n` rows most worth labelling, least sure first.

    Each gains the model's `guess` and an empty label column. Rows come back as they do from `predict`.
    """
    workers = Workers(n_process, scheduler, gpu_id)
    workers.check(nlp)
    scorer = Scorer(nlp, component, workers.own_gpu)
    records = scorer.read(unlabelled, options, labelled=False)
    # The label column has the name and form that it had in the training data, so that one set of options reads both.
    schema = scorer.schema or Schema(())
    has_unusual_name = not schema.no_header and not all(map(is_found_unasked, schema.labels))
    columns = list(schema.labels) if has_unusual_name else ["label"]
    separator = schema.label_separator
    added = {"guess": "", **dict.fromkeys(columns)}
    results = Results(
        records, output, added, Outputs("suggest", force=force), reserved=["cats", "accept", *schema.labels]
    )
    excluded = set() if exclude is None else set(map(_key, _excluded(scorer, exclude, records)))
    chosen = (_at_random if random else _least_sure)(scorer, workers, records, excluded, n)
    if not chosen:
        raise HanError(f"There is no new text in {records.name}: every row is blank, or in `exclude=`.")
    if len(chosen) < n:
        warn(f"There are only {len(chosen):,} {'' if random else 'different '}new texts, so all of them are suggested.")
    rows = []
    for record, scores in chosen:
        (guess,) = scorer.space.to_decisions(scorer.space.predict(scores[None]), [True])
        if isinstance(guess, list):
            guess = separator.join(guess) if separator else json.dumps(guess, ensure_ascii=False)
        rows.append((record, {"guess": guess, **dict.fromkeys(columns)}))
    results.survey([record for record, _ in rows])
    return results.deliver([rows])


def _least_sure(scorer: Scorer, workers: Workers, records: Data, seen: set[bytes], n: int) -> Chosen:
    """Return up to `n` varied rows from those with the smallest margins. `seen` has the keys of the texts to skip."""
    # Each candidate is a margin, a serial number, a record and its scores. The least sure comes first.
    candidates: list[tuple[float, int, Record, np.ndarray]] = []
    order = count()  # Breaks ties.

    def new_records() -> Iterator[Record]:
        for record in records:
            if record.text and (key := _key(record)) not in seen:
                seen.add(key)
                yield record

    batches = workers.score(scorer, scorer.component.name, in_batches(new_records()))
    with closing(batches), progress_bar("Scoring", "rows", total=sum(1 for _ in records)) as bar:
        for batch, scored in batches:
            scores = scored.over(scorer.labels).scores
            new_candidates = zip(_margins(scores, scorer.exclusive).tolist(), order, batch, scores)
            candidates = heapq.nsmallest(_CANDIDATES_PER_ROW * n, [*candidates, *new_candidates])
            bar.update(len(batch))
    return [candidates[i][2:] for i in _spread(scorer, [record for _, _, record, _ in candidates], n)]


def _at_random(scorer: Scorer, workers: Workers, records: Data, excluded: set[bytes], n: int) -> Chosen:
    """Draw and score `n` rows at random.

    Copies stay, as they are a part of the traffic. The order is random too, so a labeller may stop early.
    """
    drawn = sample((record for record in records if record.text and _key(record) not in excluded), n)
    Random(0).shuffle(drawn)
    with closing(workers.score(scorer, scorer.component.name, in_batches(drawn))) as batches:
        parts = [scored.over(scorer.labels) for _, scored in batches]
    if drawn:
        _describe_widths(scorer, len(drawn), sum(int(part.decided.sum()) for part in parts))
    return list(zip(drawn, (scores for part in parts for scores in part.scores)))


def _describe_widths(scorer: Scorer, rows: int, decided: int) -> None:
    """Log the margins of error that a random sample of this size will give once it is labelled."""

    def width(share: float, total: int) -> str:
        """Return half the width of the share's interval, in percentage points. It is widest at a share of 0.5."""
        low, high = wilson_interval(share * total, total)
        return f"{50 * (high - low):.1f} points"

    lines = [f"Once labelled, these {rows:,} rows give the accuracy to within {width(0.5, rows)}, 19 times in 20."]
    if (precision := scorer.classifier.calibration.precision) and decided:
        lines.append(f"The {decided:,} that the model decides give its precision to about {width(precision, decided)}.")
    log.info(" ".join([*lines, "Four times as many rows halve the margin."]))


def _excluded(scorer: Scorer, exclude: Any, pool: Data) -> Iterator[Record]:
    """Yield the rows of `exclude`, read with the pool's columns.

    A file with other columns, such as the one that the model learned from, is read with the model's own.
    """
    if isinstance(exclude, list | tuple) and not exclude:
        return
    if looks_like_paths(exclude):
        exclude = list(map(Path, exclude))
    options = ReadOptions(may_be_empty=True)
    for data in find_files(exclude, labelled=False) or [exclude]:
        try:
            records = Data(data, options, pool.schema, labelled=False)
        except HanError:
            records = scorer.read(data, options, labelled=False, role="exclude")
        yield from records


def _key(record: Record) -> bytes:
    return fingerprint(record.text.lstrip("'"))  # Our CSV puts an apostrophe before what looks like a formula.


def _margins(scores: np.ndarray, exclusive: bool) -> np.ndarray:
    """Return each row's margin between its two best labels.

    For a multi-label model, the margin is between yes and no for the label most in doubt.
    """
    return np.diff(np.sort(scores)[:, -2:])[:, 0] if exclusive else np.abs(2 * scores - 1).min(1)


def _spread(scorer: Scorer, records: list[Record], wanted: int) -> list[int]:
    """Cluster the records, and return the index of the first in each cluster, in ascending order."""
    if len(records) <= wanted:
        return list(range(len(records)))
    texts = [record.text for record in records]
    if encoder := encoder_of(scorer.classifier.branches):
        vectors = np.concatenate([encoder.describe(tokens)[0] for tokens in OwnTokens.in_batches(texts)])
    else:
        vectors = word_vectors(texts)
    return sorted(int(rows[0]) for rows in clusters(vectors, wanted))
