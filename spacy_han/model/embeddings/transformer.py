"""A pretrained encoder, tuned with the network."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from ..._util.ragged import Ragged, Segments
from ...errors import HanError
from ...nn.mode import Mode
from ...nn.recurrent import Sequences
from ...nn.transformer import TransformerEmbedding
from ...text.feature_cache import Features
from ...text.tokens import Tokens
from ..pretrained import build_transformer, check_available, default_encoders, download
from ..protocols import Batch, Embedding, EmbeddingSettings, Setup
from ..saved_state import SavedState


class TransformerState(NamedTuple):
    encoder: str
    tokenizer: str
    prompt: str


class TransformerSettings(EmbeddingSettings):
    """A pretrained encoder as the embedding. A token's vector is the mean of its word pieces.

    name: A Hugging Face name or a folder. None takes the default for the language. Only training reads it.
    window: Word pieces in a window. Whole sentences are packed into windows.
    windows_at_once: Windows in one pass of the encoder, which bounds its memory.
    frozen: Whether the encoder stays as it is.
    learn_rate_scale: The encoder's learning rate, as a share of the optimiser's.
    prompt: What each window starts with. None takes the encoder's own. A saved model keeps the one it had.
    bfloat16: Whether training steps use 16 bits on a processor that has them, which is about twice as fast.
    """

    extras: ClassVar[tuple[str, ...]] = ("transformers",)

    name: str | None = None
    window: PositiveInt = 128
    windows_at_once: PositiveInt = 16
    frozen: bool = False
    learn_rate_scale: PositiveFloat = 0.05
    prompt: str | None = None
    bfloat16: bool = True

    def _name_for(self, lang: str) -> str:
        return self.name or default_encoders(lang)[0]

    def check(self, lang: str) -> None:
        check_available(self._name_for(lang))

    def load(self, saved_state: SavedState) -> "Transformer":
        return Transformer(self, saved_state, build_transformer(saved_state.get(TransformerState).encoder))

    def create(self, setup: Setup, saved_state: SavedState) -> "Transformer":
        name = self._name_for(setup.vocab.lang)
        encoder = download(name)
        if not 8 <= self.window <= encoder.longest:
            raise HanError(f"The embedding has window = {self.window}, but '{name}' needs 8 to {encoder.longest}.")
        prompt = encoder.usage.prompt if self.prompt is None else self.prompt
        saved_state.put(TransformerState(encoder=encoder.config, tokenizer=encoder.tokenizer, prompt=prompt))
        return Transformer(self, saved_state, encoder.model)


class Transformer(Embedding):
    module: TransformerEmbedding
    needs_sentences = True

    def __init__(self, settings: TransformerSettings, saved_state: SavedState, encoder: Any) -> None:
        from ...text.wordpieces import WordPieces

        self.pieces = WordPieces(
            saved_state.get(TransformerState).tokenizer, settings.window, saved_state.get(TransformerState).prompt
        )
        scale = 0.0 if settings.frozen else settings.learn_rate_scale
        self.module = TransformerEmbedding(
            encoder, windows_at_once=settings.windows_at_once, learn_rate_scale=scale, bfloat16=settings.bfloat16
        )
        self.width = self.module.width

    def read(self, tokens: Tokens, sentences: Ragged) -> Features:
        return self.pieces(tokens, tokens.texts(), sentences)

    def embed(self, features: Features, batch: Batch, sentences: Segments, mode: Mode) -> tuple[Sequences, np.ndarray]:
        owners = batch.documents.to_flat(features["owners"])
        windows = Segments(features["windows"].values)
        vectors = self.module(features["ids"].values, owners, windows, sentences.total, mode)
        return Sequences.of(mode.drop(vectors), sentences), np.arange(sentences.total)
