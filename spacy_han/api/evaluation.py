"""`evaluate`."""

import copy
import warnings
from pathlib import Path
from typing import Annotated, Any

from spacy.language import Language

from ..errors import HanWarning
from ..explanation.explanations import check_method, explain_many, view_of
from ..explanation.faithfulness import measure_faithfulness
from ..io.data import Data, sample
from ..io.options import ReadOptions
from ..io.outputs import Outputs
from ..io.records import Record
from ..labels.spelling import label_key
from ..pipeline.components import classifiers
from ..pipeline.loading import ModelSource, load_pipeline
from ..report.metrics import write_metrics
from ..report.pages import View, inline_frame, render_report
from ..report.terminal import format_metrics
from ..scoring.measuring import Measured, compare_models, measure
from ..scoring.scorer import AnyScorer, Scorer
from .calls import public_call
from .options import ComponentName, Force, GpuId, Method, Option, OutputHtml, OutputJson

_FAITHFULNESS_DOCUMENTS = 1000


class Report:
    """How well a model did. Shares run from 0 to 1. It prints as text, and shows as a page in Jupyter."""

    def __init__(self, measured: Measured, scorer: Scorer) -> None:
        self._metrics = measured.metrics
        self._measured = measured
        self._scorer = scorer
        self.accuracy: float = self._metrics["accuracy"]
        self.micro_f1: float = self._metrics["micro_f1"]
        self.macro_f1: float = self._metrics["macro_f1"]

    def to_dict(self) -> dict[str, Any]:
        """Every figure, ready for JSON."""
        return copy.deepcopy(self._metrics)

    def to_html(self) -> str:
        """One self-contained page, with the most confident mistakes explained."""
        confusions = {
            pair: [(r.text, r.origin) for r in records] for pair, records in self._measured.confusions.items()
        }
        mistakes = [_explain_mistake(self._scorer, record) for record in self._measured.mistakes]
        return render_report(self._metrics, confusions, mistakes)

    def _repr_html_(self) -> str:
        return inline_frame("Evaluation", self.to_html(), 720)

    def __str__(self) -> str:
        return format_metrics(self._metrics)

    def __repr__(self) -> str:
        return f"<Report: accuracy {self.accuracy:.1%} on {self._metrics['documents']:,} documents>"


@public_call(labels=True)
def evaluate(
    nlp: ModelSource,
    data: object,
    *,
    against: Annotated[
        ModelSource | None, Option("Any other pipeline that sets doc.cats, to compare with.", flag=str, metavar="MODEL")
    ] = None,
    output: OutputJson = None,
    html: OutputHtml = None,
    force: Force = False,
    faithfulness: Annotated[bool, Option("Also test the explanations.")] = False,
    method: Method = "gradient",
    component: ComponentName = None,
    gpu_id: GpuId = -1,
    options: ReadOptions,
) -> Report:
    """Measure a model on labelled data. Of data with train, dev and test parts, the test part is read.

    nlp: A pipeline, its folder, or its installed name.
    data: Paths, a DataFrame, an Arrow table, a Dataset, or an iterable of dicts or of (text, label) pairs.
    """
    check_method(method)
    scorer = Scorer(nlp, component, gpu_id)
    records = scorer.read(data, options, labelled=True, part="test")
    outputs = Outputs("evaluate", force=force)
    outputs.protect(records.paths)
    for path in filter(None, (output, html)):
        outputs.claim(Path(path))
    other = None if against is None else load_pipeline(against, -1 if isinstance(against, Language) else gpu_id)
    measured = measure(scorer, records)
    metrics = measured.metrics
    if other:
        with warnings.catch_warnings(action="ignore", category=HanWarning):  # They would repeat the first pass's.
            metrics["against"] = compare_models(measured, _measure_other(scorer, other, records), records, scorer)
    if faithfulness:
        docs = scorer.docs(sample(records, _FAITHFULNESS_DOCUMENTS))
        explanations = explain_many(scorer.nlp, docs, component=scorer.component.name, method=method)
        metrics["faithfulness"] = measure_faithfulness(scorer.nlp, explanations)
    report = Report(measured, scorer)
    if output:
        write_metrics(outputs, Path(output), metrics)
    if html:
        outputs.write_text(Path(html), report.to_html())
    return report


def _measure_other(scorer: Scorer, other: Language, records: Data) -> Measured:
    """One of ours decides by its own rules."""
    keys = set(map(label_key, scorer.labels))
    for component in classifiers(other):
        if keys & set(map(label_key, component.labels)):
            return measure(Scorer(other, component.name), records)
    return measure(scorer, records, AnyScorer(other))


def _explain_mistake(scorer: Scorer, record: Record) -> View:
    """It opens on the label that the model got most wrong."""
    (doc,) = scorer.annotate(scorer.docs([record]))
    truth = scorer.truth(record)
    label = None
    if not scorer.exclusive:
        label = max(scorer.labels, key=lambda name: abs(doc.cats[name] - (name in truth)))
    (explanation,) = explain_many(scorer.nlp, [doc], label, component=scorer.component.name)
    return view_of(explanation, truth)._replace(origin=record.origin)
