"""Figures for a classifier's scores against the true labels. Shares run from 0 to 1."""

import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..decisions.calibration import Decisions
from ..decisions.confidence import Abstention, precision_curve
from ..decisions.groups import PLAIN, Design
from ..errors import HanError
from ..io.outputs import Outputs
from ..labels.space import LabelSpace
from ..labels.spelling import as_numbers

Metrics = dict[str, Any]

_NOTHING = 1e-9
_BINS = 15
_PAIRS_KEPT = 15
_CURVE_POINTS = 100
_MOST_LABELS_TO_INDENT = 100
# A model of four fifths of the rows makes about this share more mistakes, even where time changes nothing.
_COST_OF_FEWER_ROWS = 0.1
_MAIN_FIGURES = "accuracy", "accuracy_interval", "micro_f1", "macro_f1", "method"


def wilson_interval(right: float, total: float) -> list[float]:
    """Return Wilson's 95% interval. Unlike the normal approximation, it holds for few documents and near 0 or 1."""
    z = 1.959964
    centre = right + z**2 / 2
    half = z * (right * (total - right) / total + z**2 / 4) ** 0.5
    return [max(0.0, (centre - half) / (total + z**2)), min(1.0, (centre + half) / (total + z**2))]


def share_interval(right: np.ndarray, design: Design, among: np.ndarray) -> list[float] | None:
    """Return the 95% interval of the share that is `right` in the rows `among`, or None if there are none."""
    if (share := design.share(right, among)) is None:
        return None
    rows = design.effective_rows(right, among)
    return wilson_interval(share * rows, rows)


class Outcomes(NamedTuple):
    """The outcome of each row's prediction and decision. Each array is [documents]."""

    right: np.ndarray
    """True where the prediction is right, even if the model abstains. It counts only for a row that `is_exact`."""
    is_exact: np.ndarray
    """True for a row that is in scope, and names more than a parent."""
    decided: np.ndarray
    """True where the model decided, among the rows that `can_judge` a decision."""
    acted_right: np.ndarray
    """True where the decision is right, or would have been if the model had not abstained."""
    can_judge: np.ndarray
    design: Design

    @classmethod
    def of(cls, space: LabelSpace, decisions: Decisions, truths: np.ndarray, design: Design) -> "Outcomes":
        predicted = space.predict(decisions.scores)
        acted = np.where(decisions.decided[:, None], decisions.chosen, predicted)
        can_judge = ~space.are_parents(truths)
        right = space.are_right(predicted, truths)
        return cls(
            right,
            space.are_exact(truths),
            decisions.decided & can_judge,
            space.are_right(acted, truths),
            can_judge,
            design,
        )

    def rows(self, chosen: np.ndarray) -> "Outcomes":
        *arrays, design = self
        return Outcomes._make([*(array[chosen] for array in arrays), design.rows(chosen)])  # type: ignore[index]

    def decisions(self) -> Metrics:
        return {
            "coverage": self.design.share(self.decided, self.can_judge),
            "precision": self.design.share(self.acted_right, self.decided),
            "wrong_decisions": round(self.design.total(self.decided & ~self.acted_right)),
        }


def all_metrics(
    space: LabelSpace, decisions: Decisions, truths: np.ndarray, stored: Abstention | None, design: Design = PLAIN
) -> Metrics:
    """Return a report's figures for the scores and the decisions.

    A row that is out of scope counts only where it is decided, and one that names a parent only at its levels.
    """
    outcomes = Outcomes.of(space, decisions, truths, design)
    is_exact = outcomes.is_exact
    weights = np.ones(len(truths)) if design.weights is None else design.weights
    is_out_of_scope = space.are_out_of_scope(truths)
    if not is_exact.any():
        raise HanError("Every row is out of scope, or names only a parent. Add rows that have the model's labels.")
    metrics = compute_metrics(space, decisions.scores[is_exact], truths[is_exact], weights[is_exact])
    metrics["accuracy_interval"] = share_interval(outcomes.right, design, is_exact)
    metrics |= outcomes.decisions()
    if design.weights is not None:
        metrics["total_weight"] = design.total(is_exact)
    metrics["coverage_curve"] = coverage_curve(
        decisions.confidence[outcomes.can_judge], outcomes.acted_right[outcomes.can_judge]
    )
    if stored:
        metrics["abstention"] = {
            "asked_precision": stored.precision,
            "threshold": stored.threshold,
            "coverage": metrics["coverage"],
            "precision": metrics["precision"],
            "precision_interval": share_interval(outcomes.acted_right, design, outcomes.decided),
        }
    if space.parents:
        metrics["levels"] = _levels(
            space, Decisions(*(array[~is_out_of_scope] for array in decisions)), truths[~is_out_of_scope]
        )
    if is_out_of_scope.any():
        refused = [float(1 - decisions.decided[rows].mean()) for rows in (is_out_of_scope, ~is_out_of_scope)]
        metrics["out_of_scope"] = {
            "documents": int(is_out_of_scope.sum()),
            "refused": refused[0],
            "refused_in_scope": refused[1],
        }
    return metrics


def _levels(space: LabelSpace, decisions: Decisions, truths: np.ndarray) -> list[Metrics]:
    """Return, for each level of a tree from the top, its best node's accuracy and how many rows were decided there."""
    depths = Counter(
        len(space.rules.path(str(node))) for node in space.to_decisions(decisions.chosen, decisions.decided) if node
    )
    options = [chosen for chosen, *_ in space.options(decisions.scores)]
    # A row with only a parent has all of its leaves true. It counts only at the levels where it names just one node.
    nodes_named = [truths.sum(1), *((truths @ members > 0).sum(1) for _, members in space.parents)]
    levels = []
    for depth, (chosen, named) in enumerate(zip(options[::-1], nodes_named[::-1]), 1):
        right = space.are_right(chosen, truths)[named == 1]
        levels.append(
            {"level": depth, "documents": len(right), "accuracy": float(right.mean()), "decided": depths[depth]}
        )
    return levels


def confusions_of(chosen: np.ndarray, truths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return three arrays with an entry for each confusion: its row, the missed label and the wrongly chosen one."""
    missed = ~chosen & (truths == 1)
    wrong = chosen & (truths == 0)
    rows, true = np.nonzero(missed)
    pairs, taken = np.nonzero(wrong[rows])
    return rows[pairs], true[pairs], taken


def compute_metrics(
    space: LabelSpace, scores: np.ndarray, truths: np.ndarray, weights: np.ndarray | None = None
) -> Metrics:
    """Return the accuracy, F1, confusions and calibration error of the scores.

    `scores` and `truths` are [documents, labels]. A truth of NaN is unknown, and counts for nothing. Counts are sums of
    the documents' `weights`, rounded.
    """
    weights = np.ones(len(scores)) if weights is None else weights
    labels = list(space.names)
    exclusive = space.exclusive
    known = ~np.isnan(truths)
    true = truths == 1
    chosen = space.predict(scores) & known
    right = space.are_right(chosen, truths)
    # For each label, the weight of the rows where it is rightly chosen, where it is chosen, and where it is true.
    hits, calls, support = (weights @ mask for mask in (chosen & true, chosen, true))
    f1 = 2 * hits / np.maximum(_NOTHING, calls + support)
    in_play = calls + support > 0
    metrics: Metrics = {
        "documents": len(scores),
        "multi_label": not exclusive,
        "accuracy": float(np.average(right, weights=weights)),
        "micro_f1": float(2 * hits.sum() / max(_NOTHING, calls.sum() + support.sum())),
        "macro_f1": float(f1[in_play].mean()) if in_play.any() else 0.0,
        "never_predicted": [label for label, made, due in zip(labels, calls, support) if due and not made],
        "metric": space.rules.metric,
        "labels": {
            label: {
                "precision": float(hits[i] / max(_NOTHING, calls[i])),
                "recall": float(hits[i] / max(_NOTHING, support[i])),
                "f1": float(f1[i]),
                # A support of 0 means that no row has the label, so a small weight is not rounded down to it.
                "support": round(support[i]) or int(support[i] > _NOTHING),
                "false_positives": round(calls[i] - hits[i]),
                "false_negatives": round(support[i] - hits[i]),
            }
            for i, label in enumerate(labels)
        },
    }
    pairs: dict[tuple[int, int], float] = defaultdict(float)
    for row, missed, taken in zip(*(places.tolist() for places in confusions_of(chosen, truths))):
        pairs[missed, taken] += weights[row]
    ranked = sorted(pairs, key=lambda pair: (-pairs[pair], pair))[:_PAIRS_KEPT]
    metrics["confused_pairs"] = [[labels[i], labels[j], round(pairs[i, j])] for i, j in ranked]
    if not exclusive:
        return metrics | _calibration(
            np.where(chosen, scores, 1 - scores)[known], (chosen == true)[known], (known * weights[:, None])[known]
        )
    actual = true[true.any(1)].argmax(1)
    predicted = chosen[true.any(1)].argmax(1)
    labelled_weights = weights[true.any(1)]
    matrix = (
        np.bincount(actual * len(labels) + predicted, labelled_weights, len(labels) ** 2)
        .round()
        .astype(int)
        .reshape(len(labels), -1)
    )
    metrics["confusion"] = {"labels": labels, "matrix": matrix.tolist()}
    if numbers := as_numbers(labels):
        errors = np.array(numbers)[predicted] - np.array(numbers)[actual]
        metrics |= {
            "mae": float(np.abs(errors) @ labelled_weights / labelled_weights.sum()),
            "rmse": float(np.sqrt(errors**2 @ labelled_weights / labelled_weights.sum())),
        }
    return metrics | _calibration(scores[chosen], right, weights)


def main_figures(metrics: Metrics) -> Metrics:
    """Return the figures that a pipeline's meta keeps."""
    return {name: value for name, value in metrics.items() if name in _MAIN_FIGURES or name.endswith("_accuracy")}


def write_metrics(outputs: Outputs, path: Path, metrics: Metrics) -> None:
    """Write the metrics as JSON, indented unless there are many labels.

    Indenting gives each cell of the confusion matrix a line, which for 5,000 labels takes gigabytes.
    """
    outputs.write_json(path, metrics, indent=2 if len(metrics["labels"]) <= _MOST_LABELS_TO_INDENT else None)


def _calibration(confidence: np.ndarray, right: np.ndarray, weights: np.ndarray) -> Metrics:
    """Return the expected calibration error, and the bins of its reliability diagram.

    The error is the mean gap between confidence and accuracy, over bins of equal width.
    """
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    counts, sure, correct = (np.bincount(bins, values * weights, _BINS) for values in (1, confidence, right))
    return {
        "calibration_error": float(np.abs(sure - correct).sum() / max(_NOTHING, counts.sum())),
        "reliability": [
            {"confidence": float(bin_sure / count), "accuracy": float(bin_correct / count), "count": math.ceil(count)}
            for count, bin_sure, bin_correct in zip(counts, sure, correct)
            if count
        ],
    }


def coverage_curve(confidence: np.ndarray, right: np.ndarray) -> list[dict[str, float]]:
    """Return points of precision against coverage, as the threshold falls."""
    _, totals, rights = precision_curve(confidence, right)
    shown = np.unique(np.searchsorted(totals, np.linspace(0, len(right), _CURVE_POINTS + 1)[1:]))
    return [{"coverage": float(totals[i] / len(right)), "precision": float(rights[i] / totals[i])} for i in shown]


def breaks_promise(metrics: Metrics) -> bool:
    """Return whether the precision is below the promised one by more than noise."""
    abstention = metrics.get("abstention")
    return bool(
        abstention
        and abstention["precision_interval"]
        and abstention["precision_interval"][1] < abstention["asked_precision"]
    )


def is_worse(later: Metrics, usual: Metrics) -> bool:
    """Return whether the accuracy on later rows is lower by more than noise, or fewer training rows, can explain."""
    noise = math.hypot(*((high - low) / 2 for low, high in (later["accuracy_interval"], usual["accuracy_interval"])))
    return usual["accuracy"] - later["accuracy"] > max(noise, _COST_OF_FEWER_ROWS * (1 - usual["accuracy"]))
