"""A trained table of lower-cased words."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from ..._util.hashing import NO_KEYS, count_keys
from ..._util.ragged import Ragged, Segments
from ...errors import HanError
from ...nn.embeddings import WordEmbedding
from ...nn.mode import Mode
from ...nn.recurrent import Sequences
from ...text.feature_cache import Features
from ...text.own_tokens import OwnTokens
from ...text.stems import stem_rows
from ...text.tokens import Tokens
from ..protocols import Batch, Embedding, EmbeddingSettings, Lookups, Setup
from ..saved_state import SavedState
from ..settings import Share
from .tables import MAX_NEW_ROWS, NEW_ROW_NOISE, Pretrained, TableState, initial_table, pipeline_vectors

DEFAULT_WIDTH = 200
# Pretrained word vectors that are tuned at the full rate memorise names within an epoch.
_PRETRAINED_RATE_SCALE = 0.1
_WITH_NETWORK_RATE_SCALE = 0.3
# A table that takes words during training is copied at each step that brings one, so it stops growing here.
_MOST_ROWS_WITH_STEMS = 200_000


class WordSettings(EmbeddingSettings):
    """A table of lower-cased words, which starts from the pretrained network's or from the pipeline's vectors.

    width: None takes the width of those, or 200.
    min_count: A rarer word gets no row of its own, unless it has a vector.
    max_vectors: Later vectors are kept only for words in the training text.
    frozen: Whether the vectors stay as they are.
    word_dropout: The share of words replaced by the unknown word in training.
    learn_rate_scale: Multiplies the table's usual learning rate.
    """

    unit: ClassVar[str] = "words"

    width: PositiveInt | None = None
    min_count: PositiveInt = 5
    max_vectors: PositiveInt = 100_000
    frozen: bool = False
    word_dropout: Share = 0.0
    learn_rate_scale: PositiveFloat = 1.0

    def word2vec_width(self) -> int:
        return self.width or DEFAULT_WIDTH

    def own_shape(self) -> list[str]:
        return self.changed("width", "frozen")

    def load(self, saved_state: SavedState) -> "Words":
        return Words(self, saved_state)

    def create(self, setup: Setup, saved_state: SavedState) -> "Words":
        corpus = setup.corpus
        given = pipeline_vectors(setup.vocab, self.width, setup.token_type.keys_of)
        if self.frozen and given is None:
            raise HanError(
                "The embedding has frozen = true, but the pipeline has no vectors. Give some, or unfreeze it."
            )
        seen, counts = count_keys(tokens.lower for tokens in corpus.batches) if corpus else (NO_KEYS, NO_KEYS)
        if given is not None:
            kept = (np.arange(len(given.keys)) < self.max_vectors) | np.isin(given.keys, seen)
            given = Pretrained(given.keys[kept], given.vectors[kept])
        # Unlisted words share the spare rows by hash. With no corpus to list them from, they need many.
        spare = 1 if corpus else 2_000 if given else 20_000
        table = initial_table(saved_state, "words", seen[counts >= self.min_count], spare, given, self.word2vec_width())
        words = self.load(saved_state)
        words.module.words.weight.data = table
        return words


class Words(Embedding):
    module: WordEmbedding
    has_tables = True

    def __init__(self, settings: WordSettings, saved_state: SavedState) -> None:
        self.saved_state = saved_state
        self.lookup = saved_state.lookup("words")
        self.min_count = settings.min_count
        state = saved_state.get(TableState)
        self.width = state.width
        # The pretrained network's own table lists stems, and it learned to read an unlisted word by its stem.
        self.reads_stems = state.with_network
        scale = _PRETRAINED_RATE_SCALE if state.pretrained else 1.0
        if state.with_network:
            scale = _WITH_NETWORK_RATE_SCALE
        self.module = WordEmbedding(
            len(self.lookup),
            self.width,
            word_dropout=settings.word_dropout,
            learn_rate_scale=0.0 if settings.frozen else settings.learn_rate_scale * scale,
        )

    def read(self, tokens: Tokens, sentences: Ragged) -> Features:
        return {"ids": Ragged(self._rows(tokens), tokens.documents)}

    def _rows(self, tokens: Tokens) -> np.ndarray:
        if self.reads_stems and isinstance(tokens, OwnTokens):
            return stem_rows(tokens, self.lookup)
        return self.lookup(tokens.lower)

    def embed(self, features: Features, batch: Batch, sentences: Segments, mode: Mode) -> tuple[Sequences, np.ndarray]:
        return self.module(features["ids"].values, sentences, mode)

    def tables(self) -> list[Tensor]:
        return [self.module.words.weight]

    def look_up(self, features: Features, batch: Batch, sentences: Segments) -> Lookups:
        return [features["ids"].values], sentences, np.arange(sentences.total)

    def add_words(self, batches: Sequence[Tokens], *, rare: bool = True) -> bool:
        """Add rows for unknown words, and return whether any came. Each starts near the row that stood in for it."""
        keys = np.concatenate([tokens.lower for tokens in batches])
        most = min(MAX_NEW_ROWS, _MOST_ROWS_WITH_STEMS - len(self.lookup)) if self.reads_stems else MAX_NEW_ROWS
        added = self.saved_state.add_keys("words", [keys], most, 1 if rare else self.min_count)
        if len(added):
            rows = np.concatenate([self._rows(tokens) for tokens in batches])
            distinct_keys, firsts = np.unique(keys, return_index=True)
            self.module.words.copy_rows(rows[firsts[distinct_keys.searchsorted(added)]], NEW_ROW_NOISE)
            self.lookup = self.saved_state.lookup("words")
        return bool(len(added))
