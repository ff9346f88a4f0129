from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Mode:
    """How one pass runs. It is an argument, not module state, so that threads can share a network."""

    learn: bool = False
    """Whether the weights are to get gradients."""
    dropout: float = 0.0
    for_evidence: bool = False
    """Whether one gradient is to explain the whole score, so that a branch may give a fairer one than the true one."""

    def drop(self, values: Tensor) -> Tensor:
        if not self.dropout:
            return values
        # Several times faster than F.dropout on the CPU, where Bernoulli draws are slow.
        mask = torch.rand_like(values).ge_(self.dropout).div_(1 - self.dropout)
        return values * mask

    def weight(self, parameter: Tensor) -> Tensor:
        return parameter if self.learn else parameter.detach()
