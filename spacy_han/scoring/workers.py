"""Scoring batches in order: in this process, in several, or on a Dask cluster."""

import multiprocessing
import os
import threading
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from spacy.language import Language

from ..errors import HanError, require_extra
from ..nn.kernels.threads import usable_threads
from ..pipeline.devices import use_gpu
from ..pipeline.loading import ModelSource
from .base import BaseScorer, Scored, Text, texts_of

_SECONDS_TO_CONNECT = 15
_BATCHES_PER_WORKER = 3
_loading = threading.Lock()


@dataclass(frozen=True)
class Workers:
    """The choice of where to score: in this process by default, in several processes, or on a Dask cluster."""

    n_process: int = 1
    scheduler: str | None = None
    gpu_id: int = -1

    def check(self, model: ModelSource) -> None:
        if self.n_process > 1 and (self.scheduler or self.gpu_id >= 0):
            raise HanError("`n_process=` is for one machine's CPUs. Leave it out with `scheduler=` or `gpu_id=`.")
        if self.scheduler and isinstance(model, Language):
            raise HanError("With `scheduler=`, give the model's folder or installed name, which each worker must have.")

    @property
    def own_gpu(self) -> int:
        """Return the GPU for this process to use. On a cluster, only the workers use one."""
        return -1 if self.scheduler else self.gpu_id

    def score(
        self, scorer: BaseScorer, component: str | None, batches: Iterable[list[Any]], **options: Any
    ) -> Generator[tuple[list[Any], Scored], None, None]:
        """Yield each batch with its scores, in order.

        Only a few batches are in flight at once. Dask reruns a lost one, and each result is taken only once.
        """
        if not self.scheduler and self.n_process == 1:
            yield from ((batch, scorer.score(texts_of(batch), **options)) for batch in batches)
            return
        pending: deque[tuple[list[Any], Any]] = deque()
        pool = _cluster(self.scheduler) if self.scheduler else _processes(self.n_process)
        with _loadable(scorer.model) as name, pool as (executor, workers):
            job = Job(type(scorer), name, component, self.gpu_id, tuple(options.items()))
            for batch in batches:
                pending.append((batch, executor.submit(_score, job, texts_of(batch))))
                if len(pending) > _BATCHES_PER_WORKER * workers:
                    batch, future = pending.popleft()
                    yield batch, future.result()
            yield from ((batch, future.result()) for batch, future in pending)


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides the texts."""

    kind: Callable[..., BaseScorer]
    model: str
    component: str | None
    gpu_id: int
    options: tuple[tuple[str, Any], ...]
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    """A unique value that makes each job load the model again, since it may have been retrained."""


@contextmanager
def _loadable(model: ModelSource) -> Iterator[str]:
    """Yield a name by which another process can load the model. A loaded pipeline is saved to a temporary folder."""
    if isinstance(model, Language):
        with TemporaryDirectory() as folder:
            model.to_disk(folder)
            yield folder
    else:
        yield str(Path(model).resolve()) if Path(model).exists() else str(model)


@lru_cache(maxsize=1)
def _load(job: Job) -> BaseScorer:
    return job.kind(job.model, job.component, job.gpu_id)


def _score(job: Job, texts: Sequence[Text]) -> Scored:
    with _loading:
        scorer = _load(job)
    use_gpu(job.gpu_id)  # thinc selects the GPU for one thread, and a Dask worker has several.
    return scorer.score(texts, **dict(job.options))


@contextmanager
def _cluster(scheduler: str) -> Iterator[tuple[Any, int]]:
    require_extra("distributed", "dask", "`scheduler=`")
    from distributed import Client, KilledWorker

    try:
        client = Client(scheduler, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise HanError(f"Cannot reach a Dask scheduler at {scheduler}. Check that it is running.") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=120)
            yield client.get_executor(pure=False), len(client.nthreads())
        except (KilledWorker, TimeoutError) as error:
            raise HanError(f"The cluster has no worker that can finish the job. See their logs. {error}") from error
        except Exception as error:  # The error from a lost scheduler depends on the moment.
            if client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise HanError(
                f"The Dask scheduler at {scheduler} has dropped the job. Check it, and run again."
            ) from error


@contextmanager
def _processes(count: int) -> Iterator[tuple[Any, int]]:
    threads = max(1, usable_threads() // count)
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start_worker, (threads,))
    try:
        yield pool, count
    except BrokenExecutor as error:
        raise HanError("A worker process died, perhaps for want of memory. Lower `n_process=`.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(threads: int) -> None:
    torch.set_num_threads(threads)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Exit when the parent process ends, however it is killed, so that no worker waits for work for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
