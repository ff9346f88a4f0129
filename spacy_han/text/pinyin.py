"""One syllable slot a character, read in context from pypinyin's dictionaries.

pypinyin reads text by longest phrase, left to right, one character at a time in Python. Here arrays give
each character its usual reading, and Python visits only the places where a phrase can start.
"""

import unicodedata
from functools import cache

import numpy as np
from opencc import OpenCC
from pypinyin.constants import PHRASES_DICT, PINYIN_DICT
from pypinyin.contrib.tone_convert import to_normal, to_tone3

from .._util.hashing import Lookup
from .tokens import decode, encode

_CODE_POINTS = 0x110000
# Radicals that NFKC leaves alone, each with its Equivalent_Unified_Ideograph in Unicode 14.
_RADICALS = (
    "⺁厂 ⺂乛 ⺃乚 ⺄乙 ⺅亻 ⺆冂 ⺇𠘨 ⺈刀 ⺉刂 ⺊卜 ⺋㔾 ⺌小 ⺍小 ⺎兀 ⺏尣 ⺐尢 ⺑𡯂 ⺒巳 ⺓幺 ⺔彑 "
    "⺕彐 ⺖忄 ⺗心 ⺘扌 ⺙攵 ⺛旡 ⺜日 ⺝月 ⺞歺 ⺠民 ⺡氵 ⺢氺 ⺣灬 ⺤爫 ⺥爫 ⺦丬 ⺧牛 ⺨犭 ⺩王 ⺪𤴔 "
    "⺫目 ⺬示 ⺭礻 ⺮𥫗 ⺯糹 ⺰纟 ⺱罓 ⺲罒 ⺳㓁 ⺴冗 ⺵𦉫 ⺶羊 ⺷𦍌 ⺸𦍋 ⺹耂 ⺺肀 ⺻聿 ⺼肉 ⺽𦥑 ⺾艹 "
    "⺿艹 ⻀艹 ⻁虎 ⻂衤 ⻃覀 ⻄西 ⻅见 ⻆角 ⻇𧢲 ⻈讠 ⻉贝 ⻊𧾷 ⻋车 ⻌辶 ⻍辶 ⻎辶 ⻏邑 ⻐钅 ⻑長 ⻒镸 "
    "⻓长 ⻔门 ⻕𨸏 ⻖阝 ⻗雨 ⻘青 ⻙韦 ⻚页 ⻛风 ⻜飞 ⻝食 ⻞𩙿 ⻟飠 ⻠饣 ⻡𩠐 ⻢马 ⻣骨 ⻤鬼 ⻥鱼 ⻦鸟 "
    "⻧卤 ⻨麦 ⻩黄 ⻪黾 ⻫斉 ⻬齐 ⻭歯 ⻮齿 ⻯竜 ⻰龙 ⻱龜 ⻲亀 "
)


@cache
def _converter() -> OpenCC:
    return OpenCC("t2s")


@cache
def _folded() -> np.ndarray:
    """Each code point's plain form: look-alike radicals become characters, full-width Ａ becomes a."""
    table = np.arange(_CODE_POINTS, dtype=np.uint32)
    for code in (*range(0x3400), *range(0xF900, 0x10000), *range(0x2F800, 0x2FA20)):
        plain = unicodedata.normalize("NFKC", chr(code)).lower()
        if len(plain) == 1:
            table[code] = ord(plain)
    for radical, character in map(list, _RADICALS.split()):
        table[ord(radical)] = ord(character)
    table[0] = table[0xD800:0xE000] = 0xFFFD  # OpenCC takes neither NUL nor half a surrogate pair.
    return table


def simplify(text: str) -> str:
    """Plain, simplified script, with exactly one character for each of `text`'s."""
    folded = decode(_folded()[encode(text)])
    simplified = _converter().convert(folded)
    return simplified if len(simplified) == len(folded) else folded


@cache
def simplified_codes() -> np.ndarray:
    """By code point: `simplify` of each character alone, which a graph can look up."""
    table = _folded().copy()
    han = np.concatenate([np.arange(0x3400, 0xA000), np.arange(0x20000, 0x31400)])
    converted = _converter().convert("\n".join(decode(han))).split("\n")
    simple = np.arange(_CODE_POINTS, dtype=np.uint32)
    simple[han] = [ord(one) if len(one) == 1 else code for one, code in zip(converted, han.tolist())]
    return simple[table]


class Readings:
    def __init__(self, tones: bool) -> None:
        marked = {code: readings.partition(",")[0] for code, readings in PINYIN_DICT.items()}
        in_phrases = {options[0] for phrase in PHRASES_DICT.values() for options in phrase}
        spelling = {
            reading: to_tone3(reading, neutral_tone_with_five=True) if tones else to_normal(reading)
            for reading in {*marked.values(), *in_phrases}
        }
        self.syllables = ["", *sorted(set(spelling.values()))]
        index = {syllable: i for i, syllable in enumerate(self.syllables)}
        self._numbers = {reading: index[syllable] for reading, syllable in spelling.items()}
        self.usual = np.zeros(_CODE_POINTS, dtype=np.int16)
        self.usual[list(marked)] = [self._numbers[reading] for reading in marked.values()]

        lengths: dict[int, set[int]] = {}
        for phrase in PHRASES_DICT:
            if len(phrase) > 1:
                lengths.setdefault(ord(phrase[0]) * _CODE_POINTS + ord(phrase[1]), set()).add(len(phrase))
        self._openings = Lookup(np.array(list(lengths)), spare=1)
        self._lengths = [[], *(sorted(found, reverse=True) for found in lengths.values())]
        self._corrections: dict[str, list[tuple[int, int]]] = {}

    def __call__(self, simplified: str) -> np.ndarray:
        """[characters] Indexes into `syllables`; 0 where a character has no reading."""
        codes = encode(simplified).astype(np.uint64)
        numbers = self.usual[codes]
        openings = self._openings(codes[:-1] * _CODE_POINTS + codes[1:])
        places = np.flatnonzero(openings)
        read_to = 0
        for place, opening in zip(places.tolist(), openings[places].tolist()):
            if place < read_to:
                continue
            for length in self._lengths[opening]:
                if (phrase := simplified[place : place + length]) in PHRASES_DICT:
                    for offset, number in self._correct(phrase):
                        numbers[place + offset] = number
                    read_to = place + length
                    break
        return numbers

    def _correct(self, phrase: str) -> list[tuple[int, int]]:
        """Where a phrase departs from its characters' usual readings."""
        found = self._corrections.get(phrase)
        if found is None:
            numbers = (self._numbers[options[0]] for options in PHRASES_DICT[phrase])
            found = [(i, n) for i, (char, n) in enumerate(zip(phrase, numbers)) if n != self.usual[ord(char)]]
            self._corrections[phrase] = found
        return found


@cache
def readings(tones: bool) -> Readings:
    return Readings(tones)


def syllables(text: str, tones: bool = False) -> list[str]:
    """One syllable for each character of `text`, or "" where it has none."""
    reader = readings(tones)
    return [reader.syllables[number] for number in reader(simplify(text))]
