"""The HTML pages of reports and explanations. Jinja escapes every text and label, and no page loads anything."""

import re
from collections.abc import Sequence
from functools import cache
from html import escape
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..labels.space import Decision
from ..text.script import syllables
from . import findings
from .reasons import SHORT_TEXT, View, full_shade, headline, key_sentences, shades, word_shades

_PAIRS_SHOWN = 10


def _short(number: float, digits: int) -> str:
    """Format a number with no needless zeros, as ".5" for 0.50, since a long text's page is mostly such numbers."""
    return re.sub(r"^(-?)0\.", r"\1.", f"{round(number, digits) + 0:g}")


def _cells(attention: np.ndarray, attention_shades: np.ndarray, scores: list[np.ndarray]) -> list[dict[str, Any]]:
    """Return what the page holds for each token or sentence.

    `scores` has an array for each label. The first is for the label that is shown at the start.
    """
    rows = zip(attention.tolist(), attention_shades.tolist(), shades(scores[0]).tolist(), np.transpose(scores).tolist())
    return [
        {
            "attention": weight,
            "score": values[0],
            "shade": _short(attention_shade, 2),
            "evidence": round(evidence_shade, 2),
            "numbers": " ".join([_short(weight, 4), *(_short(value, 3) for value in values)]),
        }
        for weight, attention_shade, evidence_shade, values in rows
    ]


def _label(view: View, name: str) -> dict[str, Any]:
    scores, baseline, logit = view.evidence[name]
    sums = view.by_sentence(scores)
    sentences = [(i, float(sums[i]), " ".join(view.sentences[i].text.split())) for i in key_sentences(sums)]
    return {
        "name": name,
        "baseline": baseline,
        "logit": logit,
        "words": float(scores.sum()),
        "key_sentences": sentences,
    }


def _document(view: View) -> dict[str, Any]:
    token_scores = [evidence.token_scores for evidence in view.evidence.values()]
    sentence_scores = list(map(view.by_sentence, token_scores))
    text = view.doc.text
    tokens = _cells(view.attention, word_shades(view), token_scores)
    pinyin = None
    if any("\u3400" <= character <= "\u9fff" for character in text):
        pinyin = syllables(text, tones=True)
    for token, cell in zip(view.doc, tokens):
        sounds = " ".join(filter(None, pinyin[token.idx : token.idx + len(token)])) if pinyin else ""
        cell.update(text=token.text, space=token.whitespace_, blank=token.is_space, pinyin=sounds)
    weights = view.by_sentence(view.attention)
    sentences = _cells(weights, shades(weights), sentence_scores)
    for span, cell in zip(view.sentences, sentences):
        cell["tokens"] = tokens[span.start : span.end]
    return {
        "lang": view.doc.lang_ or ("zh" if pinyin else ""),
        "labels": [_label(view, name) for name in view.evidence],
        "cats": sorted(((label, view.cats[label]) for label in view.evidence), key=lambda pair: -pair[1]),
        "more": len(view.cats) - len(view.evidence),
        "summary": headline(view),
        "columns": view.columns,
        "truth": view.truth,
        "origin": view.origin,
        "sentences": sentences,
        "is_long": len(sentences) > SHORT_TEXT,
        "word_scales": list(map(full_shade, token_scores)),
        "sentence_scales": list(map(full_shade, sentence_scores)),
    }


@cache
def _templates() -> Environment:
    loader = PackageLoader("spacy_han.report")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def render_heatmaps(
    views: Sequence[View], drivers: dict[str, list[dict[str, Any]]] | None = None, subject: Sequence[str] = ()
) -> str:
    """Return the page of explanations. `subject` has lines that name the model and the data."""
    template = _templates().get_template("explanation.html")
    return template.render(documents=list(map(_document, views)), drivers=drivers, subject=subject)


def render_report(
    metrics: dict[str, Any],
    confusions: dict[tuple[str, str], list[tuple[str, str]]],
    mistakes: Sequence[View],
    unexplained: Sequence[tuple[str, str, list[str], Decision]] = (),
) -> str:
    """Return the page of a report.

    `confusions` holds the text and origin of some examples for each true and predicted label. An `unexplained` mistake
    has its text, its origin, its true labels and the model's.
    """
    pairs = [(*pair, confusions[pair[0], pair[1]]) for pair in metrics["confused_pairs"][:_PAIRS_SHOWN]]
    documents = list(map(_document, mistakes))
    template = _templates().get_template("report.html")
    return template.render(m=metrics, findings=findings, pairs=pairs, documents=documents, unexplained=unexplained)


def inline_frame(title: str, page: str, height: int) -> str:
    """Return a page in a frame for a notebook. The frame keeps its styles and its script apart from the notebook's."""
    return (
        f'<iframe title="{title}" sandbox="allow-scripts" srcdoc="{escape(page)}" '
        f'style="width:100%;height:{height}px;border:0;resize:vertical"></iframe>'
    )
