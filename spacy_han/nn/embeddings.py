"""Embeddings, which turn ids into vectors. Each returns its sequences, and the input that each position stands for."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._util.hashing import distinct
from .._util.ragged import Segments
from .mode import Mode
from .recurrent import Sequences
from .tensors import to_device

UNKNOWN = 0


class SparseTable(nn.Module):
    """A matrix of which a step reads, and so updates, only a few rows.

    Row-wise Adagrad trains it: a step is `learn_rate_scale` times the optimiser's rate, times the row's
    gradient over sqrt(`damping` + the sum of its squared gradients so far).
    """

    def __init__(self, rows: int, width: int, learn_rate_scale: float, damping: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(rows, width), requires_grad=learn_rate_scale > 0)
        self.learn_rate_scale, self.damping = learn_rate_scale, damping

    def forward(self, rows: np.ndarray, mode: Mode) -> Tensor:
        return F.embedding(to_device(rows, self.weight.device), mode.weight(self.weight), sparse=True)

    def copy_rows(self, rows: np.ndarray, noise: float = 0.0) -> None:
        """Append copies of these rows. `noise`, a share of the table's standard deviation, sets the copies apart."""
        weight = self.weight.detach()
        copies = weight[to_device(rows, weight.device)]
        if noise:
            copies += noise * weight.std() * torch.randn_like(copies)
        self.weight = nn.Parameter(torch.cat([weight, copies]), self.weight.requires_grad)


def _embedding_table(rows: int, width: int, learn_rate_scale: float) -> SparseTable:
    return SparseTable(rows, width, 20 * width**0.5 * learn_rate_scale, damping=0.01)


def _chosen(count: int, rate: float, mode: Mode) -> np.ndarray:
    """Return a random mask of the inputs to corrupt. None is chosen when dropout is 0."""
    return (torch.rand(count) < rate).numpy() if rate and mode.dropout else np.zeros(count, dtype=bool)


class WordEmbedding(nn.Module):
    def __init__(self, rows: int, width: int, *, word_dropout: float, learn_rate_scale: float) -> None:
        super().__init__()
        self.words = _embedding_table(rows, width, learn_rate_scale)
        self.width = width
        self.word_dropout = word_dropout

    def forward(self, ids: np.ndarray, segments: Segments, mode: Mode) -> tuple[Sequences, np.ndarray]:
        sources = np.arange(len(ids))
        ids = np.where(_chosen(len(ids), self.word_dropout, mode), UNKNOWN, ids)
        used, rows = distinct(ids)
        return Sequences(mode.drop(self.words(used, mode)), rows, segments), sources


class CharPinyinEmbedding(nn.Module):
    """An embedding of characters, with syllables beside them ("features"), after them ("sequence") or absent (None)."""

    sounds: Tensor
    """[characters] The group of toneless homophones that each character belongs to; 0 for none."""
    frequencies: Tensor

    def __init__(
        self,
        characters: int,
        syllables: int,
        *,
        width: int,
        pinyin_width: int,
        combine: str | None,
        char_dropout: float,
        homophone_noise: float,
        learn_rate_scale: float,
    ) -> None:
        super().__init__()
        self.characters = _embedding_table(characters, width, learn_rate_scale)
        self.syllables = _embedding_table(syllables if combine else 0, pinyin_width, learn_rate_scale)
        self.register_buffer("sounds", torch.zeros(characters, dtype=torch.int64))
        self.register_buffer("frequencies", torch.zeros(characters, dtype=torch.int64))
        self.width = width + pinyin_width if combine == "features" else width
        self.combine = combine
        self.char_dropout = char_dropout
        self.homophone_noise = homophone_noise

    def forward(self, ids: np.ndarray, segments: Segments, mode: Mode) -> tuple[Sequences, np.ndarray]:
        """Embed `ids` [characters, 2], which holds each character's row and its syllable's."""
        characters = ids[:, 0]
        syllables = ids[:, 1]
        sources = np.arange(len(ids))
        if mode.dropout:
            characters = self._mistype(characters, _chosen(len(ids), self.homophone_noise, mode))
            characters[_chosen(len(ids), self.char_dropout, mode)] = UNKNOWN
        if self.combine == "features":
            # Each pair of a character and a syllable becomes one number, so that each distinct pair is looked up once.
            base = len(self.syllables.weight)
            pairs, rows = distinct(characters * base + syllables)
            lookups = [(self.characters, pairs // base), (self.syllables, pairs % base)]
            vectors = torch.cat([table(table_rows, mode) for table, table_rows in lookups], 1)
            return Sequences(mode.drop(vectors), rows, segments), sources
        used, rows = distinct(characters)
        vectors = self.characters(used, mode)
        if self.combine == "sequence":
            used, syllable_rows = distinct(syllables)
            rows, segments, sources = _one_after_the_other(rows, syllable_rows + len(vectors), segments)
            vectors = torch.cat([vectors, self.syllables(used, mode)])
        return Sequences(mode.drop(vectors), rows, segments), sources

    def tables(self) -> list[Tensor]:
        """Return the tables whose rows, side by side, make a position's vector."""
        weights = [self.characters.weight.detach(), self.syllables.weight.detach()]
        return [torch.cat(weights)] if self.combine == "sequence" else weights[: 2 if self.combine else 1]

    def look_up(self, ids: np.ndarray, segments: Segments) -> tuple[list[np.ndarray], Segments, np.ndarray]:
        """Return each position's row in each of the `tables`, and the segments and sources that `forward` gives."""
        characters, syllables = ids.T
        if self.combine != "sequence":
            return [characters, syllables][: 2 if self.combine else 1], segments, np.arange(len(ids))
        rows, segments, sources = _one_after_the_other(characters, syllables + len(self.characters.weight), segments)
        return [rows], segments, sources

    def _mistype(self, characters: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Redraw the chosen characters from those that sound the same, by frequency."""
        sounds = self.sounds.cpu().numpy()
        frequencies = self.frequencies.cpu().numpy()
        # The characters lie on one line, sorted by sound, each as long as its frequency. A sound's stretch starts at
        # its floor, and a random point in that stretch picks a homophone.
        order = np.argsort(sounds.astype(np.int16), kind="stable")
        masses = np.bincount(sounds, frequencies)
        cumulative = frequencies[order].cumsum()
        floors = masses.cumsum() - masses
        places = np.flatnonzero(chosen & (sounds[characters] > 0))
        groups = sounds[characters[places]]
        draws = floors[groups] + torch.rand(len(places)).numpy() * masses[groups]
        characters = characters.copy()
        characters[places] = order[np.searchsorted(cumulative, draws, side="right")]
        return characters


def _one_after_the_other(
    first: np.ndarray, second: np.ndarray, segments: Segments
) -> tuple[np.ndarray, Segments, np.ndarray]:
    """Join two ragged arrays, so that each sequence has its part of `first` and then its part of `second`.

    Return the joined values, their segments, and each position's index in the array that it came from.
    """
    order = np.argsort(np.tile(segments.owners, 2), kind="stable")
    return np.concatenate([first, second])[order], Segments(2 * segments.lengths), order % len(first)
