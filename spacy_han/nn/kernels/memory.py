"""Memory that PyTorch and the CPU kernels share."""

import numpy as np
import torch
from torch import Tensor


def empty(*shape: int) -> Tensor:
    """NumPy asks for huge pages, which makes a large new array several times cheaper to touch."""
    return torch.from_numpy(np.empty(shape, dtype=np.float32))


def as_arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]
