import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(label: str, unit: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar on stderr that goes away at the end. In a log file it is redrawn only now and then."""
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(items, label, unit=f" {unit}", leave=False, mininterval=interval, maxinterval=60, **options)
