"""Vectors from any spaCy tok2vec layer or listener. thinc trains and saves that layer."""

from collections.abc import Sequence

import numpy as np
import torch
from spacy.tokens import Doc
from thinc.api import Model, get_array_module, torch2xp, xp2torch
from torch import nn

from ..._util.ragged import Ragged, Segments
from ...errors import HanError
from ...nn.mode import Mode
from ...nn.recurrent import Sequences
from ...text.feature_cache import Features
from ...text.tokens import Tokens
from ..protocols import Batch, Embedding, EmbeddingSettings, Setup
from ..saved_state import SavedState
from .tables import TableState


class Tok2VecSettings(EmbeddingSettings):
    def load(self, saved_state: SavedState) -> "Tok2Vec":
        return Tok2Vec(saved_state.get(TableState).width)

    def create(self, setup: Setup, saved_state: SavedState) -> "Tok2Vec":
        (layer,) = setup.layers
        made_up = [Doc(setup.vocab, words=["a", "sample"])]
        layer.initialize(X=[doc for doc in setup.sample if len(doc)] or made_up)
        saved_state.put(TableState(layer.predict(made_up)[0].shape[1]))
        return self.load(saved_state)


class Tok2Vec(Embedding):
    def __init__(self, width: int) -> None:
        self.width = width
        self.module = nn.Module()
        self.module.register_buffer("on_device", torch.zeros(0), persistent=False)  # Moves with the network.

    def read(self, tokens: Tokens, sentences: Ragged) -> Features:
        return {}

    def embed(self, features: Features, batch: Batch, sentences: Segments, mode: Mode) -> tuple[Sequences, np.ndarray]:
        (layer,) = batch.layers
        if not mode.learn:
            _check_listeners(layer, batch.docs)
        arrays, backprop = layer(batch.docs, mode.learn)
        filled = [array for array in arrays if len(array)]
        vectors = xp2torch(get_array_module(filled[0]).concatenate(filled))
        vectors = vectors.to(self.module.get_buffer("on_device").device).requires_grad_(mode.learn)

        def pass_on() -> None:
            assert vectors.grad is not None
            gradients = vectors.grad.split([len(doc) for doc in batch.docs])
            backprop([layer.ops.asarray(torch2xp(gradient)) for gradient in gradients])

        batch.after_backward.append(pass_on)
        return Sequences.of(mode.drop(vectors), sentences), np.arange(sentences.total)


def _check_listeners(layer: Model, docs: Sequence[Doc]) -> None:
    """Raise an error if a listener's component has not run, since the listener's zeros would give nonsense scores."""
    kinds = {node.name for node in layer.walk()}
    if "transformer-listener" in kinds and any(doc._.trf_data is None for doc in docs):
        missing = "transformer"
    elif "tok2vec-listener" in kinds and any(not doc.tensor.size for doc in docs):
        missing = "tok2vec"
    else:
        return
    raise HanError(
        f"The classifier listens to a {missing} component that has not run on this text. "
        "Enable that component, and keep it before the classifier."
    )
