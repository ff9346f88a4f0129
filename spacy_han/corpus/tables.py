"""What every file format is read into."""

import gzip
import re
import zlib
from collections import deque
from collections.abc import Hashable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from spacy.tokens import Doc

from ..errors import HanError
from .options import ReadOptions

SAMPLE_ROWS = 1000
"""Layouts and columns are recognised from this many rows."""
NOT_TEXT = re.compile("[\ud800-\udfff]")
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


class Table(NamedTuple):
    columns: list[str]
    rows: Iterator[Row]


def table_of(rows: Iterator[Row]) -> Table:
    """For rows that name their own fields."""
    sample = list(islice(rows, SAMPLE_ROWS))
    return Table(list(dict.fromkeys(name for row in sample for name in row.fields)), chain(sample, rows))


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


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def suffix(path: Path) -> str:
    return (Path(path.stem) if is_gzipped(path) else path).suffix.lower()


def open_binary(path: Path) -> IO[bytes]:
    return gzip.open(path) if is_gzipped(path) else path.open("rb")  # type: ignore[return-value]


def encoding_of(path: Path, options: ReadOptions) -> str:
    """A model's own encoding applies only to a file that is not UTF-8, which it would garble without an error."""
    remembered = options.remembered and options.remembered.encoding
    if options.encoding or not remembered:
        return options.encoding or "utf-8"
    try:
        deque(read_lines(path, "utf-8"), maxlen=0)
    except HanError:
        return remembered
    return "utf-8"


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Lines with plain line ends and no byte-order mark."""
    cure = "Name its encoding with `encoding=`, such as gb18030, utf-16 or cp1252, or save it as UTF-8."
    opener: Any = gzip.open if is_gzipped(path) else open
    try:
        # Escaping bad bytes, where raising would be usual, lets the error name their line.
        with opener(path, "rt", encoding=encoding, errors="surrogateescape") as file:
            for number, line in enumerate(file, 1):
                if not line.isascii() and NOT_TEXT.search(line) or number == 1 and "\0" in line[:4]:
                    raise HanError(f"{path}, line {number}: this is not {encoding} text. {cure}")
                yield line.removeprefix("\ufeff")
    except LookupError as error:
        raise HanError(f"`encoding={encoding!r}` is not a known encoding. Try gb18030, utf-16 or cp1252.") from error
    except UnicodeError as error:
        raise HanError(f"{path} is not {encoding} text. {cure}") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise HanError(f"{path} is cut short or is not a gzip file. Copy it again.") from error
