"""Sentences that say what a report's figures mean, shared by the terminal and the page."""

from typing import Any

from ..labels.spelling import list_labels
from .metrics import Metrics, breaks_promise

_SLICES_NAMED = 5


def describe_alarms(metrics: Metrics) -> list[str]:
    """Return the warnings that a reader must not miss, which stand first in a report."""
    lines = []
    if breaks_promise(metrics):
        abstention = metrics["abstention"]
        low, high = abstention["precision_interval"]
        unseen = metrics["unseen_labels"]
        cause = f"These rows have labels that the model never saw: {list_labels(unseen)}. " if unseen else ""
        lines.append(
            f"Broken promise: the precision is {abstention['precision']:.1%} ({low:.1%} to {high:.1%}), where "
            f"{100 * abstention['asked_precision']:g}% was promised. {cause}"
            "Calibrate it on these rows, or train on them."
        )
    if missed := [check["requirement"] for check in metrics.get("requirements", ()) if not check["met"]]:
        lines.append(f"Requirements missed: {', '.join(missed)}")
    for name, figures in ("The model", metrics), ("The other model", metrics.get("against", {})):
        if figures.get("measured_on_training_rows"):
            lines.append(
                f"{name} trained on about {figures['overlap']:.0%} of these texts, so its figures are too good."
            )
    if metrics.get("measured_on_training_rows") and any(miss.startswith("overlap") for miss in missed):
        lines.append("Gate it on rows that it never saw. To allow these all the same, require 'overlap<=1'.")
    return lines


def describe_model(model: dict[str, Any]) -> str:
    trained = model["trained"]
    if not trained:
        return model["name"]
    when = f" on {trained['date']}" if trained.get("date") else ""
    return f"{model['name']} (trained{when} from {trained['rows']:,} rows)"


def describe_subject(metrics: Metrics, *, names: bool = True) -> list[str]:
    """Return lines that say what was measured: the `names` of the models and the data, and any row weights."""
    lines = []
    if names and "model" in metrics:
        other = [f"Against: {describe_model(metrics['against']['model'])}"] if "against" in metrics else []
        lines = [f"Model: {describe_model(metrics['model'])}", *other, f"Data: {metrics['data']}"]
    if total := metrics.get("total_weight"):
        lines.append(
            f"Each row counts by its weight, in every figure and count. The weights of these {metrics['documents']:,} "
            f"rows add up to {total:,.0f}."
        )
    return lines


def describe_outlook(metrics: Metrics) -> list[str]:
    """Return a line that compares the accuracy on the latest rows with that on shuffled rows or unseen groups."""
    if (later := metrics.get("later_accuracy")) is None:
        return []
    if "groups_accuracy" in metrics:
        usual = f"unseen groups {metrics['groups_accuracy']:.1%}"
    else:
        usual = f"shuffled rows {metrics['shuffled_accuracy']:.1%}"
    meaning = f"time does no harm that shows beyond noise, so expect about {metrics['accuracy']:.0%}"
    if metrics["method"] == "later rows":
        # The latest rows give the main figure if they are worse, but also in a run that favours recent rows.
        is_lower = later <= metrics.get("groups_accuracy", metrics.get("shuffled_accuracy"))
        figure = "lower" if is_lower else "first"
        meaning = f"the data changes over time, so expect the {figure} figure, and train again often"
    return [f"The latest rows score {later:.1%}, and {usual}: {meaning}."]


def describe_requirements(metrics: Metrics) -> list[str]:
    return [
        f"{'Met' if check['met'] else 'Missed'}: {check['requirement']} "
        + ("(it has no value)" if check["value"] is None else f"(it is {check['value']:.6g})")
        for check in metrics.get("requirements", ())
    ]


def describe_weak_slices(metrics: Metrics) -> list[str]:
    weak = [(name, row) for name, rows in metrics.get("slices", {}).items() for row in rows if row["worse_than_rest"]]
    weak.sort(key=lambda pair: pair[1]["accuracy"])
    if not weak:
        return ["No slice is worse than the rest by more than noise."] if metrics.get("slices") else []
    named = [f"{name} {row['value']} ({row['accuracy']:.1%} of {row['rows']:,} rows)" for name, row in weak]
    return [f"Worse than the rest, by more than noise: {list_labels(named, _SLICES_NAMED)}"]


def describe_comparison(metrics: Metrics) -> list[str]:
    """Return the verdict on two models, and then what each decides and what got worse."""
    if "against" not in metrics:
        return []
    other = metrics["against"]
    sides = (
        f"{name} decides {figures['coverage']:.1%} of the rows, with "
        + ("" if figures["precision"] is None else f"{figures['precision']:.1%} precision and ")
        + f"{figures['wrong_decisions']:,} wrong decisions"
        for name, figures in (("This model", metrics), ("The other", other))
    )
    lines = [_describe_difference(metrics)]
    if not metrics["coverage"] == other["coverage"] == 1:
        lines.append(". ".join(sides) + ".")
    if other["worse_labels"]:
        lines.append(f"Labels that got worse, by more than noise: {list_labels(other['worse_labels'])}")
    if slices := [f"{row['column']} {row['value']}" for row in other["worse_slices"]]:
        lines.append(f"Slices that got worse, by more than noise: {list_labels(slices)}")
    return lines


def _describe_difference(metrics: Metrics) -> str:
    other = metrics["against"]
    low, high = (100 * end for end in other["interval"])
    verdict = {
        "better": "This model is better, by more than noise.",
        "worse": "This model is worse, by more than noise.",
        "noise": "The difference is within the noise, so these rows cannot tell the models apart.",
    }[other["verdict"]]
    if other["verdict"] == "better" and metrics["coverage"] == 0:
        verdict = "This model decides nothing: it abstains on every row. Only its withheld guesses are better."
    subject = "It" if metrics["coverage"] == other["coverage"] == 1 else "If neither may abstain, it"
    return (
        f"{verdict} {subject} scores {metrics['accuracy']:.1%} against the other's {other['accuracy']:.1%}: "
        f"{100 * other['difference']:+.1f} points (95% interval {low:+.1f} to {high:+.1f}). "
        f"It alone is right on {other['only_this_right']:,} rows, and the other alone on {other['only_other_right']:,}."
    )


def describe_gaps(metrics: Metrics) -> list[str]:
    """Return lines that name the labels that no row has, that the model never saw, or that it never predicts."""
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
