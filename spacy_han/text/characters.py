"""Turns tokens into characters and their syllables."""

from typing import NamedTuple

import numpy as np

from .._util.ragged import Segments
from .own_tokens import OwnTokens
from .script import INSTALLED
from .tokens import Tokens, encode

PAIR_BASE = 1 << 21
"""A pair's key is its second code point times this, plus its first. No single character has such a key."""


class PlainCharacters(NamedTuple):
    codes: np.ndarray
    """The characters' code points, in plain, simplified script."""
    owners: np.ndarray
    """Each character's token, as an index into the batch."""
    syllables: np.ndarray
    """The key of each character's syllable, or zeros if syllables were not asked for."""


def read_characters(tokens: Tokens, *, pinyin: bool = False, tones: bool = False) -> PlainCharacters:
    script = tokens.script or INSTALLED
    if isinstance(tokens, OwnTokens):  # Each character has its usual reading, whatever its phrase.
        written, segments = tokens.characters()
        codes = script.plain[written].astype(np.uint64)
        keys = np.zeros_like(codes)
        if pinyin:
            readings = script.readings(tones)
            keys = np.append(np.uint64(0), readings.keys[1:])[readings.usual[codes]]
        return PlainCharacters(codes, segments.owners, keys)

    if "characters" not in tokens.shared:
        pieces = tokens.texts().tolist()
        widths = np.fromiter(map(len, pieces), np.int64, len(pieces))
        # The separators keep a phrase from spanning two documents.
        text = script.simplify("\n".join("".join(pieces[first:last]) for first, last in tokens.documents.bounds()))
        is_in_token = np.ones(len(text), dtype=bool)
        is_in_token[(np.add.reduceat(widths, tokens.documents.starts) + 1).cumsum()[:-1] - 1] = False
        tokens.shared["characters"] = text, is_in_token, np.repeat(np.arange(len(tokens), dtype=np.int32), widths)
    text, is_in_token, owners = tokens.shared["characters"]
    codes = encode(text)[is_in_token].astype(np.uint64)
    if pinyin and ("syllables", tones) not in tokens.shared:
        tokens.shared["syllables", tones] = script.in_context(text, tones)[is_in_token]
    keys = script.readings(tones).keys[tokens.shared["syllables", tones]] if pinyin else np.zeros_like(codes)
    return PlainCharacters(codes, owners, keys)


def pair_keys(codes: np.ndarray, documents: Segments) -> np.ndarray:
    """Return the key of each character with the next. The last of a document has its own key."""
    following = np.append(codes[1:], np.uint64(0))
    following[documents.ends - 1] = 0
    return following * np.uint64(PAIR_BASE) + codes


def first_codes(keys: np.ndarray) -> np.ndarray:
    """Return the code point that each key of a character or a pair starts with."""
    return keys % np.uint64(PAIR_BASE)
