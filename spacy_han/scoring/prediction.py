"""Texts to rows of predictions."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import count
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from spacy.language import Language

from ..calls import public
from ..corpus.options import ReadOptions
from ..corpus.records import Record, in_batches
from ..errors import HanError
from ..progress import progress_bar
from ..report.metrics import decide
from .outputs import Fields
from .results import Result, Results
from .scorer import Model, Scored, Scorer, texts_of
from .workers import Job, score_elsewhere


@public(labels=False)
def predict(
    nlp: Model,
    data: Any,
    *,
    output: str | PathLike | None = None,
    top_sentences: int = 0,
    n_process: int = 1,
    scheduler: str | None = None,
    component: str | None = None,
    gpu_id: int = -1,
    options: ReadOptions,
) -> Any:
    """Each row of `data`, in order, with `predicted` and `cats` added.

    A DataFrame comes back as the same kind of DataFrame, and anything else as a list of dicts.

    nlp: A pipeline, its folder, or its installed name.
    data: Paths, a DataFrame, an Arrow table, a Dataset, or an iterable of texts or of dicts.
    output: A .jsonl, .csv, .tsv or .parquet file. The rows then stream into it, and None is returned.
    top_sentences: Adds this many sentences with the most evidence for the top label.
    n_process: Processes to use on this machine.
    scheduler: The address of a Dask cluster to score on.
    component: The classifier's name, if the pipeline has several.
    """
    if top_sentences < 0 or n_process < 1:
        raise HanError("`top_sentences=` must be at least 0, and `n_process=` at least 1.")
    if n_process > 1 and (scheduler or gpu_id >= 0):
        raise HanError("`n_process=` is for one machine's CPUs. Leave it out with `scheduler=` or `gpu_id=`.")
    if scheduler and isinstance(nlp, Language):
        raise HanError("With `scheduler=`, give the model's folder or installed name, which each worker must have.")
    scorer = Scorer(nlp, component, -1 if scheduler else gpu_id)
    records, labels = scorer.read(data, options, labelled=False), scorer.labels
    sample: Fields = {"predicted": labels[0] if scorer.exclusive else labels, "cats": dict.fromkeys(labels, 0.0)}
    sample |= {"top_sentences": [""]} if top_sentences else {}
    results, total = Results(records, Path(output) if output else None, sample), 0
    for batch in in_batches(records):  # A first pass finds any bad row before the long work starts.
        results.survey(batch)
        total += len(batch)

    def scored() -> Generator[tuple[list[Record], Scored], None, None]:
        if scheduler or n_process > 1:
            with _loadable(nlp) as name:
                job = Job(name, scorer.component.name, gpu_id, top_sentences)
                yield from score_elsewhere(job, in_batches(records), n_process, scheduler)
        else:
            yield from ((batch, scorer.score(texts_of(batch), top_sentences)) for batch in in_batches(records))

    def finish(batch: list[Record], found: Scored) -> list[Result]:
        bar.update(len(batch))
        return [Result(next(positions), *pair) for pair in zip(batch, _columns(scorer, batch, found))]

    positions = count()
    with closing(scored()) as batches, progress_bar("Predicting", "rows", total=total) as bar:
        return results.deliver(finish(*pair) for pair in batches)


def _columns(scorer: Scorer, batch: list[Record], found: Scored) -> Iterator[Fields]:
    labels, scores = scorer.labels, found.scores.astype(float).round(7).tolist()
    for i, (record, chosen) in enumerate(zip(batch, decide(found.scores, scorer.exclusive))):
        names = [labels[j] for j in np.flatnonzero(chosen)] if record.text else []
        yield {
            "predicted": next(iter(names), None) if scorer.exclusive else names,
            "cats": dict(zip(labels, scores[i])),
            "top_sentences": found.top_sentences[i] if found.top_sentences else None,
        }


@contextmanager
def _loadable(nlp: Model) -> Iterator[str]:
    """A name by which another process can load the pipeline."""
    if isinstance(nlp, Language):
        with TemporaryDirectory() as folder:
            nlp.to_disk(folder)
            yield folder
    else:
        yield str(Path(nlp).resolve()) if Path(nlp).exists() else str(nlp)
