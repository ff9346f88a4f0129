"""The table, from the runs that `accuracy.py` has finished."""

import json
from pathlib import Path

import numpy as np
from common import markdown

NAMES = {
    "default": "**spacy-han, default**",
    "paper": "`han-paper.cfg`",
    "few": "`few`",
    "svm": "TF-IDF SVM",
    "fasttext": "fastText",
    "spacy-bow": "spaCy bag of words",
    "spacy-cnn": "spaCy CNN",
    "spacy-ensemble": "spaCy default ensemble",
}


def paired_interval(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """95% for the difference in micro F1, by resampling the same test documents for both systems."""
    rng, differences = np.random.default_rng(0), []
    for _ in range(2000):
        weights = np.bincount(rng.integers(len(first), size=len(first)), minlength=len(first))
        differences.append(np.divide(*(weights @ first)) - np.divide(*(weights @ second)))
    return tuple(100 * np.percentile(differences, [2.5, 97.5]))


def show(runs: Path) -> None:
    results = {(p.parts[-3], p.parts[-2]): json.loads(p.read_text()) for p in runs.glob("*/*/result.json")}
    rows = []
    for task in sorted({task for task, _ in results}):
        for system in (system for system in NAMES if (task, system) in results):
            result, gap = results[task, system], ""
            if system != "default" and (task, "default") in results:
                low, high = paired_interval(
                    *(np.load(runs / task / name / "counts.npy") for name in ("default", system))
                )
                gap = f"{low:+.1f} to {high:+.1f}"
            figures = (
                f"{result['training_seconds']:,.0f}",
                f"{result['documents_a_second']:,.0f}",
                f"{result['megabytes']:.0f}",
            )
            rows.append([task, NAMES[system], f"{100 * result['score']:.1f}", gap, *figures])
    print(markdown(["task", "system", "score", "our lead, 95%", "training, s", "docs/s", "MB"], rows))
