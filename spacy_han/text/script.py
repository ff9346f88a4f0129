"""Chinese characters in plain, simplified script, and one syllable for each.

A model keeps the tables that it was trained with. The installed dictionaries fill in any that it lacks.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache, cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from .._util.hashing import Lookup
from .tokens import CODE_POINTS, decode, encode

_PREFIX = "script "


class Readings(NamedTuple):
    keys: np.ndarray
    """[syllables] Each syllable's key, by its number. Number 0 is for a character with no reading."""
    usual: np.ndarray
    """[code points] The number of each character's usual syllable."""


class Script:
    """The tables that simplify Chinese characters and give their syllables."""

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> "Script":
        script = cls(arrays)
        return script if script.arrays else INSTALLED

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = {name: array for name, array in arrays.items() if name.startswith(_PREFIX)}
        self.is_saved = bool(self.arrays)
        self.readings = cache(self._readings)
        self._phrases = cache(self._read_phrases)

    def named_table(self, kind: str, *tones: bool) -> dict[str, np.ndarray]:
        """Return one table's arrays, under their names in a model's file. A table that is lacking is built first.

        `kind` is "plain", "reading" or "phrase". The last two take one more argument: whether syllables have tones.
        """
        prefix = f"{_PREFIX}{kind}{' with tones' * any(tones)}: "
        if not any(name.startswith(prefix) for name in self.arrays):
            from . import pinyin  # pypinyin takes a third of a second to import.

            table = getattr(pinyin, f"{kind}_table")(*tones)
            self.arrays = self.arrays | {prefix + name: array for name, array in table.items()}
        return {name: array for name, array in self.arrays.items() if name.startswith(prefix)}

    def _table(self, kind: str, *tones: bool) -> dict[str, np.ndarray]:
        return {name.partition(": ")[2]: array for name, array in self.named_table(kind, *tones).items()}

    @cached_property
    def plain(self) -> np.ndarray:
        """Return a table of what each code point is read as: 車 as the simplified 车, and full-width Ａ as a."""
        table = self._table("plain")
        plain = np.arange(CODE_POINTS, dtype=np.uint32)
        plain[table["changed"]] = table["plain"]
        return plain

    def simplify(self, text: str) -> str:
        """Return the text in plain, simplified script, with exactly one character for each of its own."""
        if self.is_saved:
            return decode(self.plain[encode(text)])
        from .pinyin import simplify  # OpenCC itself also goes by a few phrases.

        return simplify(text)

    def _readings(self, tones: bool) -> Readings:
        table = self._table("reading", tones)
        usual = np.zeros(CODE_POINTS, np.int16)
        usual[table["characters"]] = table["numbers"]
        return Readings(table["keys"], usual)

    def _read_phrases(self, tones: bool) -> tuple[dict[str, int], np.ndarray, Lookup, list[list[int]]]:
        """Return the tables with which `in_context` finds phrases.

        They are where each phrase's syllables start, the syllables, a lookup of the phrases' first two characters, and
        the lengths of the phrases that start with each such pair, longest first.
        """
        table = self._table("phrase", tones)
        phrases = table["text"].tobytes().decode().split("\n")
        lengths = defaultdict(set)
        for phrase in phrases:
            lengths[ord(phrase[0]) * CODE_POINTS + ord(phrase[1])].add(len(phrase))
        starts = dict(zip(phrases, accumulate(map(len, phrases), initial=0)))
        longest_first = [[], *(sorted(pair_lengths, reverse=True) for pair_lengths in lengths.values())]
        return starts, table["numbers"], Lookup(np.array(list(lengths)), spare=1), longest_first

    def in_context(self, simplified: str, tones: bool) -> np.ndarray:
        """Return the number of each character's syllable, by the longest phrase from left to right, as pypinyin reads.

        Arrays give each character its usual reading, and Python visits only the places where a phrase can start.
        """
        starts, syllables, pairs, lengths = self._phrases(tones)
        codes = encode(simplified).astype(np.uint64)
        numbers = self.readings(tones).usual[codes]
        # An opening is the row of the two characters at a place, or 0 if no phrase starts with them.
        openings = pairs(codes[:-1] * CODE_POINTS + codes[1:])
        places = np.flatnonzero(openings)
        read_to = 0
        for place, opening in zip(places.tolist(), openings[places].tolist()):
            for length in lengths[opening] if place >= read_to else ():
                phrase = simplified[place : place + length]
                if phrase in starts:
                    read_to = place + len(phrase)
                    numbers[place:read_to] = syllables[starts[phrase] : starts[phrase] + len(phrase)]
                    break
        return numbers


INSTALLED = Script({})


def tables_to_keep(tones: Collection[bool], phrases: bool) -> dict[str, np.ndarray]:
    """Return the tables to save with a new model that reads characters, and syllables with each of `tones`."""
    kept = INSTALLED.named_table("plain")
    for with_tones in tones:
        kept |= INSTALLED.named_table("reading", with_tones)
        if phrases:
            kept |= INSTALLED.named_table("phrase", with_tones)
    return kept


def syllables(text: str, tones: bool = False) -> list[str]:
    """Return the syllable of each character of `text`, or "" for a character that has none."""
    from .pinyin import syllable_names

    names = syllable_names(tones)
    return [names[number] for number in INSTALLED.in_context(INSTALLED.simplify(text), tones)]
