"""A stored record of attention, shared out to its Doc's tokens and sentences."""

from typing import Any

import numpy as np
from spacy.tokens import Doc

from .. import migrations
from .._util.ragged import Segments
from ..text.own_tokens import share_out
from ..text.sentences import SentenceRule
from ..text.tokens import doc_tokens


def share_to_doc(doc: Doc, record: dict[str, Any]) -> dict[str, bytes]:
    """Return each word's weight within its sentence, each sentence's weight, and where the sentences end, as bytes."""
    weights = np.frombuffer(record["weights"], "<f4").astype(float)
    # With spans, the weights are those of the model's own tokens, whose places in the text need not be the Doc's.
    if record["spans"] is not None:
        spans = np.frombuffer(record["spans"], "<u4").reshape(-1, 2)
        weights = share_out(weights, spans, np.frombuffer(record["offsets"], "<u4"))
    source, longest, text_rules = migrations.upgrade_attention(record)["rule"]
    tokens = doc_tokens([doc], text_rules)
    tokens.given_starts = np.frombuffer(record["starts"], np.int8)
    segments = Segments(SentenceRule(source, longest).split(tokens).values)
    sentences = np.add.reduceat(weights, segments.starts)
    totals = sentences[segments.owners]  # A sentence of whitespace has no weight to share out.
    words = np.divide(weights, totals, out=1 / segments.lengths[segments.owners], where=totals > 0)
    arrays = {"words": words.astype("<f4"), "sentences": sentences.astype("<f4"), "ends": segments.ends.astype("<u4")}
    return {name: array.tobytes() for name, array in arrays.items()}
