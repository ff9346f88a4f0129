"""The table and the plot, from the runs that `accuracy.py` has finished."""

import json
from pathlib import Path

import numpy as np
from common import markdown

NAMES = {
    "default": "**spacy-han, default**",
    "paper": "`han-paper.cfg`",
    "paper-mean": "`han-paper.cfg`, mean pooling",
    "paper-max": "`han-paper.cfg`, max pooling",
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
    plot({name: result for (task, name), result in results.items() if task == "aclimdb"}, runs / "accuracy.png")


def plot(results: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name in (name for name in NAMES if name in results and not name.startswith("paper-")):
        point = results[name]["documents_a_second"], 100 * results[name]["score"]
        axes.scatter(*point, s=50, color="#1f6fc5" if name in ("default", "paper") else "#777777")
        axes.annotate(NAMES[name].strip("*`"), point, (0, 7), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="raw reviews a second, on one core", ylabel="accuracy, %", title="aclimdb test set")
    axes.margins(0.2)
    ticks = [100, 200, 500, 1000, 2000, 5000]
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
    print(f"The plot is {path}")
