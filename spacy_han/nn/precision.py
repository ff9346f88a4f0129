"""How many bits a pass computes with."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch

_cudnn: Any = torch.backends.cudnn
_lock = threading.Lock()
_before: list[Any] = []  # One for each pass under way. The setting is the whole process's, so the last puts it back.


@contextmanager
def full_precision() -> Iterator[None]:
    """cuDNN's RNNs default to TF32, whose 10 bits make a score depend on its batch.

    Since PyTorch 2.9 they have a switch of their own, but while that differs from the convolutions', reading
    `allow_tf32` raises in every thread. So the old switch is used, unless the program has already set the new ones.
    """
    with _lock:
        switch: tuple[Any, str, Any] = (getattr(_cudnn, "rnn", None), "fp32_precision", "ieee")
        with suppress(RuntimeError):
            if _cudnn.allow_tf32 is not None:
                switch = _cudnn, "allow_tf32", False
        _before.append((*switch[:2], getattr(*switch[:2])))
        setattr(*switch)
    try:
        yield
    finally:
        with _lock:
            setattr(*_before.pop())


@cache
def has_bfloat16() -> bool:
    """Whether the processor has instructions for it. Without them, it is several times slower than 32 bits."""
    return torch.cpu._is_avx512_bf16_supported()
