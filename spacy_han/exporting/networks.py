"""The embeddings and the networks of `nn/`, in a graph."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from ..model.branches.network_branch import NetworkBranch
from ..model.embeddings.characters import Characters
from ..model.embeddings.words import Words
from ..nn.bilstm import BiLSTMAttention
from ..nn.han import HAN
from ..nn.pooling import AttentionPooling, MeanPooling
from ..nn.recurrent import BiRNN
from ..text.character_kinds import FACTORS
from ..text.characters import PAIR_BASE
from ..text.stems import LONGEST_STEM
from .graph import Turn, Value
from .runs import Block, Runs
from .tables import KeyedTables, by_code_point
from .text import TextGraph

_CELLS = 4096
# A BiLSTM reads a longer text in chunks, and twice, so that its memory does not grow with the text.
CHUNK = 8192


class Positions(NamedTuple):
    """The input of a network: a row of the embedding at each position."""

    rows: Value
    vectors: Callable[[Value], Value]
    """The function that gives the vectors of an array of rows, of any shape."""
    runs: Runs
    """The positions, cut into the sequences that the network reads."""
    tokens: Value | None
    """[positions] Each position's token, or None if the positions are the tokens."""


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def simplified(text: TextGraph) -> Value:
    """Return the code points of the tokens' characters as `Script.plain` reads them: 車 as 车, and full-width Ａ as a.

    The table holds what to add to each code point, so that most of its blocks are zeros, which are stored once.
    """
    plain = text.script.plain.astype(np.int32)
    # OpenCC gives U+FFFD for what is no character, which would make the table far larger.
    return text.codes + by_code_point(
        np.where(plain == 0xFFFD, 0, plain - np.arange(len(plain), dtype=np.int32)), text.codes
    )


def syllables_of(text: TextGraph, tones: bool) -> tuple[Value, np.ndarray]:
    """Return the number of each character's syllable, and the syllables' keys by number."""
    keys, usual = text.script.readings(tones)
    return by_code_point(usual[text.script.plain], text.codes), keys


def network_outputs(branch: NetworkBranch, text: TextGraph, small: bool) -> tuple[Value, Value]:
    """Return the network's outputs [texts, outputs] and the attention [tokens]."""
    network = branch.network
    sentences, documents = text.sentences(branch.rule.longest) if isinstance(network, HAN) else (text.documents, None)
    positions = _positions(branch.embedding, text, sentences, small)
    if isinstance(network, HAN) and documents:
        logits, weights = _han(network, positions, documents, text.cells(_CELLS))
    else:
        logits, weights = _bilstm(network, positions, text.cells(_CELLS))  # type: ignore[arg-type]
    if positions.tokens is not None:
        sums = text.documents.total.filled(0, float).scatter(positions.tokens, weights.to(float), "add")
        weights = sums.to(np.float32)
    return logits, weights


def _positions(embedding: object, text: TextGraph, sentences: Runs, small: bool) -> Positions:
    graph = text.graph
    if isinstance(embedding, Words):
        tables = KeyedTables(graph, embedding.lookup.keys, small)
        slots = _stem_slots(text, tables) if embedding.reads_stems else tables.find(text.keys)
        return Positions(slots, partial(tables.take_vectors, array(embedding.tables()[0])), sentences, None)
    assert isinstance(embedding, Characters)
    tables = KeyedTables(graph, embedding.characters.keys, small)
    codes = simplified(text)
    slots = tables.find(codes)
    if embedding.reads_pairs:
        following = graph.Where(text.characters.room > 1, codes[1:].pad(0, 1), 0)
        pair_slots = tables.find(following * PAIR_BASE + codes)
        slots = graph.Where(pair_slots < tables.unknown, pair_slots, slots)
    characters = partial(tables.take_vectors, array(embedding.module.characters.weight))
    runs = sentences.resized(text.tokens.lengths, slots.length)
    if not embedding.settings.pinyin:
        return Positions(slots, characters, runs, text.tokens.owners)
    numbers, keys = syllables_of(text, embedding.settings.tones)
    syllables = graph.constant(array(embedding.module.syllables.weight)[embedding.syllables(keys)])
    base = len(keys)
    if embedding.settings.combine == "features":

        def side_by_side(rows: Value) -> Value:
            """Join a character's vector and its syllable's. A row is the slot * base + the syllable's number."""
            return characters(rows // base).append(syllables[rows % base], axis=-1)

        return Positions(slots * base + numbers, side_by_side, runs, text.tokens.owners)

    def either(rows: Value) -> Value:
        """Return a syllable's vector for a row below `base`, and else that of the character at row - base."""
        return graph.Where(
            (rows < base).column, syllables[rows.at_most(base - 1)], characters((rows - base).at_least(0))
        )

    # Each sequence is read twice over: first its characters, and then their syllables.
    doubled = Runs.of_lengths(runs.lengths * 2)
    half = doubled.spread(runs.lengths)
    sources = doubled.spread(runs.starts) + doubled.places % half
    rows = graph.Where(doubled.places < half, slots[sources] + base, numbers[sources])
    return Positions(rows, either, doubled, text.tokens.owners[sources])


def _stem_slots(text: TextGraph, tables: KeyedTables) -> Value:
    """Compute `text.stems.stem_rows`, with slots in place of rows."""
    graph = text.graph
    slots = tables.find(text.keys)
    is_unlisted = slots.equals(tables.unknown)

    def with_stems() -> list[Value]:
        unlisted = is_unlisted.nonzero
        places = np.arange(LONGEST_STEM)
        codes = text.lower.pad(0, LONGEST_STEM)[text.tokens.starts.pick(unlisted).column + places]
        keys = ((codes + 1) * FACTORS[:LONGEST_STEM]).cumsum(1)
        candidates = tables.find(keys.reshape(-1)).reshape(-1, LONGEST_STEM)
        fits = (candidates < tables.unknown) & (text.tokens.lengths.pick(unlisted).column > places)
        # The length comes first in this number, so the greatest is the longest stem's.
        ranked = graph.Where(fits, candidates + (places + 1) * (tables.unknown + 1), tables.unknown)
        return [slots.scatter(unlisted, ranked.reduce("Max", 1) % (tables.unknown + 1))]

    return graph.choose(is_unlisted.to(np.float32).reduce("Max") > 0, with_stems, lambda: [slots])[0]


def _han(han: HAN, words: Positions, documents: Runs, cells: int | None) -> tuple[Value, Value]:
    def read(encoder: BiRNN, pooling: nn.Module, vectors: Value, block: Block) -> tuple[list[Value], list[Value]]:
        (pooled,), (weights,) = _pool(pooling, _joined(_recur(encoder, vectors, block)[0]), block)
        if han.shortcuts:
            pooled = (weights.unsqueeze(1) @ vectors.transpose(1, 0, 2)).squeeze(1).append(pooled, axis=1)
        return [pooled], [weights]

    def read_words(block: Block) -> tuple[list[Value], list[Value]]:
        vectors = words.vectors(block.take(words.rows).transpose(1, 0))
        return read(han.word_encoder, han.word_pooling, vectors, block)

    sentences, word_weights = words.runs.map(read_words, cells)

    def read_sentences(block: Block) -> tuple[list[Value], list[Value]]:
        vectors = block.take(sentences).transpose(1, 0, 2)
        return read(han.sentence_encoder, han.sentence_pooling, vectors, block)

    document, weights = documents.map(read_sentences, cells)
    return linear(han.output, document), word_weights * words.runs.spread(weights)


def _pool(pooling: nn.Module, states: Value, block: Block) -> tuple[list[Value], list[Value]]:
    """Pool `states` [runs, steps, width], and return the vectors and the weights as a `Reader` does."""
    graph = states.graph
    if isinstance(pooling, AttentionPooling):
        keys = states if pooling.projection is None else graph.Tanh(linear(pooling.projection, states))
        return _attend((keys @ array(pooling.context)[:, None]).squeeze(2), states, block)
    if isinstance(pooling, MeanPooling):
        return _attend(graph.Shape(states, end=2).filled(0, np.float32), states, block)
    real = states if block.real is None else graph.Where(block.real.column, states, -np.inf)
    pooled = real.reduce("Max", 1, keep=True)
    # Under max pooling, a step's weight is its share of the dimensions in which it has the maximum.
    wins = real.equals(pooled).to(np.float32).reduce("Sum", 2)
    return [pooled.squeeze(1)], [wins / wins.reduce("Sum", 1, keep=True)]


def _attend(scores: Value, states: Value, block: Block) -> tuple[list[Value], list[Value]]:
    weights = scores.graph.Softmax(block.masked(scores, -np.inf).to(float), axis=1).to(np.float32)
    return [(weights.unsqueeze(1) @ states).squeeze(1)], [weights]


def _bilstm(network: BiLSTMAttention, positions: Positions, cells: int | None) -> tuple[Value, Value]:
    graph = positions.rows.graph
    layers: list[Any] = list(network.encoders)

    def whole(rows: Value, block: Block) -> list[Value]:
        vectors = positions.vectors(rows)
        finals = []
        for layer in layers:
            states, last, *_ = _recur(layer, vectors, block)
            vectors = _next_inputs(states)
            finals.append(last)
        h = states.reduce("Sum", 1).transpose(1, 0, 2)
        scores = (graph.Tanh(h) @ _query(network, finals).column).squeeze(2)
        return [output for (output,) in _attend(scores, h, block)]

    def read(block: Block) -> tuple[list[Value], list[Value]]:
        rows = block.take(positions.rows).transpose(1, 0)
        chunked = partial(_in_chunks, network, positions.vectors, rows)
        pooled, weights = graph.choose(block.steps > CHUNK, chunked, partial(whole, rows, block))
        return [pooled], [weights]

    pooled, weights = positions.runs.map(read, cells)
    return linear(network.output, graph.Relu(linear(network.dense, pooled))), weights


def _query(network: BiLSTMAttention, finals: list[Value]) -> Value:
    """Return the attention's query, from each layer's last states [directions, runs, hidden]."""
    return finals[0].graph.Relu(linear(network.query, finals[0].append(*finals[1:]).reduce("Sum")))


def _in_chunks(network: BiLSTMAttention, vectors_of: Callable[[Value], Value], rows: Value) -> list[Value]:
    """Return the pooled vector and the weights for the [steps, 1] rows of one long text, as `nn.bilstm.Chunks` does."""
    graph = rows.graph
    layers: list[Any] = list(network.encoders)
    count = (rows.length + (CHUNK - 1)) // CHUNK
    entering: list[Value] = []  # For each layer that has been swept: [chunks, (h, c), directions, 1, hidden].

    def states_of(chunk: Value, layer: int) -> Value:
        return _recur(layers[layer], inputs_of(chunk, layer), None, entering[layer][chunk])[0]

    def inputs_of(chunk: Value, layer: int) -> Value:
        first = chunk.reshape(1) * CHUNK
        return _next_inputs(states_of(chunk, layer - 1)) if layer else vectors_of(rows[first : first + CHUNK])

    def sweep(layer: int, turn: Value, state: Value) -> Turn:
        """Read one chunk from each end of the text, and record the state with which each direction entered it."""
        chunks = turn, count.reshape() - 1 - turn
        leaving = []
        for direction, chunk in enumerate(chunks):
            _, h, c = _recur(layers[layer], inputs_of(chunk, layer), None, state.take([direction], 1), direction)
            leaving.append(h.unsqueeze(0).append(c.unsqueeze(0)))
        return Turn(None, [leaving[0].append(leaving[1], axis=1)], stacked=[state])

    finals = []
    for layer in range(len(layers)):
        zeros = graph.constant(np.zeros((2, 2, 1, network.hidden), np.float32))
        last, states = graph.loop(count, [zeros], partial(sweep, layer))
        backward = states.take([1], 2)[count - 1 - graph.arange(count)]
        entering.append(states.take([0], 2).append(backward, axis=2))
        finals.append(last[0])
    query = _query(network, finals).reshape(-1)

    def pool(chunk: Value) -> Turn:
        """Return a chunk's scores, the log of its part of the softmax's denominator, and its own pooled vector."""
        h = states_of(chunk, len(layers) - 1).reduce("Sum", 1).squeeze(1)
        scores = (graph.Tanh(h) @ query).to(float)
        mass = scores.reduce("LogSumExp")
        return Turn(None, [], [scores], [mass, graph.Exp(scores - mass).to(np.float32) @ h])

    scores, masses, vectors = graph.loop(count, [], pool)
    pooled = graph.Softmax(masses, axis=0).to(np.float32) @ vectors
    return [pooled.unsqueeze(0), graph.Softmax(scores, axis=0).to(np.float32).unsqueeze(0)]


def linear(layer: nn.Linear, inputs: Value) -> Value:
    return inputs @ array(layer.weight).T + array(layer.bias)


def _joined(states: Value) -> Value:
    """Reshape states from [steps, directions, runs, hidden] to [runs, steps, 2 * hidden]."""
    return states.transpose(2, 0, 1, 3).reshape(0, 0, -1)


def _next_inputs(states: Value) -> Value:
    """Reshape states from [steps, directions, runs, hidden] to [steps, runs, 2 * hidden]."""
    return states.transpose(0, 2, 1, 3).reshape(0, 0, -1)


def _recur(
    layer: BiRNN, inputs: Value, block: Block | None, state: Value | None = None, direction: int | None = None
) -> list[Value]:
    """Run a recurrent layer over `inputs` [steps, runs, width], in both directions or in the given one.

    Return the states [steps, directions, runs, hidden], and for an LSTM also the last h and the last c.
    `state` has the h and the c that an LSTM starts from. `direction` is 0 for forward and 1 for reverse.
    """
    graph = inputs.graph
    weights = [graph.constant(np.stack(pair)) for pair in zip(_gate_weights(layer.ahead), _gate_weights(layer.back))]
    if direction is not None:
        weights = [weight[direction : direction + 1] for weight in weights]
    lengths = None if block is None or block.real is None else block.lengths.to(np.int32)
    name = "bidirectional" if direction is None else ("forward", "reverse")[direction]
    settings = {"direction": name, "hidden_size": layer.hidden}
    if isinstance(layer.ahead, nn.LSTM):
        return graph.LSTM(inputs, *weights, lengths, *([state[0], state[1]] if state else []), outputs=3, **settings)
    return [graph.GRU(inputs, *weights, lengths, linear_before_reset=1, **settings)]


def _gate_weights(cell: nn.RNNBase) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return ONNX's W, R and B. ONNX has the gates in another order than PyTorch, with the candidate last."""
    order = [0, 3, 1, 2] if isinstance(cell, nn.LSTM) else [1, 0, 2]
    w, r, b_w, b_r = (
        np.concatenate([np.split(array(cell.get_parameter(f"{name}_l0")), len(order))[gate] for gate in order])
        for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )
    return w, r, np.append(b_w, b_r)
