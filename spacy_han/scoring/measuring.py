"""Measuring a model's decisions against true labels."""

import heapq
import sys
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from itertools import compress
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from .._util.progress import progress_bar
from ..decisions.calibration import Decisions
from ..decisions.groups import Design, number_groups, uneven
from ..errors import HanError
from ..io.data import Data
from ..io.records import Record, in_batches
from ..labels.space import LabelSpace
from ..labels.spelling import label_key, sort_labels
from ..model.provenance import Provenance, text_forms
from ..report.examples import spread
from ..report.metrics import Metrics, Outcomes, all_metrics, confusions_of
from .base import BaseScorer, OwnScorer, texts_of

_MISTAKES_SHOWN = 20
_EXAMPLES_PER_PAIR = 3
_CANDIDATES = 60  # More are kept for each label or pair than are shown, since many can be near-copies.


class Measured(NamedTuple):
    metrics: Metrics
    outcomes: Outcomes
    predicted: list[str]
    labels_right: dict[str, np.ndarray]
    """[documents] For each label, whether the model rightly gave it or left it out."""
    true_scores: np.ndarray
    """[documents] 1 minus the largest error among each document's scores."""
    examples: "Examples"


class Examples:
    """A bounded collection of mistakes for a report to show."""

    def __init__(self) -> None:
        self._surest: dict[int, list[tuple[float, int, Record]]] = defaultdict(list)
        self._confusions: dict[tuple[str, str], list[Record]] = defaultdict(list)
        self._rows = 0

    def add(self, space: LabelSpace, batch: list[Record], decisions: Decisions, true: np.ndarray) -> None:
        """Keep the batch's confusions, and each label's most confident mistakes.

        `true` is [documents, labels]: 1 or 0, NaN for a label that is unknown, and negative in an out-of-scope row.
        """
        chosen = space.predict(decisions.scores)
        confused = confusions_of(chosen, true * space.are_exact(true)[:, None])
        for row, missed, taken in zip(*(places.tolist() for places in confused)):
            examples = self._confusions[space.names[missed], space.names[taken]]
            if len(examples) < _CANDIDATES:
                examples.append(batch[row])
        # An error's size is the score of a wrong label, or for a multi-label model also 1 minus that of a missed one.
        errors = np.where(chosen & (true <= 0), decisions.scores, 0)
        errors += 0 if space.exclusive else np.where(~chosen & (true == 1), 1 - decisions.scores, 0)
        sureness = errors.max(1) * (decisions.decided | ~space.are_out_of_scope(true))  # A refusal can be right.
        labels = (true if space.exclusive else errors).argmax(1)
        for row in np.flatnonzero(sureness).tolist():
            heap = self._surest[labels[row]]
            push = heapq.heappush if len(heap) < _CANDIDATES else heapq.heappushpop
            # The negated row number breaks ties in favour of earlier rows, so records are never compared.
            push(heap, (sureness[row], -self._rows - row, batch[row]))
        self._rows += len(batch)

    def mistakes(self) -> list[Record]:
        """Return the most confident mistakes, spread over the labels."""
        by_label = sorted((sorted(heap, reverse=True) for heap in self._surest.values()), reverse=True)
        return spread(([record for *_, record in entries] for entries in by_label), _MISTAKES_SHOWN, attrgetter("text"))

    def confusions(self, true: str, taken: str) -> list[Record]:
        return spread([self._confusions[true, taken]], _EXAMPLES_PER_PAIR, attrgetter("text"))


def measure(scorer: OwnScorer, records: Data, other: BaseScorer | None = None) -> Measured:
    """Score the labelled rows, and return the metrics, each row's outcome and some mistakes.

    With `other`, that pipeline's scores for the same labels are measured in place of the scorer's. The texts come from
    the columns of the scorer's own model, whichever model's schema read the rows.
    """
    features = (other or scorer).features
    # A file that was read for another model gets a function that reads each record again for this one.
    readers = {
        source: source.reader_for(scorer.schema, features)
        for source in records.sources
        if source.known != scorer.schema or source.options.feature_column != tuple(features)
    }
    space, count, weights = _survey(scorer, records)
    space = replace(space, rules=space.rules._replace(metric=None)) if other else space
    all_decisions = Decisions.none(count, len(space))
    truths = np.zeros_like(all_decisions.scores)
    forms: list[bytes] = []
    groups: list[Hashable | None] = []
    examples = Examples()
    with progress_bar("Evaluating", "docs", total=count) as bar:
        for batch in in_batches(records):
            model_records = [readers[record.source](record) for record in batch] if readers else batch
            rows = slice(len(forms), len(forms) + len(batch))
            scored = (other or scorer).score(texts_of(model_records))
            decisions = scored._replace(labels=list(map(scorer.spell, scored.labels))).over(space.names)
            if other:
                decisions = decisions._replace(chosen=space.predict(decisions.scores))
            all_decisions.put(rows, decisions)
            truths[rows] = space.to_hard_labels(space.targets(scorer.targets(record, space.names) for record in batch))
            examples.add(space, batch, decisions, truths[rows])
            groups += [record.group for record in model_records]
            forms += [text_forms(record.text) for record in model_records]
            bar.update(len(batch))
    if other and not all_decisions.scores.any():
        raise HanError(
            "The model in `against=` gives none of this model's labels a score in doc.cats. Check its labels."
        )
    design = Design(number_groups(groups) if any(group is not None for group in groups) else None, weights)
    metrics = all_metrics(space, all_decisions, truths, None if other else scorer.abstention, design)
    metrics["unseen_labels"] = [label for label in space.names if label not in scorer.labels]
    learned = (Provenance() if other else scorer.provenance).learned(forms)
    metrics["overlap"] = learned.share
    metrics["measured_on_training_rows"] = learned.flatters
    chosen = space.predict(all_decisions.scores)
    return Measured(
        metrics,
        Outcomes.of(space, all_decisions, truths, design),
        [sys.intern(", ".join(compress(space.names, row))) for row in chosen],
        dict(zip(map(label_key, space.names), ((chosen == (truths == 1)) | np.isnan(truths)).T)),
        1 - np.nan_to_num(np.abs(all_decisions.scores - truths)).max(1),
        examples,
    )


def _survey(scorer: OwnScorer, records: Data) -> tuple[LabelSpace, int, np.ndarray | None]:
    """Return the label space with any labels that the model lacks, the number of rows, and their weights if uneven.

    This first pass also finds any bad row before scoring starts.
    """
    weights = []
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
        weights.append(record.weight)
    records.finish_pass(len(weights))
    unseen = [name for name in names if not space.leaves_of(name) and not space.rules.is_out_of_scope(name)]
    return replace(space, names=tuple(sort_labels([*space.names, *unseen]))), len(weights), uneven(weights)
