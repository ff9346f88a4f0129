"""Progress on stderr: a bar in a terminal, and an occasional plain line anywhere else."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from numba.core import event
from tqdm import tqdm

_FIRST_LINE_AFTER, _SECONDS_BETWEEN_LINES = 3, 30
_WORTH_A_LINE = 10  # With fewer seconds left than this, no line is printed.

_shown = ContextVar("progress", default=True)


@contextmanager
def showing_progress(shown: bool) -> Iterator[None]:
    """Show or hide the progress of a block. What an outer block has hidden stays hidden."""
    token = _shown.set(shown and _shown.get())
    try:
        yield
    finally:
        _shown.reset(token)


class _Compiling(event.Listener):
    """A timer of Numba's compiling, which says nothing of how long the rest of a step will take."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._depth = 0
        self._began = 0.0

    def on_start(self, _: object) -> None:
        self._began = self._began if self._depth else time.time()
        self._depth += 1

    def on_end(self, _: object) -> None:
        self._depth -= 1
        self.seconds += 0 if self._depth else time.time() - self._began


_compiling = _Compiling()
event.register("numba:compile", _compiling)


class _Bar(tqdm):
    """A progress bar whose elapsed time, and so its estimate, leaves out Numba's compiling."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self._compiled_before = _compiling.seconds
        super().__init__(*args, smoothing=0, **options)

    @property
    def format_dict(self) -> dict[str, Any]:
        values = super().format_dict
        values["elapsed"] = max(1e-3, values["elapsed"] - (_compiling.seconds - self._compiled_before))
        return values


class _Lines(_Bar):
    """A stand-in for a bar that says how long is left, now and then, in lines that a log file can hold."""

    _last_line = float(_FIRST_LINE_AFTER - _SECONDS_BETWEEN_LINES)

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        elapsed = self.format_dict["elapsed"]
        # tqdm gives a `msg` only to clear the bar. An estimate needs a total, and some work done in this run.
        if msg is not None or not self.total or self.n <= self.initial:
            return False
        left = elapsed * (self.total - self.n) / (self.n - self.initial)
        if elapsed - self._last_line >= _SECONDS_BETWEEN_LINES and left >= _WORTH_A_LINE:
            self._last_line = elapsed
            done = f"{self.n / self.total:.0%} of {self.total:,}{self.unit}"
            note = f" ({self.postfix})" if self.postfix else ""
            print(f"{self.desc}: {done}, about {rough_duration(left)} left{note}", file=sys.stderr, flush=True)
        return False


def rough_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(5, round(seconds / 5) * 5)} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.0f} hours"


def progress_bar(label: str, unit: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """Return a bar that goes away at the end. A quick step shows nothing."""
    settings = {"unit": f" {unit}", "leave": False, "disable": not _shown.get(), "delay": 0.4, "mininterval": 0.2}
    if sys.stderr.isatty():
        return _Bar(items, label, **settings, **options)
    return _Lines(items, label, position=0, **settings, **options)
