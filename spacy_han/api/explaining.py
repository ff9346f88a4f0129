"""The work of `spacy han explain`."""

import os
import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from spacy.tokens import Doc

from ..errors import HanError, printable, warn
from ..explanation.drivers import find_drivers
from ..explanation.explanations import explain_many, view_of
from ..io.data import Data, sample
from ..io.options import ReadOptions
from ..io.outputs import Outputs
from ..io.schema import NoLabelColumn
from ..io.tables import Place
from ..io.text_files import NOT_TEXT
from ..pipeline.loading import ModelSource
from ..report.findings import describe_model
from ..report.pages import render_heatmaps
from ..report.terminal_reasons import format_drivers, format_explanation, format_summaries
from ..scoring.scorer import Scorer
from .calls import public_call
from .options import ComponentName, Force, GpuId, Method, Option, OutputHtml, OutputJson

_DOCUMENTS_FOR_DRIVERS = 2000

Drivers = dict[str, list[dict[str, Any]]]


@public_call(labels=True)
def explain_texts(
    model: ModelSource,
    text: str | None,
    *,
    input: Annotated[Path | None, Option("A file of texts. With labels, also lists each label's words.")] = None,
    label: Annotated[str | None, Option("Default: the most probable one.")] = None,
    html: OutputHtml = None,
    output: OutputJson = None,
    force: Force = False,
    method: Method = "gradient",
    attention: Annotated[bool, Option("Shade the terminal's words by attention.")] = False,
    all_sentences: Annotated[bool, Option("Show every sentence of a long text, in order.")] = False,
    limit: Annotated[int, Option("How many of a file's first texts to show.", least=0)] = 20,
    component: ComponentName = None,
    gpu_id: GpuId = -1,
    options: ReadOptions,
) -> str:
    """Explain a text or a file's texts, write any output files, and return what the terminal should show."""
    if (text is None) == (input is None):
        raise HanError("Give either a TEXT to explain, or `input=` with a file.")
    if text and NOT_TEXT.search(text):
        raise HanError("The text is not valid in this terminal's encoding. Put it in a file, and use `input=`.")
    outputs = Outputs("explain", force=force)
    outputs.protect([input] if input else [])
    for path in filter(None, (output, html)):
        outputs.claim(Path(path))
    scorer = Scorer(model, component, gpu_id)
    if text is None:
        docs, truths, drivers = _read(scorer, input, options, limit, method)
    else:
        if os.path.isfile(text):
            warn(f"The name {text!r} is explained, and not that file. `input=` reads a file, or a folder of articles.")
        if scorer.features:
            warn("The model also reads other columns, and this text has none. To explain a whole row, use `input=`.")
        docs = [scorer.nlp.make_doc(text)]
        truths = [None]
        drivers = None
    explanations = explain_many(
        scorer.nlp, docs, label and scorer.spell(label), component=scorer.component.name, method=method
    )
    if html:
        subject = [f"Model: {describe_model(scorer.identity)}", *([f"Data: {input}"] if input else [])]
        outputs.write_text(Path(html), render_heatmaps(list(map(view_of, explanations, truths)), drivers, subject))
    if output:
        result = (
            {"explanations": [explanation.to_dict() for explanation in explanations], "drivers": drivers}
            if input
            else explanations[0].to_dict()
        )
        outputs.write_json(Path(output), result, indent=None)
    parts = [format_drivers(drivers)] if drivers and any(drivers.values()) else []
    if written := [printable(f"Wrote {path}") for path in (html, output) if path]:
        return "\n".join([*parts, *written])
    if len(explanations) == 1 or all_sentences:
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        views = [view_of(explanation, labels=1) for explanation in explanations]
        shown = (
            format_explanation(view, colour=colour, attention=attention, all_sentences=all_sentences) for view in views
        )
        return "\n\n".join([*shown, *parts])
    summaries = format_summaries([view_of(explanation, labels=1) for explanation in explanations])
    return "\n\n".join([summaries, *parts, "--html and --output give the evidence in full."])


def _read(
    scorer: Scorer, data: object, options: ReadOptions, limit: int, method: str
) -> tuple[list[Doc], list[list[str] | None], Drivers | None]:
    """Return the first `limit` Docs, their true labels, and for labelled data the words that drive each label."""
    rows = scorer.read(data, options, labelled=False)
    shown = list(islice(rows, limit))
    truths: dict[tuple[str, Place], list[str]] = {}
    drivers = None
    # A file of one text a line has no labels, and a search for them would cut its lines at their commas.
    if any(len(source.table.columns) > 1 for source in rows.sources):
        with suppress(NoLabelColumn):
            labelled = scorer.read(data, options, labelled=True)
            if drivers := _drivers(scorer, labelled, method):
                truths = {(record.text, record.row.place): scorer.truth(record) for record in islice(labelled, limit)}
    return scorer.docs(shown), [truths.get((record.text, record.row.place)) for record in shown], drivers


def _drivers(scorer: Scorer, labelled: Data, method: str) -> Drivers | None:
    """Return the words that drive each label in a sample of the rows, or None if no row has a label of the model."""
    chosen = sample(labelled, _DOCUMENTS_FOR_DRIVERS)
    truths = [[label for label in scorer.truth(record) if label in scorer.labels] for record in chosen]
    if not any(truths):
        return None
    return find_drivers(scorer.nlp, scorer.docs(chosen), truths, component=scorer.component.name, method=method)
