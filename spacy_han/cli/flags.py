"""The conversion of a function's keywords into a command's flags."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from itertools import starmap
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer
from typer.core import TyperCommand

from ..api.options import PYTHON_ONLY, Option, option_of
from ..errors import HanError
from .console import Command, flag_name

_SECTIONS = {
    "Model": "lang config from_ encoder label_descriptions vectors unlabelled labelled class_weights multi_label",
    "Measuring": "dev test date_column group_column",
    "Decisions": "precision metric level_separator out_of_scope",
    "Columns": "text_column label_column feature_column weight_column label_separator label_names",
    "File format": "encoding sheet no_header separator quote",
    "Running": "seed gpu_id n_process scheduler component force resume help",
}
_SECTION_OF_FLAG = {flag_name(name): title for title, names in _SECTIONS.items() for name in names.split()}
_METAVARS = {int: "N", float: "NUMBER", Path: "FILE"}


class GroupedCommand(TyperCommand):
    """A command whose help lists its flags in sections, in the plain layout of spaCy's own commands."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        entries = defaultdict(list)
        parameter: Any
        for parameter in self.get_params(ctx):
            if parameter.param_type_name == "argument":
                name = parameter.metavar or str(parameter.name).upper()
                entries["Arguments"].append((name, parameter.help or ""))  # Typer would show a Python type.
            else:
                title = _SECTION_OF_FLAG.get(parameter.opts[0], "Options")
                entries[title].append(parameter.get_help_record(ctx))
        for title in filter(entries.get, ["Arguments", "Options", *_SECTIONS]):
            with formatter.section(title):
                formatter.write_dl(entries[title])


def with_flags_of(function: Callable[..., object]) -> Callable[[Command], Command]:
    """Return a decorator that gives a command a flag for each option of `function`.

    The command declares its arguments, and takes the flags as `**keywords`, ready to pass to `function`.
    """
    options = {keyword: option for keyword in signature(function).parameters.values() if (option := option_of(keyword))}
    options = {keyword: option for keyword, option in options.items() if option.flag is not PYTHON_ONLY}
    shares = [keyword.name for keyword, option in options.items() if option.metavar == "FILE|SHARE"]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            command(**given | {name: _file_or_share(given[name]) for name in shares})

        arguments = [
            parameter for parameter in signature(command).parameters.values() if parameter.kind != Parameter.VAR_KEYWORD
        ]
        run.__signature__ = Signature([*arguments, *starmap(_as_flag, options.items())])  # type: ignore[attr-defined]
        return run

    return decorate


def _as_flag(keyword: Parameter, option: Option) -> Parameter:
    kind = get_args(keyword.annotation)[0] if option.flag is None else option.flag | None
    help = f"{option.help} Repeatable." if get_origin(option.flag) is list else option.help
    flag = typer.Option(flag_name(keyword.name), help=help, metavar=option.metavar or _metavar(kind))
    return keyword.replace(annotation=Annotated[kind, flag])


def _metavar(kind: Any) -> str:
    """Return the word that stands for a flag's value in the help, where Typer would show a Python type."""
    while get_args(kind):
        kind = get_args(kind)[0]
    return _METAVARS.get(kind, "TEXT")


def _file_or_share(value: str | None) -> Path | float | None:
    if value is None:
        return None
    if not re.fullmatch(r"-?(\d+\.?\d*|\.\d+)%?", value):
        return Path(value)
    return float(value[:-1]) / 100 if value.endswith("%") else float(value)


def split_overrides(arguments: list[str], usage: str, least: int = 2) -> tuple[list[Path], Path, dict[str, Any]]:
    """Split the arguments into inputs, the output after them, and config overrides such as --training.dropout 0.2."""
    from spacy.cli._util import parse_config_overrides

    paths: list[str] = []
    overrides: list[str] = []
    takes_value = False
    for argument in arguments:
        if argument.startswith("--") and "." not in argument.partition("=")[0]:
            raise HanError(f"There is no option {argument}. --help lists them.")
        if takes_value or argument.startswith("--"):
            overrides.append(argument)
        else:
            paths.append(argument)
        takes_value = argument.startswith("--") and "=" not in argument
    if len(paths) < least:
        raise HanError(f"Give {usage}.")
    return list(map(Path, paths[:-1])), Path(paths[-1]), parse_config_overrides(overrides)
