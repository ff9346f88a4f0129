"""Parsing of amounts and durations, as people save them. Babel checks the digits against each convention."""

import math
import re
import unicodedata
from collections.abc import Collection
from functools import cache, lru_cache
from typing import Any, NamedTuple

# The conventions that have each decimal mark. India groups digits in twos.
_LOCALES = {".": ("en_US", "en_IN"), ",": ("de_DE",)}
_OTHER_MARK = {".": ",", ",": "."}
_LARGEST = 1e30
_LONGEST = 60
# This many distinct cells such as 3.301, beside whole numbers and no other decimals, show that the mark groups digits.
_ENOUGH_TO_SETTLE = 8

_PARTS = re.compile(r"(?P<before>\D*?)(?P<digits>[.,]?\d[\d.,]*?(?:[eE][-+]?\d\d?)?)(?P<after>\D*)")
_LOCAL_CURRENCIES = {"kr", "zł", "kč", "ft", "fr", "rs", "rp", "lei", "tl", "rmb", "руб", "元", "円", "원"}
_CLOCK = re.compile(r"(?:(\d+)days?,?)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)(w|weeks?|d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?),?")
_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}


class Written(NamedTuple):
    """The possible readings of a cell as a number."""

    by_mark: dict[str, float]
    """The cell's value under each decimal mark that fits it. The dict is empty for a cell that is not a number."""
    is_percent: bool = False

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.by_mark.values())) > 1

    def value(self, mark: str) -> float:
        """Return the cell's value, with `mark` as the decimal mark if both fit, or NaN if it is not a number."""
        return self.by_mark.get(mark, self.by_mark.get(_OTHER_MARK[mark], math.nan))


def parse_number(cell: object) -> Written:
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return _under_any_mark(cell)
    return _parse_text(cell) if isinstance(cell, str) and len(cell) <= _LONGEST else Written({})


def _under_any_mark(number: float) -> Written:
    """Return a number that reads the same whichever the decimal mark is. NaN or a huge value counts as no number."""
    return Written(dict.fromkeys(_LOCALES, float(number)) if abs(number) < _LARGEST else {})


@lru_cache(maxsize=10_000)
def _parse_text(cell: str) -> Written:
    """Parse a cell such as "$1,200.50", "1 200,5 kr", "15%" or "1h30m". As in accounts, "(40)" is negative."""
    text = re.sub(r"[\s'’\u200b-\u200f\ufeff]", "", unicodedata.normalize("NFKC", cell))
    text = re.sub("[−–]", "-", text)
    if (seconds := _seconds(text)) is not None:
        return _under_any_mark(seconds)
    # The point of "Rs." is no decimal mark, and "12,-" is a round amount.
    parts = _PARTS.fullmatch(re.sub(r"(?<=[^\W\d])\.|[.,]-+(?=\D*$)", "", text))
    if not parts:
        return Written({})
    before, digits, after = parts.groups()
    unit = re.sub(r"[-+()]", "", before + after)
    is_bracketed = "(" in before and ")" in after
    if unit not in ("", "%") and not _is_currency(unit) or ("(" in before) != (")" in after):
        return Written({})
    sign = -1 if is_bracketed or "-" in before + after else 1
    values = {mark: _parse_digits(digits, mark) for mark in _LOCALES}
    return Written({mark: sign * value for mark, value in values.items() if abs(value) < _LARGEST}, unit == "%")


def _parse_digits(digits: str, mark: str) -> float:
    """Return the digits' value, or NaN unless some convention with this decimal mark groups them so."""
    from babel.numbers import parse_decimal

    for locale in _LOCALES[mark]:
        try:
            return float(parse_decimal(digits, _locale(locale), strict=True))
        except (ValueError, ArithmeticError):
            continue
    return math.nan


@cache
def _locale(name: str) -> Any:
    from babel import Locale

    return Locale.parse(name)


@lru_cache(maxsize=1000)
def _is_currency(unit: str) -> bool:
    from babel.numbers import is_currency

    has_symbol = len(unit) <= 4 and any(unicodedata.category(character) == "Sc" for character in unit)
    return has_symbol or unit.lower() in _LOCAL_CURRENCIES or len(unit) == 3 and is_currency(unit)


def _seconds(text: str) -> float | None:
    """Return the seconds in a duration such as 04:07:13, 1h30m or PT4H. As in a spreadsheet, 4:07 starts with hours."""
    sign = -1 if text.startswith("-") else 1
    text = text.removeprefix("-")
    if clock := _CLOCK.fullmatch(text):
        return sign * sum(float(count or 0) * _SECONDS[unit] for count, unit in zip(clock.groups(), "dhms"))
    if re.match(r"P(\d+[WD])*(T|$)", text):
        text = text[1:].replace("T", "").lower()
    if not re.fullmatch(f"(?:{_DURATION_PART.pattern})+", text):
        return None
    parts = re.findall(r"([\d.]+)([a-z])", text)
    return sign * sum(float(count) * _SECONDS[unit] for count, unit in parts)


class DecimalMark(NamedTuple):
    mark: str
    is_shown: bool
    """True if the column's cells prove the mark. Otherwise it is only the likelier one."""


def find_decimal_mark(cells: Collection[object]) -> DecimalMark:
    """Return the decimal mark of a column, given its distinct cells."""
    numbers = {cell: parse_number(cell) for cell in cells if isinstance(cell, str)}
    # A cell proves a mark if only that one fits it, as the comma alone fits 1,5. Both fit 1,375.
    proofs = {mark: sum(list(number.by_mark) == [mark] for number in numbers.values()) for mark in _LOCALES}
    if any(proofs.values()):
        return DecimalMark(max(proofs, key=proofs.__getitem__), not all(proofs.values()))
    ambiguous = [number.by_mark for number in numbers.values() if number.is_ambiguous]
    has_whole_numbers = any(
        number.value(".") for number in numbers.values() if number.by_mark and not number.is_ambiguous
    )
    if not ambiguous or not has_whole_numbers:
        return DecimalMark(".", False)
    # Beside a whole number such as 950, 1,375 is likelier 1375 than 1.375, so the mark that makes it larger wins.
    likelier = max(_LOCALES, key=lambda mark: sum(abs(values[mark]) for values in ambiguous))
    return DecimalMark(likelier, len(ambiguous) >= _ENOUGH_TO_SETTLE)


def without_ambiguity(cell: str, mark: str) -> str:
    """Add zeros so that only this decimal mark fits a cell: 1,375 becomes 1,3750 for "," and 1,375.00 for "."."""
    zeros = "0" if re.search(rf"\d{re.escape(mark)}\d", cell) else f"{mark}00"
    return re.sub(r"(?<=\d)(?=\D*$)", zeros, cell, count=1)
