"""Files of texts to a file of predictions."""

import glob
from collections.abc import Sequence
from contextlib import closing
from itertools import starmap
from pathlib import Path

import numpy as np

from ..corpus.formats import TABLE_SUFFIXES
from ..corpus.records import Record, in_batches
from ..corpus.tables import ReadOptions, suffix
from ..errors import HanError
from ..files import check_outputs, replacing
from ..progress import progress_bar
from ..report.metrics import decide
from .outputs import Fields, choose_output
from .scorer import Scored, Scorer, texts_of
from .workers import Job, score_elsewhere


def expand_inputs(inputs: Sequence[Path]) -> list[Path]:
    """A pattern stands for its matches, and a folder of tables for those tables."""
    paths = []
    for path in inputs:
        matches = [] if path.exists() else sorted(map(Path, glob.glob(str(path))))
        tables = sorted(file for file in path.glob("[!.]*") if suffix(file) in TABLE_SUFFIXES) if path.is_dir() else []
        if tables and any(child.is_dir() for child in path.glob("[!.]*")):
            raise HanError(
                f"{path} holds both tables and folders. Give a pattern such as '{path}/*{tables[0].suffix}'."
            )
        paths += matches or tables or [path]
    return paths


def predict(
    model: str,
    inputs: Sequence[Path],
    output: Path,
    options: ReadOptions,
    *,
    component: str | None = None,
    top_sentences: int = 0,
    n_process: int = 1,
    scheduler: str | None = None,
    gpu_id: int = -1,
) -> int:
    """Returns the number of rows written."""
    writer, paths = choose_output(output), expand_inputs(inputs)
    check_outputs([output], paths)
    if n_process > 1 and (scheduler or gpu_id >= 0):
        raise HanError("--n-process is for one machine's CPUs. Leave it out with --scheduler or --gpu-id.")
    scorer = Scorer(model, component, -1 if scheduler else gpu_id)
    labels, exclusive = scorer.labels, scorer.component.exclusive
    added: Fields = {"source_file": ""} if len(paths) > 1 else {}
    added |= {"predicted": labels[0] if exclusive else labels, "cats": dict.fromkeys(labels, 0.0)}
    added |= {"top_sentences": [""]} if top_sentences else {}

    def own_fields(record: Record) -> Fields:
        """A column of the input that has one of our names is kept under another."""
        fields = record.row.fields

        def rename(name: str) -> str:
            return rename(f"input_{name}") if name in added or name in fields else name

        return {rename(name) if name in added else name: value for name, value in fields.items()}

    # A first pass finds any bad row before the long work starts.
    total, sources = 0, []
    for path in paths:
        sources.append(scorer.read(path, options, labelled=False))
        for batch in in_batches(sources[-1]):
            writer.survey(list(map(own_fields, batch)))
            total += len(batch)
    writer.survey([added])
    batches = ((source.path, batch) for source in sources for batch in in_batches(source))

    def rows(path: Path, batch: list[Record], scored: Scored) -> list[Fields]:
        results = []
        for i, (record, chosen) in enumerate(zip(batch, decide(scored.scores, exclusive))):
            names = [labels[j] for j in np.flatnonzero(chosen)] if record.text else []
            values = {
                "source_file": str(path),
                "predicted": next(iter(names), None) if exclusive else names,
                "cats": dict(zip(labels, scored.scores[i].astype(float).round(7).tolist())),
                "top_sentences": scored.top_sentences[i] if top_sentences else None,
            }
            results.append(own_fields(record) | {name: values[name] for name in added})
        bar.update(len(batch))
        return results

    if scheduler or n_process > 1:
        where = str(Path(model).resolve()) if Path(model).exists() else model
        job = Job(where, scorer.component.name, gpu_id, top_sentences)
        results = score_elsewhere(job, batches, n_process, scheduler)
    else:
        results = ((path, batch, scorer.score(texts_of(batch), top_sentences)) for path, batch in batches)
    with closing(results), replacing(output) as draft, progress_bar("Predicting", "rows", total=total) as bar:
        writer.write(draft, starmap(rows, results))
    return total
