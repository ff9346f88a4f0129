"""What every file format is read into, and the options that say how."""

import gzip
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..errors import HanError

SAMPLE_ROWS = 1000
"""Layouts and columns are recognised from this many rows."""
NOT_TEXT = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class ReadOptions:
    text_columns: tuple[str, ...] = ()
    label_columns: tuple[str, ...] = ()
    label_separator: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None


class GivenTokens(NamedTuple):
    words: list[str]
    spaces: list[bool]
    sentence_starts: list[bool]


class Row(NamedTuple):
    place: int | str
    """The row's number, as a spreadsheet or an editor shows it, or a file's name within a folder."""
    fields: dict[str, Any]
    tokens: GivenTokens | None = None
    split: str | None = None
    """"train", "dev" or "test", where a folder's layout says so."""


class Table(NamedTuple):
    columns: list[str]
    rows: Iterator[Row]


def locate(path: Path, place: int | str) -> str:
    return f"{path}, row {place}" if isinstance(place, int) else str(path / place)


def too_long(text: str, limit: int) -> str:
    return f"the text has {len(text):,} characters, and the limit is {limit:,}. Split it"


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def suffix(path: Path) -> str:
    return (Path(path.stem) if is_gzipped(path) else path).suffix.lower()


def open_binary(path: Path) -> IO[bytes]:
    return gzip.open(path) if is_gzipped(path) else path.open("rb")  # type: ignore[return-value]


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Lines with plain line ends and no byte-order mark."""
    cure = "Name its encoding with --encoding, such as gb18030, utf-16 or cp1252, or save it as UTF-8."
    opener: Any = gzip.open if is_gzipped(path) else open
    try:
        # Escaping bad bytes, where raising would be usual, lets the error name their line.
        with opener(path, "rt", encoding=encoding, errors="surrogateescape") as file:
            for number, line in enumerate(file, 1):
                if not line.isascii() and NOT_TEXT.search(line) or number == 1 and "\0" in line[:4]:
                    raise HanError(f"{path}, line {number}: this is not {encoding} text. {cure}")
                yield line.removeprefix("\ufeff")
    except LookupError as error:
        raise HanError(f"--encoding {encoding} is not a known encoding. Try gb18030, utf-16 or cp1252.") from error
    except UnicodeError as error:
        raise HanError(f"{path} is not {encoding} text. {cure}") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise HanError(f"{path} is cut short or is not a gzip file. Copy it again.") from error
