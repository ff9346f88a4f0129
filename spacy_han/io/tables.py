"""What every format is read into."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from spacy.tokens import Doc

SAMPLE_ROWS = 1000
"""Layouts and columns are recognised from this many rows."""
PART_NAMES = {"train": "train", "dev": "dev", "val": "dev", "valid": "dev", "validation": "dev", "test": "test"}

Place = Hashable
"""A row's number as a spreadsheet or an editor shows it, its index in Python, or a file's path within a folder."""


class GivenTokens(NamedTuple):
    words: list[str]
    spaces: list[bool]
    sentence_starts: list[bool]


class Row(NamedTuple):
    place: Place
    fields: dict[str, Any]
    tokens: GivenTokens | None = None
    part: str | None = None
    """"train", "dev" or "test", where a folder's layout says so."""
    answer: Any = None
    """What to read in place of the label column's cell."""
    skipped: str | None = None
    """Why the row is no example, if a labelling tool says so."""
    group: bytes | None = None
    """The digest of its group, if a DocBin or another model's column of groups gives it one."""
    columns: Mapping[str, Any] | None = None
    weight: float | None = None
    """These two are for a format that keeps them apart from the fields."""
    is_pair: bool = False
    """Whether it was two values with no names, which are taken for a text and its label."""


class Table(NamedTuple):
    columns: list[str]
    rows: Iterator[Row]
    text: str | None = None
    label: str | None = None
    """These two are the columns to read, where the format settles that."""
    class_names: Mapping[str, list[str]] = {}
    """For a column of codes from 0. -1 is no label."""
    arrow_schema: Any = None
    has_header: bool = False
    """Whether a first row of cells was taken for the columns' names."""
    one_row_an_answer: bool = False
    """Whether rows with one text are several answers about it."""
    blank_is_none: bool = False
    """Whether, in a multi-label task, a row with no label says that none applies."""
    rivals: Sequence[str] = ()
    """Other columns than `label` that could hold the labels."""
    level_separator: str | None = None
    """Where the format says that the labels form a tree."""
    scores: str | None = None
    """The column with a model's own scores, which are labels only if there are no others."""
    group_column: str | None = None
    """The column that the groups of a DocBin came from."""
    sheet: str | None = None
    """Of a workbook that has several."""
    backslashes: bool | None = None
    """For `ReadOptions`, so that later passes need not read the whole file to find out."""
    advice: str = ""
    """What else to try if the columns are not found."""
    remarks: Sequence[str] = ()
    """Warnings, as of what the source holds but the table does not."""


def table_of(rows: Iterator[Row]) -> Table:
    """For rows that name their own fields."""
    sample = list(islice(rows, SAMPLE_ROWS))
    return Table(list(dict.fromkeys(name for row in sample for name in row.fields)), chain(sample, rows))


def pair_row(place: Place, text: Any, label: Any) -> Row:
    if isinstance(label, dict) and isinstance(label.get("cats"), dict):  # As in spaCy's own examples.
        label = label["cats"]
    return Row(place, {"text": text, "label": label}, is_pair=True)


def in_part(own: str | None, wanted: str | None) -> bool:
    """Data with no parts of its own serves as any part."""
    return own is None or wanted is None or own == wanted


def given_tokens(doc: Doc) -> GivenTokens | None:
    """A Doc's own tokens are kept only if it has sentence boundaries that depend on them."""
    if len(doc) < 2 or not doc.has_annotation("SENT_START"):
        return None
    return GivenTokens(*map(list, zip(*((t.text, bool(t.whitespace_), bool(t.is_sent_start)) for t in doc))))


def locate(source: Path | str, place: Place) -> str:
    return str(source / place) if isinstance(place, Path) else f"{source}, row {place!r}"


def too_long(text: str, limit: int) -> str:
    return f"the text has {len(text):,} characters, and the limit is {limit:,}. Split it"


def list_places(places: Sequence[Place], most: int = 10) -> str:
    more = f" and {len(places) - most:,} more" if len(places) > most else ""
    return f"{len(places):,} (row{'s' * (len(places) > 1)} {', '.join(map(str, places[:most]))}{more})"
