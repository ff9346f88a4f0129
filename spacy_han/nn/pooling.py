"""Poolings, which reduce each sequence's states to one vector. Each returns [S, D] vectors and [T] weights."""

import torch
from torch import Tensor, nn

from .._util.ragged import Segments
from .kernels import attend, linear
from .tensors import to_device


class AttentionPooling(nn.Module):
    """Attention pooling, from Yang et al. 2016: equations 5-7 for words and 8-10 for sentences.

    u_t = tanh(W h_t + b), or h_t itself without key projection
    alpha_t = softmax_t(u_t . context)
    s = sum_t alpha_t h_t
    """

    def __init__(self, width: int, key_projection: bool, key_width: int | None = None) -> None:
        super().__init__()
        key_width = key_width or width
        self.projection = nn.Linear(width, key_width) if key_projection else None
        self.context = nn.Parameter(torch.empty(key_width).uniform_(-(key_width**-0.5), key_width**-0.5))

    def forward(
        self, states: Tensor, segments: Segments, values: Tensor | None = None, priors: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Pool the states, or other `values` [T, any width] by the weights that the states get.

        `priors` [T] multiply the weights before those are made to add up to 1.
        """
        keys = states if self.projection is None else linear(states, self.projection.weight, self.projection.bias)
        query: Tensor = self.context
        squash = self.projection is not None
        if priors is not None:
            # One more key column, against a query of 1, adds log(prior) to each score before the softmax.
            keys = torch.cat([keys.tanh() if squash else keys, priors.log()[:, None]], 1)
            query = torch.cat([query, query.new_ones(1)])
            squash = False
        return attend(
            keys, query.expand(len(segments), -1), states if values is None else values, segments, squash=squash
        )


class MeanPooling(nn.Module):
    """Mean pooling, the HAN paper's HN-AVE."""

    def forward(self, states: Tensor, segments: Segments) -> tuple[Tensor, Tensor]:
        # Every score is 0, so attention weighs a sequence's positions equally.
        keys = states.new_zeros(len(states), 1)
        queries = states.new_zeros(len(segments), 1)
        return attend(keys, queries, states, segments, squash=False)


class MaxPooling(nn.Module):
    """Max pooling, the HAN paper's HN-MAX. A position's weight is its share of the dimensions that it wins."""

    def forward(self, states: Tensor, segments: Segments) -> tuple[Tensor, Tensor]:
        owners = to_device(segments.owners, states.device)
        lowest = states.new_full((len(segments), states.shape[1]), -torch.inf)
        pooled = lowest.scatter_reduce(0, owners[:, None].expand_as(states), states, "amax")
        wins = (states == pooled[owners]).sum(1).to(states.dtype)
        return pooled, wins / wins.new_zeros(len(segments)).index_add(0, owners, wins)[owners]


def make_pooling(kind: str, width: int, key_projection: bool, key_width: int | None) -> nn.Module:
    if kind == "attention":
        return AttentionPooling(width, key_projection, key_width)
    return {"mean": MeanPooling, "max": MaxPooling}[kind]()
