"""The encoder branch in a graph. `nn/sentence_encoder.py` defines what is computed."""

import numpy as np

from ..model.branches.encoder import EncoderBranch
from ..model.branches.encoder_reader import EncoderReader
from ..nn.kernel_head import KernelHead
from ..nn.sentence_encoder import FrozenEncoder
from .graph import Value
from .kernel_heads import head_scores
from .networks import array
from .runs import Block, Runs
from .text import TextGraph
from .transformers import TransformerGraph
from .wordpieces import start_and_end, windows_of, word_pieces

_PIECES_AT_ONCE = 512


def encoder_logits(branch: EncoderBranch, text: TextGraph, small: bool, folds: bool) -> tuple[Value, Value]:
    """Return the logits [texts, labels], and each text's cosine to the nearest training text."""
    logits = text.graph.constant(array(branch.module.bias))
    nearness = []
    for reader in branch.readers:
        scores, nearest = head_scores(reader, _normalise(reader.head, _vectors(reader, text, small, folds)), small)
        logits = logits + scores
        nearness.append(nearest)
    return logits, text.graph.Mean(*nearness).to(float)


def _vectors(reader: EncoderReader, text: TextGraph, small: bool, folds: bool) -> Value:
    """Return the encoder's vectors [texts, layers, width], as a mean over each text's windows."""
    graph = text.graph
    pieces = reader.pieces
    stream = word_pieces(pieces, text, lower_case=reader.usage.lower_case, composes=folds)
    stream = start_and_end(pieces, stream, text)
    windows, owners = windows_of(pieces, stream, text)
    count = (owners.length - 1).at_least(1)  # The last window belongs to no text. It is read only if it is alone.
    owners = owners[:count]
    sizes = windows.lengths[:count]
    # A framed window has the special pieces and the prompt around the text's pieces. `inner` counts from the first of
    # the text's pieces, so it is negative for those before.
    framed = Runs.of_lengths(sizes + len(pieces.before) + len(pieces.after))
    inner = framed.places - len(pieces.before)
    before = graph.constant([*pieces.before, 0])[framed.places.at_most(len(pieces.before))]
    after = graph.constant([0, *pieces.after[::-1]])[framed.room.at_most(len(pieces.after))]
    is_inner = (inner >= 0) & (framed.room > len(pieces.after))
    inner_ids = stream.values[graph.Where(is_inner, framed.spread(windows.starts[:count]) + inner, 0)]
    ids = graph.Where(is_inner, inner_ids, graph.Where(inner < 0, before, after))
    (vectors,) = framed.map(
        lambda block: ([_encode(reader.encoder, block.take(ids), block, small)], []), _PIECES_AT_ONCE
    )

    # The mean over a text's windows, by their lengths, as differences of a running sum. `per_text` counts them.
    per_text = (text.documents.starts.length + 1).filled(0).scatter(owners, count.filled(1), "add")[:-1]
    ends = per_text.cumsum()
    lengths = framed.lengths.to(float).column.column
    sums, totals = (terms.cumsum().pad(1, 0) for terms in (vectors.to(float) * lengths, lengths))
    return ((sums[ends] - sums[ends - per_text]) / graph.Max(totals[ends] - totals[ends - per_text], 1)).to(np.float32)


def _encode(encoder: FrozenEncoder, ids: Value, block: Block, small: bool) -> Value:
    """Return [windows, layers, width]: the mean states of each upper layer, and then the pooled vector."""
    graph = ids.graph
    real = block.real
    assert real is not None
    states = list(TransformerGraph(encoder.transformer, small).layers(ids, real))
    is_pooled = real & (graph.arange(block.steps) >= encoder.unpooled)
    weights = is_pooled.to(np.float32).unsqueeze(1)
    means = [weights / weights.reduce("Sum", 2, keep=True) @ layer_states for layer_states in states[-encoder.upper :]]
    last = graph.arange(block.steps).equals(block.lengths.column - 1).to(np.float32).unsqueeze(1)
    pooled = {
        "mean": means[-1],
        "cls": states[-1].take([0], axis=1),
        "lasttoken": last @ states[-1],
        "max": graph.Where(is_pooled.column, states[-1], -np.inf).reduce("Max", 1, keep=True),
    }
    return means[0].append(*means[1:], pooled[encoder.pooling], axis=1)


def _normalise(head: KernelHead, vectors: Value) -> Value:
    """Compute `KernelHead.normalise`: the upper layers and the pooled vector, centred and joined at unit length."""
    centred = (vectors - array(head.mean)) / array(head.spreads)
    upper = centred.take(np.arange(len(head.mean) - 1), axis=1).reshape(0, -1)
    parts = [vectors.graph.LpNormalization(part, axis=1) for part in (upper, centred.take(-1, axis=1))]
    return parts[0].append(parts[1], axis=1) * 2**-0.5
