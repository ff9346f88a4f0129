"""Made-up texts that remind a model of its labels while it learns from rows that lack them.

A model stores no training text. But it knows which words speak for each label, so a new row with those
in place of its own makes a text that it can label itself. This is known as pseudo-rehearsal.
"""

import random
from collections.abc import Mapping, Sequence

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc, Token
from spacy.util import minibatch

from ..pipeline.components import Component
from .calibrating import predict_branches

_MAX_WORDS_SCORED = 20_000
_FRAMES_PER_ROW = 2
_KEPT_SHARE = 0.3
_ROWS_PER_LABEL = 20, 200
_MAX_ROWS = 2000
_MAX_TOKENS = 200


def rehearsal_rows(
    nlp: Language, component: Component, texts: Sequence[str], counts: Mapping[str, int], seed: int
) -> list[tuple[str, dict[str, float]]]:
    """Enough to bring each of the model's labels level with the commonest of `counts`, within bounds."""
    labels, rng, classifier = component.labels, random.Random(seed), component.classifier
    level = min(int(np.clip(max(counts.values(), default=0), *_ROWS_PER_LABEL)), max(5, _MAX_ROWS // len(labels)))
    # A label that the new rows show well enough needs no reminder.
    missing = [level - count if (count := counts.get(label, 0)) < level / 4 else 0 for label in labels]
    known = {word.lower() for word in nlp.vocab.strings if word.isalpha()}
    words = sorted(known, key=lambda word: (len(word), word))[:_MAX_WORDS_SCORED]
    if not any(missing) or not words:
        return []

    def logits_of(docs: list[Doc]) -> np.ndarray:
        parts = [predict_branches(nlp, component, batch).logits for batch in minibatch(docs, 256)]
        return classifier.calibration.mixed(np.concatenate(parts))

    evidence = logits_of([Doc(nlp.vocab, words=[word], spaces=[False]) for word in words])
    evidence -= evidence.mean(1, keepdims=True) if component.exclusive else 0
    evidence -= np.median(evidence, axis=0)
    patterns, made = [nlp.make_doc(text)[:_MAX_TOKENS] for text in texts], []
    framed = min(1, _FRAMES_PER_ROW * sum(counts.values()) / sum(missing))  # More would drown the new rows.
    for column, count in zip(evidence.T, missing):
        weights = column.clip(1e-6)
        for pattern in rng.choices(patterns, k=count):
            # The frame of a real text stays, so that its style is not taken for a sign of the new labels.
            kept = [rng.random() < framed * _chance_to_stay(token, known) for token in pattern]
            kept[rng.randrange(len(kept))] = False
            clues = rng.choices(words, weights.tolist(), k=len(pattern))
            made.append(
                "".join((t.text if keep else clue) + t.whitespace_ for t, keep, clue in zip(pattern, kept, clues))
            )
    scores = component.space.probabilities(logits_of([nlp.make_doc(text) for text in made])).tolist()
    return [(text, dict(zip(labels, own))) for text, own in zip(made, scores)]


def _chance_to_stay(token: Token, known: set[str]) -> float:
    return 1.0 if token.is_stop or not token.is_alpha else _KEPT_SHARE * (token.lower_ in known)
