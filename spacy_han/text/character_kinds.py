"""Tables of what each code point is to the classifier's own tokens. The exported graph holds the same tables.

They come from Unicode 3.2, which Python keeps frozen, so that a saved model reads alike under every Python.
"""

from functools import cache
from hashlib import blake2b
from itertools import chain
from typing import NamedTuple
from unicodedata import ucd_3_2_0

import numpy as np

# The order matters: the kinds below LETTER are whitespace. SMALL is a to z and 0 to 9, and a SINGLE is a token by
# itself, such as a comma or a Han character. A MARK or a SINGLE_MARK joins the character before it.
SPACE, NEWLINE, PARAGRAPH, LETTER, SMALL, MARK, SINGLE, SINGLE_MARK, STOP, POINT, CLOSER, QUOTE = range(12)
KIND_COUNT = 12
BEYOND = 0x10000
"""The tables' last index, which stands for all later code points. Those are mostly emoji and rare Han characters."""

# Scripts that put no space between words: Thai to Myanmar, Khmer, kana and Han, and half-width kana.
_UNSPACED = (0x0E00, 0x10A0), (0x1780, 0x1800), (0x2E80, 0xA000), (0xF900, 0xFB00), (0xFF66, 0xFFA0)
_LISTED = {
    SPACE: "\t\v\f\r\x1c\x1d\x1e\x1f\x85\u200b\u2028\ufeff",
    NEWLINE: "\n",
    PARAGRAPH: "\u2029",
    SMALL: "abcdefghijklmnopqrstuvwxyz0123456789",
    MARK: "\xad\u200c\u200d",
    SINGLE_MARK: "\u3099\u309a\ufe0e\ufe0f",
    STOP: "!?。！？｡…؟।‼⁇⁈⁉",
    POINT: ".．",
    CLOSER: ")]}”’»」』）】》〉〕］",
    QUOTE: "\"'",
}


def _tables() -> tuple[np.ndarray, np.ndarray]:
    kinds = np.full(BEYOND + 1, SINGLE, np.uint8)
    to_lower = np.zeros(BEYOND + 1, np.int16)
    by_category = {"L": LETTER, "N": LETTER, "M": MARK, "Z": SPACE}
    for code in chain(range(0x3001), range(0xA000, 0xA500), range(0xFB00, BEYOND)):
        if (category := ucd_3_2_0.category(chr(code))) == "Cn":  # Later additions to the alphabets' own blocks.
            kinds[code] = LETTER if code < 0x2000 else SINGLE
        else:
            kinds[code] = by_category.get(category[0], SINGLE)
            if category in ("Lu", "Lt") and ucd_3_2_0.category(lower := chr(code).lower()[0]) != "Cn":
                to_lower[code] = ord(lower) - code
    kinds[0xAC00:0xD7A4] = LETTER  # Hangul.
    for first, last in _UNSPACED:
        block = kinds[first:last]
        block[block == LETTER], block[block == MARK] = SINGLE, SINGLE_MARK
    for kind, characters in _LISTED.items():
        kinds[list(map(ord, characters))] = kind
    for written, plain in "ςσ", "’'":
        to_lower[ord(written)] = ord(plain) - ord(written)
    return kinds, to_lower


KINDS, TO_LOWER = _tables()
"""Each code point's kind, and what to add to the code point to get its lower case."""

FOLDED_BELOW = 0x2FB00
# Soft hyphens, zero-width marks, direction marks and variation selectors.
_INVISIBLE = (
    (0xAD, 0xAE),
    (0x34F, 0x350),
    (0x200B, 0x2010),
    (0x202A, 0x202F),
    (0x2060, 0x206A),
    (0xFE00, 0xFE10),
    (0xFEFF, 0xFF00),
)
_DECOMPOSABLE = (0xA0, 0x3400), (0xAC00, 0xD7A4), (0xF900, BEYOND), (0x1D400, 0x1D800), (0x2F800, 0x2FA20)


class Folding(NamedTuple):
    """A table that replaces each code point by none, one or several. `folding` fills it with the NFKD forms.

    Decomposing needs no context, as composing would.
    """

    starts: np.ndarray
    """[code points] The start of each code point's form in `codes`. 0 leaves the code point as it is."""
    lengths: np.ndarray
    codes: np.ndarray


@cache
def folding() -> Folding:
    listed = [chr(code) for first, last in _DECOMPOSABLE for code in range(first, last)]
    forms = ucd_3_2_0.normalize("NFKD", "\0".join(listed)).split("\0")
    changed = {ord(character): form for character, form in zip(listed, forms) if form != character}
    lengths = np.ones(FOLDED_BELOW + 1, np.uint8)
    starts = np.zeros(FOLDED_BELOW + 1, np.int32)
    sizes = np.fromiter(map(len, changed.values()), np.int32)
    lengths[list(changed)] = sizes
    # The forms follow two fixed entries of `codes`: an unused one, as a start of 0 means no change, and a space.
    starts[list(changed)] = 2 + sizes.cumsum() - sizes
    for first, last in _INVISIBLE:  # They point at a space, which stands for a text of nothing else.
        lengths[first:last] = 0
        starts[first:last] = 1
    return Folding(starts, lengths, np.frombuffer("".join(["\0 ", *changed.values()]).encode("utf-32-le"), "<u4"))


MARKS = 0x300, 0x36F
GREEK = 0x370, 0x3FF
"""The first and last code points of the combining marks, and of Greek, whose capitals are written with no accents."""
DOT_ABOVE, DOTLESS_I = 0x307, 0x131
"""In Turkish, İ is the capital of i, and I is that of ı."""

JOINS = np.zeros((KIND_COUNT, KIND_COUNT), bool)
"""[the kind before, the kind] A table that is true where a character continues a token."""
JOINS[LETTER : MARK + 1, LETTER : MARK + 1] = JOINS[LETTER:, MARK] = JOINS[LETTER:, SINGLE_MARK] = True

BREAKS = np.zeros(KIND_COUNT, np.int64)
"""The weight of each kind as a break. Whitespace whose weights add up to 2 ends a sentence."""
BREAKS[NEWLINE], BREAKS[PARAGRAPH] = 1, 2

LINE_BREAKS = "<br>", "<br/>", "<br >", "<br />"
"""The tags that count as a paragraph's end, in upper or lower case."""

FACTORS = np.array([int.from_bytes(blake2b(bytes([place]), digest_size=5).digest()) >> 4 for place in range(32)] + [0])
"""A token's key is the sum of (lower-case code point + 1) * its place's factor. It stays below 2 ** 63."""
