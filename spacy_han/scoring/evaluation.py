"""A pipeline against labelled data."""

import copy
import heapq
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..calls import public
from ..corpus.data import Data, sample
from ..corpus.labels import sort_labels
from ..corpus.options import ReadOptions
from ..corpus.records import Record, in_batches
from ..errors import HanError
from ..explanation.api import check_method, explain_many, view_of
from ..explanation.faithfulness import measure_faithfulness
from ..files import check_outputs, write_json, write_text
from ..progress import progress_bar
from ..report.heatmap import View, inline_frame, render_report
from ..report.metrics import compute_metrics, decide
from ..report.terminal import format_metrics
from .scorer import Model, Scorer, texts_of

_MISTAKES_SHOWN = 20
_FAITHFULNESS_DOCUMENTS = 1000


class Report:
    """How well a model did. Shares run from 0 to 1. It prints as text, and shows as a page in Jupyter."""

    def __init__(self, metrics: dict[str, Any], scorer: Scorer, mistakes: list[Record]) -> None:
        self.accuracy: float = metrics["accuracy"]
        self.micro_f1: float = metrics["micro_f1"]
        self.macro_f1: float = metrics["macro_f1"]
        self._metrics, self._scorer, self._mistakes = metrics, scorer, mistakes

    def to_dict(self) -> dict[str, Any]:
        """Every figure, ready for JSON."""
        return copy.deepcopy(self._metrics)

    def to_html(self) -> str:
        """One self-contained page, with the most confident mistakes explained."""
        return render_report(self._metrics, [_explain_mistake(self._scorer, record) for record in self._mistakes])

    def _repr_html_(self) -> str:
        return inline_frame("Evaluation", self.to_html(), 720)

    def __str__(self) -> str:
        return format_metrics(self._metrics)

    def __repr__(self) -> str:
        return f"<Report: accuracy {self.accuracy:.1%} on {self._metrics['documents']:,} documents>"


@public(labels=True)
def evaluate(
    nlp: Model,
    data: Any,
    *,
    output: str | PathLike | None = None,
    html: str | PathLike | None = None,
    faithfulness: bool = False,
    method: str = "gradient",
    component: str | None = None,
    gpu_id: int = -1,
    options: ReadOptions,
) -> Report:
    """Measure a model on labelled data. Of data with train, dev and test parts, the test part is read.

    nlp: A pipeline, its folder, or its installed name.
    data: Paths, a DataFrame, an Arrow table, a Dataset, or an iterable of dicts or of (text, label) pairs.
    output, html: Files to write the report to, as JSON and as a page.
    faithfulness: Whether to test the explanations too, by `method`: "gradient" or "integrated".
    component: The classifier's name, if the pipeline has several.
    """
    check_method(method)
    scorer = Scorer(nlp, component, gpu_id)
    records = scorer.read(data, options, labelled=True, part="test")
    check_outputs([Path(path) for path in (output, html) if path], records.paths)
    metrics, mistakes = measure(scorer, records)
    if faithfulness:
        docs = scorer.docs(sample(records, _FAITHFULNESS_DOCUMENTS))
        explanations = explain_many(scorer.nlp, docs, component=scorer.component.name, method=method)
        metrics["faithfulness"] = measure_faithfulness(scorer.nlp, explanations)
    report = Report(metrics, scorer, mistakes)
    if output:
        write_json(Path(output), metrics)
    if html:
        write_text(Path(html), report.to_html())
    return report


def measure(scorer: Scorer, records: Data) -> tuple[dict[str, Any], list[Record]]:
    """The figures, and the most confident mistakes."""
    total, names, exclusive = 0, set(scorer.labels), scorer.exclusive
    for record in records:  # A first pass finds every label, and any bad row.
        truth = scorer.truth(record)
        if exclusive and len(truth) != 1:
            raise HanError(
                f"{record.origin} has {len(truth)} labels, but this model picks exactly one. "
                "Correct the row, or train on multi-label data."
            )
        names.update(truth)
        total += 1
    records.finish_pass(total)
    labels = sort_labels(names)
    index = {label: i for i, label in enumerate(labels)}
    scores, truths = np.zeros((2, total, len(labels)), dtype=np.float32)
    worst: list[tuple[float, int, Record]] = []
    done = 0
    with progress_bar("Evaluating", "docs", total=total) as bar:
        for batch in in_batches(records):
            rows = slice(done, done + len(batch))
            scores[rows, [index[label] for label in scorer.labels]] = scorer.score(texts_of(batch)).scores
            for record, row in zip(batch, truths[rows]):
                known, truth = scorer.targets(record, labels), scorer.truth(record)
                row[:] = [label in truth if label in known else np.nan for label in labels]
            wrong = (decide(scores[rows], exclusive) != truths[rows]) & ~np.isnan(truths[rows])
            sureness = np.where(wrong, scores[rows] if exclusive else np.abs(scores[rows] - truths[rows]), 0).max(1)
            new = [(sureness[i], -done - i, batch[i]) for i in np.flatnonzero(wrong.any(1)).tolist()]
            worst = heapq.nlargest(_MISTAKES_SHOWN, worst + new)
            done += len(batch)
            bar.update(len(batch))
    metrics = compute_metrics(labels, scores, truths, exclusive)
    metrics["unseen_labels"] = [label for label in labels if label not in scorer.labels]
    return metrics, [record for *_, record in worst]


def _explain_mistake(scorer: Scorer, record: Record) -> View:
    """It opens on the label that the model got most wrong."""
    (doc,), truth, label = scorer.nlp.pipe(scorer.docs([record])), scorer.truth(record), None
    if not scorer.exclusive:
        label = max(scorer.labels, key=lambda name: abs(doc.cats[name] - (name in truth)))
    (explanation,) = explain_many(scorer.nlp, [doc], label, component=scorer.component.name)
    return view_of(explanation, truth)._replace(origin=record.origin)
