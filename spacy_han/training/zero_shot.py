"""A start with no labelled row: the encoders label a pile of texts from the labels' names."""

from typing import Any

import numpy as np
import torch

from ..decisions.held_out import SMALL_CORPUS
from ..errors import HanError, quietly, warn
from ..io.data import Data, sample
from ..io.label_files import describe_labels
from ..io.records import Record
from ..labels.rules import Rules
from ..labels.spelling import Labels, list_labels
from ..model.branches.encoder import SentenceEncoderSettings
from ..model.branches.ridge_fitting import encode_names
from ..model.saved_state import SavedState
from ..scoring.base import Text
from ..scoring.scorer import Scorer
from ..text.near_copies import fingerprint
from .corpus import tidy
from .plan import Request

_FEW_TEXTS = 200
_RARE_SHARE = 0.1  # Of an even share.
_CLOSE_CALL, _HARD_SHARE = 0.5, 0.3


def sample_unlabelled(records: Data) -> list[str]:
    """Return a sample of the data's distinct, non-empty texts."""
    seen: set[bytes] = set()

    def is_new(record: Record) -> bool:
        known = len(seen)
        seen.add(fingerprint(record.text))
        return bool(record.text) and len(seen) > known

    if not (texts := [tidy(record.text) for record in sample(filter(is_new, records), SMALL_CORPUS)]):
        raise HanError(f"There is no text in {records.name}. Check `unlabelled=`.")
    return texts


def label_by_names(request: Request, rules: Rules, multi_label: bool) -> list[tuple[str, Labels]]:
    """Return the request's unlabelled texts, with soft labels that the encoders guess from the labels' names."""
    texts = request.unlabelled
    descriptions = request.descriptions
    labels = rules.classes(list(descriptions))
    if len(labels) < 2 or len(texts) < 2:
        raise HanError("A start from names needs two labels in `label_descriptions=`, and more texts in `unlabelled=`.")
    if codes := [label for label, words in zip(labels, describe_labels(labels, descriptions)) if not words]:
        raise HanError(f"These labels are codes, which say nothing: {list_labels(codes)}. Give each a description.")
    if len(texts) < _FEW_TEXTS:
        warn(f"There are only {len(texts):,} different texts to learn from. A few thousand give a better model.")
    (settings,) = (
        candidate for candidate in request.recipe.settings.branches if isinstance(candidate, SentenceEncoderSettings)
    )
    setup = request.recipe.component.shim.setup(request.recipe.nlp.vocab, None)
    with quietly():  # Training names the encoders.
        branch = settings.create(setup, SavedState(len(labels)))
    with torch.no_grad():
        encode_names(branch.readers, labels, descriptions)
        _, scores = branch.guess(texts, not multi_label)
    return [(text, dict(zip(labels, text_scores))) for text, text_scores in zip(texts, scores.tolist())]


def describe_guesses(scorer: Scorer, texts: list[str]) -> dict[str, Any]:
    """Return a report that needs no true label: each label's share and typical texts, and the pairs that are close."""
    space = scorer.space
    scores = scorer.score(list(map(Text, texts))).decisions.scores
    chosen = space.predict(scores)
    top_two = np.argsort(-scores, 1)[:, :2]
    shares = chosen.mean(0)
    # A text is a close call if its second score, divided by its best, is high.
    is_close = np.divide(*np.take_along_axis(scores, top_two, 1).T[::-1]) > _CLOSE_CALL
    pairs, counts = np.unique(np.sort(top_two[is_close & space.exclusive]), axis=0, return_counts=True)
    # A pair's overlap is its close calls for each text of its rarer label, which counts as at least 10 texts.
    overlaps = counts / np.maximum(chosen.sum(0)[pairs].min(1), 10)
    # [labels, 3] These are the texts with the highest scores among those that got each label.
    typical = np.argsort(-scores * chosen, 0, kind="stable")[:3].T
    return {
        "method": "names",
        "documents": len(texts),
        "labels": {
            label: {"share": float(shares[j]), "typical": [texts[i] for i in typical[j] if chosen[i, j]]}
            for j, label in enumerate(space.names)
        },
        "rare": [label for label, share in zip(space.names, shares) if share < _RARE_SHARE / len(space)],
        "close_pairs": [[space.names[j] for j in pairs[i]] for i in np.argsort(-overlaps) if overlaps[i] > _HARD_SHARE],
    }
