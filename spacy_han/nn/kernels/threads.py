"""Runs a compiled kernel on as many threads as PyTorch uses."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

# After each operation PyTorch's OpenMP threads spin for milliseconds, and would take the cores from any
# pool of ours. So kernels run on those very threads wherever the runtime offers this entry point.
_openmp_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)

# OpenMP's threads do not survive a fork, and a child that waits for them hangs.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))

# Below this many positions, waking a thread costs more than it saves.
_WORTH_SHARING = 200


def run(kernel: Callable[..., None], positions: int, *args: Any) -> None:
    """Call `kernel(worker, workers, *args)` once for each worker. Workers must write to separate places."""
    workers = torch.get_num_threads() if positions >= _WORTH_SHARING else 1
    if workers == 1:
        return kernel(0, 1, *args)
    waiting = iter(range(workers))
    errors: list[BaseException] = []

    def work(_: object = None) -> None:
        try:
            for worker in waiting:
                kernel(worker, workers, *args)
        except BaseException as error:  # Nothing, not even Ctrl-C, can be raised through C.
            errors.append(error)

    if _openmp_parallel is not None:
        _openmp_parallel(_Task(work), None, workers, 0)
    else:
        with ThreadPoolExecutor(workers - 1) as pool:
            pool.map(work, range(workers - 1))
            work()
    if errors:
        raise errors[0]
