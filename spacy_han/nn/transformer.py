"""A pretrained encoder as the embedding: a token's vector is the mean of its word pieces' states."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._util.ragged import Segments
from .mode import Mode
from .packed_linear import with_packed_layers
from .precision import has_bfloat16
from .sentence_encoder import PIECES_TO_KEEP
from .tensors import to_device, without_keeping


class TransformerEmbedding(nn.Module):
    def __init__(self, encoder: Any, *, windows_at_once: int, learn_rate_scale: float, bfloat16: bool) -> None:
        """Wrap the encoder. With `bfloat16`, a step that learns uses 16 bits on a processor that has them."""
        super().__init__()
        self.encoder = with_packed_layers(encoder.eval().requires_grad_(learn_rate_scale > 0))
        # A step reads few rows of the table of pieces, but Adam would pass over all of them, for no gain.
        encoder.get_input_embeddings().requires_grad_(False)
        self.width: int = encoder.config.hidden_size
        self.windows_at_once = windows_at_once
        self.learn_rate_scale = learn_rate_scale
        self.learns_in_bfloat16 = bfloat16

    def forward(self, pieces: np.ndarray, owners: np.ndarray, windows: Segments, tokens: int, mode: Mode) -> Tensor:
        """Return [tokens, width], from `pieces` that are cut into `windows`. `owners` gives each piece's token, or -1.

        In a step with any dropout, the encoder's own dropout is on too.
        """
        device = self.encoder.device
        tune = mode.learn and self.learn_rate_scale > 0
        half = mode.learn and self.learns_in_bfloat16 and has_bfloat16()
        encode = partial(self._encode, half=half, drop=tune and mode.dropout > 0)
        if windows.total > PIECES_TO_KEEP:
            encode = partial(without_keeping, encode)
        sums = torch.zeros(tokens + 1, self.width, device=device)  # The last row takes the special pieces.
        owners = np.where(owners < 0, tokens, owners)
        for first in range(0, len(windows), self.windows_at_once):
            group = windows.longest_first[first : first + self.windows_at_once]
            steps = np.arange(windows.lengths[group[0]])
            mask = steps < windows.lengths[group, None]
            places = np.where(mask, windows.starts[group, None] + steps, 0)
            padded = np.where(mask, pieces[places], self.encoder.config.pad_token_id or 0)
            with torch.set_grad_enabled(tune):
                states = encode(to_device(padded, device), to_device(mask.astype(np.int64), device))
            sums.index_add_(0, to_device(np.where(mask, owners[places], tokens).ravel(), device), states)
        counts = np.bincount(owners, minlength=tokens + 1).clip(1).astype(np.float32)
        return sums.div_(to_device(counts, device)[:, None])[:-1]

    def _encode(self, ids: Tensor, mask: Tensor, half: bool, drop: bool) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=half), _dropping(self.encoder) if drop else nullcontext():
            return self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state.flatten(0, 1).float()


@contextmanager
def _dropping(encoder: nn.Module) -> Iterator[None]:
    nn.Module.train(encoder, True)  # The encoder's own `train` may swap its kernels too.
    try:
        yield
    finally:
        nn.Module.train(encoder, False)
