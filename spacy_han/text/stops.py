"""The marks that look like the end of a sentence, but end none under the second sentence rule.

- A point after a title or an initial, as in "Lt. Dan" and "e.g. this".
- ! or ? in markup and code, as in `<!--`, `![Image]`, `!=` and `?page=2`.
- A stop before a small letter or a pause, if closing marks or a word such as "etc" show that the sentence goes on.

These lists decide what a saved model reads, so they never change.
"""

from string import ascii_lowercase

import numpy as np

from .character_kinds import FACTORS

_TITLES = "mr mrs ms dr prof rev hon lt col gen sgt cpl capt cmdr maj adm gov sen rep pres st mt vs cf fig approx"
NEVER_END = frozenset([*_TITLES.split(), *ascii_lowercase]) - {"i"}
MAY_END = frozenset(["etc", "inc", "ltd", "corp", "co", "jr", "sr", "al", "."])
"""The words after which a point ends a sentence, unless a small letter or a pause follows."""
OPERATORS = tuple(map(ord, "-[="))
"""The characters that make the ! or ? that they directly follow a part of markup or code."""
PAUSES = tuple(map(ord, ",;:"))


def _key(word: str) -> np.uint64:
    return np.uint64(sum((ord(character) + 1) * int(factor) for character, factor in zip(word, FACTORS)))


NEVER_END_KEYS, MAY_END_KEYS = (np.array(sorted(map(_key, words))) for words in (NEVER_END, MAY_END))
OPENING_TAG_KEY = _key("<")
