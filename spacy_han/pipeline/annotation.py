"""What a prediction leaves on its Docs."""

from collections.abc import Sequence

import numpy as np
from spacy.tokens import Doc

from .._util.ragged import Segments
from ..decisions.held_out import Prediction
from ..model.protocols import Attention, Batch
from ..text.feature_cache import get_cache
from ..text.own_tokens import OwnTokens
from .components import Component
from .extensions import store_attention, store_decision


def annotate_decisions(component: Component, docs: Sequence[Doc], prediction: Prediction) -> np.ndarray:
    """Leave each Doc's confidence and decision on it, and return the scores."""
    calibration = component.classifier.calibration
    space = component.space
    key = component.shim.settings.attention_key
    found = calibration.decide(space, prediction)
    if component.pipe is not None and (key is not None or calibration.abstention):
        for doc, sure, own in zip(docs, found.confidence.tolist(), space.to_decisions(found.chosen, found.decided)):
            store_decision(doc, key or "attention", component.name, sure, own)
    for doc, logits in zip(docs, prediction.logits):
        if (cache := get_cache(doc)) is not None:
            cache.prediction = logits, calibration.prior
    return found.scores


def annotate_attention(component: Component, batch: Batch, attention: Attention | None) -> list[np.ndarray]:
    """Leave attention on the Docs, and return each one's token weights. Nothing stored refers to a device."""
    assert attention is not None
    settings = component.shim.settings
    tokens = component.classifier.tokens_of(batch)
    weights, doc_tokens = tokens.to_doc_tokens(attention.by_token())
    lengths, documents = attention.sentence_lengths
    if isinstance(tokens, OwnTokens) and tokens.doc_tokens is not None:
        lengths, documents = attention.split(tokens.doc_tokens)
    if (key := settings.attention_key) is not None:
        spans = Segments(lengths)
        sentences = np.add.reduceat(weights, spans.starts)
        totals = sentences[spans.owners]  # A sentence of whitespace has no weight to share out.
        words = np.divide(weights, totals, out=1 / spans.lengths[spans.owners], where=totals > 0)
        per_doc = doc_tokens.split(words), *map(documents.split, (sentences, lengths))
        for doc, *arrays in zip(batch.docs, *per_doc):
            store_attention(doc, key, component.name, *arrays)
    return doc_tokens.split(weights.astype(np.float32))
