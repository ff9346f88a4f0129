from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Mode:
    """The settings of one pass. They are an argument, not module state, so that threads can share a network."""

    learn: bool = False
    """True if the weights are to get gradients."""
    dropout: float = 0.0
    for_evidence: bool = False
    """True if one gradient is to explain the whole score. A branch may then give a fairer one than the true one."""

    def drop(self, values: Tensor) -> Tensor:
        if not self.dropout:
            return values
        # Several times faster than F.dropout on the CPU, where Bernoulli draws are slow.
        mask = torch.rand_like(values).ge_(self.dropout).div_(1 - self.dropout)
        return values * mask

    def weight(self, parameter: Tensor) -> Tensor:
        """Return the parameter, detached unless this pass learns."""
        return parameter if self.learn else parameter.detach()
