"""A frozen pretrained encoder, from word pieces to a vector for each document."""

from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._util.ragged import Segments
from .packed_linear import with_packed_layers
from .tensors import to_device, without_keeping

_PIECES_AT_ONCE = {"cpu": 1536, "cuda": 32768}
PIECES_TO_KEEP = 2048
"""The most word pieces whose states are kept. With more, a backward pass computes each group again, to bound memory."""
_ABSENT = 1e-30  # The presence of padding. Its logarithm has to be finite.


def _save_as_half(module: nn.Module, state: dict[str, Tensor], prefix: str, metadata: Any) -> None:
    state.update(
        {
            name: tensor.half()
            for name, tensor in state.items()
            if name.startswith(prefix) and tensor.is_floating_point()
        }
    )


def weighted_mask(config: Any, weights: Tensor) -> Any:
    """Return the mask to add to attention scores, so that each piece counts by its `weights` [windows, pieces]."""
    length = weights.shape[1]
    bias = weights.log()[:, None, None, :].expand(-1, 1, length, -1)
    if "sliding_attention" not in (getattr(config, "layer_types", None) or ()):
        return bias
    # A model that is given a whole mask takes it as it is, and so would lose its window.
    places = torch.arange(length, device=weights.device)
    is_far = (places[:, None] - places).abs() > config.sliding_window
    return {"full_attention": bias, "sliding_attention": bias.masked_fill(is_far, torch.finfo(bias.dtype).min)}


class FrozenEncoder(nn.Module):
    """An encoder that gives a document a vector from each layer in its upper half, and then its own pooled vector."""

    frozen = True

    def __init__(self, transformer: Any, pooling: str, unpooled: int) -> None:
        """Freeze the transformer. The first `unpooled` pieces of a window stay out of its mean."""
        super().__init__()
        self.transformer = with_packed_layers(transformer.eval().requires_grad_(False))
        self.pooling = pooling
        self.unpooled = unpooled
        self.upper = max(1, transformer.config.num_hidden_layers // 2)
        self.shape = self.upper + 1, transformer.config.hidden_size
        # Half precision halves the file. Rounding now means that saving changes no score.
        self.register_state_dict_post_hook(_save_as_half)
        self.load_state_dict(self.state_dict())

    def forward(self, pieces: np.ndarray, windows: Segments, documents: Segments, presence: Tensor | None) -> Tensor:
        """Return each document's vectors [documents, *shape]: the mean of its windows', weighted by their lengths.

        `presence` [pieces] scales how much attention and pooling each piece gets, so that 0 deletes it.
        """
        device = self.transformer.device
        sums = torch.zeros(len(documents), *self.shape, device=device)
        totals = np.bincount(documents.owners, windows.lengths, len(documents))
        shares = (windows.lengths / totals[documents.owners]).astype(np.float32)
        order = windows.longest_first
        # Each round pads the longest windows that are left to one length. `real` is False for the padding.
        while len(order):
            steps = np.arange(windows.lengths[order[0]])
            group, order = np.split(order, [max(1, _PIECES_AT_ONCE.get(device.type, 1536) // len(steps))])
            real = steps < windows.lengths[group, None]
            places = np.where(real, windows.starts[group, None] + steps, 0)
            ids = to_device(np.where(real, pieces[places], self.transformer.config.pad_token_id or 0), device)
            mask = to_device(real, device)
            if presence is None:
                vectors = self._encode(ids, mask, mask.float())
            else:
                weights = (presence[to_device(places, device)] * mask).clamp(min=_ABSENT)
                bias = weighted_mask(self.transformer.config, weights)
                encode = partial(without_keeping, self._encode) if windows.total > PIECES_TO_KEEP else self._encode
                vectors = encode(ids, bias, weights)
            weighted = vectors * to_device(shares[group], device)[:, None, None]
            sums = sums.index_add(0, to_device(documents.owners[group], device), weighted)
        return sums

    def _encode(self, ids: Tensor, mask: Any, weights: Tensor) -> Tensor:
        """Return each window's vectors [windows, *shape]. `weights` [windows, pieces] is each piece's presence."""
        inputs = {"input_ids": ids}
        if ids.is_cuda and weights.requires_grad:
            # CUDA's fused attention has no backward pass if only its mask needs a gradient (PyTorch bug 148476).
            inputs = {"inputs_embeds": self.transformer.get_input_embeddings()(ids).requires_grad_()}
        output = self.transformer(**inputs, attention_mask=mask, output_hidden_states=True)
        ends = (weights > _ABSENT).cumsum(1).argmax(1)  # The index of each window's last piece that is present.
        last = output.last_hidden_state
        weights = F.pad(weights[:, self.unpooled :], (self.unpooled, 0))
        weights = weights / weights.sum(1, keepdim=True)
        with torch.autocast("cpu", enabled=False):
            means = [
                torch.einsum("wp,wpd->wd", weights, states.float()) for states in output.hidden_states[-self.upper :]
            ]
        if self.pooling == "max":
            # The logarithm is 0 for a whole piece, and so low for an absent one that it never gives the maximum.
            pooled = (last + (weights / weights.amax(1, keepdim=True)).clamp(min=_ABSENT).log()[:, :, None]).amax(1)
        else:
            pooled = {"mean": means[-1], "cls": last[:, 0], "lasttoken": last[range(len(last)), ends]}[self.pooling]
        return torch.stack([*means, pooled], 1)
