"""Every option, declared once. Functions' keywords, their docstrings, the flags and the estimator come from here."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from inspect import Parameter
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from ..errors import HanError
from ..io.label_files import read_label_names
from ..io.options import ReadOptions
from ..pipeline.loading import ModelSource

PYTHON_ONLY = object()


@dataclass(frozen=True)
class Option:
    """A keyword's help text, flag and limits, which `Annotated` attaches to its type."""

    help: str
    _: KW_ONLY
    flag: Any = None
    """The option's type on the command line, where that differs, or `PYTHON_ONLY` if it has no flag."""
    metavar: str | None = None
    least: float | None = None
    is_share: bool = False

    def check(self, name: str, value: Any) -> None:
        if value is None:
            return
        if self.least is not None and value < self.least:
            raise HanError(f"`{name}=` must be at least {self.least}.")
        if self.is_share and not 0 < value < 1:
            raise HanError(f"`{name}={value:g}` is not a share. Give a number between 0 and 1, such as 0.95.")


def option_of(parameter: Parameter) -> Option | None:
    return next(
        (entry for entry in getattr(parameter.annotation, "__metadata__", ()) if isinstance(entry, Option)), None
    )


FilePath = str | PathLike
ColumnNames = str | int | Sequence[str | int] | None

# Reading
TextColumn = Annotated[ColumnNames, Option("The column of text. Give several to join title and body.", flag=list[str])]
LabelColumn = Annotated[
    ColumnNames, Option("The column of labels. Give several for tick boxes or levels.", flag=list[str])
]
LabelSeparator = Annotated[str | None, Option("The text between several labels in one cell, such as '|' or '\\n'.")]
Separator = Annotated[str | None, Option("The text between columns, if it is no comma, tab, ';' or '|'.")]
Quote = Annotated[str | None, Option("The character around a text in a CSV, if it is no double quote.", metavar="CHAR")]
Encoding = Annotated[str | None, Option("The encoding of text files, such as gb18030 or utf-16. Default: utf-8.")]
Sheet = Annotated[str | None, Option("The sheet of a spreadsheet to read.")]
NoHeader = Annotated[bool, Option("The first row is data. Columns go by position, from 1.")]
LabelNames = Annotated[object, Option("A file of codes and their names, or of names one a line.", flag=Path)]
DateColumn = Annotated[
    str | int | None,
    Option(
        "The dates by which the latest rows are measured, or none. Default: the only such column.",
        flag=str,
        metavar="NAME|none",
    ),
]
GroupColumn = Annotated[
    str | int | None, Option("Hold out the rows of a customer, author or product together.", flag=str, metavar="NAME")
]
FeatureColumn = Annotated[
    ColumnNames, Option("Another column to learn from. New rows must have it too.", flag=list[str], metavar="NAME")
]
WeightColumn = Annotated[str | int | None, Option("How many rows each row counts as.", flag=str, metavar="NAME")]

# Models
Lang = Annotated[str | None, Option("The language's code. Default: the config's or teacher's, or else en or zh.")]
ConfigName = Annotated[
    FilePath | Mapping | None,
    Option("A shipped config's name, such as few, or a file. Default: han, or bilstm for zh.", flag=str),
]
Overrides = Annotated[
    Mapping[str, object] | None, Option('Config settings, as in {"training.dropout": 0.2}.', flag=PYTHON_ONLY)
]
Encoders = Annotated[
    FilePath | Sequence[FilePath] | None,
    Option("Hugging Face names or folders for the encoder branch. It implies the config few.", flag=list[str]),
]
LabelDescriptions = Annotated[object, Option("A table of each label and what it means.", flag=Path)]
From = Annotated[
    ModelSource | None, Option("A trained model to continue from. It is not changed.", flag=str, metavar="MODEL")
]
GivenVectors = Annotated[object, Option("A word2vec, GloVe or fastText file, or a spaCy pipeline.", flag=str)]
Unlabelled = Annotated[object, Option("Texts with no labels, to learn from too.", flag=list[Path])]
Labelled = Annotated[object, Option("Rows with true labels, to learn from too.", flag=list[Path])]
Dev = Annotated[
    object,
    Option(
        "Dev data, or the share of the rows to hold out. Default: 0.1, or cross-validation.",
        flag=str,
        metavar="FILE|SHARE",
    ),
]
Test = Annotated[object, Option("Test data, likewise. Default: 0.1.", flag=str, metavar="FILE|SHARE")]
UnseenRows = Annotated[object, Option("Labelled rows that neither model learns from, to measure both.", flag=Path)]
ClassWeights = Annotated[bool, Option("Give rare labels more weight.")]
MultiLabel = Annotated[bool, Option("A text can have any number of labels, whatever the rows show.")]
Seed = Annotated[int | None, Option("The random seed for the split, the vectors and training.")]
ExtraText = Annotated[
    float | None,
    Option("Texts to make by splicing, for each one given. Default: 1, or up to 12 for a few teacher.", least=0),
]
ComponentName = Annotated[str | None, Option("The classifier's name, if the pipeline has several.")]

# Decisions
Precision = Annotated[
    float | None, Option("Abstain below the confidence that gives this, such as 0.95.", is_share=True)
]
Metric = Annotated[str | None, Option("What decisions are for: accuracy, micro_f1, macro_f1, or mae for ratings.")]
LevelSeparator = Annotated[str | None, Option("The text between the levels of labels that form a tree, such as '>'.")]
OutOfScope = Annotated[object, Option("The label of rows that belong to no label.", flag=str, metavar="LABEL")]

# Outputs
Out = Annotated[FilePath | None, Option("The folder to train in. Without it, nothing stays on disk.", flag=PYTHON_ONLY)]
OutputTable = Annotated[
    FilePath | None,
    Option("A .jsonl, .csv, .tsv or .parquet file to write, in place of returning rows.", flag=PYTHON_ONLY),
]
OutputJson = Annotated[FilePath | None, Option("Write JSON to this file.", flag=Path)]
OutputHtml = Annotated[FilePath | None, Option("Write one self-contained page to this file.", flag=Path)]
Force = Annotated[bool, Option("Replace a trained model, or a file that is not this command's own untouched output.")]
Resume = Annotated[bool, Option("Continue an interrupted run from its checkpoint.")]
ShowProgress = Annotated[bool, Option("Whether to show progress bars.", flag=PYTHON_ONLY)]
Method = Annotated[str, Option("How to explain: gradient, or integrated (slower).")]

# Hardware
GpuId = Annotated[int, Option("The GPU to use, or -1 for the CPU.")]
NProcess = Annotated[int, Option("Processes to use on this machine.", least=1)]
Scheduler = Annotated[str | None, Option("Score on this Dask cluster.", metavar="ADDRESS")]


def read_options(
    *,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    label_separator: LabelSeparator = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    no_header: NoHeader = False,
    label_names: LabelNames = None,
    separator: Separator = None,
    quote: Quote = None,
) -> ReadOptions:
    separator = _unescaped(separator)
    if separator and separator.strip("\r\n") != separator:
        raise HanError("`separator=` holds a line break, which parts rows. Give what stands between the columns.")
    if quote is not None and (len(quote) != 1 or quote.isspace() or quote in f",;|\\{separator or ''}"):
        raise HanError("`quote=` must be one character that does not part the columns, such as '.")
    return ReadOptions(
        text_column=as_names(text_column),
        label_column=as_names(label_column),
        label_separator=_unescaped(label_separator),
        encoding=encoding,
        sheet=sheet,
        no_header=no_header,
        label_names={} if label_names is None else read_label_names(label_names, encoding),
        separator=separator,
        quote=quote,
    )


def _unescaped(separator: str | None) -> str | None:
    """Replace the escapes for a tab and a line break with those characters, which are hard to type in a shell."""
    return separator and separator.replace(r"\r\n", "\n").replace(r"\n", "\n").replace(r"\t", "\t")


def as_names(columns: ColumnNames) -> tuple[str, ...]:
    return () if columns is None else tuple(map(str, [columns] if isinstance(columns, str | int) else columns))


def with_columns(
    options: ReadOptions, features: ColumnNames, weight: str | int | None, *others: str | int | None
) -> ReadOptions:
    """Return `options` with the feature columns, the weight column and any other columns to read."""
    return replace(
        options,
        feature_column=tuple(filter(None, as_names(features))),
        weight_column=str(weight) if weight else None,
        other_columns=tuple(str(name) for name in others if name),
    )
