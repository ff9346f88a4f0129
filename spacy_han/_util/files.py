"""Writing files and folders so that they appear whole or not at all."""

import ctypes
import errno
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import srsly
from catalogue import RegistryError
from filelock import FileLock, Timeout
from safetensors import SafetensorError

from ..errors import DamagedFile, HanError, is_out_of_memory


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def check_writable(folder: Path) -> None:
    """Raise a `HanError` if no file can be made in this folder, or if it is missing and cannot be made."""
    folder = folder.resolve()
    existing = next(filter(os.path.exists, [folder, *folder.parents]))
    if not existing.is_dir():
        raise HanError(f"{existing} is a file, so nothing can be written inside it. Give a folder.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise HanError(f"The folder {existing} is read-only for this user. Write elsewhere, or change its permissions.")


def _make_parent(target: Path) -> None:
    check_writable(target.parent)
    target.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def scratch(target: Path, purpose: str) -> Iterator[Path]:
    """Yield a hidden path beside `target`, and clear it after use.

    The name is fixed, so the next use also clears what a killed process left.
    """
    target = target.resolve()
    _make_parent(target)
    path = target.with_name(f".{target.name}.{purpose}")
    remove(path)
    try:
        yield path
    finally:
        remove(path)


@contextmanager
def locked(target: Path, refusal: str) -> Iterator[None]:
    """Keep other processes from writing `target`, or raise a `HanError` of `refusal` if one holds the lock already.

    The system frees the lock if this process is killed.
    """
    target = target.resolve()
    _make_parent(target)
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
    """Raise a `HanError` that names `target` if a write fails, as on a full disk. The system's error names no file."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, SafetensorError) as error:
        # An error that names its file is clear already, unless the cause is a full disk or quota.
        if getattr(error, "filename", None) and getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
            raise
        reason = getattr(error, "strerror", None) or error
        raise HanError(f"Cannot write {target}: {reason}. Free some disk space, or write elsewhere.") from error


@contextmanager
def replacing(target: Path, *, folder: bool = False) -> Iterator[Path]:
    """Yield a path beside `target` to write to, and move it into `target`'s place only if the block succeeds.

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


def write_text(target: Path, text: str) -> None:
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(target: Path, data: object) -> None:
    write_text(target, json.dumps(data, indent=2, ensure_ascii=False))


@contextmanager
def naming_damage(path: Path, cure: str) -> Iterator[None]:
    """Turn a parser's error in reading a file, or a pipeline's folder, into one that names the damaged file."""
    try:
        yield
    except Exception as error:  # Each parser has errors of its own.
        if isinstance(error, HanError | ImportError | RegistryError) and not isinstance(error, DamagedFile):
            raise
        if re.match(r"\[E(002|893)\]", str(error)):  # The config names something that is not installed.
            raise
        if is_out_of_memory(error):
            cure = "Free some on this machine or its GPU, or use a larger one."
            raise HanError(f"There is not enough memory to load {path}. {cure}") from error
        damaged = path
        if path.is_dir():
            # A config that is cut short can still parse, and so can a model's file with damaged weights in it.
            suspect = next(path.glob("*/model"), path) if isinstance(error, DamagedFile) else path / "config.cfg"
            damaged = next(filter(_cannot_be_parsed, sorted(path.rglob("*"))), suspect)
        raise HanError(f"{damaged} is cut short or damaged. {cure} ({str(error).strip()[:300]})") from error


def _cannot_be_parsed(file: Path) -> bool:
    """Return whether a file is one that spaCy saves in a pipeline's folder, and is no longer in its format."""
    parsers: dict[str, Callable[[Path], object]] = {
        **dict.fromkeys(["meta.json", "strings.json", "cfg", "vectors.cfg"], srsly.read_json),
        **dict.fromkeys(["model", "tokenizer", "key2row", "lookups.bin"], srsly.read_msgpack),
        "vectors": np.load,
    }
    try:
        if file.is_file() and file.name in parsers:
            parsers[file.name](file)
    except Exception:
        return True
    return False


def _exchange(first: Path, second: Path) -> None:
    """Swap two paths: in one step on Linux and macOS, and by quick renames where the system cannot."""
    libc = None if sys.platform == "win32" else ctypes.CDLL(None)
    first_name = os.fsencode(first)
    second_name = os.fsencode(second)
    at_cwd = -100
    swap_flag = 2
    if libc and hasattr(libc, "renameat2") and libc.renameat2(at_cwd, first_name, at_cwd, second_name, swap_flag) == 0:
        return
    if libc and hasattr(libc, "renamex_np") and libc.renamex_np(first_name, second_name, swap_flag) == 0:
        return
    _exchange_by_renames(first, second)


def _exchange_by_renames(first: Path, second: Path) -> None:
    aside = second.with_name(f".{second.name}.previous")
    remove(aside)
    os.replace(second, aside)
    os.replace(first, second)
    os.replace(aside, first)
