"""Options that several commands take, and how commands report."""

import configparser
import io
import re
import sys
from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from catalogue import RegistryError
from confection import ConfigValidationError
from typer import Argument, Option

from ..corpus.tables import ReadOptions
from ..errors import HanError, printable

if TYPE_CHECKING:
    from ..corpus.summary import Summary

Command = Callable[..., None]

Input = Annotated[Path, Argument(metavar="INPUT", help="A data file, or a folder with a folder for each label.")]
OutDir = Annotated[Path, Argument(metavar="OUT_DIR", help="The folder to write to.")]
Model = Annotated[str, Argument(help="A pipeline's folder, or an installed pipeline's name.")]
Component = Annotated[str | None, Option(help="The classifier, if the pipeline has several.")]
Lang = Annotated[str | None, Option(help="The language's code. Default: the config's, or en.")]
ConfigName = Annotated[str | None, Option(help="A shipped config's name, or a file. Default: han, or bilstm for zh.")]
TokenizerConfig = Annotated[str | None, Option(help="The config whose tokenizer to use.")]
Dev = Annotated[str | None, Option(metavar="FILE|SHARE", help="Dev data: a file, or a share of INPUT. Default: 0.1.")]
MultiLabel = Annotated[bool, Option("--multi-label", help="Use textcat_multilabel, whatever the rows show.")]
GpuId = Annotated[int, Option(help="The GPU to use, or -1 for the CPU.")]
Html = Annotated[Path | None, Option(help="Write one self-contained page to this file.")]
Json = Annotated[Path | None, Option(help="Write JSON to this file.")]
Method = Annotated[str, Option(help="How to explain: gradient, or integrated (slower).")]


def _reading(
    text_column: Annotated[
        list[str] | None, Option(help="The column of text. Repeat it to join a title and a body.")
    ] = None,
    label_column: Annotated[
        list[str] | None, Option(help="The column of labels. Repeat it for columns of 0 and 1.")
    ] = None,
    label_separator: Annotated[str | None, Option(help="What parts several labels in one cell, such as '|'.")] = None,
    encoding: Annotated[str, Option(help="Of text files, such as gb18030 or utf-16.")] = "utf-8",
    sheet: Annotated[str | None, Option(help="The sheet of a spreadsheet to read.")] = None,
) -> ReadOptions:
    return ReadOptions(tuple(text_column or ()), tuple(label_column or ()), label_separator, encoding, sheet)


def reads_files(*, labels: bool) -> Callable[[Command], Command]:
    """Gives a command the flags that say how to read a file, and passes them to it as `options`."""
    flags = {name: flag for name, flag in signature(_reading).parameters.items() if labels or "label" not in name}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def reading(**given: Any) -> None:
            options = _reading(**{name: given.pop(name) for name in flags})
            command(**given, options=options)

        own = [parameter for name, parameter in signature(command).parameters.items() if name != "options"]
        reading.__signature__ = Signature([*own, *flags.values()])  # type: ignore[attr-defined]
        return reading

    return decorate


def file_or_share(value: str | None, flag: str) -> Path | float | None:
    if value is None:
        return None
    if not re.fullmatch(r"-?(\d+\.?\d*|\.\d+)%?", value):
        return Path(value)
    share = float(value[:-1]) / 100 if value.endswith("%") else float(value)
    if not 0 <= share < 1:
        raise HanError(f"{flag} {value} is not a share. Give a file, or a number from 0 to below 1, such as 0.1.")
    return share


def say(text: str) -> None:
    print(printable(text), flush=True)


def warn(lines: list[str]) -> None:
    for line in lines:
        say(f"Warning: {line}")


def show_summary(summary: "Summary") -> None:
    say("\n".join(summary.lines))
    warn(summary.warnings)


def without_tracebacks(command: Command) -> Command:
    """For faults that the user can cure. A bug of ours still shows its traceback."""

    @wraps(command)
    def guarded(*args: Any, **kwargs: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe or an old console may not take every label.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return command(*args, **kwargs)
        except KeyboardInterrupt:
            typer.echo("\nInterrupted.", err=True)
            raise typer.Exit(130) from None
        except BrokenPipeError:
            raise
        except (HanError, OSError, ConfigValidationError, RegistryError, configparser.Error) as error:
            message = str(error)
        except (ValueError, ImportError) as error:
            if not re.match(r"\[E\d+\]", message := str(error)):  # spaCy's own messages for users.
                raise
        typer.echo(printable(f"Error: {message.strip()}"), err=True)
        raise typer.Exit(1)

    return guarded
