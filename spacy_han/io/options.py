"""The options for reading data, which come from the user or from the task."""

from dataclasses import dataclass, field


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
    quote: str | None = None
    feature_column: tuple[str, ...] = ()
    weight_column: str | None = None
    other_columns: tuple[str, ...] = ()
    """Any other columns that the user has named, such as the date column."""
    multi_label: bool = False
    """True if the task is known to be multi-label."""
    level_separator: str | None = None
    """The separator between the levels of labels that are known to form a tree."""
    backslashes: bool | None = None
    """True if a CSV has a backslash before a quote within a text. None until a first pass has settled that."""
    may_be_empty: bool = False
    """True if a table with a header and no rows is accepted."""
    other_encoding: str | None = None
    """The encoding of related data. It is not applied to a UTF-8 file, which it would garble without an error."""
