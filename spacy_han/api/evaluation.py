"""The `evaluate` function, which measures a model on labelled data, and the `Report` that it returns."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from spacy.language import Language

from ..errors import HanError, HanWarning
from ..explanation.explanations import check_method, explain_many, view_of
from ..explanation.faithfulness import measure_faithfulness
from ..io.data import Data, sample
from ..io.options import ReadOptions
from ..io.outputs import Outputs
from ..io.records import Record
from ..labels.spelling import label_key, list_labels
from ..model.branches.column_encoding import ROWS_TO_COMPARE, warn_of_changed_columns
from ..pipeline.components import classifiers
from ..pipeline.loading import ModelSource, load_pipeline
from ..report.metrics import write_metrics
from ..report.pages import inline_frame, render_report
from ..report.reasons import View
from ..report.requirements import Requirement, check_requirements
from ..report.slices import Slices, cut_slices, measure_slices
from ..report.terminal import format_metrics
from ..scoring.base import BaseScorer, OwnScorer, texts_of
from ..scoring.comparison import compare_models
from ..scoring.graph_scorer import is_graph, own_scorer
from ..scoring.measuring import Measured, measure
from ..scoring.scorer import AnyScorer, Scorer
from .calls import public_call
from .options import ColumnNames, ComponentName, Force, GpuId, Method, Option, OutputHtml, OutputJson, as_names

_FAITHFULNESS_DOCUMENTS = 1000


class Report:
    """A model's figures on labelled data. Shares run from 0 to 1. It prints as text, and shows as a page in Jupyter."""

    def __init__(self, measured: Measured, scorer: OwnScorer) -> None:
        self._metrics = measured.metrics
        self._measured = measured
        self._scorer = scorer
        self.accuracy: float = self._metrics["accuracy"]
        self.micro_f1: float = self._metrics["micro_f1"]
        self.macro_f1: float = self._metrics["macro_f1"]
        self.passed: bool = all(requirement["met"] for requirement in self._metrics["requirements"])
        """True if every requirement is met."""

    def to_dict(self) -> dict[str, Any]:
        """Return every figure, ready for JSON."""
        return copy.deepcopy(self._metrics)

    def to_html(self) -> str:
        """Return one self-contained page with the most confident mistakes, explained unless the model is exported."""
        examples = self._measured.examples
        confusions = {
            (true, taken): [(record.text, record.origin) for record in examples.confusions(true, taken)]
            for true, taken, _ in self._metrics["confused_pairs"]
        }
        scorer = self._scorer
        mistakes = examples.mistakes()
        if isinstance(scorer, Scorer):
            with scorer.passing_docs():
                return render_report(
                    self._metrics, confusions, [_explain_mistake(scorer, mistake) for mistake in mistakes]
                )
        scores = scorer.score(texts_of(mistakes)).decisions.scores
        predicted = scorer.space.to_decisions(scorer.space.predict(scores), [True] * len(mistakes))
        listed = [
            (mistake.text, mistake.origin, scorer.truth(mistake), decision)
            for mistake, decision in zip(mistakes, predicted)
        ]
        return render_report(self._metrics, confusions, [], listed)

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
        ModelSource | None,
        Option("An exported file, or any pipeline that sets doc.cats, to compare with.", flag=str, metavar="MODEL"),
    ] = None,
    by: Annotated[
        ColumnNames, Option("Give the figures for each value of this column too.", flag=list[str], metavar="COLUMN")
    ] = None,
    require: Annotated[
        str | Sequence[str] | None,
        Option(
            "A condition on a figure of the JSON, such as 'accuracy>=0.9'. A miss exits with 3.",
            flag=list[str],
            metavar="CONDITION",
        ),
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

    nlp: A pipeline, its folder, its installed name, or an exported file.
    data: Paths, a DataFrame, an Arrow table, a Dataset, or an iterable of dicts or of (text, label) pairs.
    """
    check_method(method)
    requirements = list(map(Requirement.parse, as_names(require)))
    scorer = own_scorer(nlp, component, gpu_id)
    if faithfulness and not isinstance(scorer, Scorer):
        raise HanError("An exported file gives no explanations. For `faithfulness=True`, give the pipeline.")
    records = scorer.read(data, replace(options, other_columns=as_names(by)), labelled=True, part="test")
    outputs = Outputs("evaluate", force=force)
    outputs.protect([*records.paths, *(Path(str(model)) for model in (nlp, against) if is_graph(model))])
    for path in filter(None, (output, html)):
        outputs.claim(Path(path))
    if scorer.features:
        cells = [record.columns for record in islice(records, ROWS_TO_COMPARE)]
        warn_of_changed_columns(scorer.columns, cells, records.name)
    slices = _cut(records, as_names(by))
    rival = None if against is None else _rival(scorer, against, gpu_id)
    measured = measure(scorer, records)
    metrics = measured.metrics
    metrics |= {"model": scorer.identity, "data": records.name}
    rival_measured = None
    if rival:
        with warnings.catch_warnings(action="ignore", category=HanWarning):  # The first pass gave these warnings.
            # A rival that is not our own classifier has only scores, so it is measured with this model's labels.
            rival_measured = (
                measure(rival, records) if isinstance(rival, OwnScorer) else measure(scorer, records, rival)
            )
    metrics["slices"] = {
        name: measure_slices(column_slices, measured.outcomes, rival_measured.outcomes if rival_measured else None)
        for name, column_slices in slices.items()
    }
    if rival and rival_measured:
        worse = [
            {"column": name, **row}
            for name, rows in metrics["slices"].items()
            for row in rows
            if row["worse_than_other"]
        ]
        metrics["against"] = compare_models(measured, rival_measured, records, scorer)
        metrics["against"] |= {"model": rival.identity, "worse_slices": worse}
    if faithfulness and isinstance(scorer, Scorer):
        with scorer.passing_docs():
            docs = scorer.docs(sample(records, _FAITHFULNESS_DOCUMENTS))
            explanations = explain_many(scorer.nlp, docs, component=scorer.component.name, method=method)
            metrics["faithfulness"] = measure_faithfulness(scorer.nlp, explanations)
    metrics["requirements"] = check_requirements(requirements, metrics)
    report = Report(measured, scorer)
    if output:
        write_metrics(outputs, Path(output), metrics)
    if html:
        outputs.write_text(Path(html), report.to_html())
    return report


def _cut(records: Data, names: Sequence[str]) -> dict[str, Slices]:
    """Return the slices of the rows by each named column's values."""
    slices = {}
    for name in names:
        columns = {source: source.column(name) for source in records.sources}
        cells = [record.row.fields.get(columns[record.source]) for record in records]
        if cells:
            slices[columns[records.sources[0]]] = cut_slices(columns[records.sources[0]], cells)
    return slices


def _rival(scorer: OwnScorer, model: ModelSource, gpu_id: int) -> BaseScorer:
    """Return a scorer for the model in `against`. A spacy-han classifier decides by its own rules."""
    keys = set(map(label_key, scorer.labels))
    if is_graph(model):
        graph = own_scorer(model)
        if keys.isdisjoint(map(label_key, graph.labels)):
            raise HanError(
                f"{model} has none of this model's labels, so `against=` cannot compare them. "
                f"Its labels are {list_labels(graph.labels)}."
            )
        return graph
    nlp = load_pipeline(model, -1 if isinstance(model, Language) else gpu_id)
    matching = next(
        (classifier for classifier in classifiers(nlp) if keys & set(map(label_key, classifier.labels))), None
    )
    rival = Scorer(nlp, matching.name) if matching else AnyScorer(nlp)
    rival.model = model
    return rival


def _explain_mistake(scorer: Scorer, record: Record) -> View:
    """Return a view that explains a mistake. A multi-label view opens on the label that the model got most wrong."""
    (doc,) = scorer.annotate(scorer.docs([record]))
    truth = scorer.truth(record)
    label = None
    if not scorer.exclusive:
        label = max(scorer.labels, key=lambda name: abs(doc.cats[name] - (name in truth)))
    (explanation,) = explain_many(scorer.nlp, [doc], label, component=scorer.component.name)
    return view_of(explanation, truth)._replace(origin=record.origin)
