"""What a prediction leaves on its Docs."""

from collections.abc import Sequence

import numpy as np
import torch
from spacy.tokens import Doc

from .._util.ragged import Segments
from ..decisions.held_out import Prediction
from ..model.protocols import Attention, Batch
from ..text.feature_cache import get_cache
from .attention import store_attention
from .components import Component
from .decisions import store_decision


def annotate_decisions(component: Component, docs: Sequence[Doc], prediction: Prediction) -> np.ndarray:
    """Leave each Doc's confidence and decision on it, and return the scores."""
    calibration, space, key = component.classifier.calibration, component.space, component.shim.settings.attention_key
    found = calibration.decide(space, prediction)
    if component.pipe is not None and (key is not None or calibration.abstention):
        for doc, sure, own in zip(docs, found.confidence.tolist(), space.to_decisions(found.chosen, found.decided)):
            store_decision(doc, key or "attention", component.name, sure, own)
    for doc, logits in zip(docs, prediction.logits):
        if (cache := get_cache(doc)) is not None:
            cache.prediction = logits, calibration.prior
    return found.scores


def annotate_attention(component: Component, batch: Batch, attention: Attention) -> np.ndarray:
    """Leave attention on the Docs, and return the token weights. Nothing stored refers to a device."""
    weights = torch.cat([attention.words, attention.sentences]).detach().cpu().numpy()
    positions, (lengths, documents) = len(attention.tokens), attention.sentence_lengths
    words, sentences = np.bincount(attention.tokens, weights[:positions], batch.documents.total), weights[positions:]
    if (key := component.shim.settings.attention_key) is not None:
        per_doc = batch.documents.split(words), documents.split(sentences), documents.split(lengths)
        for doc, *arrays in zip(batch.docs, *per_doc):
            store_attention(doc, key, component.name, *arrays)
    return (words * sentences[Segments(lengths).owners]).astype(np.float32)
