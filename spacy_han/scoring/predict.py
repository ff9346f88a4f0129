"""Files of texts to a file of predictions: in this process, in several, or on a Dask cluster."""

import glob
import multiprocessing
import os
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..corpus.records import Record, in_batches
from ..corpus.tables import ReadOptions, suffix
from ..errors import HanError, require_extra
from ..files import check_outputs, replacing
from ..progress import progress_bar
from ..report.metrics import decide
from .outputs import Fields, choose_output
from .scorer import Scored, Scorer, score_in_worker

_TABLES = {".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".xlsx", ".xlsm", ".xls", ".ods", ".ss"}


def expand_inputs(inputs: Sequence[Path]) -> list[Path]:
    """A pattern stands for its matches, and a folder of tables for those tables."""
    paths = []
    for path in inputs:
        matches = [] if path.exists() else sorted(map(Path, glob.glob(str(path))))
        tables = sorted(file for file in path.glob("[!.]*") if suffix(file) in _TABLES) if path.is_dir() else []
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

    def read() -> Iterator[tuple[Path, list[Record]]]:
        return ((path, batch) for path in paths for batch in in_batches(scorer.read(path, options, labelled=False)))

    def own_fields(record: Record) -> Fields:
        """A column of the input that has one of our names is kept under another."""
        fields = record.row.fields

        def rename(name: str) -> str:
            return rename(f"input_{name}") if name in added or name in fields else name

        return {rename(name) if name in added else name: value for name, value in fields.items()}

    # A first pass finds any bad row before the long work starts.
    total = 0
    for _, batch in read():
        writer.survey(list(map(own_fields, batch)))
        total += len(batch)
    writer.survey([added])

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

    where = str(Path(model).resolve()) if Path(model).exists() else model
    identity = where, scorer.component.name, gpu_id, uuid.uuid4().hex

    def results(executor: Any, width: int) -> Iterator[list[Fields]]:
        """In order, with few batches in flight. Dask reruns a lost one, and each result is taken only once."""
        pending: deque[tuple[Path, list[Record], Any]] = deque()
        for path, batch in read():
            texts = [(record.text, record.row.tokens) for record in batch]
            if executor is None:
                yield rows(path, batch, scorer.score(texts, top_sentences))
                continue
            pending.append((path, batch, executor.submit(score_in_worker, identity, texts, top_sentences)))
            if len(pending) > 3 * width:
                yield rows(*pending[0][:2], pending.popleft()[2].result())
        yield from (rows(path, batch, future.result()) for path, batch, future in pending)

    with (
        _workers(n_process, scheduler) as (executor, width),
        replacing(output) as draft,
        progress_bar("Predicting", "rows", total=total) as bar,
    ):
        writer.write(draft, results(executor, width))
    return total


@contextmanager
def _workers(n_process: int, scheduler: str | None) -> Iterator[tuple[Any, int]]:
    """Something with `submit`, or None to work in this process, and how many workers it has."""
    if scheduler:
        require_extra("distributed", "dask", "--scheduler")
        from distributed import Client, KilledWorker

        try:
            client = Client(scheduler, timeout="15s", set_as_default=False)
        except (OSError, ValueError) as error:
            raise HanError(f"Cannot reach a Dask scheduler at {scheduler}. Check that it is running.") from error
        with client:
            try:
                client.wait_for_workers(1, timeout=120)
                yield client.get_executor(pure=False), len(client.nthreads())
            except (KilledWorker, TimeoutError) as error:
                raise HanError(f"The cluster has no worker that can finish the job. See their logs. {error}") from error
    elif n_process > 1:
        threads = max(1, (os.cpu_count() or 1) // n_process)
        pool = ProcessPoolExecutor(n_process, multiprocessing.get_context("spawn"), _limit_threads, (threads,))
        try:
            yield pool, n_process
        except BrokenExecutor as error:
            raise HanError("A worker process died, perhaps for want of memory. Lower --n-process.") from error
        finally:
            pool.shutdown(cancel_futures=True)
    else:
        yield None, 1


def _limit_threads(threads: int) -> None:
    torch.set_num_threads(threads)
