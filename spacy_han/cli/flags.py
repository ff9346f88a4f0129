"""Arguments and flags that several commands take."""

import re
from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..corpus.options import reading_parameters
from .console import Command

Input = Annotated[Path, Argument(metavar="INPUT", help="A data file, or a folder with a folder for each label.")]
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
GpuId = Annotated[int, Option(help="The GPU to use, or -1 for the CPU.")]
Html = Annotated[Path | None, Option(help="Write one self-contained page to this file.")]
Json = Annotated[Path | None, Option(help="Write JSON to this file.")]
Method = Annotated[str, Option(help="How to explain: gradient, or integrated (slower).")]


_READING = {
    "text_column": Annotated[list[str] | None, Option(help="The column of text. Repeat it to join title and body.")],
    "label_column": Annotated[list[str] | None, Option(help="The column of labels. Repeat it for columns of 0 and 1.")],
    "label_separator": Annotated[str | None, Option(help="What parts several labels in one cell, such as '|'.")],
    "encoding": Annotated[str | None, Option(help="Of text files, such as gb18030 or utf-16. Default: utf-8.")],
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
