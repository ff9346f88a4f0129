"""Conditions on a report's figures, which a model must meet before it ships."""

import math
import operator
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from ..errors import HanError
from ..model.provenance import USUAL_REPEATS
from .metrics import Metrics

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(r"\s*(.+?)\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)\s*", re.DOTALL)
_SHARE = re.compile(r"(accuracy|precision|recall|f1|coverage|overlap|calibration_error|_interval\.[01])$")
_CHANGE_OF_SHARE = re.compile(r"against\.((precision_|coverage_)?difference|interval\.[01])")
_COUNT = re.compile(r"(^|\.)(wrong_decisions|false_positives|false_negatives|mae|rmse|documents|rows|support)$")
_OF_A_SLICE = re.compile(r".+\.(rows|(other_)?accuracy|accuracy_interval\.[01]|precision|coverage|wrong_decisions)")
# A model with no threshold lacks these figures, so requiring one is a miss and not a misspelling.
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
        if abs(bound) > 1 and _range_of(figure)[1] == 1:
            raise HanError(f"In {text!r}, {figure} is a share from 0 to 1. Write {bound / 100:g} or {number}%.")
        return cls(text, figure, comparison, bound)

    def _refuse_if_idle(self, metrics: Metrics) -> None:
        """Refuse a bound that no model could miss on these rows, as one in points where a share is meant."""
        lowest, highest = _range_of(self.figure)
        if self.figure == "against.difference":
            # A model that gets every row wrong falls behind by the other's accuracy, and by no more.
            lowest = -metrics["against"]["accuracy"]
        # `overlap<=1` is how a user allows training rows, and a model that decides nothing has no precision at all.
        if self._is_met(lowest) and self._is_met(highest) and not self.figure.endswith(("overlap", "precision")):
            cure = f"If you mean points, write {self.bound / 100:g}." if self.bound else "Give a bound that matters."
            raise HanError(f"No model could miss {self.text!r}, since it lies from {lowest:g} to {highest:g}. {cure}")

    def _is_met(self, value: float | None) -> bool:
        # Rounding must not fail 9 of 10 against 0.9.
        return value is not None and _COMPARISONS[self.comparison](round(value, 12), self.bound)

    def check(self, figures: dict[str, float | None], metrics: Metrics) -> Metrics:
        """Return the figure's value, and whether it meets the bound.

        A figure that has no value is a miss, and so is a figure of a slice that has no rows.
        """
        slices = (f"slices.{column}." for column in metrics.get("slices", ()))
        is_of_slice = any(
            self.figure.startswith(start) and _OF_A_SLICE.fullmatch(self.figure[len(start) :]) for start in slices
        )
        if self.figure not in figures and not is_of_slice:
            raise HanError(f"There is no figure {self.figure!r} for `require=`. {_cure(self.figure, figures)}")
        if (value := figures.get(self.figure)) is not None:
            self._refuse_if_idle(metrics)
        return {"requirement": self.text, "figure": self.figure, "value": value, "met": self._is_met(value)}


def _range_of(figure: str) -> tuple[float, float]:
    if _CHANGE_OF_SHARE.fullmatch(figure):
        return -1, 1
    if _SHARE.search(figure):
        return 0, 1
    return 0 if _COUNT.search(figure) else -math.inf, math.inf


def check_requirements(requirements: Sequence[Requirement], metrics: Metrics) -> list[Metrics]:
    """Return the result of each requirement.

    A gate on rows that the model learned from fails, unless it has its own bound on `overlap`.
    """
    if not requirements:
        return []
    if metrics["measured_on_training_rows"] and all(requirement.figure != "overlap" for requirement in requirements):
        requirements = [*requirements, Requirement.parse(f"overlap<={USUAL_REPEATS}")]
    figures = _figures(metrics)
    return [requirement.check(figures, metrics) for requirement in requirements]


def _figures(metrics: Metrics) -> dict[str, float | None]:
    figures: dict[str, float | None] = dict.fromkeys(f"abstention.{name}" for name in _OF_A_THRESHOLD)
    figures.update(_numbers(metrics, ""))
    for label, row in metrics["labels"].items():  # The report has 0 for a share of no rows.
        if not row["support"]:
            figures[f"labels.{label}.recall"] = figures[f"labels.{label}.f1"] = None
        # The sum is how often the label was predicted, rightly or wrongly.
        if row["support"] - row["false_negatives"] + row["false_positives"] == 0:
            figures[f"labels.{label}.precision"] = None
    return figures


def _numbers(node: object, path: str) -> Iterator[tuple[str, float | None]]:
    """Yield each number with its path, such as "accuracy_interval.0" or "slices.country.France.accuracy".

    A slice goes by its value, and any other item of a list by its place from 0. A confusion matrix of more than 100
    labels is left out.
    """
    if node is None or isinstance(node, int | float):
        yield path[1:], node
    elif isinstance(node, dict):
        for name, child in node.items():
            if name != "matrix" or len(child) <= 100:
                yield from _numbers(child, f"{path}.{name}")
    elif isinstance(node, list):
        for place, child in enumerate(node):
            is_slice = path.startswith(".slices.") and isinstance(child, dict)
            yield from _numbers(child, f"{path}.{child['value'] if is_slice else place}")


def _cure(figure: str, figures: dict[str, float | None]) -> str:
    for block, keyword in ("against", "against"), ("slices", "by"), ("faithfulness", "faithfulness"):
        if figure.startswith(f"{block}.") and not any(name.startswith(f"{block}.") for name in figures):
            return f"It needs `{keyword}=`."
    near = get_close_matches(figure, figures, n=5, cutoff=0.5) or [name for name in figures if "." not in name]
    return f"The nearest names are: {', '.join(near)}."
