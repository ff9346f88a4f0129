"""A pipeline against a labelled file."""

import heapq
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..corpus.labels import sort_labels
from ..corpus.records import Record, Source, in_batches
from ..corpus.tables import ReadOptions, locate
from ..errors import HanError
from ..explanation.api import explain_many, view_of
from ..explanation.faithfulness import measure_faithfulness
from ..progress import progress_bar
from ..report.heatmap import View
from ..report.metrics import compute_metrics, decide
from .scorer import Scorer, texts_of

_MISTAKES_SHOWN = 20
_FAITHFULNESS_DOCUMENTS = 1000


class Evaluation(NamedTuple):
    metrics: dict[str, Any]
    mistakes: list[Record]
    """The most confident ones first."""
    notes: list[str]


def held_out(source: Source, part: str) -> Iterator[Record]:
    """All of a plain file, or one part of a folder that has train, dev and test parts."""
    return (record for record in source if record.row.split in (None, part))


def sample(records: Iterable[Record], count: int) -> list[Record]:
    """A seeded choice in the file's order, since files are often sorted by label."""
    rng = random.Random(0)
    chosen = heapq.nsmallest(count, enumerate(records), key=lambda _: rng.random())
    return [record for _, record in sorted(chosen, key=lambda pair: pair[0])]


def evaluate(scorer: Scorer, path: Path, options: ReadOptions, *, faithfulness: str | None = None) -> Evaluation:
    """`faithfulness` names the method of explanation to measure."""
    source, exclusive = scorer.read(path, options, labelled=True), scorer.component.exclusive
    total, names = 0, set(scorer.labels)
    for record in held_out(source, "test"):  # A first pass finds every label, and any bad row.
        truth = scorer.truth(record)
        if exclusive and len(set(truth)) != 1:
            raise HanError(
                f"{locate(path, record.row.place)} has {len(truth)} labels, but this model picks exactly one. "
                "Correct the row, or train on multi-label data."
            )
        names.update(truth)
        total += 1
    if not total:
        raise HanError(" ".join([f"{path} has no test row with both a text and a label.", *source.notes()]))
    labels = sort_labels(names)
    index = {label: i for i, label in enumerate(labels)}
    scores, truths = np.zeros((2, total, len(labels)), dtype=np.float32)
    worst: list[tuple[float, int, Record]] = []
    done = 0
    with progress_bar("Evaluating", "docs", total=total) as bar:
        for batch in in_batches(held_out(source, "test")):
            rows = slice(done, done + len(batch))
            found = scorer.score(texts_of(batch)).scores
            scores[rows, [index[label] for label in scorer.labels]] = found
            for record, row in zip(batch, truths[rows]):
                cats = scorer.true_cats(record, source, labels)
                row[:] = [cats.get(label, np.nan) for label in labels]
            wrong = (decide(scores[rows], exclusive) != truths[rows]) & ~np.isnan(truths[rows])
            sureness = np.where(wrong, scores[rows] if exclusive else np.abs(scores[rows] - truths[rows]), 0).max(1)
            new = [(sureness[i], -done - i, batch[i]) for i in np.flatnonzero(wrong.any(1)).tolist()]
            worst = heapq.nlargest(_MISTAKES_SHOWN, worst + new)
            done += len(batch)
            bar.update(len(batch))
    metrics = compute_metrics(labels, scores, truths, exclusive)
    metrics["unseen_labels"] = [label for label in labels if label not in scorer.labels]
    if faithfulness:
        docs = scorer.docs(sample(held_out(source, "test"), _FAITHFULNESS_DOCUMENTS))
        explanations = explain_many(scorer.nlp, docs, component=scorer.component.name, method=faithfulness)
        metrics["faithfulness"] = measure_faithfulness(scorer.nlp, explanations)
    return Evaluation(metrics, [record for *_, record in worst], source.notes())


def explain_mistakes(scorer: Scorer, mistakes: list[Record]) -> list[View]:
    """Each opens on the label that the model got most wrong."""
    views = []
    for record, doc in zip(mistakes, scorer.nlp.pipe(scorer.docs(mistakes))):
        truth, label = scorer.truth(record), None
        if not scorer.component.exclusive:
            label = max(scorer.labels, key=lambda name: abs(doc.cats[name] - (name in truth)))
        views.append(view_of(explain_many(scorer.nlp, [doc], label, component=scorer.component.name)[0], truth))
    return views
