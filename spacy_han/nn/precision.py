"""Control of the floating-point precision that a pass computes with."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import torch

_lock = threading.Lock()
_passes = 0
_undo = ExitStack()


@contextmanager
def full_precision() -> Iterator[None]:
    """Turn TF32 off. Its 10 bits make a score depend on its batch, and cuDNN's RNNs use it by default.

    The settings belong to the whole process, so the first pass under way changes them, and the last puts them back.
    """
    global _passes
    with _lock:
        if not _passes:
            _turn_off_tf32()
        _passes += 1
    try:
        yield
    finally:
        with _lock:
            _passes -= 1
            if not _passes:
                _undo.close()


def _turn_off_tf32() -> None:
    """Set the switches that every PyTorch has, and then those that 2.9 added, which may inherit a global setting.

    Reading an old switch raises, in any thread, while it disagrees with the new ones. So both kinds are set, unless
    the program has already made them disagree.
    """
    cudnn: Any = torch.backends.cudnn
    operations = (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul) if hasattr(cudnn, "conv") else ()
    with suppress(RuntimeError):
        _undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        cudnn.allow_tf32 = False
    with suppress(RuntimeError):
        if (usual := torch.get_float32_matmul_precision()) != "highest":
            _undo.callback(torch.set_float32_matmul_precision, usual)
            torch.set_float32_matmul_precision("highest")
    for operation in operations:
        if operation.fp32_precision == "tf32":
            _undo.callback(setattr, operation, "fp32_precision", "tf32")
            operation.fp32_precision = "ieee"


@cache
def has_bfloat16() -> bool:
    """Return whether the processor has bfloat16 instructions. Without them, float32 is several times faster."""
    return torch.cpu._is_avx512_bf16_supported()
