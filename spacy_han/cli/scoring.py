"""The commands that run a model over data."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..errors import HanError
from ..io.label_names import read_options
from . import flags
from .console import say, with_flags


@flags.reads_files(labels=True)
def evaluate(
    model: flags.Model,
    inputs: flags.Inputs,
    against: Annotated[str | None, Option(metavar="MODEL", help="Any other pipeline that sets doc.cats.")] = None,
    output: flags.Json = None,
    html: flags.Html = None,
    force: flags.Force = False,
    faithfulness: Annotated[bool, Option("--faithfulness", help="Also test the explanations.")] = False,
    method: flags.Method = "gradient",
    component: flags.Component = None,
    gpu_id: flags.GpuId = -1,
    **reading: Any,
) -> None:
    """Measure a model on a labelled file."""
    from ..api.evaluation import evaluate

    report = evaluate(
        model,
        inputs,
        against=against,
        output=output,
        html=html,
        force=force,
        faithfulness=faithfulness,
        method=method,
        component=component,
        gpu_id=gpu_id,
        **reading,
    )
    say(with_flags(str(report)))


@flags.reads_files(labels=False)
def predict(
    model: flags.Model,
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Files, patterns or a folder.")],
    output: flags.Output,
    force: flags.Force = False,
    top: Annotated[int | None, Option(min=1, help="Keep only this many labels' scores, and add `confidence`.")] = None,
    top_sentences: Annotated[int, Option(min=0, help="Add this many sentences with the most evidence.")] = 0,
    fast: Annotated[bool, Option("--fast", help="Run the network only where the n-grams are unsure.")] = False,
    n_process: flags.NProcess = 1,
    scheduler: flags.Scheduler = None,
    component: flags.Component = None,
    gpu_id: flags.GpuId = -1,
    **reading: Any,
) -> None:
    """Write each row again, in order, with `predicted` and `cats` added."""
    from ..api.prediction import predict

    predict(
        model,
        inputs,
        output=output,
        force=force,
        top=top,
        top_sentences=top_sentences,
        fast=fast,
        n_process=n_process,
        scheduler=scheduler,
        component=component,
        gpu_id=gpu_id,
        **reading,
    )


@flags.reads_files(labels=True)
def explain(
    model: flags.Model,
    text: Annotated[str | None, Argument(help="The text to explain.")] = None,
    input: Annotated[Path | None, Option(help="A file of texts. With labels, also lists each label's words.")] = None,
    label: Annotated[str | None, Option(help="Default: the most probable one.")] = None,
    html: flags.Html = None,
    output: Annotated[Path | None, Option("--output", "--json", help="Write JSON to this file.")] = None,
    force: flags.Force = False,
    method: flags.Method = "gradient",
    attention: Annotated[bool, Option("--attention", help="Shade the terminal's words by attention.")] = False,
    limit: Annotated[int, Option(min=0, help="How many of a file's first texts to show.")] = 20,
    component: flags.Component = None,
    gpu_id: flags.GpuId = -1,
    **reading: Any,
) -> None:
    """Show which sentences and words speak for and against a label."""
    from .._util.files import write_json, write_text
    from ..api.explaining import Selection, read_for_explaining
    from ..explanation.results import explain_many, view_of
    from ..io.opening import NOT_TEXT
    from ..report.heatmap import check_report_outputs, render_heatmaps
    from ..report.terminal import format_drivers, format_explanation, format_summaries
    from ..scoring.scorer import Scorer

    if (text is None) == (input is None):
        raise HanError("Give either a TEXT to explain, or --input FILE.")
    if text and NOT_TEXT.search(text):
        raise HanError("The text is not valid in this terminal's encoding. Put it in a file, and use --input.")
    check_report_outputs(output, html, inputs=[input], force=force)
    scorer = Scorer(model, component, gpu_id)
    if text is None:
        docs, truths, drivers = read_for_explaining(scorer, input, read_options(**reading), limit, method)
    else:
        docs, truths, drivers = Selection([scorer.nlp.make_doc(text)], [None])
    label = label and scorer.spell(label)
    found = explain_many(scorer.nlp, docs, label, component=scorer.component.name, method=method)
    if html:
        write_text(html, render_heatmaps(list(map(view_of, found, truths)), drivers))
    if output:
        result = {"explanations": [one.to_dict() for one in found], "drivers": drivers} if input else found[0].to_dict()
        write_json(output, result, indent=None)
    if not html and not output and input:
        say(format_summaries([view_of(one, labels=1) for one in found]))
    elif not html and not output:
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        print(format_explanation(view_of(found[0], labels=1), colour=colour, attention=attention))
    if drivers:
        say("\n" + format_drivers(drivers))
    if not html and not output and input:
        say("\n--html and --output give the evidence in full.")


@flags.reads_files(labels=False)
def suggest(
    model: flags.Model,
    unlabelled: Annotated[list[Path], Argument(metavar="UNLABELLED...", help="Files of texts.")],
    output: flags.Output,
    n: Annotated[int, Option("--n", min=1, help="How many rows to suggest.")] = 200,
    exclude: Annotated[list[Path] | None, Option(help="A file of texts to leave out. Repeatable.")] = None,
    force: flags.Force = False,
    n_process: flags.NProcess = 1,
    scheduler: flags.Scheduler = None,
    component: flags.Component = None,
    gpu_id: flags.GpuId = -1,
    **reading: Any,
) -> None:
    """Write the rows most worth labelling, with the model's guess and an empty label column."""
    from ..api.suggestion import suggest

    suggest(
        model,
        unlabelled,
        n=n,
        exclude=exclude or None,
        output=output,
        force=force,
        n_process=n_process,
        scheduler=scheduler,
        component=component,
        gpu_id=gpu_id,
        **reading,
    )
