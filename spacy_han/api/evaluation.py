"""A pipeline against labelled data."""

import copy
import heapq
import sys
import warnings
from collections import defaultdict
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from spacy.language import Language

from .._util.files import write_text
from .._util.progress import progress_bar
from ..errors import HanError, HanWarning
from ..explanation.faithfulness import measure_faithfulness
from ..explanation.results import check_method, explain_many, view_of
from ..io.data import Data, sample
from ..io.options import ReadOptions
from ..io.records import Record, in_batches
from ..labels.spelling import label_key, sort_labels
from ..pipeline.loading import Model
from ..report.heatmap import View, check_report_outputs, inline_frame, render_report
from ..report.metrics import abstention_metrics, are_right, compute_metrics, decide, paired_difference, write_metrics
from ..report.terminal import format_metrics
from ..scoring.scorer import Scorer, texts_of
from .boundary import public

_MISTAKES_SHOWN = 20
_CHANGES_SHOWN = 10
_EXAMPLES_PER_PAIR = 3
_FAITHFULNESS_DOCUMENTS = 1000


class Measured(NamedTuple):
    metrics: dict[str, Any]
    right: np.ndarray
    """[documents] Whether each decision was right."""
    predicted: list[str]
    mistakes: list[Record]
    """The most confident ones first."""
    confusions: dict[tuple[str, str], list[Record]]
    """The first examples of each true label that was taken for another."""
    true_scores: np.ndarray
    """[documents] 1 minus the largest error in a score."""


class Report:
    """How well a model did. Shares run from 0 to 1. It prints as text, and shows as a page in Jupyter."""

    def __init__(self, measured: Measured, scorer: Scorer) -> None:
        self._metrics, self._measured, self._scorer = measured.metrics, measured, scorer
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


@public(labels=True)
def evaluate(
    nlp: Model,
    data: Any,
    *,
    against: Model | None = None,
    output: str | PathLike | None = None,
    html: str | PathLike | None = None,
    force: bool = False,
    faithfulness: bool = False,
    method: str = "gradient",
    component: str | None = None,
    gpu_id: int = -1,
    options: ReadOptions,
) -> Report:
    """Measure a model on labelled data. Of data with train, dev and test parts, the test part is read.

    nlp: A pipeline, its folder, or its installed name.
    data: Paths, a DataFrame, an Arrow table, a Dataset, or an iterable of dicts or of (text, label) pairs.
    against: Another of our models, to compare with on the same rows.
    output, html: Files to write the report to, as JSON and as a page. `force` lets them replace other files.
    faithfulness: Whether to test the explanations too, by `method`: "gradient" or "integrated".
    component: The classifier's name, if the pipeline has several.
    """
    check_method(method)
    scorer = Scorer(nlp, component, gpu_id)
    records = scorer.read(data, options, labelled=True, part="test")
    outputs = [Path(path) if path else None for path in (output, html)]
    check_report_outputs(*outputs, inputs=records.paths, force=force)
    other = None if against is None else Scorer(against, None, -1 if isinstance(against, Language) else gpu_id)
    measured = measure(scorer, records)
    metrics = measured.metrics
    if other:
        with warnings.catch_warnings(action="ignore", category=HanWarning):  # They would repeat the first pass's.
            metrics["against"] = _compare(measured, measure(other, records), records, scorer)
    if faithfulness:
        docs = scorer.docs(sample(records, _FAITHFULNESS_DOCUMENTS))
        explanations = explain_many(scorer.nlp, docs, component=scorer.component.name, method=method)
        metrics["faithfulness"] = measure_faithfulness(scorer.nlp, explanations)
    report = Report(measured, scorer)
    if output:
        write_metrics(Path(output), metrics)
    if html:
        write_text(Path(html), report.to_html())
    return report


def measure(scorer: Scorer, records: Data) -> Measured:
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
    scores, truths = np.zeros((2, total, len(labels)), dtype=np.float32)
    confidence, predicted, done = np.zeros(total), [], 0
    worst: list[tuple[float, int, Record]] = []
    confusions: dict[tuple[str, str], list[Record]] = defaultdict(list)
    with progress_bar("Evaluating", "docs", total=total) as bar:
        for batch in in_batches(records):
            rows, found = slice(done, done + len(batch)), scorer.score(texts_of(batch))
            scores[rows], confidence[rows] = found.matrix(labels), found.confidence
            chosen = decide(scores[rows], exclusive)
            for record, row, own in zip(batch, truths[rows], chosen):
                known, truth = scorer.targets(record, labels), scorer.truth(record)
                row[:] = [label in truth if label in known else np.nan for label in labels]
                predicted.append(sys.intern(", ".join(labels[i] for i in np.flatnonzero(own))))
                if exclusive and truth[0] != predicted[-1]:
                    examples = confusions[truth[0], predicted[-1]]
                    examples += [record] * (len(examples) < _EXAMPLES_PER_PAIR)
            wrong = (chosen != truths[rows]) & ~np.isnan(truths[rows])
            sureness = np.where(wrong, scores[rows] if exclusive else np.abs(scores[rows] - truths[rows]), 0).max(1)
            new = [(sureness[i], -done - i, batch[i]) for i in np.flatnonzero(wrong.any(1)).tolist()]
            worst = heapq.nlargest(_MISTAKES_SHOWN, worst + new)
            done += len(batch)
            bar.update(len(batch))
    metrics, right = compute_metrics(labels, scores, truths, exclusive), are_right(scores, truths, exclusive)
    metrics |= abstention_metrics(confidence, right, scorer.classifier.abstention)
    metrics["unseen_labels"] = [label for label in labels if label not in scorer.labels]
    return Measured(
        metrics,
        right,
        predicted,
        [record for *_, record in worst],
        confusions,
        1 - np.nanmax(np.abs(scores - truths), 1),
    )


def _compare(this: Measured, other: Measured, records: Data, scorer: Scorer) -> dict[str, Any]:
    """The paired difference, and the labels and rows that changed most."""
    others = {label_key(label): row["f1"] for label, row in other.metrics["labels"].items()}
    labels = [
        {"label": label, "f1": row["f1"], "other_f1": others.get(label_key(label), 0.0), "support": row["support"]}
        for label, row in this.metrics["labels"].items()
    ]
    # By rows won or lost, since a rare label's F1 swings by chance.
    labels.sort(key=lambda row: -abs(row["f1"] - row["other_f1"]) * row["support"])
    shifts = np.where(this.right != other.right, np.abs(this.true_scores - other.true_scores) + 1e-9, 0)
    ranks = {int(i): rank for rank, i in enumerate(np.argsort(-shifts, kind="stable")[:_CHANGES_SHOWN]) if shifts[i]}
    rows = {
        ranks[i]: {
            "origin": record.origin,
            "text": record.text[:300],
            "true": ", ".join(scorer.truth(record)),
            "predicted": this.predicted[i],
            "other_predicted": other.predicted[i],
        }
        for i, record in enumerate(records)
        if i in ranks
    }
    changed = [row for row in labels if row["f1"] != row["other_f1"]][:_CHANGES_SHOWN]
    return paired_difference(this.right, other.right) | {"labels": changed, "rows": [rows[i] for i in sorted(rows)]}


def _explain_mistake(scorer: Scorer, record: Record) -> View:
    """It opens on the label that the model got most wrong."""
    (doc,), truth, label = scorer.nlp.pipe(scorer.docs([record])), scorer.truth(record), None
    if not scorer.exclusive:
        label = max(scorer.labels, key=lambda name: abs(doc.cats[name] - (name in truth)))
    (explanation,) = explain_many(scorer.nlp, [doc], label, component=scorer.component.name)
    return view_of(explanation, truth)._replace(origin=record.origin)
