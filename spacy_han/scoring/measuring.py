"""A pipeline's decisions against true labels."""

import heapq
import sys
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._util.progress import progress_bar
from ..decisions.calibration import Decisions
from ..errors import HanError
from ..io.data import Data
from ..io.records import Record, in_batches
from ..labels.spelling import label_key, sort_labels
from ..report.metrics import all_metrics, paired_difference
from .scorer import Scorer, texts_of

_MISTAKES_SHOWN = 20


_CHANGES_SHOWN = 10


_EXAMPLES_PER_PAIR = 3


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
    space, found = replace(scorer.space, names=tuple(labels)), Decisions.none(total, len(labels))
    scores, truths, predicted, done = found.scores, np.zeros_like(found.scores), [], 0
    worst: list[tuple[float, int, Record]] = []
    confusions: dict[tuple[str, str], list[Record]] = defaultdict(list)
    with progress_bar("Evaluating", "docs", total=total) as bar:
        for batch in in_batches(records):
            rows = slice(done, done + len(batch))
            found.put(rows, scorer.score(texts_of(batch)).over(labels))
            chosen = space.predict(scores[rows])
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
    metrics = all_metrics(space, found, truths, scorer.classifier.calibration.abstention)
    right = space.are_right(space.predict(scores), truths)
    metrics["unseen_labels"] = [label for label in labels if label not in scorer.labels]
    return Measured(
        metrics,
        right,
        predicted,
        [record for *_, record in worst],
        confusions,
        1 - np.nanmax(np.abs(scores - truths), 1),
    )


def compare_models(this: Measured, other: Measured, records: Data, scorer: Scorer) -> dict[str, Any]:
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
