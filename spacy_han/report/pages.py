"""The pages. Jinja escapes every text and label, and the pages load nothing from elsewhere."""

from collections.abc import Sequence
from functools import cache
from html import escape
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from spacy.tokens import Doc, Span

from ..io.cells import Cell
from ..labels.space import Decision
from ..labels.spelling import spelling
from ..text.script import syllables
from . import findings
from .phrases import summarise

_SMALLEST = 1e-12
_PAIRS_SHOWN = 10
_NOTABLE_SHARE = 0.15


class ColumnEvidence(NamedTuple):
    name: str
    value: Cell
    score: float
    share: float

    @property
    def shown(self) -> str:
        return (", ".join(self.value) if isinstance(self.value, list) else spelling(self.value))[:60] or "(missing)"


class View(NamedTuple):
    doc: Doc
    sentences: list[Span]
    cats: dict[str, float]
    attention: np.ndarray
    scores: dict[str, np.ndarray]
    """Token scores for each label that can be chosen. The first is shown at the start."""
    truth: list[str] | None = None
    origin: str | None = None
    """The file and row that the text came from."""
    columns: Sequence[ColumnEvidence] = ()
    """For the first label."""


def word_shades(view: View) -> np.ndarray:
    """The paper's sqrt(sentence weight) x word weight, with the strongest at 1."""
    parts = [view.attention[span.start : span.end] for span in view.sentences]
    shades = np.concatenate([[], *(part / np.sqrt(max(part.sum(), _SMALLEST)) for part in parts)])
    return signed_shades(shades)


def signed_shades(scores: np.ndarray) -> np.ndarray:
    return scores / np.abs(scores).max(initial=_SMALLEST, axis=-1, keepdims=True)


def summary_of(view: View) -> str:
    label, scores = next(iter(view.scores.items()))
    return summarise(view.doc, label, view.cats, scores) + _main_column(view) if len(view.doc) else "The text is empty."


def _main_column(view: View) -> str:
    if not view.columns or view.columns[0].share < _NOTABLE_SHARE:
        return ""
    first = view.columns[0]
    return f" The column {first.name} ({first.shown}) speaks {'for' if first.score > 0 else 'against'} it."


def _cells(attention: np.ndarray, shades: np.ndarray, scores: np.ndarray) -> list[dict[str, Any]]:
    """What the page holds for each token or sentence. `scores` is [labels, cells]."""
    evidence = signed_shades(scores).astype(float).round(2).T.tolist()
    values = zip(attention.tolist(), shades.tolist(), scores.astype(float).round(4).T.tolist(), evidence)
    return [dict(zip(("attention", "shade", "scores", "evidence"), cell)) for cell in values]


def _document(view: View) -> dict[str, Any]:
    scores = np.array(list(view.scores.values()))
    text = view.doc.text
    tokens = _cells(view.attention, word_shades(view), scores)
    pinyin = None
    if any("\u3400" <= character <= "\u9fff" for character in text):
        pinyin = syllables(text, tones=True)
    for token, cell in zip(view.doc, tokens):
        sounds = " ".join(filter(None, pinyin[token.idx : token.idx + len(token)])) if pinyin else ""
        cell.update(text=token.text, space=token.whitespace_, blank=token.is_space, pinyin=sounds)
    starts = np.array([span.start for span in view.sentences], dtype=int)
    weights = np.add.reduceat(view.attention, starts)
    sentences = _cells(weights, signed_shades(weights), np.add.reduceat(scores, starts, axis=1))
    for span, cell in zip(view.sentences, sentences):
        cell["tokens"] = tokens[span.start : span.end]
    return {
        "lang": view.doc.lang_ or ("zh" if pinyin else ""),
        "labels": list(view.scores),
        "cats": sorted(((label, view.cats[label]) for label in view.scores), key=lambda pair: -pair[1]),
        "more": len(view.cats) - len(view.scores),
        "summary": summary_of(view),
        "columns": view.columns,
        "words_score": float(scores[0].sum()),
        "truth": view.truth,
        "origin": view.origin,
        "sentences": sentences,
    }


@cache
def _templates() -> Environment:
    loader = PackageLoader("spacy_han.report")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def render_heatmaps(
    views: Sequence[View], drivers: dict[str, list[dict[str, Any]]] | None = None, subject: Sequence[str] = ()
) -> str:
    """`subject` has lines that name the model and the data."""
    template = _templates().get_template("explanation.html")
    return template.render(documents=list(map(_document, views)), drivers=drivers, subject=subject)


def render_report(
    metrics: dict[str, Any],
    confusions: dict[tuple[str, str], list[tuple[str, str]]],
    mistakes: Sequence[View],
    unexplained: Sequence[tuple[str, str, list[str], Decision]] = (),
) -> str:
    """`confusions` holds the text and origin of some examples for each true and predicted label.

    An `unexplained` mistake has its text, its origin, its true labels and the model's.
    """
    pairs = [(*pair, confusions[pair[0], pair[1]]) for pair in metrics["confused_pairs"][:_PAIRS_SHOWN]]
    documents = list(map(_document, mistakes))
    template = _templates().get_template("report.html")
    return template.render(m=metrics, findings=findings, pairs=pairs, documents=documents, unexplained=unexplained)


def inline_frame(title: str, page: str, height: int) -> str:
    """A page inside a notebook. The frame keeps its styles and its script apart from the notebook's."""
    return (
        f'<iframe title="{title}" sandbox="allow-scripts" srcdoc="{escape(page)}" '
        f'style="width:100%;height:{height}px;border:0;resize:vertical"></iframe>'
    )
