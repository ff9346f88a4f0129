from typing import Annotated

from typer import Option

from ..corpus.tables import ReadOptions
from . import shared


@shared.reads_files(labels=True)
def evaluate(
    model: shared.Model,
    input: shared.Input,
    output: shared.Json = None,
    html: shared.Html = None,
    faithfulness: Annotated[bool, Option("--faithfulness", help="Also test the explanations.")] = False,
    method: shared.Method = "gradient",
    component: shared.Component = None,
    gpu_id: shared.GpuId = -1,
    *,
    options: ReadOptions,
) -> None:
    """Measure a model on a labelled file."""
    from ..files import check_outputs, write_json, write_text
    from ..report.heatmap import render_report
    from ..report.terminal import format_metrics
    from ..scoring.evaluate import evaluate as run
    from ..scoring.evaluate import explain_mistakes
    from ..scoring.scorer import Scorer

    check_outputs([output, html], [input])
    scorer = Scorer(model, component, gpu_id)
    metrics, mistakes, notes = run(scorer, input, options, faithfulness=method if faithfulness else None)
    shared.warn(notes)
    shared.say(format_metrics(metrics))
    if output:
        write_json(output, metrics)
    if html:
        write_text(html, render_report(metrics, explain_mistakes(scorer, mistakes)))
