"""Arguments and flags that several commands take."""

import re
from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..errors import HanError
from ..io.options import reading_parameters
from .console import Command

Inputs = Annotated[
    list[Path], Argument(metavar="INPUT...", help="Data files, or a folder with a folder for each label.")
]
Output = Annotated[Path, Argument(help="A .jsonl, .csv, .tsv or .parquet file.")]
OutDir = Annotated[Path, Argument(metavar="OUT_DIR", help="The folder to write to.")]
Model = Annotated[str, Argument(help="A pipeline's folder, or an installed pipeline's name.")]
Component = Annotated[str | None, Option(help="The classifier, if the pipeline has several.")]
Lang = Annotated[str | None, Option(help="The language's code. Default: the config's, or en.")]
ConfigName = Annotated[
    str | None, Option(help="A shipped config's name, such as few, or a file. Default: han, or bilstm for zh.")
]
Encoder = Annotated[list[str] | None, Option(help="A Hugging Face name or a folder, for --config few. Repeatable.")]
LabelDescriptions = Annotated[Path | None, Option(help="A table of label and description, for --config few.")]
TokenizerConfig = Annotated[str | None, Option(help="The config whose tokenizer to use.")]
Dev = Annotated[str | None, Option(metavar="FILE|SHARE", help="Dev data: a file, or a share of INPUT.")]
MultiLabel = Annotated[bool, Option("--multi-label", help="Use textcat_multilabel, whatever the rows show.")]
Precision = Annotated[
    float | None, Option(help="Abstain below the confidence that gives this precision, such as 0.95.")
]
Metric = Annotated[str | None, Option(help="What decisions are for: accuracy, micro_f1, macro_f1, or mae for ratings.")]
LevelSeparator = Annotated[str | None, Option(help="Read labels as a tree, with this between levels, such as '>'.")]
OutOfScope = Annotated[str | None, Option(metavar="LABEL", help="The label of rows that belong to no label.")]
Seed = Annotated[int | None, Option(min=0, help="For the split, the vectors and training.")]
Force = Annotated[bool, Option("--force", help="Replace an output that holds other data.")]
ForceRun = Annotated[bool, Option("--force", help="Replace an earlier model in OUT_DIR.")]
Resume = Annotated[bool, Option("--resume", help="Continue an interrupted run in OUT_DIR.")]
NProcess = Annotated[int, Option(min=1, help="Processes to use on this machine.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Score on this Dask cluster.")]
GpuId = Annotated[int, Option(help="The GPU to use, or -1 for the CPU.")]
Html = Annotated[Path | None, Option(help="Write one self-contained page to this file.")]
Json = Annotated[Path | None, Option(help="Write JSON to this file.")]
Method = Annotated[str, Option(help="How to explain: gradient, or integrated (slower).")]


_READING = {
    "text_column": Annotated[list[str] | None, Option(help="The column of text. Repeat it to join title and body.")],
    "label_column": Annotated[
        list[str] | None, Option(help="The column of labels. Repeat it for tick boxes or levels.")
    ],
    "label_separator": Annotated[str | None, Option(help="What parts several labels in one cell, such as '|'.")],
    "separator": Annotated[str | None, Option(help="What parts the columns, if it is no comma, tab, ';' or '|'.")],
    "encoding": Annotated[str | None, Option(help="Of text files, such as gb18030 or utf-16. Default: utf-8.")],
    "no_header": Annotated[bool, Option("--no-header", help="The first row is data. Columns go by position, from 1.")],
    "label_names": Annotated[Path | None, Option(help="A file of codes and their names, or of names one a line.")],
    "sheet": Annotated[str | None, Option(help="The sheet of a spreadsheet to read.")],
}


def reads_files(*, labels: bool) -> Callable[[Command], Command]:
    """Gives a command the flags that say how to read a file. It takes them as `**reading`."""
    flags = [one.replace(annotation=_READING[one.name]) for one in reading_parameters(labels=labels)]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_flags(**given: Any) -> None:
            command(**given)

        own = [parameter for name, parameter in signature(command).parameters.items() if name != "reading"]
        with_flags.__signature__ = Signature([*own, *flags])  # type: ignore[attr-defined]
        return with_flags

    return decorate


def file_or_share(value: str | None) -> Path | float | None:
    if value is None:
        return None
    if not re.fullmatch(r"-?(\d+\.?\d*|\.\d+)%?", value):
        return Path(value)
    return float(value[:-1]) / 100 if value.endswith("%") else float(value)


def split_overrides(arguments: list[str], usage: str, least: int = 2) -> tuple[list[Path], Path, dict[str, Any]]:
    """The inputs, the output after them, and the config overrides among them, such as --training.dropout 0.2."""
    from spacy.cli._util import parse_config_overrides

    paths: list[str] = []
    overrides: list[str] = []
    takes_value = False
    for argument in arguments:
        if argument.startswith("--") and "." not in argument.partition("=")[0]:
            raise HanError(f"There is no option {argument}. --help lists them.")
        (overrides if takes_value or argument.startswith("--") else paths).append(argument)
        takes_value = argument.startswith("--") and "=" not in argument
    if len(paths) < least:
        raise HanError(f"Give {usage}.")
    return list(map(Path, paths[:-1])), Path(paths[-1]), parse_config_overrides(overrides)
