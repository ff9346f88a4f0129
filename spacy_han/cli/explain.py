import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..corpus.tables import ReadOptions
from ..errors import HanError
from . import shared


@shared.reads_files(labels=True)
def explain(
    model: shared.Model,
    text: Annotated[str | None, Argument(help="The text to explain.")] = None,
    input: Annotated[Path | None, Option(help="A file of texts. With labels, also lists each label's words.")] = None,
    label: Annotated[str | None, Option(help="Default: the most probable one.")] = None,
    html: shared.Html = None,
    output: Annotated[Path | None, Option("--output", "--json", help="Write JSON to this file.")] = None,
    method: shared.Method = "gradient",
    attention: Annotated[bool, Option("--attention", help="Shade the terminal's words by attention.")] = False,
    limit: Annotated[int, Option(min=0, help="How many of a file's first texts to show.")] = 20,
    component: shared.Component = None,
    gpu_id: shared.GpuId = -1,
    *,
    options: ReadOptions,
) -> None:
    """Show which sentences and words speak for and against a label."""
    from ..explanation.api import explain_many, view_of
    from ..files import check_outputs, write_json, write_text
    from ..report.heatmap import render_heatmaps
    from ..report.terminal import format_drivers, format_explanation
    from ..scoring.explain import read_for_explaining
    from ..scoring.scorer import Scorer

    if (text is None) == (input is None):
        raise HanError("Give either a TEXT to explain, or --input FILE.")
    check_outputs([output, html], [input])
    scorer = Scorer(model, component, gpu_id)
    docs, truths, drivers, notes = read_for_explaining(scorer, input or text or "", options, limit, method)
    found = explain_many(
        scorer.nlp, docs, label and scorer.spell(label), component=scorer.component.name, method=method
    )
    shared.warn(notes)
    if html:
        write_text(html, render_heatmaps(list(map(view_of, found, truths)), drivers))
    if output:
        result = {"explanations": [one.to_dict() for one in found], "drivers": drivers} if input else found[0].to_dict()
        write_json(output, result, indent=None)
    if not html and not output:
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        views = (view_of(one, labels=1) for one in found)
        print("\n\n".join(format_explanation(view, colour=colour, attention=attention) for view in views))
    if drivers:
        shared.say("\n" + format_drivers(drivers))
