"""The `Table` and its `Row`s, into which every format is read."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from spacy.tokens import Doc

SAMPLE_ROWS = 1000
"""The number of rows from which layouts and columns are recognised."""
PART_NAMES = {"train": "train", "dev": "dev", "val": "dev", "valid": "dev", "validation": "dev", "test": "test"}

Place = Hashable
"""A row's number as a spreadsheet or an editor shows it, its index in Python, or a file's path within a folder."""


class GivenTokens(NamedTuple):
    """The tokens and sentence boundaries that came with a text."""

    words: list[str]
    spaces: list[bool]
    sentence_starts: list[bool]


class Row(NamedTuple):
    place: Place
    fields: dict[str, Any]
    tokens: GivenTokens | None = None
    part: str | None = None
    """The row's part, "train", "dev" or "test", where the data's layout gives one."""
    answer: Any = None
    """The value to read in place of the label column's cell."""
    skipped: str | None = None
    """The reason to leave the row out, if a labelling tool gives one."""
    group: bytes | None = None
    """The digest of the row's group, if a DocBin or another model's group column gives it one."""
    columns: Mapping[str, Any] | None = None
    """The feature columns, in a format that keeps them apart from the fields."""
    weight: float | None = None
    """The row's weight, in a format that keeps it apart from the fields."""
    is_pair: bool = False
    """True if the row was two values with no names, which are taken for a text and its label."""


class Table(NamedTuple):
    columns: list[str]
    rows: Iterator[Row]
    text: str | None = None
    """The text column, where the format settles that."""
    label: str | None = None
    """The label column, where the format settles that."""
    class_names: Mapping[str, list[str]] = {}
    """The class names of each column that holds codes from 0. The code -1 means no label."""
    arrow_schema: Any = None
    has_header: bool = False
    """True if a first row of cells was taken for the columns' names."""
    one_row_an_answer: bool = False
    """True if rows with the same text are several answers about that text."""
    blank_is_none: bool = False
    """True if, in a multi-label task, a row with no label says that none applies."""
    rivals: Sequence[str] = ()
    """The columns other than `label` that could hold the labels."""
    level_separator: str | None = None
    """The separator between levels, where the format says that the labels form a tree."""
    scores: str | None = None
    """The column with a model's own scores, which are labels only if there are no others."""
    group_column: str | None = None
    """The column that the groups of a DocBin came from."""
    sheet: str | None = None
    """The name of the sheet that was read, if the workbook has several."""
    backslashes: bool | None = None
    """The value for `ReadOptions.backslashes`, so that later passes need not read the whole file to find it."""
    advice: str = ""
    """A sentence on what else to try if the columns are not found."""
    remarks: Sequence[str] = ()
    """Warnings for the user, such as of what the source holds but the table does not."""


def table_of(rows: Iterator[Row]) -> Table:
    """Return a table of rows that name their own fields. Its columns are the fields of the first rows."""
    sample = list(islice(rows, SAMPLE_ROWS))
    return Table(list(dict.fromkeys(name for row in sample for name in row.fields)), chain(sample, rows))


def pair_row(place: Place, text: Any, label: Any) -> Row:
    if isinstance(label, dict) and isinstance(label.get("cats"), dict):  # As in spaCy's own examples.
        label = label["cats"]
    return Row(place, {"text": text, "label": label}, is_pair=True)


def in_part(part: str | None, wanted: str | None) -> bool:
    """Return whether a row or file belongs to the `wanted` part. Data with no parts of its own serves as any part."""
    return part is None or wanted is None or part == wanted


def given_tokens(doc: Doc) -> GivenTokens | None:
    """Return a Doc's tokens if it has sentence boundaries, which depend on them, or else None."""
    if len(doc) < 2 or not doc.has_annotation("SENT_START"):
        return None
    return GivenTokens(
        *map(list, zip(*((token.text, bool(token.whitespace_), bool(token.is_sent_start)) for token in doc)))
    )


def locate(source: Path | str, place: Place) -> str:
    """Return where a row is, for a message: its source and row, or its file within a folder."""
    return str(source / place) if isinstance(place, Path) else f"{source}, row {place!r}"


def too_long(text: str, limit: int) -> str:
    return f"the text has {len(text):,} characters, and the limit is {limit:,}. Split it"


def list_places(places: Sequence[Place], most: int = 10) -> str:
    more = f" and {len(places) - most:,} more" if len(places) > most else ""
    return f"{len(places):,} (row{'s' * (len(places) > 1)} {', '.join(map(str, places[:most]))}{more})"
