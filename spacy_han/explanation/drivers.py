"""The words that most drive each label over a labelled file. A signature or template line shows up here."""

import heapq
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc

from .._util.progress import progress_bar
from ..report.metrics import wilson_interval
from ..report.phrases import ReadableWords
from .explanations import explain_many


def find_drivers(
    nlp: Language, docs: Sequence[Doc], truths: Sequence[list[str]], *, component: str, method: str, top: int = 15
) -> dict[str, list[dict[str, Any]]]:
    """Return, for each label, the words with the most evidence for it in the documents that truly have it.

    `score` is a word's total evidence in a document, averaged over those documents. `inside` and `outside` are the
    shares of documents with and without the label that hold the word.
    """
    readable = list(map(ReadableWords, docs))
    words = [doc_words.lower_case() for doc_words in readable]
    everywhere = Counter(word for doc_words in words for word in set(doc_words))
    drivers = {}
    for label in progress_bar("Explaining", "labels", sorted({label for truth in truths for label in truth})):
        members = [i for i, truth in enumerate(truths) if label in truth]
        inside = Counter(word for i in members for word in set(words[i]))
        totals: Any = Counter()
        explanations = explain_many(nlp, [docs[i] for i in members], label, component=component, method=method)
        for i, explanation in zip(members, explanations):
            for word, score in zip(words[i], readable[i].scores(explanation.token_scores).tolist()):
                if not word.isspace():
                    totals[word] += score
        rows: list[Any] = [
            {
                "word": word,
                "score": total / len(members),
                "inside": inside[word] / len(members),
                "outside": (everywhere[word] - inside[word]) / max(1, len(docs) - len(members)),
            }
            for word, total in (+totals).items()  # A Counter's unary plus keeps only the positive totals.
        ]
        rank = partial(_rank, members=len(members), others=max(1, len(docs) - len(members)))
        drivers[label] = heapq.nlargest(top, (row for row in rows if rank(row) > 0), rank)
    return drivers


def _rank(row: dict[str, Any], members: int, others: int) -> float:
    """Return a word's evidence, scaled by how much likelier the word surely is in the label's texts than in others.

    Taking the cautious ends of both intervals drops words that a few texts have by chance, and words such as "the".
    """
    inside = wilson_interval(round(row["inside"] * members), members)[0]
    outside = wilson_interval(round(row["outside"] * others), others)[1]
    # The word must be in at least two of the label's texts. The count is rebuilt from a share, so it is not exact.
    return row["score"] * (1 - outside / inside) if row["inside"] * members > 1.5 else 0.0
