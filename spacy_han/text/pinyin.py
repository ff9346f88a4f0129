"""Makes the tables of a `Script` from pypinyin's and OpenCC's installed dictionaries, which change between releases."""

import unicodedata
from collections.abc import Iterable
from functools import cache

import numpy as np
from opencc import OpenCC
from pypinyin.constants import PHRASES_DICT, PINYIN_DICT
from pypinyin.contrib.tone_convert import to_normal, to_tone3
from spacy.strings import hash_string  # type: ignore[attr-defined]

from .tokens import CODE_POINTS, decode, encode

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
    """Return each code point's plain form: look-alike radicals become characters, and full-width Ａ becomes a."""
    table = np.arange(CODE_POINTS, dtype=np.uint32)
    for code in (*range(0x3400), *range(0xF900, 0x10000), *range(0x2F800, 0x2FA20)):
        plain = unicodedata.normalize("NFKC", chr(code)).lower()
        if len(plain) == 1:
            table[code] = ord(plain)
    for radical, character in map(list, _RADICALS.split()):
        table[ord(radical)] = ord(character)
    table[0] = table[0xD800:0xE000] = 0xFFFD  # OpenCC takes neither NUL nor half a surrogate pair.
    return table


def simplify(text: str) -> str:
    """Return the text in plain, simplified script, with exactly one character for each of its own."""
    folded = decode(_folded()[encode(text)])
    simplified = _converter().convert(folded)
    return simplified if len(simplified) == len(folded) else folded


def plain_table() -> dict[str, np.ndarray]:
    """Return the code points that `simplify` changes when they stand alone, and what it makes of each."""
    han = np.concatenate([np.arange(0x3400, 0xA000), np.arange(0x20000, 0x31400)])
    converted = _converter().convert("\n".join(decode(han))).split("\n")
    simple = np.arange(CODE_POINTS, dtype=np.uint32)
    simple[han] = [ord(form) if len(form) == 1 else code for form, code in zip(converted, han.tolist())]
    plain = simple[_folded()]
    changed = np.flatnonzero(plain != np.arange(CODE_POINTS))
    return {"changed": changed.astype(np.int32), "plain": plain[changed].astype(np.int32)}


@cache
def _spellings(tones: bool) -> dict[str, str]:
    """Map each of pypinyin's readings with tone marks to its plain spelling, with the tone as a digit if `tones`."""
    usual = (readings.partition(",")[0] for readings in PINYIN_DICT.values())
    marked = {*usual, *(options[0] for phrase in PHRASES_DICT.values() for options in phrase)}
    return {
        reading: to_tone3(reading, neutral_tone_with_five=True) if tones else to_normal(reading) for reading in marked
    }


def syllable_names(tones: bool) -> list[str]:
    """Return the syllables' spellings by number. Number 0 is for a character with no reading."""
    return ["", *sorted(set(_spellings(tones).values()))]


def _numbers(readings: Iterable[str], tones: bool) -> np.ndarray:
    number_of = {name: number for number, name in enumerate(syllable_names(tones))}
    return np.array([number_of[_spellings(tones)[reading]] for reading in readings], np.int16)


def reading_table(tones: bool) -> dict[str, np.ndarray]:
    """Return the table of each character's usual syllable. A model knows a syllable by the hash of its spelling."""
    return {
        "keys": np.array(list(map(hash_string, syllable_names(tones))), np.uint64),
        "characters": np.array(list(PINYIN_DICT), np.int32),
        "numbers": _numbers((readings.partition(",")[0] for readings in PINYIN_DICT.values()), tones),
    }


def phrase_table(tones: bool) -> dict[str, np.ndarray]:
    """Return the table of phrases, one to a line, and the syllable of each of their characters."""
    phrases = {phrase: readings for phrase, readings in PHRASES_DICT.items() if 1 < len(phrase) == len(readings)}
    return {
        "text": np.frombuffer("\n".join(phrases).encode(), np.uint8).copy(),
        "numbers": _numbers((options[0] for readings in phrases.values() for options in readings), tones),
    }
