"""The console output of a command: the library's log, warnings and errors."""

import io
import logging
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from typing import Any

import typer
from numba.core import event
from tqdm import tqdm

from ..api.calls import user_errors
from ..errors import HanError, HanWarning, log, printable

Command = Callable[..., None]

_KEYWORD = re.compile(r"`([a-z_]+)=([^`]*)`")


def flag_name(keyword: str) -> str:
    return "--" + keyword.strip("_").replace("_", "-")


def with_flags(message: str) -> str:
    """Rewrite the keywords in a message as flags.

    `text_column=` becomes --text-column, `force=True` becomes --force, and `lang='zh'` becomes --lang zh.
    """

    def flag(match: re.Match[str]) -> str:
        value = "" if match[2] == "True" else re.sub(r"^'([\w.-]+)'$", r"\1", match[2])
        return f"{flag_name(match[1])} {value}".strip()

    return _KEYWORD.sub(flag, message)


def say(text: str) -> None:
    with tqdm.external_write_mode() if sys.stderr.isatty() else nullcontext():  # Keeps a bar below the text.
        print(printable(text), flush=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(with_flags(record.getMessage()))


@contextmanager
def _messages_shown() -> Iterator[None]:
    handler = _Handler()
    level = log.level
    show_as_usual = warnings.showwarning

    def show(message: Any, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if issubclass(category, HanWarning):
            say(f"Warning: {with_flags(str(message))}")
        else:
            show_as_usual(message, category, *args, **kwargs)

    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(action="always", category=HanWarning):
            warnings.showwarning = show  # type: ignore[assignment]
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


class _CompilingNotice(event.Listener):
    """A listener that says once why the command is slow. Numba sends no event for code that it finds in its cache."""

    has_spoken = False

    def on_start(self, _: object) -> None:
        if not self.has_spoken:
            tqdm.write("Compiling for this processor. Later runs skip this.", file=sys.stderr)
        self.has_spoken = True

    def on_end(self, _: object) -> None:
        pass


@contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into `SystemExit`, since the default handler would leave drafts and locks on disk."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def on_console(command: Command) -> Command:
    """Wrap a command so that it prints its messages, and bad input ends it with no traceback.

    A bug of ours still shows its traceback.
    """

    @wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe or an old console may not take every label.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            compiling = event.install_listener("numba:compile", _CompilingNotice())
            with compiling, _messages_shown(), _cleaning_up_on_sigterm(), user_errors():
                return command(*args, **kwargs)
        except KeyboardInterrupt:
            typer.echo("\nInterrupted.", err=True)
            raise typer.Exit(130) from None
        except HanError as error:
            typer.echo(printable(f"Error: {with_flags(str(error))}"), err=True)
            raise typer.Exit(1) from None

    return run
