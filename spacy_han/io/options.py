"""The options that say how to read data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from inspect import Parameter, signature
from typing import Any


@dataclass(frozen=True)
class ReadOptions:
    text_column: tuple[str, ...] = ()
    label_column: tuple[str, ...] = ()
    label_separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    no_header: bool = False
    label_names: dict[str, str] = field(default_factory=dict)
    separator: str | None = None
    multi_label: bool = False
    """Whether the task is known to be multi-label."""
    level_separator: str | None = None
    """Of labels that are known to form a tree."""
    may_be_empty: bool = False
    """Whether a header with no rows is data."""
    class_codes: bool = False
    """Whether to keep the codes of a file that has its own class names, as release 0.1 did."""
    remembered: "ReadOptions | None" = None
    """Those that a model was trained with. Each applies where none is given and the data fits it."""

    @classmethod
    def of(
        cls,
        *,
        text_column: str | int | Sequence[str | int] | None = None,
        label_column: str | int | Sequence[str | int] | None = None,
        label_separator: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        no_header: bool = False,
        label_names: Any = None,
        separator: str | None = None,
    ) -> "ReadOptions":
        """From the keywords of the public functions, once `read_options` has read any file of names."""
        columns, separator = (_names(text_column), _names(label_column)), "\t" if separator == r"\t" else separator
        return cls(*columns, label_separator, encoding, sheet, no_header, label_names or {}, separator)

    def keywords(self) -> dict[str, Any]:
        """The options that were given or are remembered, as `of` takes them."""
        given = {name: getattr(self, name) for name in signature(self.of).parameters}
        given = {name: list(value) if isinstance(value, tuple) else value for name, value in given.items() if value}
        return (self.remembered.keywords() if self.remembered else {}) | given

    def remembering(self, keywords: dict[str, Any]) -> "ReadOptions":
        known = signature(self.of).parameters  # A later release may store more.
        remembered = self.of(**{name: value for name, value in keywords.items() if name in known})
        return replace(self, label_separator=self.label_separator or remembered.label_separator, remembered=remembered)


def _names(columns: Any) -> tuple[str, ...]:
    return () if columns is None else tuple(map(str, [columns] if isinstance(columns, str | int) else columns))


def reading_parameters(*, labels: bool) -> list[Parameter]:
    return [one for one in signature(ReadOptions.of).parameters.values() if labels or "label" not in one.name]
