"""The content of an explanation, in the terminal and on a page alike: a headline, and the key sentences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from spacy.tokens import Doc, Span

from ..io.cells import Cell
from ..labels.spelling import spelling
from .phrases import Phrase, ReadableWords

_SMALLEST = 1e-12
_NOTABLE_SHARE = 0.15
_LITTLE_EVIDENCE = 0.1  # In logits.
_STRONG_SENTENCE = 2.0  # In logits.
SHORT_TEXT = 7
"""The most sentences that a text can have without getting a summary."""
_SENTENCES_FOR, _SENTENCES_AGAINST = 4, 3
_SATURATED_SHARE = 0.02


class ColumnEvidence(NamedTuple):
    name: str
    value: Cell
    score: float
    share: float

    @property
    def shown(self) -> str:
        return (", ".join(self.value) if isinstance(self.value, list) else spelling(self.value))[:60] or "(missing)"


class LabelEvidence(NamedTuple):
    token_scores: np.ndarray
    baseline: float
    logit: float


class View(NamedTuple):
    """One text's explanation, with all that the terminal or a page needs to show it."""

    doc: Doc
    sentences: list[Span]
    cats: dict[str, float]
    attention: np.ndarray
    evidence: dict[str, LabelEvidence]
    """The evidence for each label that a reader can choose to see. The first is shown at the start."""
    chosen: Sequence[str]
    """The labels that the scores speak for."""
    exclusive: bool
    abstains: bool = False
    truth: list[str] | None = None
    origin: str | None = None
    """The file and row that the text came from."""
    columns: Sequence[ColumnEvidence] = ()
    """The other columns' evidence for the first label."""

    @property
    def label(self) -> str:
        return next(iter(self.evidence))

    def by_sentence(self, values: np.ndarray) -> np.ndarray:
        """Return each sentence's sum of its tokens' values."""
        return np.add.reduceat(values, np.array([span.start for span in self.sentences], int))


def key_sentences(scores: np.ndarray) -> list[int]:
    """Return the indexes of the few sentences that speak most for a label, and then of those most against it."""
    order = np.argsort(-scores, kind="stable").tolist()
    pros = [i for i in order[:_SENTENCES_FOR] if scores[i] >= 0.005]
    return pros + [i for i in order[::-1][:_SENTENCES_AGAINST] if scores[i] <= -0.005]


def word_shades(view: View) -> np.ndarray:
    """Return the paper's sqrt(sentence weight) x word weight, from 0 to 1."""
    parts = [view.attention[span.start : span.end] for span in view.sentences]
    return shades(np.concatenate([[], *(part / np.sqrt(max(part.sum(), _SMALLEST)) for part in parts)]))


def shades(values: np.ndarray) -> np.ndarray:
    """Scale values to the range from -1 to 1 by the text's own strong ones, so that no outlier pales the rest."""
    return np.clip(values / full_shade(values), -1, 1)


def full_shade(values: np.ndarray) -> float:
    """Return the size from which a value gets the strongest colour."""
    strong = np.quantile(np.abs(values), 1 - _SATURATED_SHARE, method="higher") if values.size else 0
    return max(float(strong), _SMALLEST)


def headline(view: View) -> str:
    """Return the decision and its reasons in a plain sentence or two."""
    if not len(view.doc):
        return "The text is empty."
    label = view.label
    scores, baseline, logit = view.evidence[label]
    words = ReadableWords(view.doc)
    pros = _listed(words.phrases(scores, 3))
    cons = _listed(words.phrases(-scores, 2))
    probability = view.cats[label]
    sure = "over 99%" if probability > 0.99 else "under 1%" if probability < 0.01 else f"{probability:.0%}"
    is_chosen = label in view.chosen
    if is_chosen:
        verdict = f"{'Its best guess' if view.abstains else 'This'} is {label} ({sure} sure)"
    else:
        verdict = f"This is only {sure} likely to be {label}"
    toward_verdict = 1 if is_chosen else -1
    with_verdict, against_verdict = (pros, cons) if is_chosen else (cons, pros)
    # The baseline decides if the evidence adds hardly anything toward the verdict. It can account for a label that is
    # not chosen only if it leans against that label.
    is_default = toward_verdict * (logit - baseline) < _LITTLE_EVIDENCE and (is_chosen or baseline < 0)
    by_sentence = view.by_sentence(scores)
    is_torn = min(by_sentence.max(), -by_sentence.min()) > _STRONG_SENTENCE  # There is a strong sentence each way.
    if is_default and is_chosen and is_torn and pros and cons:
        reasons = f". The text speaks both ways, and {label} is the default. For it: {pros}. Against it: {cons}."
    elif is_default:
        reasons = f". {_default(view)}" + (against_verdict and f" Against that: {against_verdict}.")
    else:
        reasons = (
            (with_verdict and f", because of {with_verdict}")
            + (against_verdict and f", despite {against_verdict}")
            + "."
        )
    abstention = "The model abstains, since it is not sure enough. " * view.abstains
    return abstention + verdict + reasons + _main_column(view)


def _default(view: View) -> str:
    """Return a sentence that says that the baseline decides."""
    label = view.label
    if not view.exclusive and label in view.chosen:
        return f"Little here speaks against {label}, and it is the default."
    if not view.exclusive:
        return f"Little here speaks for {label}, and its absence is the default."
    (default,) = view.chosen
    rival = label if label != default else max(view.cats.keys() - {default}, key=view.cats.__getitem__)
    return f"Little here speaks for {rival}, and {default} is the default."


def _listed(phrases: list[Phrase]) -> str:
    quoted = [f"“{phrase.span.text[:60]}”" for phrase in phrases]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def _main_column(view: View) -> str:
    if not view.columns or view.columns[0].share < _NOTABLE_SHARE:
        return ""
    first = view.columns[0]
    return f" The column {first.name} ({first.shown}) speaks {'for' if first.score > 0 else 'against'} it."
