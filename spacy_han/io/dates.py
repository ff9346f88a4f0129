"""A column of dates, as people save them."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta

import numpy as np
from dateutil import parser

from ..errors import HanError
from ..labels.spelling import spelling
from .schema import words_of_name

_DATE_WORDS = {"date", "datetime", "time", "timestamp", "ts", "day", "created", "updated", "at", "datum", "fecha"}
# A name says when a row came if it has one of the first words, or is made of the second alone.
_ARRIVAL = re.compile(
    r"creat|receiv|submi|\bopened|\bposted|publish|\bsent\b|\breported|recorded|arriv|erstell|eingang|"
    r"创建|創建|提交|发布|發[布佈]|发表|接收|作成|投稿"
)
_ROW_WORDS = (
    "on of the utc gmt local iso unix epoch stamp dt month week year data open post ticket review message msg mail "
    "email comment tweet article issue case call chat complaint feedback request response event entry record "
    "日期 时间 時間 日期时间 评论时间 评论日期 日付 日時 날짜"
)
_PLAIN_WORDS = _DATE_WORDS - {"updated"} | set(_ROW_WORDS.split())
# These name something else than the row, or a later step.
_OTHER_SUBJECT = re.compile(r"account|user|customer|member|profile|author|export|import|file|last|due|\bby\b|账|用户")
_DAY_AND_MONTH = re.compile(r"(?:[A-Za-z]+,? )?(\d\d?)([./-]) ?(\d\d?)\2 ?(?:\d{4}|\d\d)(?!\d)")
_HAS_YEAR = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)|\d/\d\d?/\d\d|\d[ -][A-Za-z]{3,9}[ -]\d\d|\d{8}T")
_NUMBER = re.compile(r"\d+(\.\d+)?")
_LONGEST = 70
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_READABLE_SHARE = 0.8


class UnclearDates(HanError):
    pass


def is_named_like_dates(name: str) -> bool:
    return bool(_DATE_WORDS.intersection(words_of_name(name)) or re.search("日期|时间|時間", name))


def names_arrival(name: str) -> bool:
    """Return whether a column of dates with this name says when each row came, as `created_at` and `date` do."""
    words = words_of_name(name) or [name.strip()]
    spaced = " ".join([*words, *re.findall(r"[^\x00-\x7f]+", name)])
    return not _OTHER_SUBJECT.search(spaced) and bool(_ARRIVAL.search(spaced) or _PLAIN_WORDS.issuperset(words))


def holds_dates(name: str, cells: Sequence[object]) -> bool:
    """Judged from a sample. A bare number, or what might be a version, needs the column's name to speak for it."""
    filled = [cell for cell in cells if spelling(cell)][:200]
    if not is_named_like_dates(name):
        plausible = [cell for cell in filled if isinstance(cell, date) or _looks_like_date(spelling(cell))]
    else:
        filled = plausible = [cell for cell in filled if re.search("[1-9]", spelling(cell))]  # Not "unknown".
    readable = sum(_read(cell, day_first=False) is not None for cell in plausible)
    return readable >= _READABLE_SHARE * len(filled) > 0


def _looks_like_date(text: str) -> bool:
    return bool(_HAS_YEAR.search(text)) and not _NUMBER.fullmatch(text)


def read_dates(name: str, cells: Sequence[object]) -> np.ndarray:
    """[cells] In UTC, and NaT for a cell that is no date."""
    day_first = _is_day_first(name, cells)
    known: dict[str, datetime | None] = {}
    dates = []
    for cell in cells:
        key = str(cell)
        if key not in known:
            known[key] = _read(cell, day_first)
        dates.append(known[key])
    return np.array(dates, "datetime64[s]")


def _is_day_first(name: str, cells: Sequence[object]) -> bool:
    """The whole column settles it. Nobody who writes dots puts the month first."""
    found = [match for cell in cells if isinstance(cell, str) and (match := _DAY_AND_MONTH.match(cell.strip()))]
    day_first = next((match[0] for match in found if int(match[1]) > 12), None)
    month_first = next((match[0] for match in found if int(match[3]) > 12), None)
    cure = "Save them with the year first, as in 2025-03-04."
    if day_first and month_first:
        raise UnclearDates(f"The dates in {name!r} have both orders, as in {day_first} and {month_first}. {cure}")
    doubtful = next((match[0] for match in found if match[2] != "." and int(match[1]) != int(match[3])), None)
    if doubtful and not day_first and not month_first:
        raise UnclearDates(f"The dates in {name!r}, such as {doubtful}, could have the day or the month first. {cure}")
    return not month_first


def _read(cell: object, day_first: bool) -> datetime | None:
    text = spelling(cell)
    try:
        found = _from_number(text) if _NUMBER.fullmatch(text) else _from_text(text, day_first)
        return found.astimezone(UTC).replace(tzinfo=None) if found and found.tzinfo else found
    except (ValueError, OverflowError):
        return None


def _from_number(text: str) -> datetime | None:
    """Each form has a range of its own, for the years 1980 to 2100."""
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


def _from_text(text: str, day_first: bool) -> datetime | None:
    if re.match(r"\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[+-][\d:]+)?)?$", text):  # Fifty times as fast.
        return datetime.fromisoformat(text)
    has_day_and_month = bool(_DAY_AND_MONTH.match(text))
    if len(text) > _LONGEST or not (has_day_and_month or _HAS_YEAR.search(text)):
        return None
    text = re.sub(r" ?[年月] ?(?=\d)", "-", text)
    text = re.sub(r"[月日号]|\(.*\)$", " ", text)
    text = re.sub(r"(GMT|UTC)(?=[+-])", "", text)  # dateutil would reverse the sign, as POSIX does.
    return parser.parse(
        text,
        default=datetime(2000, 1, 1),
        dayfirst=day_first and has_day_and_month,
        tzinfos=lambda name, offset: offset or 0,  # A zone's abbreviation does not say where it is.
    )
