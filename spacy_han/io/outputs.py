"""The one rule for whether a command may replace a file or a folder.

Each output gets a receipt in the hidden folder `.spacy-han` beside it: the command that wrote it, and a digest of its
bytes. Without `force`, a command replaces only what is empty, or what its own receipt still matches.

A claim locks the output until the command ends. Whatever someone else saves under its name meanwhile is left alone.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import count
from pathlib import Path

from .._util.files import check_writable, locked, remove, replacing, write_text
from ..errors import HanError

_RECEIPTS = ".spacy-han"
_locks: ContextVar[ExitStack | None] = ContextVar("locks", default=None)


@contextmanager
def holding_claims() -> Iterator[None]:
    """Keep each output that is claimed within the block locked until the block ends."""
    with ExitStack() as locks:
        token = _locks.set(locks)
        try:
            yield
        finally:
            _locks.reset(token)


class Outputs:
    """The files and folders that one call of a command writes."""

    def __init__(self, command: str, *, force: bool) -> None:
        self.command = command
        self.force = force
        self._taken: set[Path] = set()
        self._locked: set[Path] = set()
        self._last_seen: dict[Path, object] = {}

    def protect(self, inputs: Iterable[Path]) -> None:
        """Mark these inputs as paths that no output may replace, even with `force`."""
        self._taken.update(path.resolve() for path in inputs)

    def claim(self, path: Path, *, folder: bool = False, precious: str = "") -> None:
        """Reserve `path`, or raise an error if it may not be replaced.

        Call this before the work, so that a refusal wastes none.
        `precious` says why even the command's own output needs `force`.
        """
        if any(taken.is_relative_to(path.resolve()) for taken in self._taken):
            raise HanError(f"Writing {path} would replace an input or another output. Give it another name.")
        self._taken.add(path.resolve())
        if path.is_dir() and not folder:
            raise HanError(f"{path} is a folder. Give the name of a file to write.")
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise HanError(f"{path} is a pipe or a device. Give the name of a file to write.")
        check_writable(path.resolve().parent)
        if path.resolve().parent.is_dir():  # Otherwise the lock waits for the writing, so a refusal leaves no folder.
            self._lock(path)
        self._last_seen[path.resolve()] = _stamp(path)
        if not path.exists() or _is_empty(path):
            return
        # A folder named *.spacy holds DocBins, and one with a meta.json is a pipeline.
        if path.is_dir() and path.suffix != ".spacy" and not (path / "meta.json").exists():
            # Even with `force`: a slip of the hand must not delete a whole folder of other things.
            raise HanError(f"{path} holds other files, which would be lost. Move it, or write elsewhere.")
        if not self.force and (obstacle := precious or self._obstacle(path)):
            raise HanError(f"{path} {obstacle}. Write elsewhere, or give `force=True` to replace it.")

    def _lock(self, path: Path) -> None:
        if (locks := _locks.get()) is not None and path.resolve() not in self._locked:
            locks.enter_context(locked(path, f"Another process is writing {path}. Wait, or give another name."))
            locks.callback(self._locked.remove, path.resolve())
            self._locked.add(path.resolve())

    def _obstacle(self, path: Path) -> str | None:
        """Return why `path` may not be replaced without `force`, or None if it may."""
        if not path.stat().st_mode & 0o222 or not os.access(path, os.W_OK):
            return "is read-only"
        try:
            command, digest = _receipt(path).read_text("utf-8").split()
        except (OSError, ValueError):
            return f"is in the way, and `{self.command}` did not write it"
        if command != self.command:
            return f"is the output of `{command}`"
        return None if digest == _digest(path) else "has been edited"

    @contextmanager
    def writing(self, path: Path, *, folder: bool = False) -> Iterator[Path]:
        """Yield a draft, which takes the place of the claimed `path` only if the block succeeds."""
        self._lock(path)
        with replacing(path, folder=folder) as draft:
            yield draft
            digest = _digest(draft)
            if (stamp := _stamp(path)) and stamp != self._last_seen.get(path.resolve(), stamp):
                aside = next(name for n in count(1) if not (name := path.with_stem(f"{path.stem}-{n}")).exists())
                draft.rename(aside)
                raise HanError(f"{path} was saved by something else meanwhile, so it stays. This output is in {aside}.")
        self._last_seen[path.resolve()] = _stamp(path)
        write_text(_receipt(path), f"{self.command} {digest}\n")

    def write_text(self, path: Path, text: str) -> None:
        with self.writing(path) as draft:
            draft.write_text(text, "utf-8")

    def write_json(self, path: Path, data: object, indent: int | None = 2) -> None:
        self.write_text(path, json.dumps(data, indent=indent, ensure_ascii=False))

    def remove(self, path: Path) -> None:
        """Delete a claimed path that this call turns out not to write, and its receipt."""
        remove(path)
        remove(_receipt(path))

    def remove_if_ours(self, path: Path) -> None:
        """Delete an unclaimed path, but only if an earlier call of this command wrote it and it is unchanged."""
        if path.exists() and not self._obstacle(path):
            self.remove(path)


def _receipt(path: Path) -> Path:
    path = path.resolve()
    return path.parent / _RECEIPTS / f"{path.name}.receipt"


def _stamp(path: Path) -> list[tuple[int, int, int]]:
    """Return the inode, size and time of each file of `path`, to detect a save. The list is empty if there is none."""
    files = [file for file in (path, *sorted(path.rglob("*"))) if file.exists() and not file.is_dir()]
    return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]


def _is_empty(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else not path.stat().st_size


def _digest(path: Path) -> str:
    total = hashlib.sha256()
    for file in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
        total.update(os.fsencode(file.relative_to(path).as_posix()))
        with file.open("rb") as content:
            total.update(hashlib.file_digest(content, "sha256").digest())
    return total.hexdigest()
