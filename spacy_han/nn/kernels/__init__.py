"""Chooses between the fused kernels and plain PyTorch. `SPACY_HAN_KERNELS` overrides the choice."""

import os
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from ...errors import HanError
from ...ragged import Segments
from . import cpu_attention, cpu_recurrence, reference

_CHOICES = ("auto", "torch", "triton")


def _choice() -> str:
    choice = os.environ.get("SPACY_HAN_KERNELS") or "auto"
    if choice not in _CHOICES:
        raise HanError(f"SPACY_HAN_KERNELS is '{choice}'. Set it to one of: {', '.join(_CHOICES)}.")
    return choice


def recurrence_kernels(inputs: Tensor, hidden: int) -> ModuleType | None:
    """The fused kernels for these inputs, or None where PyTorch's own GRU or LSTM has to run."""
    choice = _choice()
    if choice == "torch" or inputs.dtype != torch.float32:
        return None
    if choice == "triton" and (inputs.is_cuda or os.environ.get("TRITON_INTERPRET")) and find_spec("triton"):
        from . import cuda_recurrence

        return cuda_recurrence if hidden <= cuda_recurrence.MOST_UNITS else None
    return cpu_recurrence if inputs.is_cpu else None


def attend(keys: Tensor, queries: Tensor, values: Tensor, segments: Segments, *, squash: bool) -> tuple[Tensor, Tensor]:
    """See `reference.attend`."""
    fused = _choice() != "torch" and keys.is_cpu and keys.dtype == torch.float32
    return (cpu_attention.Attend.apply if fused else reference.attend)(keys, queries, values, segments, squash)
