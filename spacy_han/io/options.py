"""What the user, or the task, says about how to read data."""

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
    """Any others that the user has named, such as that of the dates."""
    multi_label: bool = False
    """Whether the task is known to be multi-label."""
    level_separator: str | None = None
    """Of labels that are known to form a tree."""
    backslashes: bool | None = None
    """Whether a CSV has a backslash before a quote within a text, once a first pass has settled that."""
    may_be_empty: bool = False
    """Whether a header with no rows is data."""
    other_encoding: str | None = None
    """That of related data. It applies only to a file that is not UTF-8, which it would garble without an error."""
