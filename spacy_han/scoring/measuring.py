"""A pipeline's decisions against true labels."""

import heapq
import sys
from collections import defaultdict
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from .._util.progress import progress_bar
from ..decisions.calibration import Decisions
from ..errors import HanError
from ..io.data import Data
from ..io.records import Record, in_batches
from ..labels.space import LabelSpace
from ..labels.spelling import label_key, sort_labels
from ..report.metrics import all_metrics, confusions_of, paired_difference
from .scorer import AnyScorer, Scorer, texts_of

_MISTAKES_SHOWN, _CHANGES_SHOWN, _EXAMPLES_PER_PAIR = 20, 10, 3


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
    is_exact: np.ndarray
    """[documents] Whether a row counts in the accuracy."""


def measure(scorer: Scorer, records: Data, other: AnyScorer | None = None) -> Measured:
    """With `other`, that pipeline's scores for the same labels are measured in place of the scorer's.

    The texts come from the columns of the scorer's own model, whichever model's schema read the rows.
    """
    readers = {source: source.reader_for(scorer.schema) for source in records.sources if source.known != scorer.schema}
    total, space = _survey(scorer, records)
    space = replace(space, rules=space.rules._replace(metric=None)) if other else space
    labels = space.names
    found = Decisions.none(total, len(space))
    scores = found.scores
    truths = np.zeros_like(found.scores)
    predicted = list[str]()
    done = 0
    worst: list[tuple[float, int, Record]] = []
    confusions: dict[tuple[str, str], list[Record]] = defaultdict(list)
    with progress_bar("Evaluating", "docs", total=total) as bar:
        for batch in in_batches(records):
            own = [one._replace(text=readers[one.source](one.row)) for one in batch] if readers else batch
            rows = slice(done, done + len(batch))
            scored = (other or scorer).score(texts_of(own))
            found.put(rows, scored._replace(labels=list(map(scorer.spell, scored.labels))).over(labels))
            true = truths[rows] = space.to_hard_labels(space.targets(scorer.targets(one, labels) for one in batch))
            chosen = space.predict(scores[rows])
            is_exact = space.are_exact(true)
            predicted += [sys.intern(", ".join(compress(labels, row))) for row in chosen.tolist()]
            for i, j, k in zip(*(places.tolist() for places in confusions_of(chosen, true * is_exact[:, None]))):
                examples = confusions[labels[j], labels[k]]
                examples += [batch[i]] * (len(examples) < _EXAMPLES_PER_PAIR)
            errors = np.where(chosen & (true <= 0), scores[rows], 0)
            errors += 0 if space.exclusive else np.where(~chosen & (true == 1), 1 - scores[rows], 0)
            sureness = errors.max(1) * (found.decided[rows] | ~space.are_out_of_scope(true))  # A refusal can be right.
            new = [(sureness[i], -done - i, batch[i]) for i in np.flatnonzero(sureness).tolist()]
            worst = heapq.nlargest(_MISTAKES_SHOWN, worst + new)
            done += len(batch)
            bar.update(len(batch))
    if other and not scores.any():
        raise HanError(
            "The model in `against=` gives none of this model's labels a score in doc.cats. Check its labels."
        )
    metrics = all_metrics(space, found, truths, None if other else scorer.classifier.calibration.abstention)
    metrics["unseen_labels"] = [label for label in labels if label not in scorer.labels]
    right = space.are_right(space.predict(scores), truths)
    mistakes = [record for *_, record in worst]
    return Measured(
        metrics,
        right,
        predicted,
        mistakes,
        confusions,
        1 - np.nan_to_num(np.abs(scores - truths)).max(1),
        space.are_exact(truths),
    )


def _survey(scorer: Scorer, records: Data) -> tuple[int, LabelSpace]:
    """A first pass finds any bad row, and the labels that the model lacks."""
    total = 0
    names = set[str]()
    space = scorer.space
    for record in records:
        truth = scorer.truth(record)
        if space.exclusive and len(truth) != 1:
            raise HanError(
                f"{record.origin} has {len(truth)} labels, but this model picks exactly one. "
                "Correct the row, or train on multi-label data."
            )
        names.update(truth)
        total += 1
    records.finish_pass(total)
    unseen = [name for name in names if not space.leaves_of(name) and not space.rules.is_out_of_scope(name)]
    return total, replace(space, names=tuple(sort_labels([*space.names, *unseen])))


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
    return paired_difference(this.right[this.is_exact], other.right[this.is_exact]) | {
        "labels": changed,
        "rows": [rows[i] for i in sorted(rows)],
    }
