"""Trained tables of characters and of their pinyin syllables."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from ..._util.hashing import NO_KEYS, count_keys
from ..._util.ragged import Ragged, Segments
from ...nn.embeddings import CharPinyinEmbedding
from ...nn.mode import Mode
from ...nn.recurrent import Sequences
from ...nn.tensors import extend
from ...text.characters import first_codes, pair_keys, read_characters
from ...text.feature_cache import Features
from ...text.script import INSTALLED, Script
from ...text.tokens import Tokens
from ..protocols import Batch, Embedding, EmbeddingSettings, Lookups, Setup
from ..saved_state import SavedState
from ..settings import Share
from .tables import INITIAL_STD, MAX_NEW_ROWS, NEW_ROW_NOISE, TableState, initial_table, pipeline_vectors

DEFAULT_WIDTH = 256
_WITH_NETWORK_RATE_SCALE = 0.3


class CharPinyinSettings(EmbeddingSettings):
    """Tables of characters and of their pinyin syllables.

    width: None takes the width of the pretrained network's table or of the pipeline's character vectors, or 256.
    pinyin: Whether to read syllables at all.
    pinyin_width: The syllables' width when `combine` is "features".
    combine: "features" joins the two vectors at each position. "sequence" reads syllables after characters.
    tones: Whether a syllable includes its tone.
    min_count: A rarer character is unknown, but keeps its syllable.
    char_dropout: The share of characters replaced by the unknown one in training.
    homophone_noise: The share of characters swapped in training for others that sound the same.
    learn_rate_scale: Multiplies the tables' usual learning rate.
    """

    unit: ClassVar[str] = "characters"

    width: PositiveInt | None = None
    pinyin: bool = True
    pinyin_width: PositiveInt = 64
    combine: Literal["features", "sequence"] = "features"
    tones: bool = False
    min_count: PositiveInt = 2
    char_dropout: Share = 0.0
    homophone_noise: Share = 0.0
    learn_rate_scale: PositiveFloat = 1.0

    def syllable_tones(self) -> set[bool]:
        return {self.tones} if self.pinyin else set()

    def word2vec_width(self) -> int:
        return self.width or DEFAULT_WIDTH

    def own_shape(self) -> list[str]:
        return self.changed("width", "pinyin", "pinyin_width", "combine", "tones")

    def load(self, saved_state: SavedState) -> "Characters":
        return Characters(self, saved_state)

    def create(self, setup: Setup, saved_state: SavedState) -> "Characters":
        given = pipeline_vectors(
            setup.vocab,
            self.width,
            lambda words: [int(INSTALLED.plain[ord(word)]) if len(word) == 1 else None for word in words],
        )
        seen, counts = NO_KEYS, NO_KEYS
        if setup.corpus:
            seen, counts = count_keys((read_characters(batch).codes for batch in setup.corpus.batches), self.min_count)
        # Unlisted characters share the spare rows by hash. With no corpus to list them from, they need many.
        spare = 1 if setup.corpus else 16_000
        table = initial_table(saved_state, "characters", seen, spare, given, self.word2vec_width())
        saved_state.set_lookup("syllables", INSTALLED.readings(self.tones).keys[1:], 1)
        embedding = self.load(saved_state)
        module = embedding.module
        module.characters.weight.data = table
        module.syllables.weight.data = INITIAL_STD * torch.randn(module.syllables.weight.shape)
        embedding.set_homophones(seen, counts)
        return embedding


class Characters(Embedding):
    module: CharPinyinEmbedding
    has_tables = True

    def __init__(self, settings: CharPinyinSettings, saved_state: SavedState) -> None:
        self.settings = settings
        self.saved_state = saved_state
        state = saved_state.get(TableState)
        width = state.width
        self.characters, self.syllables = saved_state.lookup("characters"), saved_state.lookup("syllables")
        self.module = CharPinyinEmbedding(
            len(self.characters),
            len(self.syllables),
            width=width,
            pinyin_width=width if settings.combine == "sequence" else settings.pinyin_width,
            combine=settings.combine if settings.pinyin else None,
            char_dropout=settings.char_dropout,
            homophone_noise=settings.homophone_noise,
            learn_rate_scale=settings.learn_rate_scale * (_WITH_NETWORK_RATE_SCALE if state.with_network else 1),
        )
        self.width = self.module.width
        self.reads_pairs = state.with_network
        """True if the table also lists two-character words. Where one occurs, its first character takes its row."""

    def read(self, tokens: Tokens, sentences: Ragged) -> Features:
        characters = read_characters(tokens, pinyin=self.settings.pinyin, tones=self.settings.tones)
        owners = tokens.documents.to_local(characters.owners)
        rows = self.characters(characters.codes)
        if self.reads_pairs:
            pair_rows = self.characters(pair_keys(characters.codes, owners.segments))
            rows = np.where(pair_rows > 0, pair_rows, rows)
        ids = np.stack([rows, self.syllables(characters.syllables)], 1)
        return {"ids": Ragged(ids, owners.segments), "owners": owners}

    def embed(self, features: Features, batch: Batch, sentences: Segments, mode: Mode) -> tuple[Sequences, np.ndarray]:
        owners = batch.documents.to_flat(features["owners"])
        sequences, sources = self.module(features["ids"].values, _characters(sentences, owners), mode)
        return sequences, owners[sources]

    def tables(self) -> list[Tensor]:
        if not self.reads_pairs:
            return self.module.tables()
        # A listed row always comes with one syllable. Joining them here spares prediction a sum at most positions.
        characters, syllables = self.module.tables()
        keys, usual = Script.of(self.saved_state.arrays).readings(self.settings.tones)
        usual_rows = self.syllables(np.append(np.uint64(0), keys[1:])[usual[first_codes(self.characters.keys)]])
        # The joined table has the unknown character with each syllable, and then each listed row with its usual one.
        character_rows = np.append(np.zeros(len(syllables), np.int64), np.arange(1, len(characters)))
        syllable_rows = np.append(np.arange(len(syllables)), usual_rows)
        return [torch.cat([characters[character_rows], syllables[syllable_rows]], 1)]

    def look_up(self, features: Features, batch: Batch, sentences: Segments) -> Lookups:
        owners = batch.documents.to_flat(features["owners"])
        if self.reads_pairs:
            characters, syllables = features["ids"].values.T
            # In the joined table from `tables`, an unknown character (row 0) goes by its syllable. Listed ones follow.
            joined = np.where(characters > 0, characters + (len(self.syllables) - 1), syllables)
            return [joined], _characters(sentences, owners), owners
        rows, segments, sources = self.module.look_up(features["ids"].values, _characters(sentences, owners))
        return rows, segments, owners[sources]

    def set_homophones(self, characters: np.ndarray, counts: np.ndarray) -> None:
        """Store the sound and the frequency of each of these listed characters, for drawing homophone noise."""
        rows = torch.from_numpy(self.characters(characters))
        sounds = INSTALLED.readings(False).usual[first_codes(characters)]
        self.module.sounds[rows] = torch.from_numpy(sounds.astype(np.int64))
        self.module.frequencies[rows] = torch.from_numpy(counts.astype(np.int64))

    def add_words(self, batches: Sequence[Tokens], *, rare: bool = True) -> bool:
        codes = (read_characters(tokens).codes for tokens in batches)
        added = self.saved_state.add_keys("characters", codes, MAX_NEW_ROWS, 1 if rare else self.settings.min_count)
        rows = self.characters(added)
        if len(rows):
            self.characters = self.saved_state.lookup("characters")
            self.module.characters.copy_rows(rows, NEW_ROW_NOISE)
            for name in "sounds", "frequencies":  # Zeros make homophone noise leave the new characters alone.
                extend(self.module, name, 0, len(rows), 0)
        return bool(len(rows))


def _characters(sentences: Segments, owners: np.ndarray) -> Segments:
    """Return the characters cut into sentences, given the token that owns each character."""
    return Segments(np.bincount(sentences.owners[owners]))
