"""A pretrained encoder as the embedding: a token's vector is the mean of its word pieces' states."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .._util.ragged import Segments
from .mode import Mode
from .tensors import to_device


class TransformerEmbedding(nn.Module):
    def __init__(self, encoder: Any, *, windows_at_once: int, learn_rate_scale: float) -> None:
        super().__init__()
        self.encoder = encoder.eval().requires_grad_(learn_rate_scale > 0)
        self.width: int = encoder.config.hidden_size
        self.windows_at_once = windows_at_once
        self.learn_rate_scale = learn_rate_scale

    def forward(self, pieces: np.ndarray, owners: np.ndarray, windows: Segments, tokens: int, mode: Mode) -> Tensor:
        """`pieces` are ids, cut into `windows`. `owners` gives each piece's token, or -1. Returns [tokens, width].

        The encoder's own dropout stays off, because switching it would change state that threads share.
        """
        device = self.encoder.device
        tune = mode.learn and self.learn_rate_scale > 0
        sums = torch.zeros(tokens + 1, self.width, device=device)  # The last row takes the special pieces.
        owners = np.where(owners < 0, tokens, owners)
        for first in range(0, len(windows), self.windows_at_once):
            group = windows.longest_first[first : first + self.windows_at_once]
            steps = np.arange(windows.lengths[group[0]])
            mask = steps < windows.lengths[group, None]
            places = np.where(mask, windows.starts[group, None] + steps, 0)
            padded = np.where(mask, pieces[places], self.encoder.config.pad_token_id or 0)
            ids = to_device(padded, device)
            seen = to_device(mask.astype(np.int64), device)
            with torch.set_grad_enabled(tune):
                # Recomputing a group in the backward pass keeps only one group's activations in memory.
                states = checkpoint(self._encode, ids, seen, use_reentrant=False) if tune else self._encode(ids, seen)
            sums.index_add_(0, to_device(np.where(mask, owners[places], tokens).ravel(), device), states)
        counts = np.bincount(owners, minlength=tokens + 1).clip(1).astype(np.float32)
        return sums.div_(to_device(counts, device)[:, None])[:-1]

    def _encode(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state.flatten(0, 1)
