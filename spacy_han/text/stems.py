"""Reads a word that a table does not list as its longest beginning that is listed: "refundable" as "refund"."""

import numpy as np

from .._util.hashing import Lookup
from .._util.jit import compiled
from .character_kinds import BEYOND, FACTORS, TO_LOWER
from .own_tokens import OwnTokens

LONGEST_STEM = 16


def stem_rows(tokens: OwnTokens, lookup: Lookup) -> np.ndarray:
    """Return each token's row, or else its stem's, or else row 0."""
    rows = lookup(tokens.lower)
    (unlisted,) = (rows == 0).nonzero()
    if len(unlisted):
        beginnings = _beginnings(tokens.codes, tokens.bounds, unlisted, TO_LOWER)
        _take_longest(lookup.small_rows(beginnings), unlisted, rows)
    return rows


@compiled
def _beginnings(codes: np.ndarray, bounds: np.ndarray, tokens: np.ndarray, to_lower: np.ndarray) -> np.ndarray:
    """Return [tokens, LONGEST_STEM] keys: those of each token's first 1, 2, 3... characters. No word has the key 0."""
    keys = np.zeros((len(tokens), LONGEST_STEM), np.uint64)
    for i, token in enumerate(tokens):
        start, end = bounds[token]
        key = 0
        for place in range(min(end - start, LONGEST_STEM)):
            code = codes[start + place]
            key += (code + to_lower[min(code, BEYOND)] + 1) * FACTORS[place]
            keys[i, place] = key
    return keys


@compiled
def _take_longest(candidates: np.ndarray, tokens: np.ndarray, rows: np.ndarray) -> None:
    """Set each token's row to its last candidate that is not 0. The candidates go from the shortest stem up."""
    for i, token in enumerate(tokens):
        for row in candidates[i]:
            if row:
                rows[token] = row
