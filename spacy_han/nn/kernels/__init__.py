"""The choice between the fused kernels and plain PyTorch, which `SPACY_HAN_KERNELS` overrides."""

import os
from functools import cache
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from ..._util.ragged import Segments
from ...errors import HanError, warn
from . import cpu_attention, cpu_recurrence, products, reference

_CHOICES = ("auto", "torch", "triton")


def _choice() -> str:
    choice = os.environ.get("SPACY_HAN_KERNELS") or "auto"
    if choice not in _CHOICES:
        raise HanError(f"SPACY_HAN_KERNELS is '{choice}'. Set it to one of: {', '.join(_CHOICES)}.")
    return choice


def recurrence_kernels(inputs: Tensor, hidden: int, *, lstm: bool) -> ModuleType | None:
    """Return the fused kernels for these inputs, or None where PyTorch's own GRU or LSTM has to run."""
    choice = _choice()
    if choice == "torch" or inputs.dtype != torch.float32:
        return None
    if choice == "triton" and (inputs.is_cuda or os.environ.get("TRITON_INTERPRET")) and find_spec("triton"):
        return _triton_kernels(inputs.device, hidden, lstm)
    return cpu_recurrence if inputs.is_cpu else None


@cache
def _triton_kernels(device: torch.device, hidden: int, lstm: bool) -> ModuleType | None:
    """Return the Triton kernels, or None if they cannot run this shape on this device.

    Each kernel is tried first, since a backward pass that fails could no longer turn to cuDNN.
    """
    try:
        from . import cuda_recurrence

        if hidden > cuda_recurrence.MOST_UNITS:
            return None
        cuda_recurrence.try_out(device, hidden, lstm)
    except Exception as error:  # The driver, the compilers and the launcher each have their own errors.
        warn(f"The Triton kernels do not run on this GPU, so cuDNN takes their place. {error}")
        return None
    return cuda_recurrence


def attend(keys: Tensor, queries: Tensor, values: Tensor, segments: Segments, *, squash: bool) -> tuple[Tensor, Tensor]:
    """Pool by attention as `reference.attend` defines it, with the CPU kernel where that applies."""
    return (cpu_attention.Attend.apply if is_compiled(keys) else reference.attend)(
        keys, queries, values, segments, squash
    )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear` of inputs [positions, width], with the CPU kernel where that applies."""
    return (products.Linear.apply if is_compiled(inputs) else torch.nn.functional.linear)(inputs, weight, bias)


def is_compiled(inputs: Tensor) -> bool:
    """Return whether the compiled CPU kernels are to handle this tensor."""
    return _choice() != "torch" and inputs.is_cpu and inputs.dtype == torch.float32
