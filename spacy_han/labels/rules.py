"""The user's rules for the labels: the metric to decide by, a tree's levels, and the label that is out of scope."""

from collections.abc import Collection
from typing import NamedTuple

from ..errors import HanError
from .spelling import as_numbers, label_key, list_labels, spelling

METRICS = ("accuracy", "micro_f1", "macro_f1", "mae")


class Rules(NamedTuple):
    metric: str | None = None
    """The metric that decisions aim for. None means accuracy, or micro F1 where several labels can be true."""
    level_separator: str | None = None
    out_of_scope: str | None = None

    def with_defaults(self, earlier: "Rules") -> "Rules":
        """Return these rules, with any that is not given taken from `earlier`."""
        return Rules(*(given or default for given, default in zip(self, earlier)))

    def path(self, label: str) -> tuple[str, ...]:
        """Return the keys of the levels from the tree's top to the label. Spellings of one label share a path."""
        parts = label.split(self.level_separator) if self.level_separator else [label]
        return tuple(filter(None, map(label_key, parts))) or (label,)

    def is_out_of_scope(self, label: str) -> bool:
        return self.out_of_scope is not None and self.path(label) == self.path(self.out_of_scope)

    def classes(self, labels: Collection[str]) -> list[str]:
        """Return the labels that get a score: not a tree's parents, nor the label of rows that are out of scope."""
        parents = {path[:depth] for path in map(self.path, labels) for depth in range(1, len(path))}
        return [label for label in labels if self.path(label) not in parents and not self.is_out_of_scope(label)]

    def check(self, labels: Collection[str], exclusive: bool) -> None:
        """Raise unless these rules make sense for a model with these labels."""
        if self.level_separator and not any(self.level_separator in label for label in labels):
            raise HanError(
                f"No label holds `level_separator={self.level_separator!r}`. Give what stands between a label's "
                f"levels, or leave it out. The labels: {list_labels(sorted(labels))}"
            )
        if not exclusive and (self.metric == "mae" or self.level_separator):
            asked = "`metric='mae'`" if self.metric == "mae" else "`level_separator=`"
            raise HanError(f"{asked} needs exactly one label for each text, but these can have several. Leave it out.")
        if self.metric == "mae" and (words := [label for label in labels if not as_numbers([label])]):
            raise HanError(
                f"`metric='mae'` needs labels that are numbers, and {words[0]!r} is none. "
                "Write each label as its rating, such as 1 to 5, or choose another metric."
            )


NO_RULES = Rules()


def make_rules(metric: str | None, level_separator: str | None, out_of_scope: object) -> Rules:
    if metric not in (None, *METRICS):
        raise HanError(f"There is no `metric={metric!r}`. Use one of: {', '.join(METRICS)}.")
    if level_separator == "":
        raise HanError("`level_separator=` is empty. Give what stands between a label's levels, such as '>'.")
    return Rules(metric, level_separator, None if out_of_scope is None else spelling(out_of_scope))
