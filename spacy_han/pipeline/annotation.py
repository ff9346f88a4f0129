"""The decisions and attention that a prediction stores on its Docs."""

from collections.abc import Sequence

import numpy as np
from spacy.tokens import Doc

from ..decisions.held_out import Prediction
from ..model.protocols import Attention, Batch
from ..text.feature_cache import get_cache
from ..text.own_tokens import OwnTokens
from .components import Component
from .extensions import store_attention, store_decision


def annotate_decisions(component: Component, docs: Sequence[Doc], prediction: Prediction) -> np.ndarray:
    """Store each Doc's confidence and decision on it, and return the scores."""
    calibration = component.classifier.calibration
    space = component.space
    key = component.shim.settings.attention_key
    calibrated = calibration.decide(space, prediction)
    if component.pipe is not None:
        decisions = space.to_decisions(calibrated.chosen, calibrated.decided)
        for doc, confidence, decision in zip(docs, calibrated.confidence.tolist(), decisions):
            is_blank = all(token.is_space for token in doc)
            store_decision(doc, key or "attention", component.name, confidence, None if is_blank else decision)
    # Docs from the training reader keep each branch's logits, from which `cats_scorer.py` fits a mix.
    for doc, logits in zip(docs, prediction.logits):
        if (cache := get_cache(doc)) is not None:
            cache.prediction = logits, calibration.prior
    return calibrated.scores


def annotate_attention(component: Component, batch: Batch, attention: Attention | None) -> None:
    """Store each Doc's attention on it, as plain values that refer to no device or model."""
    assert attention is not None
    if (key := component.shim.settings.attention_key) is None:
        return
    tokens = component.classifier.tokens_of(batch)
    spans = tokens.spans_in_texts() if isinstance(tokens, OwnTokens) else None
    rule = *attention.rule, tokens.text_rules
    for doc, (first, last) in zip(batch.docs, tokens.documents.bounds()):
        doc_spans = None if spans is None else spans[first:last]
        store_attention(doc, key, component.name, attention.weights[first:last], doc_spans, rule)
