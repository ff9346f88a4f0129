"""Readers of word vectors, as word2vec, GloVe and fastText write them."""

import io
import re
import shutil
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from .._util.files import naming_failure
from ..errors import HanError, require_gensim, warn
from .text_files import MAX_LINE, check_packed, open_binary

_FASTTEXT_SIGNATURE = (793712314).to_bytes(4, "little")


def read_binary_vectors(path: Path) -> tuple[list[str], np.ndarray]:
    """Return the words and vectors of a binary word2vec file, or of a fastText model.

    word2vec writes a line with the count and the width; then each word, a space, and its 32-bit floats.
    """
    check_packed(path)
    with open_binary(path) as file:
        if file.read(4) == _FASTTEXT_SIGNATURE:
            return _read_fasttext(path)
        file.seek(0)
        header = re.fullmatch(rb"(\d+) (\d{1,6})\s+", file.readline(40))
        data = file.read()
    count, width = map(int, header.groups()) if header else (0, 0)
    rows: dict[str, np.ndarray] = {}
    end = words_read = 0
    # `end` is where the last vector ended. The next word needs a space, and a whole vector after that.
    while 0 <= (space := data.find(b" ", end)) < len(data) - 4 * width and words_read < count:
        word = data[end:space].lstrip(b"\n").decode("utf-8", "replace")
        rows.setdefault(word, np.frombuffer(data, "<f4", width, space + 1))
        end = space + 1 + 4 * width
        words_read = words_read + 1
    if not rows or words_read < count or data[end:].strip():
        raise HanError(f"{path} is not a whole word2vec binary file. Fetch it again.")
    return list(rows), np.stack(list(rows.values()))


def _read_fasttext(path: Path) -> tuple[list[str], np.ndarray]:
    """Return a fastText model's words and vectors. Each word's vector includes those of its subwords."""
    require_gensim(f"Reading fastText's {path.name}")
    from gensim.models.fasttext import load_facebook_vectors

    try:
        with _unpacked(path) as plain:
            keyed = load_facebook_vectors(str(plain.resolve()))
    except HanError:
        raise
    except (AssertionError, ValueError, EOFError, NotImplementedError, struct.error) as error:
        raise HanError(f"{path} is cut short, or is no model of word vectors. Use its .vec file. ({error})") from error
    return keyed.index_to_key, keyed.vectors


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """Yield the path of a temporary unpacked copy of a packed file, or else `path` itself.

    Given a .gz, gensim takes the packed bytes for the vectors, with no error.
    """
    if path.suffix.lower() not in (".gz", ".zip"):
        yield path
        return
    with TemporaryDirectory() as folder:
        plain = Path(folder, "vectors.bin")
        with naming_failure(plain), open_binary(path) as packed, plain.open("wb") as file:
            shutil.copyfileobj(packed, file)
        yield plain


def read_text_vectors(path: Path) -> tuple[list[str], np.ndarray]:
    """Return the words and vectors of a file in word2vec's text format or in GloVe's, whose words can hold spaces."""
    rows: dict[str, np.ndarray] = {}
    # word2vec starts with a line such as "50000 300", which promises the count and the width. GloVe has none.
    width, count, promised, line = 0, 0, None, ""
    for number, line in enumerate(_lines(path), 1):
        parts = line.rstrip().replace("\t", " ").split(" ")
        if number == 1 and len(parts) == 2 and all(map(str.isdecimal, parts)):
            promised, width = map(int, parts)
            continue
        if parts == [""]:
            continue
        if count == 0 and promised is not None and len(parts) > width + 1 and _is_number(parts[-width - 1]):
            raise HanError(f"{path}, line {number} has more than the {width} numbers that line 1 states. Mend line 1.")
        count += 1
        width = width or len(parts) - 1
        try:
            vector = np.array(parts[-width:], dtype=np.float32)
        except ValueError:
            vector = np.array([np.nan])
        if not 0 < width < len(parts) or not np.isfinite(vector).all():
            raise HanError(
                f"{path}, line {number}: expected a word and {width or 'some'} finite numbers. "
                "If the file is cut short, fetch it again; or mend the line. A binary word2vec file must end in .bin."
            )
        rows.setdefault(" ".join(parts[:-width]), vector)
    if not rows:
        raise HanError(f"{path} holds no vectors. Check that it is the right file.")
    if promised not in (None, count):
        raise HanError(
            f"{path} has {count:,} vectors, but line 1 states {promised:,}. "
            "If the file is cut short, fetch it again; or mend that line."
        )
    if not line.endswith("\n") and line.strip():
        warn(f"{path} does not end with a line break, so it may be cut short within line {number:,}. Check its size.")
    return list(rows), np.stack(list(rows.values()))


def _lines(path: Path) -> Iterator[str]:
    """Yield a file's lines with bad bytes replaced, since word2vec can cut a long word within a character."""
    with open_binary(path) as file:
        yield from iter(partial(io.TextIOWrapper(file, "utf-8-sig", "replace").readline, MAX_LINE), "")


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d*\.?\d+([eE][-+]?\d+)?", text))
