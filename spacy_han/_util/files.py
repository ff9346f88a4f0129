"""Writing files and folders so that they appear whole or not at all."""

import ctypes
import errno
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from ..errors import HanError


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def scratch(target: Path, purpose: str) -> Iterator[Path]:
    """A hidden path beside `target`, cleared after use. Its name is fixed, so what a kill leaves is cleared too."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    path = target.with_name(f".{target.name}.{purpose}")
    remove(path)
    try:
        yield path
    finally:
        remove(path)


@contextmanager
def locked(target: Path, refusal: str) -> Iterator[None]:
    """Keeps other processes from writing `target` at the same time. The system frees the lock if we are killed."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.with_name(f".{target.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise HanError(refusal) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows deletes no open file.
            os.unlink(lock.lock_file)
        lock.release()


@contextmanager
def naming_failure(target: Path) -> Iterator[None]:
    """A write that fails, as on a full disk, names no file by itself."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, SafetensorError) as error:
        if getattr(error, "filename", None) and getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
            raise
        reason = getattr(error, "strerror", None) or error
        raise HanError(f"Cannot write {target}: {reason}. Free some disk space, or write elsewhere.") from error


@contextmanager
def replacing(target: Path, *, folder: bool = False) -> Iterator[Path]:
    """Yields a path beside `target` to write to. It takes `target`'s place only if the block succeeds.

    An existing folder is replaced only with `folder=True`.
    """
    if target.is_dir() and not folder:
        raise HanError(f"{target} is a folder. Give the name of a file to write.")
    target = target.resolve()
    with naming_failure(target), scratch(target, "partial") as draft:
        yield draft
        if target.is_file() and draft.is_file():
            shutil.copymode(target, draft)
        if target.exists() and (target.is_dir() or draft.is_dir()):
            _exchange(draft, target)
        else:
            os.replace(draft, target)


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    taken = {path.resolve() for path in inputs if path}
    for output in filter(None, outputs):
        if output.resolve() in taken:
            raise HanError(f"Writing {output} would replace an input or another output. Give it another name.")
        taken.add(output.resolve())


def check_replaceable(target: Path, is_earlier_output: Callable[[Path], bool], *, folder: bool = False) -> None:
    """An existing file is replaced unasked only if it is empty, or is a writable output of the same command."""
    if not target.exists() or target.is_dir() and not folder:
        return
    if not target.stat().st_mode & 0o222 or not os.access(target, os.W_OK):
        raise HanError(f"{target} is read-only. Give another name, or `force=True` to replace it.")
    with suppress(HanError, json.JSONDecodeError, UnicodeError):  # What cannot be read is not ours.
        if not target.stat().st_size or is_earlier_output(target):
            return
    raise HanError(f"{target} holds other data, or has been edited. Give another name, or `force=True` to replace it.")


def seal(path: Path) -> None:
    """Marks a file as ours with no second file: the fraction of a second in its date becomes a digest of its bytes."""
    status = path.stat()
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns - (status.st_mtime_ns - _seal_of(path)) % 10**9))


def is_sealed(path: Path) -> bool:
    """False after any edit, for a copy, and on a file system that keeps coarser dates than 100 ns."""
    return path.stat().st_mtime_ns % 10**9 == _seal_of(path)


def _seal_of(path: Path) -> int:
    with path.open("rb") as file:
        return 100 * (int.from_bytes(hashlib.file_digest(file, "sha1").digest()) % 10**7)


def write_text(target: Path, text: str) -> None:
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(target: Path, data: object, indent: int | None = 2) -> None:
    write_text(target, json.dumps(data, indent=indent, ensure_ascii=False))


def _exchange(first: Path, second: Path) -> None:
    """Swap two paths: in one step on Linux and macOS, and by quick renames where the system cannot."""
    libc = None if sys.platform == "win32" else ctypes.CDLL(None)
    a, b, here, swap = os.fsencode(first), os.fsencode(second), -100, 2
    if libc and hasattr(libc, "renameat2") and libc.renameat2(here, a, here, b, swap) == 0:
        return
    if libc and hasattr(libc, "renamex_np") and libc.renamex_np(a, b, swap) == 0:
        return
    _exchange_by_renames(first, second)


def _exchange_by_renames(first: Path, second: Path) -> None:
    aside = second.with_name(f"{second.name}.previous")
    remove(aside)
    os.replace(second, aside)
    os.replace(first, second)
    os.replace(aside, first)
