"""The threads that do the work of a pass.

PyTorch's threads spin while they wait for each other, so on a busy machine each small operation can take
milliseconds. A pass therefore keeps PyTorch on one thread, and shares its kernels among threads that sleep.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch

# Below this many positions, waking a thread costs more than it saves.
_WORTH_SHARING = 1000

# These two act on the calling thread alone. `torch.set_num_threads` would also limit every thread that starts later.
_library = ctypes.CDLL(torch._C.__file__)
_set_openmp = getattr(_library, "omp_set_num_threads", torch.set_num_threads)
_set_mkl = getattr(_library, "MKL_Set_Num_Threads_Local", lambda count: 0)

_pause_openmp = getattr(_library, "omp_pause_resource_all", None)
_workers: ContextVar[int | None] = ContextVar("workers", default=None)


def usable_threads() -> int:
    """Return PyTorch's number of threads, but no more than a container's CPU quota, which PyTorch ignores."""
    return 1 if torch.get_num_threads() == 1 else min(torch.get_num_threads(), _cpus())


@cache
def _cpus() -> int:
    from joblib import cpu_count

    return cpu_count()


@contextmanager
def using_threads(positions: int, *, pytorch: bool) -> Iterator[None]:
    """Give the threads to the kernels for a pass over this many tokens, or use one thread if the pass is small.

    With `pytorch`, PyTorch's own threads work instead, as a transformer's large operations deserve.
    """
    openmp_before = torch.get_num_threads()
    threads = usable_threads() if positions >= _WORTH_SHARING else 1
    token = _workers.set(1 if pytorch else threads)
    _set_openmp(threads if pytorch else 1)
    mkl_before = _set_mkl(threads if pytorch else 1)
    try:
        yield
    finally:
        _set_openmp(openmp_before)
        _set_mkl(mkl_before)
        _workers.reset(token)


def count() -> int:
    """Return the number of workers that share a kernel in the current pass."""
    return _workers.get() or usable_threads()


def run(kernel: Callable[..., None], positions: int, *args: Any) -> None:
    """Call `kernel(worker, workers, *args)` once for each worker. Workers must write to separate places."""
    if positions < _WORTH_SHARING:
        return kernel(0, 1, *args)
    workers = count()
    each(lambda worker: kernel(worker, workers, *args), workers)


def each(job: Callable[[int], Any], jobs: int) -> None:
    """Run jobs 0 to `jobs` - 1. The caller takes them too, so it never waits for a helper to wake."""
    if jobs == 1:
        return job(0)
    waiting = iter(range(jobs))

    def work() -> None:
        for number in waiting:
            job(number)

    helpers = [_pool().submit(work) for _ in range(min(jobs, count()) - 1)]
    try:
        work()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        if started:
            wait(started)
    for helper in started:
        helper.result()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, _cpus() - 1), "spacy-han", _start_helper)


def _start_helper() -> None:
    torch.get_num_threads()  # A thread's first call sets its number, and would undo ours.
    _set_openmp(1)
    _set_mkl(1)


def _before_fork() -> None:
    """End OpenMP's threads, which start again when needed.

    No thread survives a fork, and a child that waits for OpenMP's hangs.
    """
    if _pause_openmp:
        _pause_openmp(1)


def _after_fork() -> None:
    if not _pause_openmp:
        torch.set_num_threads(1)
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
