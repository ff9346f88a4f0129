"""A column of numbers, as people save them."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from ..labels.spelling import spelling
from .schema import words_of_name

_CODE_WORDS = {"id", "no", "nr", "code", "zip", "zipcode", "postcode", "postal", "plz", "sku", "phone", "key"}
_MISSING = {"", "-", "na", "n/a", "nan", "null", "none", "?"}
_FORMS = {
    ".": re.compile(r"[-+]?(?=\.?\d)(\d{1,3}(,\d{3})+|\d*)(\.\d+)?([eE][-+]?\d\d?)?"),
    ",": re.compile(r"[-+]?(?=,?\d)(\d{1,3}(\.\d{3})+|\d*)(,\d+)?"),
}
_READABLE_SHARE = 0.9


def is_missing(cell: object) -> bool:
    return spelling(cell).casefold() in _MISSING


def read_number(cell: object, mark: str = ".") -> float:
    """NaN if it is none. The decimal `mark` settles only a cell such as 1,200, which could have either."""
    if isinstance(cell, int | float | Decimal) and not isinstance(cell, bool):
        return float(cell) if len(str(cell)) < 40 and abs(float(cell)) < 1e30 else math.nan
    text = _without_units(cell)
    for own in mark, ",."[mark == ","]:
        if _FORMS[own].fullmatch(text):
            return float(text.replace(",."[own == ","], "").replace(",", "."))
    return math.nan


def decimal_mark(name: str, cells: Sequence[object]) -> str | None:
    """None unless the column holds amounts. An id or a postcode is no amount."""
    filled = [cell for cell in cells if not is_missing(cell)]
    words = words_of_name(name)
    if _CODE_WORDS.intersection(words) or words[1:][-1:] in (["number"], ["num"]) or re.search("编号|邮编", name):
        return None
    if not filled or sum(math.isnan(read_number(cell)) for cell in filled) > (1 - _READABLE_SHARE) * len(filled):
        return None
    if _are_codes(list(map(spelling, filled))):
        return None
    texts = {_without_units(cell) for cell in filled if isinstance(cell, str)}
    return max(_FORMS, key=lambda mark: sum(bool(_FORMS[mark].fullmatch(text)) for text in texts))


def read_numbers(name: str, cells: Sequence[object]) -> np.ndarray | None:
    """[cells] NaN where one is missing. None unless they are amounts."""
    mark = decimal_mark(name, cells)
    return None if mark is None else np.array([read_number(cell, mark) for cell in cells])


def _are_codes(texts: list[str]) -> bool:
    """They have a leading zero, or are long, of one length, not round, and recur."""
    if not all(map(str.isdigit, texts)):
        return False
    lengths = set(map(len, texts))
    is_round = sum(text.endswith("0") for text in texts) > len(texts) / 2
    are_alike = len(lengths) == 1 and min(lengths) >= 5 and 3 * len(set(texts)) <= len(texts) and not is_round
    return are_alike or any(len(text) > 1 and text[0] == "0" for text in texts)


def _without_units(cell: object) -> str:
    text = re.sub(r"^(USD|EUR|GBP|CHF|R\$|US\$)|(USD|EUR|GBP|CHF|kr\.?|zł|元)$", "", spelling(cell)[:60])
    return "".join(one for one in text if one not in " %'’" and unicodedata.category(one) != "Sc").replace("−", "-")
