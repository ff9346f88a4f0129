"""The embeddings and the networks of `nn/`, in a graph."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from ..model.branches.network import NetworkBranch
from ..model.embeddings.characters import Characters
from ..model.embeddings.words import Words
from ..nn.bilstm import BiLSTMAttention
from ..nn.han import HAN
from ..nn.recurrent import BiRNN
from .graph import Runs, Value
from .tables import KeyedTables
from .text import TextGraph

_ROWS, _SHORTEST_ROW = 32, 256
_CLOSED = -10_000.0


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def simplified(text: TextGraph, pinyin: bool, tones: bool = False) -> tuple[Value, Value, np.ndarray]:
    """Each character's plain code point and the number of its syllable, and the syllables' keys by number."""
    plain = text.script.plain
    keys, usual = text.script.readings(tones) if pinyin else (np.zeros(1, np.uint64), np.zeros(len(plain), np.int16))
    syllables = usual[plain]
    listed = np.flatnonzero(
        (syllables > 0) | (plain != np.arange(len(plain))) & (plain != 0xFFFD) | (np.arange(len(plain)) == 0)
    )
    tables = KeyedTables(text.graph, listed, small=True)  # A code point is its own fingerprint.
    slots = tables.find(text.codes)
    shifts = tables.take(np.append(0, plain[listed] - listed).astype(np.int32), slots).to(np.int64)
    numbers = tables.take(np.append(0, syllables[listed]).astype(np.int16), slots).to(np.int64)
    return text.codes + shifts, numbers, keys


def network_logits(branch: NetworkBranch, text: TextGraph, small: bool) -> tuple[Value, Value]:
    """The logits [texts, labels] and the attention [tokens]."""
    graph = text.graph
    embedding = branch.embedding
    network = branch.network
    if isinstance(embedding, Words):
        tables = KeyedTables(graph, embedding.lookup.keys, small)
        vectors = tables.take(array(embedding.module.words.weight), tables.find(text.keys))
    else:
        assert isinstance(embedding, Characters)
        codes, numbers, keys = simplified(text, embedding.settings.pinyin, embedding.settings.tones)
        tables = KeyedTables(graph, embedding.characters.keys, small)
        vectors = tables.take(array(embedding.module.characters.weight), tables.find(codes))
        if embedding.settings.pinyin:
            syllables = array(embedding.module.syllables.weight)[embedding.syllables(keys)]
            vectors = graph.Concat(vectors, graph.constant(syllables)[numbers], axis=1)

    def positions(runs: Runs) -> Runs:
        return runs if isinstance(embedding, Words) else Runs(runs.sum(text.tokens.lengths))

    if isinstance(network, HAN):
        sentences, documents = text.sentences(branch.settings.max_sentence_length)  # type: ignore[attr-defined]
        logits, weights = _han(network, vectors, positions(sentences), documents)
    else:
        logits, weights = _bilstm(network, vectors, positions(text.documents))
    return logits, weights if isinstance(embedding, Words) else text.tokens.sum(weights)


def _han(han: HAN, words: Value, sentences: Runs, documents: Runs) -> tuple[Value, Value]:
    vectors, word_weights = _pool(han.word_pooling, _recur(han.word_encoder, words, sentences), sentences)
    document, weights = _pool(han.sentence_pooling, _recur(han.sentence_encoder, vectors, documents), documents)
    return _linear(han.output, document), word_weights * weights[sentences.owners]


def _pool(pooling: Any, states: Value, runs: Runs) -> tuple[Value, Value]:
    keys = states if pooling.projection is None else states.graph.Tanh(_linear(pooling.projection, states))
    weights = runs.softmax(keys @ array(pooling.context))
    return runs.sum(states * weights.column), weights


def _bilstm(network: BiLSTMAttention, states: Value, documents: Runs) -> tuple[Value, Value]:
    graph = states.graph
    finals = []
    for encoder in network.encoders:
        states = _recur(encoder, states, documents)  # type: ignore[arg-type]
        ahead, back = graph.Split(states, axis=1, num_outputs=2, outputs=2)
        finals += [ahead[documents.ends - 1], back[documents.starts]]
    query = graph.Relu(_linear(network.query, graph.Sum(*finals)))
    h = ahead + back
    weights = documents.softmax((graph.Tanh(h) * query[documents.owners]).reduce("Sum", 1))
    return _linear(network.output, graph.Relu(_linear(network.dense, documents.sum(h * weights.column)))), weights


def _linear(layer: nn.Linear, inputs: Value) -> Value:
    return inputs.graph.Gemm(inputs, array(layer.weight), array(layer.bias), transB=1)


def _recur(layer: BiRNN, inputs: Value, runs: Runs) -> Value:
    """[positions, 2 * hidden] The sequences lie end to end in a few rows, so little time goes to padding.

    Between them is a step in which one more input is 1. Its weights close the gates, which sets the state to 0.
    """
    graph = inputs.graph
    spaced = Runs(runs.lengths + 1)
    width = layer.ahead.input_size
    row_length = graph.Max(spaced.total // _ROWS + 1, spaced.lengths.reduce("Max"), _SHORTEST_ROW)
    row = spaced.starts // row_length
    rows = row[-1] + 1
    offsets = spaced.starts - graph.full(rows, spaced.total).scatter(row, spaced.starts, "min")[row]
    steps = (offsets + runs.lengths).reduce("Max")
    step = offsets[runs.owners] + runs.places
    own_row = row[runs.owners]
    sources = graph.full(steps * rows, runs.total).scatter(step * rows + own_row, graph.arange(runs.total), "none")
    gap = np.eye(1, width + 1, width, dtype=np.float32)
    grid = graph.Concat(inputs.pad(0, 1, axis=1), gap, axis=0)[sources.reshape(steps, rows)]

    settings = {"direction": "bidirectional", "hidden_size": layer.hidden}
    weights = map(np.stack, zip(_gate_weights(layer.ahead), _gate_weights(layer.back)))
    if isinstance(layer.ahead, nn.LSTM):
        states = graph.LSTM(grid, *weights, **settings)
    else:
        states = graph.GRU(grid, *weights, linear_before_reset=1, **settings)
    places = (step * 2 * rows + own_row).column + graph.vector(0, rows)  # In [steps, directions, rows].
    return states.reshape(-1, layer.hidden)[places].reshape(-1, 2 * layer.hidden)


def _gate_weights(cell: nn.RNNBase) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """W, R and B. ONNX has the gates in another order than PyTorch, with the candidate last."""
    order = [0, 3, 1, 2] if isinstance(cell, nn.LSTM) else [1, 0, 2]
    w, r, b_w, b_r = (
        np.concatenate([np.split(array(cell.get_parameter(f"{name}_l0")), len(order))[gate] for gate in order])
        for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )
    in_gap = np.append(np.full(len(w) - cell.hidden_size, _CLOSED, np.float32), -b_w[-cell.hidden_size :])
    return np.column_stack([w, in_gap]), r, np.append(b_w, b_r)
