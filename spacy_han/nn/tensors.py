from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to a device without waiting for it. On the CPU the memory is shared."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def extend(module: nn.Module, name: str, dim: int, count: int, value: float) -> None:
    """Lengthen a parameter or a buffer along `dim`, by `count` entries of `value`."""
    old = getattr(module, name)
    new = torch.cat([old.detach(), old.new_full((*old.shape[:dim], count, *old.shape[dim + 1 :]), value)], dim)
    setattr(module, name, nn.Parameter(new, old.requires_grad) if isinstance(old, nn.Parameter) else new)


def without_keeping(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` and keep none of its inner tensors. A backward pass calls it again for them."""
    return checkpoint(function, *args, use_reentrant=False) if torch.is_grad_enabled() else function(*args)
