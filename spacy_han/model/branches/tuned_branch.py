"""The network branch over a transformer that is fine-tuned: the pretrained default's HAN, started as a plain mean.

At its first step, a document's vector is the mean of the encoder's token vectors, and the head scores the cosine to
each label's mean vector. So no gradient from a random layer reaches the encoder.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...nn.mode import Mode
from ...text.feature_cache import Features
from ..network_settings import CommonNetworkSettings
from ..pretrained_network import Shape
from ..protocols import Batch, Embedding, Predicted, Setup
from ..saved_state import SavedState
from .pretrained_branch import PretrainedBranch, PretrainedState

_HIDDEN = 32
_PRIOR_WEIGHT = 12.0
_NAME_WEIGHT = 3.0  # Logits for a cosine of 1 to a label's name. It helps the labels that have few rows.


class TunedBranch(PretrainedBranch):
    def __init__(self, settings: CommonNetworkSettings, saved_state: SavedState, embedding: Embedding) -> None:
        super().__init__(settings, saved_state, embedding)
        network: Any = self.network
        # A listener's encoder learns at the optimiser's own rate.
        encoder_scale = getattr(settings.embed, "learn_rate_scale", 1.0)
        network.learn_rate_scale = 5 * encoder_scale
        network.word_pooling.learn_rate_scale = 10 * encoder_scale
        network.sentence_pooling.learn_rate_scale = 10 * encoder_scale
        network.output.learn_rate_scale = 0.5 * encoder_scale  # It starts as the identity, and should stay near it.
        self.head.learn_rate_scale = 50 * encoder_scale

    @classmethod
    def start(cls, settings: CommonNetworkSettings, setup: Setup, saved_state: SavedState) -> "TunedBranch":
        """Return a new branch. Its head is started later, when any component that it listens to can run."""
        embedding = settings.embed.create(setup, saved_state)
        shape = Shape("gru", _HIDDEN, _HIDDEN, 2 * _HIDDEN, embedding.width, by_length=True)
        saved_state.put(PretrainedState({"shape": shape._asdict(), "centres": 0, "prior_weight": _PRIOR_WEIGHT}))
        branch = cls(settings, saved_state, embedding)
        branch.network.start_as_mean()  # type: ignore[operator]
        return branch

    def leave_out(self, documents: np.ndarray) -> None:
        super().leave_out(documents)
        # The last of `_start_rows` is true if the labels are exclusive.
        if self._start_rows is not None and self._start_rows[2]:
            # The encoder learns exclusive labels' base rates itself. Starting from them too starves the rare labels.
            torch.nn.init.zeros_(self.bias)

    def set_names(self, labels: Sequence[int], vectors: Tensor) -> None:
        """Add the cosine to each of these labels' names to its score. `vectors` is [labels, 1, width]."""
        if len(labels) > 1 and torch.allclose(vectors, vectors[:1], atol=1e-4):
            return  # The encoder cannot read the names, and their cosines would be rounding noise.
        self.head.names[labels] = vectors[:, -1]
        self.head.weights[1] = _NAME_WEIGHT

    def predict(self, features: Features, batch: Batch) -> Predicted | None:
        return None  # The encoder takes nearly all the time, so arrays would gain nothing.

    @torch.no_grad()
    def encode(self, features: Features, batch: Batch) -> Tensor:
        inputs = self.embed(features, batch, Mode())
        return self.network(inputs.sequences, inputs.sentence_lengths.segments, Mode())[0][:, None]
