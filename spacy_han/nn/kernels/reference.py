"""Attention and the recurrence in plain PyTorch: the tests' reference, and the way to cuDNN on a GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ..._util.ragged import Segments
from ..tensors import to_device

_PACKED_FROM = 1 << 16  # A batch with this many positions is packed.
_MOST_PADDING = 8  # So is one whose padded grid would be more than this many times its positions.
# cuDNN refuses more steps in one call, so a longer sequence hands its state from call to call.
MOST_STEPS = 65_535


def attend(keys: Tensor, queries: Tensor, values: Tensor, segments: Segments, squash: bool) -> tuple[Tensor, Tensor]:
    """Pool each sequence's values by attention, and return the vectors [S, V] and the weights [T].

    weights = softmax(key . query) within each sequence; pooled = sum of weight * value.

    `keys` is [T, K], and goes through tanh if `squash`. `queries` is [S, K], and `values` is [T, V].
    """
    owners = to_device(segments.owners, keys.device)
    scores = ((keys.tanh() if squash else keys) * queries.index_select(0, owners)).sum(1)
    zeros = scores.new_zeros(len(segments))
    highest = zeros.scatter_reduce(0, owners, scores.detach(), "amax", include_self=False)
    mass = (scores - highest[owners]).exp()
    weights = mass / zeros.index_add(0, owners, mass).index_select(0, owners)
    pooled = values.new_zeros(len(segments), values.shape[1]).index_add(0, owners, weights[:, None] * values)
    return pooled, weights.detach()


def packed(cells: Sequence[nn.RNNBase], inputs: Tensor, segments: Segments) -> Tensor:
    """Run one cell forward in time and one backward, on `PackedSequence`s. [T, D] -> [T, 2H]."""
    order = segments.longest_first
    # A packed sequence holds step 0 of every sequence, longest first, then step 1, and so on. `sizes` counts the
    # sequences at each step: lengths of 3 and 1 give [2, 1, 1]. `slots` has each position's place in that order.
    sizes = torch.from_numpy(np.bincount(segments.lengths)[::-1].cumsum()[::-1][1:].copy())
    step_starts = sizes.numpy().cumsum() - sizes.numpy()
    rank = np.argsort(order)[segments.owners]
    outputs = []
    for cell, steps in zip(cells, _steps(segments)):
        slots = step_starts[steps] + rank
        data = inputs.index_select(0, to_device(np.argsort(slots), inputs.device))
        stretches = sizes.split(MOST_STEPS)
        parts = []
        state = None
        for part, batch_sizes in zip(data.split([int(stretch.sum()) for stretch in stretches]), stretches):
            states, state = cell(PackedSequence(part, batch_sizes), _first(state, int(batch_sizes[0])))
            parts.append(states.data)
        outputs.append(torch.cat(parts).index_select(0, to_device(slots, inputs.device)))
    return torch.cat(outputs, 1)


def _first(state: Any, count: int) -> Any:
    """Return the state of the first `count` sequences, which are those that go on. An LSTM's state is a pair."""
    if isinstance(state, tuple):
        return tuple(_first(part, count) for part in state)
    return None if state is None else state[:, :count].contiguous()


def padded(cells: Sequence[nn.RNNBase], inputs: Tensor, segments: Segments) -> Tensor:
    """Run one cell forward in time and one backward, on a padded grid. [T, D] -> [T, 2H].

    Each direction has its padding last, so no real state reads it.
    """
    count = len(segments)
    longest = int(segments.lengths.max())
    outputs = []
    for cell, steps in zip(cells, _steps(segments)):
        slots = to_device(steps * count + segments.owners, inputs.device)
        grid = inputs.new_zeros(longest * count, inputs.shape[1]).index_copy(0, slots, inputs)
        parts = []
        state = None
        for part in grid.view(longest, count, -1).split(MOST_STEPS):
            states, state = cell(part, state)
            parts.append(states)
        outputs.append(torch.cat(parts).flatten(0, 1).index_select(0, slots))
    return torch.cat(outputs, 1)


def choose_layout(segments: Segments) -> Callable[..., Tensor]:
    """Return the faster of `padded` and `packed` for these sequences.

    On cuDNN, `padded` is several times as fast for a small batch, and `packed` is ahead for a large one.
    """
    grid = len(segments) * int(segments.lengths.max())
    return packed if segments.total >= _PACKED_FROM or grid > _MOST_PADDING * segments.total else padded


def _steps(segments: Segments) -> tuple[np.ndarray, np.ndarray]:
    """Return the time step at which each direction reads each position."""
    ahead = np.arange(segments.total) - segments.starts[segments.owners]
    return ahead, segments.lengths[segments.owners] - 1 - ahead
