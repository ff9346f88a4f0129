"""Full precision on a GPU. cuDNN's RNNs default to TF32, whose 10 bits make a score depend on its batch."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_cudnn: Any = torch.backends.cudnn
# PyTorch 2.9 gave RNNs a setting of their own.
_OWNER, _NAME, _FULL = (
    (_cudnn.rnn, "fp32_precision", "ieee")
    if hasattr(getattr(_cudnn, "rnn", None), "fp32_precision")
    else (_cudnn, "allow_tf32", False)
)
_lock = threading.Lock()
_before: list[Any] = []  # One for each pass under way. The setting is the whole process's, so the last puts it back.


@contextmanager
def full_precision() -> Iterator[None]:
    with _lock:
        _before.append(getattr(_OWNER, _NAME))
        setattr(_OWNER, _NAME, _FULL)
    try:
        yield
    finally:
        with _lock:
            setattr(_OWNER, _NAME, _before.pop())
