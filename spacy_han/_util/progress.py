import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

_shown = ContextVar("progress", default=True)


@contextmanager
def showing_progress(shown: bool) -> Iterator[None]:
    """Bars that an outer block has turned off stay off."""
    token = _shown.set(shown and _shown.get())
    try:
        yield
    finally:
        _shown.reset(token)


def progress_bar(label: str, unit: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar on stderr that goes away at the end. A quick step shows none, and a log file gets few redraws."""
    interval = 0.2 if sys.stderr.isatty() else 5
    timing = {"delay": 2 * interval, "mininterval": interval, "maxinterval": 60}
    return tqdm(items, label, unit=f" {unit}", leave=False, disable=not _shown.get(), **timing, **options)
