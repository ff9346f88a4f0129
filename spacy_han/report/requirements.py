"""Conditions on a report's figures, which a model must meet before it ships."""

import operator
import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

from ..errors import HanError
from .metrics import Metrics

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(r"\s*(.+?)\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)\s*", re.DOTALL)
_SHARES = "accuracy", "precision", "recall", "f1", "coverage", "overlap", "calibration_error", "against.difference"
# A model with no threshold has none of these, and they are no misspelling.
_OF_A_THRESHOLD = "threshold", "coverage", "precision", "precision_interval.0", "precision_interval.1"


class Requirement(NamedTuple):
    text: str
    figure: str
    comparison: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        if not (match := _FORM.fullmatch(text)):
            raise HanError(
                f"`require=` cannot read {text!r}. Write a figure, >= or <=, and a number, as in 'accuracy>=0.9'. "
                "A shell needs the quotes."
            )
        figure, comparison, number, percent = match.groups()
        bound = float(f"{float(number) / 100:.12g}") if percent else float(number)
        if figure.endswith(_SHARES) and abs(bound) > 1:
            raise HanError(f"In {text!r}, {figure} is a share from 0 to 1. Write {bound / 100:g} or {number}%.")
        return cls(text, figure, comparison, bound)

    def check(self, metrics: Metrics) -> Metrics:
        """A figure that has no value is a miss."""
        figures = _figures(metrics)
        if self.figure not in figures:
            raise HanError(f"There is no figure {self.figure!r} for `require=`. {_cure(self.figure, figures)}")
        value = figures[self.figure]
        # Rounding must not fail 9 of 10 against 0.9.
        met = value is not None and _COMPARISONS[self.comparison](round(value, 12), self.bound)
        return {"requirement": self.text, "figure": self.figure, "value": value, "met": met}


def _figures(metrics: Metrics) -> dict[str, float | None]:
    figures: dict[str, float | None] = dict.fromkeys(f"abstention.{name}" for name in _OF_A_THRESHOLD)
    figures.update(_numbers(metrics, ""))
    for label, row in metrics["labels"].items():  # The report has 0 for a share of no rows.
        if not row["support"]:
            figures[f"labels.{label}.recall"] = figures[f"labels.{label}.f1"] = None
        if row["support"] - row["false_negatives"] + row["false_positives"] == 0:
            figures[f"labels.{label}.precision"] = None
    return figures


def _numbers(node: object, path: str) -> Iterator[tuple[str, float | None]]:
    """An item of a list goes by its place from 0, and a slice by its value too."""
    if node is None or isinstance(node, int | float):
        yield path[1:], node
    elif isinstance(node, dict):
        for name, child in node.items():
            if name != "matrix" or len(child) <= 100:
                yield from _numbers(child, f"{path}.{name}")
    elif isinstance(node, list):
        for place, child in enumerate(node):
            if not (path.startswith(".slices.") and any(str(place) == _value(one) for one in node)):
                yield from _numbers(child, f"{path}.{place}")
            if _value(child) is not None:
                yield from _numbers(child, f"{path}.{_value(child)}")


def _value(node: object) -> object:
    return node.get("value") if isinstance(node, dict) else None


def _cure(figure: str, figures: dict[str, float | None]) -> str:
    for block, keyword in ("against", "against"), ("slices", "by"), ("faithfulness", "faithfulness"):
        if figure.startswith(f"{block}.") and not any(name.startswith(f"{block}.") for name in figures):
            return f"It needs `{keyword}=`."
    near = get_close_matches(figure, figures, n=5, cutoff=0.5) or [name for name in figures if "." not in name]
    return f"The nearest names are: {', '.join(near)}."
