"""A column of numbers, as people save them."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from ..labels.spelling import spelling
from .schema import words_of_name

_CODE_WORDS = {"id", "ids", "no", "nr", "code", "zip", "zipcode", "postcode", "plz", "sku", "phone", "key"}
_MISSING = {"", "-", "na", "n/a", "nan", "null", "none", "?"}
_WITH_POINT = re.compile(r"[-+]?(\d{1,3}(,\d{3})+|\d*)(\.\d+)?([eE][-+]?\d\d?)?")
_WITH_COMMA = re.compile(r"[-+]?(\d{1,3}(\.\d{3})+|\d*)(,\d+)?")


def is_named_like_codes(name: str) -> bool:
    return bool(_CODE_WORDS.intersection(words_of_name(name)) or re.search("编号|邮编", name))


def read_numbers(name: str, cells: Sequence[object]) -> np.ndarray | None:
    """[cells] NaN where one is missing. None unless they are amounts: an id or a postcode is no amount."""
    texts = [spelling(cell) for cell in cells]
    bare = {text: _without_units(text) for text in set(texts) if text.casefold() not in _MISSING}
    if not bare or is_named_like_codes(name):
        return None
    if any(re.fullmatch(r"0\d+", text) or not re.search(r"\d", text) for text in bare.values()):
        return None
    if all(map(_WITH_POINT.fullmatch, bare.values())):
        values = {text: float(own.replace(",", "")) for text, own in bare.items()}
    elif all(map(_WITH_COMMA.fullmatch, bare.values())):
        values = {text: float(own.replace(".", "").replace(",", ".")) for text, own in bare.items()}
    else:
        return None
    return np.array([values.get(text, math.nan) for text in texts])


def _without_units(text: str) -> str:
    kept = (one for one in text[:60] if one not in " %'’" and unicodedata.category(one) != "Sc")
    return "".join(kept).replace("−", "-")
