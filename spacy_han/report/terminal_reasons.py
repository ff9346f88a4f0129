"""Explanations as text for the terminal."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from spacy.tokens import Span

from ..errors import printable
from .reasons import SHORT_TEXT, View, headline, key_sentences, shades, word_shades

_LABELS_LISTED = 20
_CHARACTERS_SHOWN = 100
_TOKENS_SHOWN = 60  # A summary cuts each sentence to this length.
# Backgrounds from xterm's 256 colours, weak to strong.
_BLUES = (195, 153, 117, 75)
_ORANGES = (230, 223, 215, 208)
_REDS = (224, 217, 210, 203)


def _paint(text: str, shade: float, colours: tuple[int, ...]) -> str:
    """Return the text on a background as strong as `shade`, from -1 to 1. Below 0 it is orange and underlined."""
    if abs(shade) < 0.1 or text.isspace():
        return text
    colour = (colours if shade > 0 else _ORANGES)[min(3, int(abs(shade) * 4))]
    return f"\x1b[38;5;16;48;5;{colour}{';4' * (shade < 0)}m{text}\x1b[0m"


def _sentence(span: Span, word_colours: np.ndarray | None, most: int | None) -> str:
    """Return a sentence on one line, cut after `most` tokens."""
    words = [printable(token.text) for token in span[:most]]
    if word_colours is not None:
        words = [_paint(word, float(word_colours[token.i]), _BLUES) for word, token in zip(words, span)]
    text = "".join(word + token.whitespace_ for word, token in zip(words, span))
    return " ".join(text.split()) + " …" * (len(words) < len(span))


def format_explanation(view: View, *, colour: bool, attention: bool = False, all_sentences: bool = False) -> str:
    """Return the headline, and the sentences with their attention and evidence, summed with the baseline.

    Words are shaded by evidence, or by `attention`. Of a long text, only the sentences that count most are shown.
    """
    if not len(view.doc):
        return headline(view)
    scores, baseline, logit = view.evidence[view.label]
    sums = view.by_sentence(scores)
    weights = view.by_sentence(view.attention)
    is_summary = len(sums) > SHORT_TEXT and not all_sentences
    shown = key_sentences(sums) if is_summary else list(range(len(sums)))
    word_colours = (word_shades(view) if attention else shades(scores)) if colour else None
    ranked = sorted(view.cats, key=view.cats.__getitem__, reverse=True)[:3]
    head = [headline(view), "   ".join(f"{name} {view.cats[name]:.1%}" for name in ranked)]
    lines = [printable("\n".join([*head, f"\nattention  evidence  for (+) and against (-) '{view.label}'"]))]
    for i, shade in zip(shown, shades(weights)[shown].tolist()):
        gutter = _paint(f"{weights[i]:9.1%}", shade if colour else 0, _REDS)
        text = _sentence(view.sentences[i], word_colours, _TOKENS_SHOWN if is_summary else None)
        lines.append(f"{gutter}  {sums[i]:+8.2f}  {text}")
    if is_summary:
        rest = f"(the other {len(sums) - len(shown):,} sentences, which --all-sentences shows)"
        lines.append(f"{np.delete(weights, shown).sum():9.1%}  {np.delete(sums, shown).sum():+8.2f}  {rest}")
    others = [(row.score, f"{row.name}: {row.shown} ({row.share:.0%} of the evidence)") for row in view.columns]
    others += [
        (baseline, "(the baseline: how the model leans before it reads a word)"),
        (logit, "(the total, in logits)"),
    ]
    return "\n".join([*lines, *(printable(f"{'':9}  {score:+8.2f}  {text}") for score, text in others)])


def format_summaries(views: Sequence[View]) -> str:
    """Return the start of each text, its headline, and how its logit adds up."""
    lines = []
    for view in views:
        _, baseline, logit = view.evidence[view.label]
        sums = f"(baseline {baseline:+.2f}, evidence {logit - baseline:+.2f})"
        text = " ".join(view.doc.text.split())
        lines += [text[:_CHARACTERS_SHOWN] + "…" * (len(text) > _CHARACTERS_SHOWN), f"    {headline(view)} {sums}"]
    return printable("\n".join(lines))


def format_drivers(drivers: dict[str, list[dict[str, Any]]]) -> str:
    """Return a line of the words that drive each label, up to a screenful."""
    lines = [f"  {label}: {', '.join(row['word'] for row in rows[:8]) or '(none)'}" for label, rows in drivers.items()]
    more = [f"  and {len(lines) - _LABELS_LISTED} more labels"] * (len(lines) > _LABELS_LISTED)
    return printable("\n".join(["Words that drive each label:", *lines[:_LABELS_LISTED], *more]))
