"""Figures for a classifier's scores against the true labels. Shares run from 0 to 1."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ..decisions.calibration import Decisions
from ..decisions.confidence import Abstention, precision_curve
from ..errors import HanError
from ..io.outputs import Outputs
from ..labels.space import LabelSpace
from ..labels.spelling import as_numbers, list_labels

_BINS, _PAIRS_KEPT = 15, 15
_CURVE_POINTS = 100
_MOST_LABELS_TO_INDENT = 100


def wilson_interval(right: int, total: int) -> list[float]:
    """95%. Unlike the normal approximation, it holds for few documents and near 0 or 1."""
    z = 1.959964
    centre = right + z**2 / 2
    half = z * (right * (total - right) / total + z**2 / 4) ** 0.5
    return [max(0.0, (centre - half) / (total + z**2)), min(1.0, (centre + half) / (total + z**2))]


def all_metrics(space: LabelSpace, found: Decisions, truths: np.ndarray, stored: Abstention | None) -> dict[str, Any]:
    """A row that is out of scope counts only where it is decided, and one that names a parent only at its levels."""
    is_exact = space.are_exact(truths)
    is_out_of_scope = space.are_out_of_scope(truths)
    can_judge = ~space.are_parents(truths)
    if not is_exact.any():
        raise HanError("Every row is out of scope, or names only a parent. Add rows that have the model's labels.")
    right = space.are_right(np.where(found.decided[:, None], found.chosen, space.predict(found.scores)), truths)
    metrics = compute_metrics(space, found.scores[is_exact], truths[is_exact])
    metrics |= abstention_metrics(found.confidence[can_judge], right[can_judge], stored)
    if space.parents:
        metrics["levels"] = _levels(
            space, Decisions(*(array[~is_out_of_scope] for array in found)), truths[~is_out_of_scope]
        )
    if is_out_of_scope.any():
        refused = [float(1 - found.decided[rows].mean()) for rows in (is_out_of_scope, ~is_out_of_scope)]
        metrics["out_of_scope"] = {
            "documents": int(is_out_of_scope.sum()),
            "refused": refused[0],
            "refused_in_scope": refused[1],
        }
    return metrics


def _levels(space: LabelSpace, found: Decisions, truths: np.ndarray) -> list[dict[str, Any]]:
    """From the top of a tree: the accuracy of the best node, and how many rows were decided at that depth."""
    depths = Counter(len(space.rules.path(str(one))) for one in space.to_decisions(found.chosen, found.decided) if one)
    options = [chosen for chosen, *_ in space.options(found.scores)]
    nodes_named = [truths.sum(1), *((truths @ members > 0).sum(1) for _, members in space.parents)]
    levels = []
    for depth, (chosen, named) in enumerate(zip(options[::-1], nodes_named[::-1]), 1):
        right = space.are_right(chosen, truths)[named == 1]
        levels.append(
            {"level": depth, "documents": len(right), "accuracy": float(right.mean()), "decided": depths[depth]}
        )
    return levels


def confusions_of(chosen: np.ndarray, truths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the missed label and the label wrongly chosen, of each such pair."""
    missed = ~chosen & (truths == 1)
    wrong = chosen & (truths == 0)
    rows, true = np.nonzero(missed)
    pairs, taken = np.nonzero(wrong[rows])
    return rows[pairs], true[pairs], taken


def compute_metrics(space: LabelSpace, scores: np.ndarray, truths: np.ndarray) -> dict[str, Any]:
    """`scores` and `truths` are [documents, labels]. A truth of NaN is unknown, and counts for nothing."""
    labels = list(space.names)
    exclusive = space.exclusive
    known = ~np.isnan(truths)
    true = truths == 1
    chosen = space.predict(scores) & known
    right = space.are_right(chosen, truths)
    hits = (chosen & true).sum(0)
    calls = chosen.sum(0)
    support = true.sum(0)
    f1 = 2 * hits / np.maximum(1, calls + support)
    in_play = calls + support > 0
    metrics: dict[str, Any] = {
        "documents": len(scores),
        "multi_label": not exclusive,
        "accuracy": float(right.mean()),
        "accuracy_interval": wilson_interval(int(right.sum()), len(right)),
        "micro_f1": float(2 * hits.sum() / max(1, calls.sum() + support.sum())),
        "macro_f1": float(f1[in_play].mean()) if in_play.any() else 0.0,
        "never_predicted": [label for label, made, due in zip(labels, calls, support) if due and not made],
        "metric": space.rules.metric,
        "labels": {
            label: {
                "precision": float(hits[i] / max(1, calls[i])),
                "recall": float(hits[i] / max(1, support[i])),
                "f1": float(f1[i]),
                "support": int(support[i]),
                "false_positives": int(calls[i] - hits[i]),
                "false_negatives": int(support[i] - hits[i]),
            }
            for i, label in enumerate(labels)
        },
    }
    pairs = Counter(zip(*(places.tolist() for places in confusions_of(chosen, truths)[1:])))
    ranked = sorted(pairs, key=lambda pair: (-pairs[pair], pair))[:_PAIRS_KEPT]
    metrics["confused_pairs"] = [[labels[i], labels[j], pairs[i, j]] for i, j in ranked]
    if not exclusive:
        return metrics | _calibration(np.where(chosen, scores, 1 - scores)[known], (chosen == true)[known])
    actual = true[true.any(1)].argmax(1)
    predicted = chosen[true.any(1)].argmax(1)
    matrix = np.bincount(actual * len(labels) + predicted, minlength=len(labels) ** 2).reshape(len(labels), -1)
    metrics["confusion"] = {"labels": labels, "matrix": matrix.tolist()}
    if numbers := as_numbers(labels):
        errors = np.array(numbers)[predicted] - np.array(numbers)[actual]
        metrics |= {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt((errors**2).mean()))}
    return metrics | _calibration(scores[chosen], right)


def main_figures(metrics: dict[str, Any]) -> dict[str, Any]:
    """Those that a pipeline's meta keeps."""
    return {name: metrics[name] for name in ("accuracy", "accuracy_interval", "micro_f1", "macro_f1", "method")}


def write_metrics(outputs: Outputs, path: Path, metrics: dict[str, Any]) -> None:
    """Indenting gives each cell of the confusion matrix a line, which for 5,000 labels takes gigabytes."""
    outputs.write_json(path, metrics, indent=2 if len(metrics["labels"]) <= _MOST_LABELS_TO_INDENT else None)


def _calibration(confidence: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    """Expected calibration error: the mean gap between confidence and accuracy, over bins of equal width."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    counts, sure, correct = (np.bincount(bins, weights, _BINS) for weights in (None, confidence, right))
    return {
        "calibration_error": float(np.abs(sure - correct).sum() / max(1, counts.sum())),
        "reliability": [
            {"confidence": float(s / n), "accuracy": float(c / n), "count": int(n)}
            for n, s, c in zip(counts, sure, correct)
            if n
        ],
    }


def abstention_metrics(confidence: np.ndarray, right: np.ndarray, stored: Abstention | None) -> dict[str, Any]:
    """Precision against coverage as the threshold falls, and both at the model's own threshold if it has one."""
    _, totals, rights = precision_curve(confidence, right)
    shown = np.unique(np.searchsorted(totals, np.linspace(0, len(right), _CURVE_POINTS + 1)[1:]))
    curve = [{"coverage": float(totals[i] / len(right)), "precision": float(rights[i] / totals[i])} for i in shown]
    if not stored:
        return {"coverage_curve": curve}
    decided = right[confidence >= stored.threshold]
    at_threshold = {
        "asked_precision": stored.precision,
        "threshold": stored.threshold,
        "coverage": len(decided) / len(right),
        "precision": float(decided.mean()) if len(decided) else None,
        "precision_interval": wilson_interval(int(decided.sum()), len(decided)) if len(decided) else None,
    }
    return {"coverage_curve": curve, "abstention": at_threshold}


def paired_difference(right: np.ndarray, other_right: np.ndarray) -> dict[str, Any]:
    """The gain in accuracy over another model on the same documents, with Agresti and Min's 95% interval."""
    gained = int((right & ~other_right).sum())
    lost = int((~right & other_right).sum())
    total = len(right) + 2
    centre = (gained - lost) / total
    half = 1.959964 * ((gained + lost + 1) - (gained - lost) ** 2 / total) ** 0.5 / total
    low = max(-1.0, centre - half)
    high = min(1.0, centre + half)
    verdict = "better" if low > 0 else "worse" if high < 0 else "noise"
    return {
        "accuracy": float(other_right.mean()),
        "difference": (gained - lost) / len(right),
        "interval": [low, high],
        "verdict": verdict,
        "only_this_right": gained,
        "only_other_right": lost,
    }


def describe_difference(metrics: dict[str, Any]) -> str:
    other = metrics["against"]
    low, high = (100 * end for end in other["interval"])
    verdict = {
        "better": "This model is better, by more than noise.",
        "worse": "This model is worse, by more than noise.",
        "noise": "The difference is within the noise, so these rows cannot tell the models apart.",
    }[other["verdict"]]
    return (
        f"{verdict} It scores {metrics['accuracy']:.1%} against the other's {other['accuracy']:.1%}: "
        f"{100 * other['difference']:+.1f} points (95% interval {low:+.1f} to {high:+.1f}). "
        f"It alone is right on {other['only_this_right']:,} rows, and the other alone on {other['only_other_right']:,}."
    )


def describe_gaps(metrics: dict[str, Any]) -> list[str]:
    """The labels that the figures leave out, or that the model does."""
    cure = "Label more rows of each" + ", or use `metric='macro_f1'`" * (metrics["metric"] != "macro_f1")
    gaps = {
        "No row has these labels, so the figures say nothing of their recall: {}": [
            label for label, row in metrics["labels"].items() if not row["support"]
        ],
        "Labels that the model never saw, counted as mistakes: {}": metrics["unseen_labels"],
        f"Labels that are never predicted: {{}}. {cure}.": [
            label for label in metrics["never_predicted"] if label not in metrics["unseen_labels"]
        ],
    }
    return [line.format(list_labels(labels)) for line, labels in gaps.items() if labels]
