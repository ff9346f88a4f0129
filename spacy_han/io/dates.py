"""Recognition and parsing of a column of dates, in the forms in which people save them."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Literal

import numpy as np
from dateutil import parser

from ..errors import HanError
from ..labels.spelling import spelling
from .date_words import in_english
from .schema import words_of_name

_DATE_WORDS = {"date", "datetime", "time", "timestamp", "ts", "day", "created", "updated", "at", "datum", "fecha"}
# A column's name says when a row arrived if it matches `_ARRIVAL`, or is made only of `_PLAIN_WORDS`.
_ARRIVAL = re.compile(
    r"creat|receiv|submi|\bopened|\bposted|publish|\bsent\b|\breported|recorded|arriv|erstell|eingang|"
    r"创建|創建|提交|发布|發[布佈]|发表|接收|作成|投稿|작성|등록|접수"
)
_ROW_WORDS = (
    "on of the utc gmt local iso unix epoch stamp dt month week year data open post ticket review message msg mail "
    "email comment tweet article issue case call chat complaint feedback request response event entry record "
    "日期 时间 時間 日期时间 评论时间 评论日期 日付 日時 날짜 일시"
)
_PLAIN_WORDS = _DATE_WORDS - {"updated"} | set(_ROW_WORDS.split())
# A name with one of these words dates something other than the row, or a later step.
_OTHER_SUBJECT = re.compile(r"account|user|customer|member|profile|author|export|import|file|last|due|\bby\b|账|用户")
_THREE_NUMBERS = re.compile(r"(?:[A-Za-z]+,? )?(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d?)(?!\d)")
_HAS_YEAR = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)|\d/\d\d?/\d\d|\d[ /-][^\W\d]{2,10}\.?[ /-]\d\d|\d{8}T")
_NUMBER = re.compile(r"\d+(\.\d+)?")
_LONGEST = 70
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_READABLE_SHARE = 0.8
_YEARS_TOO_MANY = 20  # A table is unlikely to span this many years, if another order gives it fewer.

Order = Literal["day", "month", "year"]
"""The field that comes first in a date of three numbers, such as 03/04/25."""


class UnclearDates(HanError):
    pass


def is_named_like_dates(name: str) -> bool:
    return bool(
        _DATE_WORDS.intersection(words_of_name(name))
        or re.search("日期|时间|時間|日付|日時|날짜|일시|[성록수]일", name)
    )


def names_arrival(name: str) -> bool:
    """Return whether a column of dates with this name says when each row came, as `created_at` and `date` do."""
    words = words_of_name(name) or [name.strip()]
    spaced = " ".join([*words, *re.findall(r"[^\x00-\x7f]+", name)])
    return not _OTHER_SUBJECT.search(spaced) and bool(_ARRIVAL.search(spaced) or _PLAIN_WORDS.issuperset(words))


def holds_dates(name: str, cells: Sequence[object]) -> bool:
    """Return whether a column holds dates, judging from a sample.

    A bare number counts as a date only if the column is named like dates. What might be a version, such as 03.01.25,
    also counts under a name such as `received`.
    """
    filled = in_english([text for cell in cells if (text := spelling(cell))][:200])
    if not is_named_like_dates(name):
        is_arrival = names_arrival(name)
        written_out = (text for text in filled if not _NUMBER.fullmatch(text))
        plausible = [text for text in written_out if is_arrival or _HAS_YEAR.search(text)]
    else:
        filled = plausible = [text for text in filled if re.search("[1-9]", text)]  # This drops "unknown".
    readable = sum(_read(text, "month") is not None for text in plausible)
    return readable >= _READABLE_SHARE * len(filled) > 0


def read_dates(name: str, cells: Sequence[object]) -> np.ndarray:
    """Return each cell's time in UTC, or NaT for a cell that is no date."""
    texts = list(map(spelling, cells))
    distinct = list(dict.fromkeys(texts))
    english = in_english(distinct)
    order = _find_order(name, english)
    dates = {text: _read(translated, order) for text, translated in zip(distinct, english)}
    return np.array([dates[text] for text in texts], "datetime64[s]")


def _find_order(name: str, texts: Sequence[str]) -> Order:
    """Return which field comes first, judging by the whole column. Dates with dots default to the day first."""
    # In a match of 03/04/25, groups 1, 3 and 4 are the numbers, and group 2 is the separator.
    matches = list(filter(None, map(_THREE_NUMBERS.match, texts)))
    cure = "Save them with the year first, as in 2025-03-04."
    # The year can be first only if every date could be read so, as 25/03/04 could.
    if matches and all(len(match[4]) <= 2 and int(match[3]) <= 12 and 1 <= int(match[4]) <= 31 for match in matches):
        firsts, lasts = ([int(match[group]) for match in matches] for group in (1, 4))
        next_year = date.today().year % 100 + 1
        # A table's years vary less than its days do.
        if max(firsts) <= next_year and np.ptp(firsts) < np.ptp(lasts):
            if max(lasts) > next_year or np.ptp(lasts) >= _YEARS_TOO_MANY:
                return "year"
            raise UnclearDates(
                f"The dates in {name!r}, such as {matches[0][0]}, could have the year first or last. {cure}"
            )
    day_first = next((match[0] for match in matches if int(match[1]) > 12), None)
    month_first = next((match[0] for match in matches if int(match[3]) > 12), None)
    if day_first and month_first:
        raise UnclearDates(f"The dates in {name!r} have both orders, as in {day_first} and {month_first}. {cure}")
    doubtful = next((match[0] for match in matches if match[2] != "." and int(match[1]) != int(match[3])), None)
    if doubtful and not day_first and not month_first:
        raise UnclearDates(f"The dates in {name!r}, such as {doubtful}, could have the day or the month first. {cure}")
    return "month" if month_first else "day"


def _read(text: str, order: Order) -> datetime | None:
    try:
        moment = _from_number(text) if _NUMBER.fullmatch(text) else _from_text(text, order)
        return moment.astimezone(UTC).replace(tzinfo=None) if moment and moment.tzinfo else moment
    except (ValueError, ArithmeticError):
        return None


def _from_number(text: str) -> datetime | None:
    """Read a number as a year, a spreadsheet's day count, a compact date such as 20250304, or a Unix time.

    Each form has a range of its own for the years 1980 to 2100, which tells them apart.
    """
    number = float(text)
    if 1980 <= number <= 2100 and text.isdigit():
        return datetime(int(text), 1, 1)
    if 29_000 <= number <= 73_000:
        return _SPREADSHEET_EPOCH + timedelta(days=number)
    if len(text) in (8, 14) and text.startswith(("19", "20")):
        return parser.parse(text)
    for ticks_per_second in 1, 1e3, 1e6, 1e9:
        if 3.2e8 <= number / ticks_per_second <= 4.1e9:
            return datetime.fromtimestamp(number / ticks_per_second, UTC)
    return None


def _from_text(text: str, order: Order) -> datetime | None:
    if re.match(r"\d{4}-\d\d-\d\d([T ]\d\d[\d:.]*(Z|[+-][\d:]+)?)?$", text):  # 50 times dateutil's speed.
        return datetime.fromisoformat(text)
    numbers = _THREE_NUMBERS.match(text)
    # A last number of one digit is a day. In any other order, the cell is more likely a version.
    has_three_numbers = bool(numbers and (len(numbers[4]) > 1 or order == "year"))
    if len(text) > _LONGEST or not (has_three_numbers or _HAS_YEAR.search(text)):
        return None
    # JavaScript ends a date with its zone's name in brackets.
    text = re.sub(r"\(.*\)$", " ", text)
    text = re.sub(r"(GMT|UTC)(?=[+-])", "", text)  # dateutil would reverse the sign, as POSIX does.
    return parser.parse(
        text,
        default=datetime(2000, 1, 1),
        dayfirst=has_three_numbers and order == "day",
        yearfirst=has_three_numbers and order == "year",
        tzinfos=lambda name, offset: offset or 0,  # A zone's abbreviation does not say where it is.
    )
