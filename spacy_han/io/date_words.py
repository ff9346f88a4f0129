"""Translation of the words in a column's dates into the English that dateutil reads, with Babel's month names."""

import re
from collections.abc import Collection, Sequence
from functools import cache

from dateutil.parser import parserinfo

_LANGUAGES = "de de_AT fr es pt it nl pl cs sk ru uk tr sv da nb fi hu ro id el zh"
_MONTHS = [names[0] for names in parserinfo.MONTHS]
_ENGLISH = parserinfo()
_WORD = re.compile(r"[^\W\d_]{2,}\.?|\b[гà]\b\.?")
_HALF_OF_DAY = re.compile(r"(上午|凌晨|早上|午前|오전|a\. ?m\.)|下午|中午|晚上|午後|오후|p\. ?m\.")
_EAST_ASIAN = [
    (r"(星期|周|週).|.요일|\([^\x00-\x7f]\)", " "),
    (r"(?<=\d) ?[年년月월] ?(?=\d)", "-"),
    (r"(?<=\d) ?[时時点點시분分] ?(?=\d)", ":"),
    (r"(?<=\d) ?[时時点點시]", ":00"),
    (r"(?<=\d) ?[月월日일号分분秒초]", " "),
    (r"^(\d{4})\. ?(\d\d?)\. ?(\d\d?)\.?", r"\1-\2-\3"),
]


def in_english(texts: Sequence[str]) -> list[str]:
    """Return the texts with English months and times of day. The whole column decides its language."""
    texts = [_without_east_asian_units(text) for text in texts]
    words = {_key(word) for text in texts for word in _WORD.findall(text[:100])}
    if not any(map(_is_foreign, words)) or not (months := _months_for(words)):
        return texts

    def translate(text: str) -> str:
        # The Spanish for Tuesday and for March are both "mar", and the day of the week comes first.
        month_at = max((word.start() for word in _WORD.finditer(text) if _key(word[0]) in months), default=-1)
        return _WORD.sub(
            lambda word: months[_key(word[0])] if word.start() == month_at else _unless_filler(word[0]), text
        )

    return [translate(text) if any(_key(word) in months for word in _WORD.findall(text)) else text for text in texts]


def _without_east_asian_units(text: str) -> str:
    """Rewrite a date such as "2025年3月4日 下午3点15分" as "2025-3-4 3:15 PM"."""
    if text.isascii() and ". " not in text:
        return text
    for pattern, replacement in _EAST_ASIAN:
        text = re.sub(pattern, replacement, text.replace("：", ":"))
    if half := _HALF_OF_DAY.search(text):
        text = text.replace(half[0], " ")
        hour = re.search(r"(\d+):", text)
        # The pattern's one group holds the words for the morning. An hour such as 15 needs no AM or PM.
        text += (" AM" if half[1] else " PM") if hour and len(hour[1]) < 3 and int(hour[1]) <= 12 else ""
    return " ".join(text.split())


def _key(word: str) -> str:
    return word.rstrip(".").casefold()


def _is_foreign(word: str) -> bool:
    """Return whether a word is none of those that dateutil knows in an English date."""
    is_known = _ENGLISH.month(word) or _ENGLISH.weekday(word) is not None or _ENGLISH.ampm(word) is not None
    return not (is_known or _ENGLISH.jump(word) or _ENGLISH.utczone(word))


def _unless_filler(word: str) -> str:
    """Keep AM, PM or UTC, and blank any other word, which is a day of the week or a filler such as "de" or "Uhr"."""
    return word if _ENGLISH.ampm(word) is not None or _ENGLISH.utczone(word) else " "


def _months_for(words: Collection[str]) -> dict[str, str]:
    """Return the months of the language that knows most of these words, if it knows any that English does not."""
    best = max(map(_months_of, _LANGUAGES.split()), key=lambda months: sum(word in months for word in words))
    return best if any(word in best and _is_foreign(word) for word in words) else {}


@cache
def _months_of(language: str) -> dict[str, str]:
    """Return the English month for each of a language's names, whole or cut to three letters or more."""
    from babel.dates import get_month_names

    names = [
        (_key(name), _MONTHS[number - 1])
        for width in ("wide", "abbreviated")
        for context in ("format", "stand-alone")
        for number, name in get_month_names(width, context, language).items()  # type: ignore[arg-type]
    ]
    shortened = {name[:length]: month for name, month in names for length in range(3, len(name))}
    return shortened | dict(names) | ({"mrz": "Mar"} if language.startswith("de") else {})
