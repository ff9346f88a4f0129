"""One frozen encoder of the encoder branch, from tokens to vectors."""

import re
from collections.abc import Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._util.progress import progress_bar
from ..._util.ragged import Ragged, Segments
from ...nn.kernel_head import KernelHead
from ...nn.precision import has_bfloat16
from ...nn.sentence_encoder import FrozenEncoder
from ...nn.tensors import to_device
from ...text.feature_cache import Features
from ...text.sentences import sentence_lengths
from ...text.tokens import Tokens
from ..pretrained import Usage
from .encoder_cache import LONGEST_WINDOW, encode_once, is_training
from .ridge_fitting import Reader

_PIECES_BETWEEN_UPDATES = 8000
_LINE_BREAK = re.compile(r"<br\s?/?>", re.IGNORECASE)


class EncoderReader(nn.Module, Reader):
    def __init__(self, state: dict[str, Any], transformer: Any, labels: int, bfloat16: str) -> None:
        from ...text.wordpieces import WordPieces

        super().__init__()
        self.state = state
        self.usage = Usage(**state["usage"])
        self._bfloat16 = bfloat16
        window = min(self.usage.window, LONGEST_WINDOW)
        self.pieces = WordPieces(state["tokenizer"], window, self.usage.prompt, state.get("max_pieces", 0))
        # This many pieces at the start of each window are left out of the pooling.
        unpooled = 0 if self.usage.pools_prompt or not self.usage.prompt else len(self.pieces.before)
        self.encoder = FrozenEncoder(transformer, self.usage.pooling, unpooled)
        self.head = KernelHead(self.encoder.shape, state["centres"], labels)

    def split(self, tokens: Tokens) -> Features:
        """Return the word pieces' `ids`, the token that owns each (`owners`), and the lengths of their `windows`."""
        texts = ["\n" if _LINE_BREAK.fullmatch(text) else text for text in tokens.texts()]
        texts = list(map(str.lower, texts)) if self.usage.lower_case else texts
        return self.pieces(tokens, np.array(texts, dtype=object), sentence_lengths(tokens, "auto"))

    def encode(self, pieces: Features, presence: Tensor | None = None) -> Tensor:
        """Return the document vectors [documents, layers, width]."""
        if presence is not None:
            return self._run(pieces, presence)
        is_wanted = self._bfloat16 == "always" or self._bfloat16 == "training" and is_training()
        with torch.autocast("cpu", torch.bfloat16, enabled=is_wanted and has_bfloat16()):
            if not is_training():  # Only a training run has a cache, which is on the host.
                return self._run(pieces, None)
            flat = encode_once(self._identity, pieces, lambda uncached: self._run(uncached, None).cpu().numpy())
        return to_device(flat, self.head.mean.device).view(-1, *self.encoder.shape)

    def _run(self, pieces: Features, presence: Tensor | None) -> Tensor:
        lengths, documents = pieces["windows"]
        return self.encoder(pieces["ids"].values, Segments(lengths), documents, presence)

    @cached_property
    def _identity(self) -> bytes:
        """Return a digest of the usage and some weights, which tells this encoder's cached vectors from another's."""
        samples = torch.cat([weights.flatten()[-64:] for weights in self.encoder.parameters()])
        return blake2b(samples.cpu().numpy().tobytes() + repr(self.usage).encode(), digest_size=16).digest()

    @torch.no_grad()
    def vectors(self, batches: Sequence[Tokens]) -> Tensor:
        parts = []
        with progress_bar("Encoding", "docs", total=sum(len(tokens.documents) for tokens in batches)) as bar:
            for tokens in batches:
                pieces = self.split(tokens)
                ids, windows = pieces["ids"].split(), pieces["windows"].split()
                first = 0
                for _, documents in pieces["ids"].segments.groups(_PIECES_BETWEEN_UPDATES):
                    group = slice(first, first + len(documents))
                    parts.append(self.encode({"ids": Ragged.join(ids[group]), "windows": Ragged.join(windows[group])}))
                    first = group.stop
                    bar.update(len(documents))
        return torch.cat(parts)
