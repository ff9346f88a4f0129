"""Tidies labels as people type them, so that each class has one spelling."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache

Labels = dict[str, float]
"""Labels that a row names, and their probabilities. A value of 0 says outright that the label does not apply."""

_WHOLE_NUMBER = re.compile(r"([-+]?\d+)(?:\.0*|,00?)")
_FLAGS = {"1": 1.0, "true": 1.0, "yes": 1.0, "0": 0.0, "false": 0.0, "no": 0.0}
_ROUNDING = 1e-3
"""How far past 0 or 1 a rounded score can be."""


class ErrorCell(str):
    """A workbook's error value, such as #N/A. It is written back as it is, but read as empty."""


def spelling(value: object) -> str:
    """Return a value as text, without stray spaces or a whole number's decimals. A missing value gives empty text."""
    if value is None or isinstance(value, ErrorCell) or isinstance(value, float) and math.isnan(value):
        return ""
    text = " ".join(re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", str(value))).split())
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def has_value(value: object) -> bool:
    return not math.isnan(value) if isinstance(value, float) else bool(spelling(value))


@lru_cache(maxsize=10_000)
def label_key(label: str) -> str:
    """Return a key that is equal for all spellings of one class."""
    key = spelling(unicodedata.normalize("NFKC", label)).casefold().replace("−", "-").replace("’", "'")
    key = re.sub(r"^\[([^,\[\]]+)\]$", r"\1", key)  # [billing] is a list of one label.
    return key.rstrip(".。") or key


def as_flag(value: object) -> float | None:
    return _FLAGS.get(spelling(value).casefold())


def as_probability(value: object) -> float | None:
    if not isinstance(value, int | float):
        if (flag := as_flag(value)) is not None:
            return flag
        try:
            value = float(spelling(value))
        except ValueError:
            return None
    return min(1.0, max(0.0, float(value))) if -_ROUNDING <= value <= 1 + _ROUNDING else None


def is_distribution(labels: Labels) -> bool:
    """Return whether the values add up to 1, allowing for rounding. Those of a row with one true label do."""
    return abs(sum(labels.values()) - 1) <= 0.021


def true_labels(labels: Labels) -> list[str]:
    """Return a row's true labels: the most probable if the values add up to 1, or else those from 0.5 up."""
    if is_distribution(labels):
        return [max(labels, key=labels.__getitem__)]
    return [label for label, value in labels.items() if value >= 0.5]


def merge_labels(labels: Labels, rename: Callable[[str], str]) -> Labels:
    """Rename the labels. Where several get the same name, keep the highest value."""
    return {rename(label): value for label, value in sorted(labels.items(), key=lambda pair: pair[1])}


def common_spellings(counts: Counter[str], key: Callable[[str], Hashable] = label_key) -> dict[str, str]:
    """Map each spelling to the most frequent spelling of its class."""
    classes = defaultdict(list)
    for label, _ in counts.most_common():
        classes[key(label)].append(label)
    return {label: spellings[0] for spellings in classes.values() for label in spellings}


def likely_typos(counts: Counter[str]) -> dict[str, str]:
    """Map each rare label to a common one from which it differs only by a letter or a plural's ending."""
    commonest: dict[str, str] = {}
    typos = {}
    for label, count in counts.most_common():
        # Labels come commonest first, so each form stays with the commonest label that has it.
        near = [commonest.setdefault(form, label) for form in sorted(_near_forms(label))]
        if usual := [other for other in near if counts[other] >= 3 * count]:
            typos[label] = max(usual, key=counts.__getitem__)
    return typos


def _near_forms(label: str) -> set[str]:
    """Return forms of a label, of which it shares one with any label that is a typo or a plural away.

    A typo is a letter that was dropped, added, changed or swapped. A short word's letters must all match.
    """
    # "biling" is a form of "billing", "query" of "queries", and "signup" of both "sign up" and "sign-up".
    key = label_key(label)[:100]
    letters = (place for word in re.finditer(r"[^\W\d_\u3040-\ud7ff]{5,}", key) for place in range(*word.span()))
    singulars = {key.removesuffix("s"), re.sub("(?<=[hsxz])es$", "", key), re.sub("ies$", "y", key)}
    forms = {key, *singulars, *(key[:place] + key[place + 1 :] for place in letters)}
    return {re.sub(r"(?<=[^\W\d])[ _-](?=[^\W\d])", "", form) for form in forms}


def as_numbers(labels: Iterable[str]) -> list[float] | None:
    labels = list(labels)
    return list(map(float, labels)) if all(re.fullmatch(r"[-+]?\d{1,30}(\.\d+)?", label) for label in labels) else None


def sort_labels(labels: Iterable[str]) -> list[str]:
    labels = sorted(set(labels))
    return sorted(labels, key=float) if as_numbers(labels) else labels


def list_labels(labels: Sequence[str], most: int = 10) -> str:
    return ", ".join(labels[:most]) + f" and {len(labels) - most:,} more" * (len(labels) > most)
