"""The one way in which this package compiles a loop."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, run without the GIL, and keep the machine code on disk."""
    try:
        return numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        return numba.njit(function, nogil=True, error_model="numpy")
