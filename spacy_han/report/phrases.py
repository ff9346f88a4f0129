"""The few phrases that carry most of the evidence."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from spacy.tokens import Doc, Span

_JOINS_FROM = 0.4  # A neighbour joins a phrase from this share of the strongest word's score.
_SHOWN_FROM = 0.15  # A word starts a phrase from this share of the strongest evidence either way.
_SMALLEST_SCORE = 0.01
_LONGEST = 4  # In words.
_CANDIDATES = 24
_HAN_RUN = re.compile("[\u3400-\u9fff]+")
_SEPARATING = re.compile(r"[\s\W_]+|<.*|.*>")
_JOINING = re.compile("[-'’.]")


class Phrase(NamedTuple):
    span: Span
    score: float


class ReadableWords:
    """A Doc's tokens, joined into words as a reader sees them: "doesn't", "well-known" or 效果."""

    def __init__(self, doc: Doc) -> None:
        self.doc = doc
        self.starts = np.flatnonzero(_starts_a_word(doc))
        self.ends = np.append(self.starts[1:], len(doc))

    def lower_case(self) -> list[str]:
        """Return each word's text in lower case."""
        tokens = [token.lower_ for token in self.doc]
        return ["".join(tokens[start:end]) for start, end in zip(self.starts.tolist(), self.ends.tolist())]

    def scores(self, token_scores: np.ndarray) -> np.ndarray:
        """Return each word's score, which is the sum of its tokens'."""
        return np.add.reduceat(token_scores.astype(float), self.starts)

    def _span(self, first: int, last: int) -> Span:
        return self.doc[self.starts[first] : self.ends[last]]

    def _is_word(self, index: int) -> bool:
        """Return whether there is a word at this index. An emoji is a word, but a mark, a space or a tag is not."""
        if not 0 <= index < len(self.starts):
            return False
        span = self._span(index, index)
        return not _SEPARATING.fullmatch(span.text) or not (span.text.isascii() or span[0].is_punct or span[0].is_space)

    def _stands_alone(self, index: int) -> bool:
        """Return whether a word means something by itself, unlike "on" or "'s"."""
        span = self._span(index, index)
        is_fragment = len(span.text) == 1 and span.text.isascii() or span.text[0] in "'’"
        return not is_fragment and not all(token.is_stop or token.is_punct for token in span)

    def phrases(self, token_scores: np.ndarray, most: int = 3) -> list[Phrase]:
        """Return the phrases that speak most for a label, strongest first. A repeated phrase ranks by its total."""
        if not len(self.doc):
            return []
        scores = self.scores(token_scores)
        floor = max(_SHOWN_FROM * np.abs(scores).max(), _SMALLEST_SCORE)
        is_free = np.ones(len(scores), bool)
        by_text: dict[str, list[Phrase]] = defaultdict(list)
        for seed in np.argsort(-scores, kind="stable")[:_CANDIDATES].tolist():
            if scores[seed] < floor:
                break
            if is_free[seed] and self._is_word(seed) and (bounds := self._grow(seed, scores, is_free)):
                first, last = bounds
                if (score := float(scores[first : last + 1].sum())) >= _SMALLEST_SCORE:
                    is_free[first : last + 1] = False
                    span = self._span(first, last)
                    by_text[span.text.lower()].append(Phrase(span, score))
        ranked = sorted(by_text, key=lambda text: -sum(phrase.score for phrase in by_text[text]))
        # A phrase inside a stronger one is dropped, as "good" is after "very good".
        different = [
            text for i, text in enumerate(ranked) if not any(f" {text} " in f" {other} " for other in ranked[:i])
        ]
        return [by_text[text][0] for text in different[:most]]

    def _grow(self, seed: int, scores: np.ndarray, is_free: np.ndarray) -> tuple[int, int] | None:
        """Return the first and last word of a phrase: the seed, its strong neighbours, and any that it needs.

        A stop word such as "not" takes in neighbours of any score, the next word first, until one of them means
        something by itself. Return None if none does.
        """
        first = last = seed
        while True:
            is_whole = any(map(self._stands_alone, range(first, last + 1)))
            sides = [side for side in (last + 1, first - 1) if self._is_word(side) and is_free[side]]
            if is_whole:
                sides = [side for side in sides if scores[side] >= _JOINS_FROM * scores[seed]]
                sides.sort(key=lambda side: -scores[side])
            if not sides or last - first + 1 == _LONGEST:
                break
            first = min(first, sides[0])
            last = max(last, sides[0])
        while is_whole and last > seed and not self._stands_alone(last):  # A phrase does not end in "of" or "the".
            last -= 1
        return (first, last) if is_whole else None


def _starts_a_word(doc: Doc) -> np.ndarray:
    """Return a mask of the tokens that start a word, which the "n't" of "doesn't" and the 果 of 效果 do not."""
    text = doc.text
    offsets = doc.to_array("IDX").astype(np.int64)
    is_within_word = np.zeros(len(text) + 1, bool)
    for word in re.finditer(rf"[^\W_\u2e80-\u9fff]+(?:{_JOINING.pattern}[^\W_\u2e80-\u9fff]+)*", text):
        is_within_word[word.start() + 1 : word.end()] = True
    for run in _HAN_RUN.finditer(text) if doc.lang_ != "ja" else ():
        import rjieba

        place = run.start()
        for chinese_word in rjieba.cut(run[0]):
            is_within_word[place + 1 : place + len(chinese_word)] = True
            place += len(chinese_word)
    return ~is_within_word[offsets]
