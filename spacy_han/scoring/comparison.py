"""The comparison of two models on the same rows."""

from collections import defaultdict
from operator import itemgetter

import numpy as np

from ..decisions.groups import Design
from ..io.data import Data
from ..io.records import Record
from ..labels.spelling import label_key
from ..report.examples import spread
from ..report.metrics import Metrics
from ..report.significance import are_findings, chance_of_loss, paired_difference
from .base import OwnScorer
from .measuring import Measured

_CHANGES_SHOWN = 10
_CANDIDATES = 200
_ACTED_ON = "precision", "coverage", "wrong_decisions"


def compare_models(this: Measured, other: Measured, records: Data, scorer: OwnScorer) -> Metrics:
    """Return the other model's figures, how far this model's are above them, and what changed most."""
    is_exact = this.outcomes.is_exact
    metrics = paired_difference(this.outcomes.right[is_exact], other.outcomes.right[is_exact], _design(this, other))
    metrics |= {name: other.metrics[name] for name in (*_ACTED_ON, "overlap", "measured_on_training_rows")}
    for name in _ACTED_ON:
        figure = this.metrics[name]
        metrics[f"{name}_difference"] = None if figure is None or metrics[name] is None else figure - metrics[name]
    return metrics | {
        "worse_labels": _worse_labels(this, other),
        "labels": _changed_labels(this, other),
        "rows": _changed_rows(this, other, records, scorer),
    }


def _design(this: Measured, other: Measured) -> Design:
    """Return the groups and weights of the rows that are compared. Either model may be the one that names groups."""
    design = this.outcomes.design
    groups = other.outcomes.design.groups if design.groups is None else design.groups
    return design._replace(groups=groups).rows(this.outcomes.is_exact)


def _worse_labels(this: Measured, other: Measured) -> list[str]:
    """Return the labels on which this model is wrong more often than the other, by more than chance explains."""
    labels = [label for label in this.metrics["labels"] if label_key(label) in other.labels_right]
    is_exact = this.outcomes.is_exact
    design = _design(this, other)
    pairs = ([side.labels_right[label_key(label)][is_exact] for side in (this, other)] for label in labels)
    chances = [chance_of_loss(right, other_right, design) for right, other_right in pairs]
    return [label for label, is_finding in zip(labels, are_findings(chances)) if is_finding]


def _changed_labels(this: Measured, other: Measured) -> list[Metrics]:
    other_f1 = {label_key(label): row["f1"] for label, row in other.metrics["labels"].items()}
    labels = [
        {"label": label, "f1": row["f1"], "other_f1": other_f1.get(label_key(label), 0.0), "support": row["support"]}
        for label, row in this.metrics["labels"].items()
    ]
    # By rows won or lost, since a rare label's F1 swings by chance.
    labels.sort(key=lambda row: -abs(row["f1"] - row["other_f1"]) * row["support"])
    return [row for row in labels if row["f1"] != row["other_f1"]][:_CHANGES_SHOWN]


def _changed_rows(this: Measured, other: Measured, records: Data, scorer: OwnScorer) -> list[Metrics]:
    """Return rows that only one model gets right, from those whose scores moved most, spread over the true labels."""
    differs = this.outcomes.right != other.outcomes.right
    shifts = np.abs(this.true_scores - other.true_scores)
    largest = sorted(np.flatnonzero(differs).tolist(), key=lambda row: -shifts[row])[:_CANDIDATES]
    wanted = set(largest)
    changed: dict[int, Record] = {row: record for row, record in enumerate(records) if row in wanted}
    by_label = defaultdict(list)
    for row in largest:
        true = ", ".join(scorer.truth(changed[row]))
        by_label[true].append(
            {
                "origin": changed[row].origin,
                "text": changed[row].text[:300],
                "true": true,
                "predicted": this.predicted[row],
                "other_predicted": other.predicted[row],
            }
        )
    return spread(by_label.values(), _CHANGES_SHOWN, itemgetter("text"))
