"""Texts that remind a model of its labels while it learns from rows that lack them.

A model stores no training text, but it can label a user's unlabelled texts. It also knows which words speak for each
label. Putting those words into a new row's frame, which is mostly its stop words and punctuation, makes up another text
that the model can label. This is known as pseudo-rehearsal.
"""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc, Token
from spacy.util import minibatch

from ..errors import HanError, log
from ..model.branches.columns import ColumnBranch
from ..nn.tensors import to_device
from ..pipeline.callbacks import counted_docs
from ..pipeline.components import Component
from ..text.near_copies import fingerprint
from .corpus import Corpus
from .cross_validation import cross_validate
from .loop import resolve_training
from .plan import Rehearsal, Request
from .split import Split
from .validation import predict_branches

_MAX_WORDS_SCORED = 20_000
_FRAMES_PER_ROW = 2
_KEPT_SHARE = 0.3
_ROWS_PER_LABEL = 20, 200
_MAX_ROWS = 2000
_MAX_TOKENS = 200
_OFFSETS = np.linspace(-3, 1, 41)
_USUAL_ACCURACY, _FEWEST_TO_MEASURE = 0.88, 10


def add_rehearsal(request: Request, corpus: Corpus, split: Split) -> tuple[Corpus, Rehearsal | None]:
    """Return the corpus with made-up rows, if it lacks some of the model's labels."""
    recipe = request.recipe
    if corpus.multi_label and recipe.component.exclusive:
        raise HanError("The data is multi-label, but the model in `from_=` picks exactly one label. Train a new model.")
    counts = Counter(label for item in split.items(corpus, "train") for label in item.true)
    texts = corpus.sample_texts(1000)
    known = set(recipe.component.classifier.known_words(recipe.nlp.vocab))
    rows, rehearsal = _rehearsal_rows(
        recipe.nlp, recipe.component, known, texts, request.unlabelled, counts, recipe.seed
    )
    if not rows:
        return corpus, None
    kind = "unlabelled or made-up" if request.unlabelled else "made-up"
    log.info(f"Added {len(rows):,} {kind} texts, so that the model keeps the labels that the new rows lack.")
    return corpus.with_made_up(rows), rehearsal


def _rehearsal_rows(
    nlp: Language,
    component: Component,
    known: set[str],
    texts: Sequence[str],
    unlabelled: Sequence[str],
    counts: Mapping[str, int],
    seed: int,
) -> tuple[list[tuple[str, dict[str, float]]], Rehearsal]:
    """Return reminder texts with soft labels, and the `Rehearsal` that `balance_labels` needs.

    There are enough to bring each of the model's labels level with the commonest of `counts`, within bounds.
    `counts` has the number of new rows of each label, `texts` is a sample of them, and `known` has the model's words.
    """
    labels = component.labels
    rng = random.Random(seed)
    classifier = component.classifier
    level = min(int(np.clip(max(counts.values(), default=0), *_ROWS_PER_LABEL)), max(5, _MAX_ROWS // len(labels)))
    # A label that the new rows show well enough needs no reminder.
    missing = [level - count if (count := counts.get(label, 0)) < level / 4 else 0 for label in labels]
    words = sorted(known, key=lambda word: (len(word), word))[:_MAX_WORDS_SCORED]
    taught = sorted(counts.keys() - {label for label, count in zip(labels, missing) if count})
    rehearsal = Rehearsal(taught, nlp.meta.get("performance", {}).get("accuracy"))
    if not any(missing) or not words and not unlabelled:
        return [], rehearsal

    def logits_of(docs: list[Doc]) -> np.ndarray:
        parts = [predict_branches(nlp, component, batch).logits for batch in minibatch(docs, 256)]
        return classifier.calibration.without_columns.mixed(np.concatenate(parts))

    def scored(candidates: Sequence[str]) -> list[tuple[str, dict[str, float]]]:
        scores = component.space.probabilities(logits_of([nlp.make_doc(text) for text in candidates])).tolist()
        return [(text, dict(zip(labels, text_scores))) for text, text_scores in zip(candidates, scores)]

    # The texts that the model is surest of are the least likely to be of a new label.
    real = scored(unlabelled) if unlabelled else []
    real = [
        row
        for label, count in zip(labels, missing)
        for row in sorted((row for row in real if row[1][label] >= 0.5), key=lambda row: -row[1][label])[:count]
    ]
    missing = [max(0, count - sum(cats[label] >= 0.5 for _, cats in real)) for label, count in zip(labels, missing)]
    if not any(missing) or not words:
        return real, rehearsal
    # [words, labels] A word's evidence is its logit as a text by itself, less that of the median word.
    evidence = logits_of([Doc(nlp.vocab, words=[word], spaces=[False]) for word in words])
    evidence -= evidence.mean(1, keepdims=True) if component.exclusive else 0
    evidence -= np.median(evidence, axis=0)
    patterns = [nlp.make_doc(text)[:_MAX_TOKENS] for text in list(filter(_is_frame, texts)) or texts]
    made = []
    framed = min(1, _FRAMES_PER_ROW * sum(counts.values()) / sum(missing))  # More would drown the new rows.
    for column, count in zip(evidence.T, missing):
        weights = column.clip(1e-6)
        for pattern in rng.choices(patterns, k=count):
            # The frame of a real text stays, so that its style is not taken for a sign of the new labels.
            kept = [rng.random() < framed * _chance_to_stay(token, known) for token in pattern]
            kept[rng.randrange(len(kept))] = False
            clues = rng.choices(words, weights.tolist(), k=len(pattern))
            made.append(
                "".join(
                    (token.text if keep else clue) + token.whitespace_
                    for token, keep, clue in zip(pattern, kept, clues)
                )
            )
    return real + scored(made), rehearsal


def _is_frame(text: str) -> bool:
    """Return whether a text is among the half that lend their frames to made-up rows.

    A row's frame under another label would spoil its held-out score, so the other half is kept for measuring.
    """
    return fingerprint(text)[0] % 2 == 0


def _chance_to_stay(token: Token, known: set[str]) -> float:
    """Return the chance that a made-up text keeps this token. Unknown words, other than stop words, never stay."""
    return 1.0 if token.is_stop or not token.is_alpha else _KEPT_SHARE * (token.lower_ in known)


def balance_labels(nlp: Language, component: Component, rehearsal: Rehearsal) -> None:
    """Offset the logits of the new rows' labels, which would otherwise be chosen too often.

    Reminders are easier to tell from the new rows than real texts are. So the logits are moved until recall on held-out
    rows of those labels is nearly the earlier model's accuracy.
    """
    classifier, space = component.classifier, component.space
    solved = [branch.held_out is not None and not isinstance(branch, ColumnBranch) for branch in classifier.branches]
    taught = np.isin(space.names, rehearsal.taught)
    if not any(solved) or not taught.any():
        return
    (logits, *_), targets, groups, *_ = cross_validate(nlp, component, folds=4)
    frames = np.array([_is_frame(row.doc.text) for row in counted_docs(nlp, resolve_training(nlp)["train_corpus"])])
    # [rows, labels] Recall is measured on the new rows' labels, in the rows that lent no frame to a made-up text.
    true = (targets == 1) & taught & ~frames[:, None]
    if groups is None or len(set(groups[true.any(1)])) < _FEWEST_TO_MEASURE:
        return
    mixed = classifier.calibration.mixed(logits)
    accuracy = min(0.97, rehearsal.accuracy or _USUAL_ACCURACY)
    recalls = np.array([space.predict(space.probabilities(mixed + shift * taught))[true].mean() for shift in _OFFSETS])
    # This is the lowest offset that gives enough recall: 90% if the accuracy was 95%, and 70% if it was 80%.
    offset = _OFFSETS[np.argmax(recalls >= min(recalls[-1], accuracy - min(0.1, 1 - accuracy)))]

    # Calibration multiplies each branch by its weight in the mix, so the offset is divided by their sum.
    offsets = to_device(
        (offset * taught / classifier.calibration.mix[solved].sum()).astype(np.float32), classifier.device
    )
    for branch in compress(classifier.branches, solved):
        branch.add_to_logits(offsets)
