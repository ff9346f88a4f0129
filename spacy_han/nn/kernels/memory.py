"""Memory that PyTorch and the CPU kernels share."""

import math

import numpy as np
import torch
from torch import Tensor

from ..._util.jit import compiled

LINE = 16  # Numbers in a cache line. Arrays start on one, so that no vector straddles two.


def empty(*shape: int) -> Tensor:
    """Return an uninitialised float32 tensor that starts on a cache line.

    NumPy allocates it and asks for huge pages, which makes a large new array several times cheaper to touch.
    """
    size = math.prod(shape)
    flat = np.empty(size + LINE, dtype=np.float32)
    start = -flat.ctypes.data // 4 % LINE
    return torch.from_numpy(flat[start : start + size].reshape(shape))


@compiled
def workspace(size: int) -> np.ndarray:
    """Return a flat, uninitialised float32 array that starts on a cache line. Compiled code can call this."""
    flat = np.empty(size + LINE, dtype=np.float32)
    start = -np.int64(flat.ctypes.data) // 4 % LINE
    return flat[start : start + size]


def as_arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]
