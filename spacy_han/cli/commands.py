"""The commands' arguments and summaries. A command's flags are the keywords of the function that does its work."""

from collections.abc import Callable
from inspect import cleandoc, signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument

from ..api import (
    auditing,
    distillation,
    evaluation,
    explaining,
    exporting,
    labelling,
    prediction,
    steps,
    suggestion,
    training,
)
from ..errors import HanError
from ..training.plan import make_multi_label
from ..training.recipes import load_config, recipe_text
from .console import Command, on_console, say, with_flags
from .flags import GroupedCommand, split_overrides, with_flags_of

app = typer.Typer(rich_markup_mode=None)

_REQUIREMENT_MISSED = 3  # An error exits with 1, and a wrong flag with 2.

Inputs = Annotated[list[Path], Argument(metavar="INPUT...", help="Data files, patterns or folders.")]
NewRows = Annotated[
    list[Path] | None,
    Argument(metavar="[INPUT...]", help="Labelled rows that it did not learn from. With none, give --precision."),
]
Texts = Annotated[list[Path], Argument(metavar="UNLABELLED...", help="Files of texts.")]
TableToWrite = Annotated[Path, Argument(help="A .jsonl, .csv, .tsv or .parquet file.")]
OutDir = Annotated[Path, Argument(metavar="OUT_DIR", help="The folder to write to.")]
Model = Annotated[str, Argument(help="A pipeline's folder, or an installed pipeline's name.")]
ModelOrFile = Annotated[str, Argument(help="A pipeline's folder or installed name, or an exported .onnx file.")]
Folder = Annotated[Path, Argument(help="A pipeline's folder.")]


def command(function: Callable[..., object]) -> Callable[[Command], Command]:
    """Register a command with the flags of `function`. If that takes overrides, unknown flags stay as arguments."""
    settings = {"ignore_unknown_options": "overrides" in signature(function).parameters}

    def register(body: Command) -> Command:
        summary = cleandoc(body.__doc__ or "").splitlines()[0]  # Click would cut it to one line of the terminal.
        add = app.command(cls=GroupedCommand, short_help=summary, context_settings=settings)
        return add(on_console(with_flags_of(function)(body)))

    return register


@command(training.train)
def train(
    paths: Annotated[list[str], Argument(metavar="INPUT... OUT_DIR", help="Labelled files, then a folder.")],
    **keywords: Any,
) -> None:
    """Train a classifier on labelled files, and leave it in OUT_DIR/model-best.

    With no labels yet, leave out INPUT, and give --unlabelled and --label-descriptions.

    Other options override the config, as in: --training.dropout 0.2
    """
    least = 1 if keywords["unlabelled"] or keywords["resume"] else 2
    inputs, out_dir, overrides = split_overrides(paths, "INPUT and OUT_DIR", least)
    if not inputs and out_dir.is_file():
        raise HanError("Give INPUT and OUT_DIR.")
    training.train(inputs or None, out=out_dir, overrides=overrides, **keywords)


@command(distillation.distill)
def distill(
    teacher: Annotated[str, Argument(help="Any pipeline that sets doc.cats: its folder or its installed name.")],
    paths: Annotated[list[str], Argument(metavar="UNLABELLED... OUT_DIR", help="Files of texts, then a folder.")],
    **keywords: Any,
) -> None:
    """Train a fast student on a teacher's scores, and leave it in OUT_DIR/model-best.

    Other options override the student's config, as in: --training.dropout 0.2
    """
    inputs, out_dir, overrides = split_overrides(paths, "TEACHER, UNLABELLED and OUT_DIR")
    distillation.distill(teacher, inputs, out=out_dir, overrides=overrides, **keywords)


@command(auditing.audit)
def audit(
    paths: Annotated[list[str], Argument(metavar="INPUT... OUTPUT", help="Labelled files, then a table to write.")],
    **keywords: Any,
) -> None:
    """Write the rows again, sorted so that those whose label is most likely wrong come first."""
    inputs, output, overrides = split_overrides(paths, "INPUT and OUTPUT")
    auditing.audit(inputs, output=output, overrides=overrides, **keywords)


@command(labelling.label)
def label(unlabelled: Texts, output: TableToWrite, **keywords: Any) -> None:
    """Fill in a `label` column with a language model's answers."""
    labelling.label(unlabelled, output=output, **keywords)


@command(evaluation.evaluate)
def evaluate(model: ModelOrFile, inputs: Inputs, **keywords: Any) -> None:
    """Measure a model on a labelled file."""
    report = evaluation.evaluate(model, inputs, **keywords)
    say(with_flags(str(report)))
    if not report.passed:
        raise typer.Exit(_REQUIREMENT_MISSED)


@command(prediction.predict)
def predict(model: ModelOrFile, inputs: Inputs, output: TableToWrite, **keywords: Any) -> None:
    """Write each row again, in order, with `predicted` and `cats` added."""
    prediction.predict(model, inputs, output=output, **keywords)


@command(explaining.explain_texts)
def explain(
    model: Model, text: Annotated[str | None, Argument(help="The text to explain.")] = None, **keywords: Any
) -> None:
    """Show which sentences and words speak for and against a label."""
    # `say` would replace the colour codes, and this text is already safe to print.
    print(explaining.explain_texts(model, text, **keywords))


@command(suggestion.suggest)
def suggest(model: Model, unlabelled: Texts, output: TableToWrite, **keywords: Any) -> None:
    """Write the rows most worth labelling, with the model's guess and an empty label column."""
    suggestion.suggest(model, unlabelled, output=output, **keywords)


@command(exporting.export)
def export(
    model: Model, output: Annotated[Path, Argument(metavar="OUTPUT.onnx", help="The file to write.")], **keywords: Any
) -> None:
    """Write one ONNX file that takes UTF-8 and gives scores, decisions and attention, with no spaCy."""
    exporting.export(model, output, **keywords)


@command(steps.make_wheel)
def package(model: Folder, out_dir: OutDir, **keywords: Any) -> None:
    """Build an installable wheel with `spacy package`. It accepts later releases of spacy-han."""
    steps.make_wheel(model, out_dir, **keywords)


@command(steps.convert)
def convert(inputs: Inputs, out_dir: OutDir, **keywords: Any) -> None:
    """Split and tokenise a labelled file into train.spacy, dev.spacy and test.spacy."""
    steps.convert(inputs, out_dir, **keywords)


@command(steps.make_vectors)
def vectors(inputs: Inputs, out_dir: OutDir, **keywords: Any) -> None:
    """Train word2vec on a file's texts, ready for --paths.vectors."""
    steps.make_vectors(inputs, out_dir, **keywords)


@command(steps.recalibrate)
def calibrate(model: Folder, inputs: NewRows = None, **keywords: Any) -> None:
    """Set a model's thresholds again, in place, on new labelled rows or on the held-out scores that it kept."""
    steps.recalibrate(model, inputs or [], **keywords)


@app.command(cls=GroupedCommand)
@on_console
def config(
    name: Annotated[str, Argument(help="han, few, few-zh, han-paper, han-zh, han-trf, bilstm or bilstm-classic.")],
    multi_label: Annotated[bool, typer.Option("--multi-label", help="With the textcat_multilabel pipe.")] = False,
) -> None:
    """Print a shipped config."""
    text = recipe_text(name)
    if multi_label:
        loaded_config = load_config(name, None, {})
        make_multi_label(loaded_config)
        text = loaded_config.to_str(interpolate=False) + "\n"
    print(text, end="")
