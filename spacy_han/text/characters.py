"""Tokens to characters and their syllables."""

from functools import cache
from typing import NamedTuple

import numpy as np
from spacy.strings import hash_string  # type: ignore[attr-defined]

from .own_tokens import OwnTokens
from .tokens import Tokens, encode


class Characters(NamedTuple):
    codes: np.ndarray
    """Code points in plain, simplified script."""
    owners: np.ndarray
    """The token of each, as an index into the batch."""
    syllables: np.ndarray
    """Keys of the syllables, or zeros if they were not asked for."""


@cache
def syllable_keys(tones: bool) -> np.ndarray:
    """Models store a syllable by the hash of its spelling, which a new pypinyin release cannot renumber."""
    from .pinyin import readings

    return np.array([hash_string(syllable) for syllable in readings(tones).syllables], dtype=np.uint64)


def read_characters(tokens: Tokens, *, pinyin: bool = False, tones: bool = False) -> Characters:
    # pypinyin takes a third of a second to import, which English models need not pay.
    from .pinyin import readings, simplified_codes, simplify

    if isinstance(tokens, OwnTokens):  # Each character has its usual reading, whatever its phrase.
        written, segments = tokens.characters()
        codes = simplified_codes()[written].astype(np.uint64)
        keys = (
            np.append(np.uint64(0), all_syllables(tones))[readings(tones).usual[codes]]
            if pinyin
            else np.zeros_like(codes)
        )
        return Characters(codes, segments.owners, keys)

    if "characters" not in tokens.shared:
        pieces = tokens.texts().tolist()
        widths = np.fromiter(map(len, pieces), np.int64, len(pieces))
        # The separators keep a phrase from spanning two documents.
        text = simplify("\n".join("".join(pieces[first:last]) for first, last in tokens.documents.bounds()))
        real = np.ones(len(text), dtype=bool)
        real[(np.add.reduceat(widths, tokens.documents.starts) + 1).cumsum()[:-1] - 1] = False
        tokens.shared["characters"] = text, real, np.repeat(np.arange(len(tokens), dtype=np.int32), widths)
    text, real, owners = tokens.shared["characters"]
    codes = encode(text)[real].astype(np.uint64)
    if pinyin and ("syllables", tones) not in tokens.shared:
        tokens.shared["syllables", tones] = readings(tones)(text)[real]
    keys = syllable_keys(tones)[tokens.shared["syllables", tones]] if pinyin else np.zeros_like(codes)
    return Characters(codes, owners, keys)


def all_syllables(tones: bool) -> np.ndarray:
    return syllable_keys(tones)[1:]


def homophone_groups(codes: np.ndarray) -> np.ndarray:
    """A number that characters share if their usual toneless reading is the same; 0 if they have none."""
    from .pinyin import readings

    return readings(False).usual[codes]
