"""The few phrases that carry most of the evidence."""

import numpy as np
from spacy.tokens import Doc

_JOINS_FROM = 0.4  # Of the phrase's strongest token.
_SHOWN_FROM = 0.15  # Of the strongest evidence either way.
_LONGEST = 4


def top_phrases(doc: Doc, scores: np.ndarray, most: int = 3) -> list[str]:
    """Those that speak most for the label, strongest first. Each grows from one token to its strong neighbours."""
    words = np.array(
        [not (token.is_space or token.is_punct or token.text.startswith("<")) for token in doc], dtype=bool
    )
    left = np.where(words, scores, 0.0)
    phrases = dict[str, str]()
    floor = _SHOWN_FROM * np.abs(left).max(initial=0)
    longest = _LONGEST * (2 if doc.lang_ == "zh" else 1)
    while len(phrases) < most and left.max(initial=0) > floor:
        start = int(left.argmax())
        end = start + 1
        needed = _JOINS_FROM * left[start]
        while end - start < longest:
            before = left[start - 1] if start else 0
            after = left[end] if end < len(left) else 0
            if max(before, after) < needed:
                break
            start, end = (start - 1, end) if before > after else (start, end + 1)
        left[start:end] = 0
        phrases.setdefault(doc[start:end].text.lower(), doc[start:end].text[:60])
    return list(phrases.values())


def summarise(doc: Doc, label: str, cats: dict[str, float], scores: np.ndarray) -> str:
    """One plain sentence: the label, how sure the model is, and the phrases for and against."""
    probability = cats[label]
    sure = "over 99%" if probability > 0.99 else "under 1%" if probability < 0.01 else f"{probability:.0%}"
    pros, cons = (_listed(top_phrases(doc, sign * scores, most)) for sign, most in ((1, 3), (-1, 2)))
    if probability < 0.5 and label != max(cats, key=cats.__getitem__):
        return (
            f"This is only {sure} likely to be {label}{cons and f', because of {cons}'}{pros and f', despite {pros}'}."
        )
    return f"This is {label} ({sure} sure){pros and f', because of {pros}'}{cons and f', despite {cons}'}."


def _listed(phrases: list[str]) -> str:
    quoted = [f"“{phrase}”" for phrase in phrases]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))
