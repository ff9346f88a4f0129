"""Figures for a classifier's scores against the true labels. Shares run from 0 to 1."""

from typing import Any

import numpy as np

from ..corpus.labels import as_numbers

_BINS = 15


def decide(scores: np.ndarray, exclusive: bool) -> np.ndarray:
    """[documents, labels] The labels that are predicted."""
    return np.arange(scores.shape[1]) == scores.argmax(1)[:, None] if exclusive else scores >= 0.5


def harden(targets: np.ndarray, exclusive: bool) -> np.ndarray:
    """Soft labels as 0 and 1. NaN stays."""
    return np.where(np.isnan(targets), np.nan, decide(targets, exclusive))


def wilson_interval(right: int, total: int) -> list[float]:
    """95%. Unlike the normal approximation, it holds for few documents and near 0 or 1."""
    z = 1.959964
    centre, half = right + z**2 / 2, z * (right * (total - right) / total + z**2 / 4) ** 0.5
    return [max(0.0, (centre - half) / (total + z**2)), min(1.0, (centre + half) / (total + z**2))]


def compute_metrics(labels: list[str], scores: np.ndarray, truths: np.ndarray, exclusive: bool) -> dict[str, Any]:
    """`scores` and `truths` are [documents, labels]. A truth of NaN is unknown, and counts for nothing."""
    known, true = ~np.isnan(truths), truths == 1
    chosen = decide(scores, exclusive) & known
    right = (chosen == true).all(1)
    hits, calls, support = (chosen & true).sum(0), chosen.sum(0), true.sum(0)
    f1 = 2 * hits / np.maximum(1, calls + support)
    in_play = calls + support > 0
    metrics: dict[str, Any] = {
        "documents": len(scores),
        "multi_label": not exclusive,
        "accuracy": float(right.mean()),
        "accuracy_interval": wilson_interval(int(right.sum()), len(right)),
        "micro_f1": float(2 * hits.sum() / max(1, calls.sum() + support.sum())),
        "macro_f1": float(f1[in_play].mean()) if in_play.any() else 0.0,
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
    if not exclusive:
        return metrics | _calibration(np.maximum(scores, 1 - scores)[known], (chosen == true)[known])
    actual, predicted = true.argmax(1), scores.argmax(1)
    matrix = np.bincount(actual * len(labels) + predicted, minlength=len(labels) ** 2).reshape(len(labels), -1)
    metrics["confusion"] = {"labels": labels, "matrix": matrix.tolist()}
    if numbers := as_numbers(labels):
        errors = np.array(numbers)[predicted] - np.array(numbers)[actual]
        metrics |= {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt((errors**2).mean()))}
    return metrics | _calibration(scores.max(1), right)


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
