"""Reports and explanations as text."""

from collections.abc import Sequence
from typing import Any

from wasabi import table

from ..errors import printable
from .heatmap import View, signed_shades, summary_of, word_shades
from .metrics import confused_pairs, describe_difference

_WIDEST_MATRIX = 15
_LABELS_LISTED = 20
# Backgrounds from xterm's 256 colours, weak to strong.
_BLUES, _ORANGES, _REDS = (195, 153, 117, 75), (230, 223, 215, 208), (224, 217, 210, 203)


def _table(header: list[str], rows: list[list[Any]]) -> str:
    return table(rows, header=header, divider=True, aligns=["l", *"r" * (len(header) - 1)], max_col=60).strip("\n")


def format_metrics(m: dict[str, Any]) -> str:
    low, high = m["accuracy_interval"]
    name = "Exact match" if m["multi_label"] else "Accuracy"
    lines = [
        f"{name} {m['accuracy']:.2%} (95% interval {low:.2%} to {high:.2%}) on {m['documents']:,} documents",
        f"Micro F1 {m['micro_f1']:.2%}   Macro F1 {m['macro_f1']:.2%}   Calibration error {m['calibration_error']:.3f}",
    ]
    if "mae" in m:
        lines.append(f"MAE {m['mae']:.3f}   RMSE {m['rmse']:.3f}")
    if "abstention" in m:
        lines.append(_abstention(m["abstention"]))
    if absent := [label for label, row in m["labels"].items() if not row["support"]]:
        lines.append(f"No row has these labels, so the figures say nothing of their recall: {', '.join(absent)}")
    if m["unseen_labels"]:
        lines.append(f"Labels that the model never saw, counted as mistakes: {', '.join(m['unseen_labels'])}")
    rows = [
        [label, *(f"{row[key]:.1%}" for key in ("precision", "recall", "f1"))]
        + [row[key] for key in ("support", "false_positives", "false_negatives")]
        for label, row in m["labels"].items()
    ]
    parts = ["\n".join(lines), _table(["label", "precision", "recall", "F1", "support", "false +", "false -"], rows)]
    if "confusion" in m:
        parts.append(_confusion(m))
    if m.get("faithfulness"):
        rows = [[name, *(f"{value:.3f}" for value in row.values())] for name, row in m["faithfulness"].items()]
        parts.append(_table(["ranking", "comprehensiveness (high is good)", "sufficiency (low is good)"], rows))
    return printable("\n\n".join(parts + (_comparison(m) if "against" in m else [])))


def _confusion(m: dict[str, Any]) -> str:
    labels, matrix = m["confusion"]["labels"], m["confusion"]["matrix"]
    if len(labels) <= _WIDEST_MATRIX:
        return _table(["true \\ predicted", *labels], [[label, *row] for label, row in zip(labels, matrix)])
    return _table(["true", "most often taken for", "documents"], list(map(list, confused_pairs(m, _WIDEST_MATRIX))))


def _abstention(found: dict[str, Any]) -> str:
    asked = f"At the threshold for {100 * found['asked_precision']:g}% precision"
    if found["precision"] is None:
        return f"{asked}, the model decides nothing"
    low, high = found["precision_interval"]
    return f"{asked}: coverage {found['coverage']:.1%}, precision {found['precision']:.1%} ({low:.1%} to {high:.1%})"


def _comparison(m: dict[str, Any]) -> list[str]:
    labels = [
        [row["label"], f"{row['f1']:.1%}", f"{row['other_f1']:.1%}", row["support"]] for row in m["against"]["labels"]
    ]
    rows = [
        f"{row['origin']}: {' '.join(row['text'].split())[:100]}\n"
        f"    true: {row['true']}   this model: {row['predicted']}   the other: {row['other_predicted']}"
        for row in m["against"]["rows"]
    ]
    changes = [_table(["changed most", "F1", "other's F1", "support"], labels)] if labels else []
    return [*changes, *filter(None, ["\n".join(rows)]), describe_difference(m)]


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
            _table(["", "teacher", "student"], rows),
            *["\nFor their accuracy, give `dev=` labelled rows that neither learned from."] * (not report["dev_rows"]),
        ]
    )


def _paint(text: str, shade: float, colours: tuple[int, ...]) -> str:
    if abs(shade) < 0.1 or text.isspace():
        return text
    colour = (colours if shade > 0 else _ORANGES)[min(3, int(abs(shade) * 4))]
    return f"\x1b[38;5;16;48;5;{colour}{';4' * (shade < 0)}m{text}\x1b[0m"


def format_explanation(view: View, *, colour: bool, attention: bool = False) -> str:
    """Each sentence after its attention and its evidence. Words are shaded by evidence, or by `attention`."""
    label, scores = next(iter(view.scores.items()))
    ranked = sorted(view.cats, key=view.cats.__getitem__, reverse=True)[:3]
    lines = [printable(summary_of(view)), printable("   ".join(f"{name} {view.cats[name]:.1%}" for name in ranked))]
    if not len(view.doc):
        return "The text is empty."
    lines.append(printable(f"\nattention  evidence  for (+) and against (-) '{label}'"))
    shades = word_shades(view) if attention else signed_shades(scores)
    weights = [view.attention[span.start : span.end].sum() for span in view.sentences]
    for span, weight in zip(view.sentences, weights):
        gutter, words = f"{weight:9.1%}", [printable(token.text) for token in span]
        if colour:
            gutter = _paint(gutter, float(weight / max(weights)), _REDS)
            words = [_paint(word, float(shades[token.i]), _BLUES) for word, token in zip(words, span)]
        text = "".join(word + token.whitespace_ for word, token in zip(words, span)).strip()
        lines.append(f"{gutter}  {scores[span.start : span.end].sum():+8.2f}  " + text.replace("\n", "\n" + " " * 21))
    return "\n".join(lines)


def format_summaries(views: Sequence[View]) -> str:
    """Two lines for each text."""
    return printable("\n".join(f"{' '.join(view.doc.text.split())[:100]}\n    {summary_of(view)}" for view in views))


def format_drivers(drivers: dict[str, list[dict[str, Any]]]) -> str:
    """A line for each label, up to a screenful."""
    lines = [f"  {label}: {', '.join(row['word'] for row in rows[:8]) or '(none)'}" for label, rows in drivers.items()]
    more = [f"  and {len(lines) - _LABELS_LISTED} more labels"] * (len(lines) > _LABELS_LISTED)
    return printable("\n".join(["Words that drive each label:", *lines[:_LABELS_LISTED], *more]))
