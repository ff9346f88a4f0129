"""Labels as people type them, made into one spelling a class."""

import ast
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

Labels = dict[str, float]
"""Labels that a row names, and their probabilities. A value of 0 says outright that the label does not apply."""

_WHOLE_NUMBER = re.compile(r"([-+]?\d+)(?:\.0+|,00?)")
_FLAGS = {"1": 1.0, "true": 1.0, "yes": 1.0, "0": 0.0, "false": 0.0, "no": 0.0}


def spelling(value: Any) -> str:
    """Without stray spaces or a whole number's decimals. Empty for a missing value."""
    if value is None or isinstance(value, float) and math.isnan(value):
        return ""
    text = " ".join(re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", str(value))).split())
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


@lru_cache(maxsize=10_000)
def label_key(label: str) -> str:
    """Equal for spellings of one class."""
    key = spelling(unicodedata.normalize("NFKC", label)).casefold().replace("−", "-").replace("’", "'")
    return key.rstrip(".。") or key


def as_flag(value: Any) -> float | None:
    return _FLAGS.get(spelling(value).casefold())


def as_probability(value: Any) -> float | None:
    if not isinstance(value, int | float):
        if (flag := as_flag(value)) is not None:
            return flag
        try:
            value = float(spelling(value))
        except ValueError:
            return None
    return float(value) if 0 <= value <= 1 else None


def is_distribution(labels: Labels) -> bool:
    """Whether the values add up to 1, allowing for rounding. Those of a row with one true label do."""
    return abs(sum(labels.values()) - 1) <= 0.021


def true_labels(labels: Labels) -> list[str]:
    """Soft labels count as the most probable one if they add up to 1, or else as those from 0.5 up."""
    if is_distribution(labels):
        return [max(labels, key=labels.__getitem__)]
    return [label for label, value in labels.items() if value >= 0.5]


def merge_labels(labels: Labels, rename: Callable[[str], str]) -> Labels:
    """Of labels that get the same new name, the highest value stands."""
    return {rename(label): value for label, value in sorted(labels.items(), key=lambda pair: pair[1])}


def parse_labels(cell: Any, separator: str | None) -> tuple[Labels, bool] | None:
    """A cell's labels, and whether all the others are false rather than unknown. None if it is unlabelled."""
    if isinstance(cell, str) and re.fullmatch(r"""\s*(\[\s*(['"\d].*)?\]|\{\s*['"].*\})\s*""", cell):
        try:  # A list or a dict that pandas wrote into a cell. NumPy leaves out the commas.
            cell = ast.literal_eval(re.sub(r"""(?<=[^,:\s]['"]) +(?=['"])""", ", ", cell.strip()))
        except (ValueError, SyntaxError):
            raise ValueError(f"cannot read the list of labels {cell[:60]!r}. Write it as ['a', 'b']") from None
    if isinstance(cell, dict):
        values = {spelling(name): as_probability(value) for name, value in cell.items() if spelling(value)}
        for name, value in values.items():
            if value is None:
                raise ValueError(f"the label {name!r} needs a number from 0 to 1. Give one, or leave it empty")
        return (values, False) if values else None  # type: ignore[return-value]
    if separator and not isinstance(cell, list | tuple | set):
        cell = (cell if isinstance(cell, str) else spelling(cell)).split(separator)
    if isinstance(cell, list | tuple | set):
        if any(isinstance(item, list | tuple | dict) for item in cell):
            raise ValueError("a list of labels holds another list or object. Give plain names")
        if len(cell) > 2 and set(map(spelling, cell)) <= {"0", "1"}:
            raise ValueError("the labels are a vector of 0 and 1, which names none. List the true labels' names")
        return dict.fromkeys(filter(None, map(spelling, cell)), 1.0), True
    return ({spelling(cell): 1.0}, True) if spelling(cell) else None


def common_spellings(counts: Counter[str]) -> dict[str, str]:
    """Each spelling's class, which goes by its most frequent spelling."""
    classes = defaultdict(list)
    for label, _ in counts.most_common():
        classes[label_key(label)].append(label)
    return {label: spellings[0] for spellings in classes.values() for label in spellings}


def as_numbers(labels: Iterable[str]) -> list[float] | None:
    labels = list(labels)
    return list(map(float, labels)) if all(re.fullmatch(r"[-+]?\d+(\.\d+)?", label) for label in labels) else None


def sort_labels(labels: Iterable[str]) -> list[str]:
    labels = sorted(set(labels))
    return sorted(labels, key=float) if as_numbers(labels) else labels
