"""Errors, warnings and the log.

A message names an argument as Python spells it, in backticks: `text_column=` or `force=True`. The commands
turn that into a flag.
"""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from inspect import currentframe

log = logging.getLogger("spacy_han")


_logging = ContextVar("logging", default=True)
log.addFilter(lambda record: _logging.get())


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the package's log, for a step that is only a detail of the call that runs it."""
    token = _logging.set(False)
    try:
        yield
    finally:
        _logging.reset(token)


class HanError(ValueError):
    """An error in the user's input. Its message says where the fault is, and how to cure it."""


class DamagedFile(HanError):
    """An error raised by code that is given only a damaged file's bytes, and so cannot name the file."""


class HanWarning(UserWarning):
    pass


def warn(message: str) -> None:
    """Issue a `HanWarning`, attributed to the first caller outside this package."""
    frame = currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("spacy_han", "contextlib"):
        frame = frame.f_back
        level = level + 1
    warnings.warn(printable(message), HanWarning, stacklevel=level)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether the host or a GPU ran out. PyTorch reports that as a `RuntimeError`, known only by its words."""
    wording = "out of memory|can(no|')t allocate memory|not enough memory"
    return isinstance(error, MemoryError) or bool(re.search(wording, str(error), re.IGNORECASE))


def require_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise HanError(
            f"{purpose} needs the '{extra}' extra, which is not installed. "
            f"In spacy-han's source folder, run: pip install '.[{extra}]'"
        )


def require_gensim(purpose: str) -> None:
    if find_spec("gensim") is None:
        raise HanError(f"{purpose} needs gensim, which has no wheels for Python 3.14. Use Python 3.11 to 3.13 for it.")


def printable(text: str) -> str:
    """Replace control characters other than tab and newline, so that a user's text cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)
