"""Reports and explanations as text."""

from typing import Any

from wasabi import table

from ..errors import printable
from .heatmap import View, signed_shades, word_shades

_WIDEST_MATRIX = 15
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
    if m["unseen_labels"]:
        lines.append(f"Labels that the model never saw, counted as mistakes: {', '.join(m['unseen_labels'])}")
    rows = [
        [label, *(f"{row[key]:.1%}" for key in ("precision", "recall", "f1"))]
        + [row[key] for key in ("support", "false_positives", "false_negatives")]
        for label, row in m["labels"].items()
    ]
    parts = ["\n".join(lines), _table(["label", "precision", "recall", "F1", "support", "false +", "false -"], rows)]
    if "confusion" in m:
        parts.append(_confusion(**m["confusion"]))
    if m.get("faithfulness"):
        rows = [[name, *(f"{value:.3f}" for value in row.values())] for name, row in m["faithfulness"].items()]
        parts.append(_table(["ranking", "comprehensiveness (high is good)", "sufficiency (low is good)"], rows))
    return printable("\n\n".join(parts))


def _confusion(labels: list[str], matrix: list[list[int]]) -> str:
    if len(labels) <= _WIDEST_MATRIX:
        return _table(["true \\ predicted", *labels], [[label, *row] for label, row in zip(labels, matrix)])
    pairs = [(n, a, b) for a, row in zip(labels, matrix) for b, n in zip(labels, row) if n and a != b]
    commonest = sorted(pairs, reverse=True)[:_WIDEST_MATRIX]
    return _table(["true", "most often taken for", "documents"], [[a, b, n] for n, a, b in commonest])


def _paint(text: str, shade: float, colours: tuple[int, ...]) -> str:
    if abs(shade) < 0.1 or text.isspace():
        return text
    colour = (colours if shade > 0 else _ORANGES)[min(3, int(abs(shade) * 4))]
    return f"\x1b[38;5;16;48;5;{colour}{';4' * (shade < 0)}m{text}\x1b[0m"


def format_explanation(view: View, *, colour: bool, attention: bool = False) -> str:
    """Each sentence after its attention and its evidence. Words are shaded by evidence, or by `attention`."""
    label, scores = next(iter(view.scores.items()))
    ranked = sorted(view.cats, key=view.cats.__getitem__, reverse=True)[:8]
    lines = [printable("   ".join(f"{name} {view.cats[name]:.1%}" for name in ranked))]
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
    lines.append("")
    for name, sign in ("For", 1), ("Against", -1):
        order = [i for i in (-sign * scores).argsort().tolist() if sign * scores[i] > 0 and not view.doc[i].is_space]
        listed = ", ".join(f"{view.doc[i].text} {scores[i]:+.2f}" for i in order[:6])
        lines.append(printable(f"{name}: {listed or 'nothing'}"))
    return "\n".join(lines)


def format_drivers(drivers: dict[str, list[dict[str, Any]]]) -> str:
    tables = [
        _table(
            [f"words that drive '{label}'", "evidence", "in its texts", "in others"],
            [[row["word"], f"{row['score']:+.3f}", f"{row['inside']:.0%}", f"{row['outside']:.0%}"] for row in rows],
        )
        for label, rows in drivers.items()
    ]
    return printable("\n\n".join(tables))
