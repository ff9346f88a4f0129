"""Faster linear layers for a transformer whose weights are not learning.

PyTorch's own product is at half of oneDNN's speed on some processors. oneDNN is faster still if the weights are first
put in its order, so each layer keeps such a copy.
"""

import platform
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

_onednn: Any = torch.ops.mkldnn


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return _onednn._linear_pointwise(inputs, weight, bias, "none", [], "")


@cache
def _has_onednn() -> bool:
    """Return whether this build has the operators, which PyTorch's own compiler uses but does not document."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and torch.backends.mkldnn.is_available() and hasattr(_onednn, "_reorder_linear_weight")


class _WithInputGradient(torch.autograd.Function):
    """A product with packed weights, whose backward pass gives a gradient only to the inputs."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, packed: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return _product(inputs, packed, bias)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return _product(d_out.contiguous(), ctx.weight.T, None), None, None, None


class PackedLinear(nn.Linear):
    """A linear layer that uses oneDNN and a packed copy of its weights, on a CPU in float32 when not learning."""

    _packed: tuple[tuple[int, int], Tensor, Tensor] | None = None
    """The weight's address and its count of changes in place, the weight itself, and its packed copy."""

    def forward(self, inputs: Tensor) -> Tensor:
        weight = self.weight
        learns = weight.requires_grad and torch.is_grad_enabled()
        if learns or not weight.is_cpu or inputs.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
            return super().forward(inputs)
        version = weight.data_ptr(), weight._version
        if (packed := self._packed) is None or packed[0] != version:
            # Holding the weight keeps any other tensor from taking its address.
            packed = self._packed = version, weight.detach(), _onednn._reorder_linear_weight(weight.detach())
        if inputs.requires_grad:
            return _WithInputGradient.apply(inputs, packed[2], weight, self.bias)
        return _product(inputs, packed[2], self.bias)


def with_packed_layers(transformer: Any) -> Any:
    """Return the transformer, with the faster layers in place of its own if this machine can run them."""
    for module in transformer.modules() if _has_onednn() else ():
        if type(module) is nn.Linear:
            module.__class__ = PackedLinear
    return transformer
