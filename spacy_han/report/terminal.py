"""Reports as text for the terminal."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size

from ..errors import printable
from ..labels.spelling import list_labels
from .findings import (
    describe_alarms,
    describe_comparison,
    describe_gaps,
    describe_outlook,
    describe_requirements,
    describe_subject,
    describe_weak_slices,
)
from .metrics import Metrics

_WIDEST_MATRIX = 15
_WIDEST_CELL = 60
_BRIEFLY = 4
_SLICES_LISTED = 25
_SHARES_LISTED = 6


def format_table(header: list[str], rows: list[list[Any]]) -> str:
    """Return a table whose first column is aligned left, and the others right. A Chinese character takes two places."""
    header, *rows = ([_shortened(str(cell)) for cell in row] for row in [header, *rows])
    widths = [max(map(cell_len, column)) for column in zip(header, *rows)]
    lines = []
    for first, *others in header, ["-" * width for width in widths], *rows:
        aligned = (" " * (width - cell_len(cell)) + cell for cell, width in zip(others, widths[1:]))
        lines.append("   ".join([set_cell_size(first, widths[0]), *aligned]))
    return "\n".join(lines)


def _shortened(cell: str) -> str:
    cell = printable(" ".join(cell.split()))
    return set_cell_size(cell, _WIDEST_CELL - 1) + "…" if cell_len(cell) > _WIDEST_CELL else cell


def format_metrics(metrics: dict[str, Any], *, brief: bool = False) -> str:
    """Return the report as text. Any verdict on two models comes first, and the figures last, to stay on the screen.

    `brief` lists only the weakest of many labels, and does not name the model and the data.
    """
    labels = metrics["labels"]
    heading = "label"
    if brief and len(labels) > _WIDEST_MATRIX:
        weakest = sorted(labels, key=lambda label: (not labels[label]["support"], labels[label]["f1"]))[:_BRIEFLY]
        heading = f"weakest of {len(labels):,} labels"
        labels = {label: labels[label] for label in weakest}
    rows = [
        [label, *(f"{row[key]:.1%}" for key in ("precision", "recall", "f1"))]
        + [row[key] for key in ("support", "false_positives", "false_negatives")]
        for label, row in labels.items()
    ]
    parts = [format_table([heading, "precision", "recall", "F1", "support", "false +", "false -"], rows)]
    if "confusion" in metrics and len(metrics["labels"]) <= _WIDEST_MATRIX:
        rows = [[label, *row] for label, row in zip(labels, metrics["confusion"]["matrix"])]
        parts.append(format_table(["true \\ predicted", *labels], rows))
    elif pairs := metrics["confused_pairs"][: _BRIEFLY if brief else None]:
        parts.append(format_table(["true", "most often taken for", "documents"], pairs))
    if metrics.get("faithfulness"):
        rows = [[name, *(f"{value:.3f}" for value in row.values())] for name, row in metrics["faithfulness"].items()]
        parts.append(format_table(["ranking", "comprehensiveness (high is good)", "sufficiency (low is good)"], rows))
    parts += [_slice_table(name, rows) for name, rows in metrics.get("slices", {}).items()]
    parts += _comparison(metrics) if "against" in metrics else []
    head = [*describe_alarms(metrics), *describe_subject(metrics, names=not brief)]
    results = [*describe_gaps(metrics), *describe_weak_slices(metrics), *_results(metrics), *describe_outlook(metrics)]
    blocks = [
        *map("\n".join, (describe_comparison(metrics), head)),
        *parts,
        *map("\n".join, (results, describe_requirements(metrics))),
    ]
    return printable("\n\n".join(filter(None, blocks)))


def _slice_table(name: str, slices: list[Metrics]) -> str:
    def share(value: float | None) -> str:
        return "" if value is None else f"{value:.1%}"

    is_compared = "other_accuracy" in slices[0]
    keys = ["precision", "coverage", *["other_accuracy"] * is_compared]
    rows = [
        [row["value"], row["rows"], share(row["accuracy"]), " to ".join(map(share, row["accuracy_interval"] or ()))]
        + [share(row[key]) for key in keys]
        for row in slices[:_SLICES_LISTED]
    ]
    header = [name, "rows", "accuracy", "95% interval", "precision", "coverage", *["other's accuracy"] * is_compared]
    return format_table(header, rows) + f"\nand {len(slices) - len(rows):,} more" * (len(slices) > len(rows))


def _results(metrics: dict[str, Any]) -> list[str]:
    low, high = metrics["accuracy_interval"]
    name = "Exact match" if metrics["multi_label"] else "Accuracy"
    micro_f1 = (
        ""
        if math.isclose(metrics["micro_f1"], metrics["accuracy"], abs_tol=5e-5)
        else f"Micro F1 {metrics['micro_f1']:.2%}   "
    )
    lines = [
        f"{name} {metrics['accuracy']:.2%} (95% interval {low:.2%} to {high:.2%}) "
        f"on {metrics['documents']:,} documents",
        f"{micro_f1}Macro F1 {metrics['macro_f1']:.2%}   Calibration error {metrics['calibration_error']:.3f}",
    ]
    if alone := dict(metrics.get("alone") or {}):
        guess = alone.pop("commonest label")
        parts = ", ".join(f"{name} {accuracy:.1%}" for name, accuracy in alone.items())
        lines.append(f"Each part alone: {parts}. Always guessing the commonest label: {guess:.1%}")
    if "mae" in metrics:
        lines.append(f"MAE {metrics['mae']:.3f}   RMSE {metrics['rmse']:.3f}")
    for row in metrics.get("levels", ()):
        lines.append(f"Level {row['level']}: accuracy {row['accuracy']:.1%}; rows decided there: {row['decided']:,}")
    if "abstention" in metrics:
        lines.append(_abstention(metrics["abstention"]))
    if outside := metrics.get("out_of_scope"):
        lines.append(
            f"Refused: {outside['refused']:.1%} of {outside['documents']:,} rows that are out of scope, "
            f"and {outside['refused_in_scope']:.1%} of those in scope"
        )
    return lines


def _abstention(abstention: dict[str, Any]) -> str:
    asked = f"At the threshold for {100 * abstention['asked_precision']:g}% precision"
    if abstention["precision"] is None:
        return f"{asked}, the model decides nothing"
    low, high = abstention["precision_interval"]
    return (
        f"{asked}: coverage {abstention['coverage']:.1%}, "
        f"precision {abstention['precision']:.1%} ({low:.1%} to {high:.1%})"
    )


def _comparison(metrics: dict[str, Any]) -> list[str]:
    labels = [
        [row["label"], f"{row['f1']:.1%}", f"{row['other_f1']:.1%}", row["support"]]
        for row in metrics["against"]["labels"]
    ]
    rows = [
        f"{row['origin']}: {' '.join(row['text'].split())[:100]}\n"
        f"    true: {row['true']}   this model: {row['predicted']}   the other: {row['other_predicted']}"
        for row in metrics["against"]["rows"]
    ]
    changes = [format_table(["changed most", "F1", "other's F1", "support"], labels)] if labels else []
    return [*changes, "\n".join(["Rows on which the models differ:", *rows])] if rows else changes


def format_traffic(
    counts: Mapping[str, int], rows: int, trained: Mapping[str, float], coverage: Sequence[float]
) -> str:
    """Return a table of the predicted labels' shares, beside their shares in training.

    `coverage` is empty, or has a figure for each of those two columns.
    """
    shares = {label: count / rows for label, count in counts.items()}
    # Only the labels whose shares have moved most since training are listed.
    moved = sorted(shares, key=lambda label: -abs(shares[label] - trained.get(label, 0)))[:_SHARES_LISTED]
    lines = [
        [label, f"{shares[label]:.1%}", f"{trained[label]:.1%}" if label in trained else ""]
        for label in shares
        if label in moved
    ]
    heading = "label" if len(moved) == len(shares) else f"{len(moved)} of {len(shares):,} labels"
    lines += [["(coverage)", *(f"{share:.1%}" for share in coverage)]] if coverage else []
    table = format_table([heading, f"of these {rows:,}", "in training"], lines)
    return printable(
        f"{table}\nShares cannot show how often it is right. To measure that, "
        "label the rows of `spacy han suggest --random`."
    )


def format_guesses(report: dict[str, Any]) -> str:
    """Return the report of a model that learned from its labels' names, with no labelled rows."""
    ranked = sorted(report["labels"].items(), key=lambda pair: -pair[1]["share"])
    shown = 2 if len(ranked) <= _WIDEST_MATRIX // 2 else 1
    lines = [f"Each label's share of {report['documents']:,} texts, and typical ones:"]
    for label, row in ranked[:_WIDEST_MATRIX]:
        lines += [
            f"{row['share']:6.1%}  {label}",
            *(f"          {' '.join(text.split())[:100]}" for text in row["typical"][:shown]),
        ]
    lines += [f"and {len(ranked) - _WIDEST_MATRIX:,} more labels"] * (len(ranked) > _WIDEST_MATRIX) + [""]
    if report["rare"]:
        lines.append(f"Labels that got almost no text: {list_labels(report['rare'])}. Describe them, or drop them.")
    if pairs := [" / ".join(pair) for pair in report["close_pairs"]]:
        lines.append(f"Labels that are hard to tell apart: {list_labels(pairs, 5)}. Describe how they differ.")
    lines.append(
        "No row is labelled, so it is unknown how often the model is right. Next, label the rows that "
        "`spacy han suggest` picks, and train again with them, the pile and the descriptions."
    )
    return printable("\n".join(lines))


def format_distillation(report: dict[str, Any]) -> str:
    names = {
        "accuracy": f"accuracy on {report['dev_rows']:,} dev rows",
        "texts_per_second": "texts a second",
        "megabytes": "MB",
    }
    styles = {"accuracy": ".1%", "texts_per_second": ",.0f", "megabytes": ".1f"}
    sides = report["teacher"], report["student"]
    rows = [
        [name, *(format(side[key], styles[key]) for side in sides)] for key, name in names.items() if key in sides[0]
    ]
    return "\n".join(
        [
            f"The student agrees with the teacher on {report['agreement']:.1%} of {report['held_out_texts']:,} texts "
            "that it did not train on.\n",
            format_table(["", "teacher", "student"], rows),
            *["\nFor their accuracy, give `dev=` labelled rows that neither learned from."] * (not report["dev_rows"]),
        ]
    )
