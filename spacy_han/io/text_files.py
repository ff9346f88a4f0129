"""Readers of files that can be gzipped or alone in a zip, with limits on what they expand to."""

import gzip
import io
import re
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from ..errors import HanError
from .options import ReadOptions

NOT_TEXT = re.compile("[\ud800-\udfff]")
MAX_LINE = 32_000_000
"""The most characters that a line or a cell may have."""
# Text packs to about a tenth of its size. A file past both of these limits is built to exhaust memory.
_MAX_EXPANSION = 200
_ALWAYS_FINE = 128 << 20
_HIDDEN = re.compile(r"(^|/)(\.|__MACOSX|Thumbs\.db$|desktop\.ini$)")
_NOTES = re.compile(r"(^|/)(readme|licen[cs]e)(\.txt)?$|\.(md|rst|pdf|docx?|html?|png|jpe?g)$")
_SIGNATURES = {
    b"PK\x03\x04": "a workbook or a zip. End its name in .xlsx or .zip",
    b"\xd0\xcf\x11\xe0": "an old Excel workbook. End its name in .xls",
    b"\x1f\x8b": "gzipped. Add .gz to its name",
    b"PAR1": "a Parquet file. End its name in .parquet",
}
_HALF = "holds half of a character, as when an emoji is cut in two. Remove it."


def is_hidden(name: str) -> bool:
    return bool(_HIDDEN.search(name))


def is_spark_part(path: Path) -> bool:
    return bool(re.match(r"part-\d{5}", path.name))


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def suffix(path: Path) -> str:
    """Return a file's suffix in lower case, or that of the file inside if it is packed."""
    if path.suffix.lower() == ".zip" and path.is_file():
        with _damage_named(path), zipfile.ZipFile(path) as archive:
            return Path(_only_member(path, archive)).suffix.lower()
    return (Path(path.stem) if is_gzipped(path) else path).suffix.lower()


def _only_member(path: Path, archive: zipfile.ZipFile) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/") and not is_hidden(name)]
    names = [name for name in names if not _NOTES.search(name.lower())] or names
    if len(names) != 1:
        raise HanError(f"{path} holds {len(names)} files, such as {names[:3]}. Unpack it, and give the one to read.")
    return names[0]


@contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    """Turn an error from a damaged gzip or zip into one that names the file."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, NotImplementedError) as error:
        raise HanError(f"{path} is cut short, or is not packed as its name says. Copy it again.") from error


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    with _damage_named(path), path.open("rb") as file:
        if path.suffix.lower() == ".zip":
            archive = zipfile.ZipFile(file)
            if archive.getinfo(name := _only_member(path, archive)).flag_bits & 1:
                raise HanError(f"{path} needs a password. Unpack it first.")
            yield archive.open(name)
        else:
            yield gzip.GzipFile(fileobj=file) if is_gzipped(path) else file  # type: ignore[misc]


def check_expansion(path: Path, expanded: int, packed: int) -> None:
    if expanded > max(_ALWAYS_FINE, _MAX_EXPANSION * packed):
        raise HanError(
            f"{path} unpacks to over {_MAX_EXPANSION} times its size. If it is really data, unpack it first."
        )


def check_packed(path: Path) -> None:
    """Raise an error if a gzip or zip expands too far. This takes one quick pass, before any row is read."""
    if path.is_file() and path.suffix.lower() in (".gz", ".zip"):
        with open_binary(path) as file:
            # Only a gzip has this, and its position says how many packed bytes have been read so far.
            raw = getattr(file, "fileobj", None)
            expanded = 0
            for chunk in iter(partial(file.read, 1 << 22), b""):
                expanded += len(chunk)
                check_expansion(path, expanded, raw.tell() if raw else path.stat().st_size)


def encoding_of(path: Path, options: ReadOptions) -> str:
    """Return the encoding that the user named, or else UTF-8, or that of related data if the file is not UTF-8."""
    if options.encoding or not options.other_encoding:
        return options.encoding or "utf-8"
    try:
        deque(read_lines(path, "utf-8", longest=None), maxlen=0)
    except HanError:
        return options.other_encoding
    return "utf-8"


def read_lines(
    path: Path, encoding: str, *, newline: str | None = None, longest: int | None = MAX_LINE
) -> Iterator[str]:
    """Yield a text file's lines, without a byte-order mark. `newline` is as for `open`."""
    cure = "Name its encoding with `encoding=`, such as gb18030, utf-16 or cp1252, or save it as UTF-8."
    try:
        with open_binary(path) as raw:
            start = raw.read(4)
            raw.seek(0)
            for signature, kind in _SIGNATURES.items():
                # "PAR1" is the one signature that a text could start with. In a text such as "PAR123", a letter or a
                # digit follows it.
                if start.startswith(signature) and not (start.isalnum() and raw.read(5)[4:].isalnum()):
                    raise HanError(f"{path} is not text, but {kind}.")
            raw.seek(0)
            # Escaping bad bytes, where raising would be usual, lets the error name their line.
            file = io.TextIOWrapper(raw, encoding, "surrogateescape", newline)
            for number, line in enumerate(iter(partial(file.readline, longest + 1 if longest else -1), ""), 1):
                if longest and len(line) > longest:
                    raise HanError(f"{path}, line {number} has over {longest:,} characters, the limit. Split it.")
                # A bad byte is now a lone surrogate. A NUL among the first characters is a sign of UTF-16 or UTF-32.
                if not line.isascii() and NOT_TEXT.search(line) or number == 1 and "\0" in line[:4]:
                    # These three escaped bytes are half of a surrogate pair, written as if it were UTF-8.
                    if re.search("\udced[\udca0-\udcbf][\udc80-\udcbf]", line):
                        raise HanError(f"{path}, line {number} {_HALF}")
                    raise HanError(f"{path}, line {number}: this is not {encoding} text. {cure}")
                yield line.removeprefix("\ufeff") if number == 1 or newline is None else line
    except LookupError as error:
        raise HanError(f"`encoding={encoding!r}` is not a known encoding. Try gb18030, utf-16 or cp1252.") from error
    except UnicodeError as error:
        is_half = getattr(error, "reason", "") in ("illegal UTF-16 surrogate", "illegal encoding")
        raise HanError(f"{path} {_HALF}" if is_half else f"{path} is not {encoding} text. {cure}") from error
