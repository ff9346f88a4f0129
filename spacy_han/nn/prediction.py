"""Prediction by both networks on a CPU: the kernels that train them, over arrays that are laid out once.

One short text costs less arithmetic than a few dozen PyTorch calls do, so this module makes none, and gives
no gradient. `han.py` and `bilstm.py` define what is computed.
"""

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from torch import Tensor, nn

from .._util.hashing import distinct
from .._util.jit import compiled
from .._util.ragged import Segments
from .bilstm import CHUNK, BiLSTMAttention
from .han import HAN
from .kernel_head import KernelHead
from .kernels import cpu_attention, cpu_recurrence
from .kernels.memory import workspace
from .kernels.products import matmul, packed
from .mode import Mode
from .pooling import AttentionPooling, MeanPooling
from .recurrent import BiRNN

# HAN reads this many words at a time, so that their states are still in the cache when attention reads them.
WORDS_AT_ONCE = 1 << 13
_projecting = threading.Lock()

Prepared = TypeVar("Prepared")
Pooling = Callable[[np.ndarray, Segments], tuple[np.ndarray, np.ndarray]]


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


class WeightCache(Generic[Prepared]):
    """A cache of what `prepare` makes of some modules' weights, which is made again when a weight changes."""

    def __init__(self, modules: Sequence[nn.Module], prepare: Callable[[], Prepared]) -> None:
        parts = (part for module in modules for part in module.modules())
        self._stores: list[Any] = [store for part in parts for store in (part._parameters, part._buffers) if store]
        self._prepare = prepare
        self._kept: tuple[list[tuple[int, int]], list[Tensor], Prepared] | None = None

    def get(self) -> Prepared:
        weights = [weight for store in self._stores for weight in store.values() if weight is not None]
        # The address shows a weight that was replaced, and PyTorch's `_version` one that was changed in place.
        versions = [(weight.data_ptr(), weight._version) for weight in weights]
        kept = self._kept
        if kept is None or kept[0] != versions:
            # Holding the weights keeps any other tensor from taking their addresses.
            kept = self._kept = versions, [weight.detach() for weight in weights], self._prepare()
        return kept[2]


class Dense:
    """A linear layer over arrays, whose weights are packed once."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._panels = packed(weight.detach().T)
        self.bias = np.zeros(len(weight), np.float32) if bias is None else _array(bias)

    @classmethod
    def of(cls, layer: nn.Linear) -> "Dense":
        return cls(layer.weight, layer.bias)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return matmul(inputs, self._panels, self.bias)


class ProjectedTable:
    """The input gates W_ih x of a table's rows, each computed when it is first wanted.

    The results lie end to end in that order, so a large table touches only as much memory as its used rows need.
    """

    def __init__(self, table: np.ndarray, w_ih: Dense) -> None:
        """Make room for each row's gates, [rows, 2 directions, gates]. They fill it in the order of first use."""
        self.table = table
        self._w_ih = w_ih
        self.gates = workspace(len(table) * len(w_ih.bias)).reshape(len(table), 2, -1)
        self._places = np.full(len(table), -1)  # Each row's place in `gates`, or -1 until it is projected.
        self._used = 0

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Return the indexes of these rows in `gates`, after projecting any that are new."""
        places = self._places[rows]
        if places.min() >= 0:
            return places
        with _projecting:
            due, _ = distinct(rows[self._places[rows] < 0])
            first = self._used
            self._used += len(due)
            self.gates[first : self._used] = self._w_ih(self.table[due]).reshape(len(due), *self.gates.shape[1:])
            self._places[due] = np.arange(first, self._used)
        return self._places[rows]


class TableRows(NamedTuple):
    """Sequences in which a position's vector is a row of each table, side by side.

    Since W [a; b] = W_a a + W_b b, the tables' gates add up.
    """

    tables: Sequence[ProjectedTable]
    rows: Sequence[np.ndarray]
    segments: Segments

    def pooled(self, positions: slice, weights: np.ndarray, segments: Segments) -> list[np.ndarray]:
        """Return, for each table, the weighted sum of each sequence's rows."""
        return [
            cpu_attention.pool_rows(projected.table, np.ascontiguousarray(rows[positions]), weights, segments)
            for projected, rows in zip(self.tables, self.rows)
        ]

    def gates(self, positions: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return the recurrence's `gates_in` and `rows` for these positions, as `kernels/fused.py` describes them."""
        first, *others = (np.ascontiguousarray(rows[positions]) for rows in self.rows)
        if not others:
            return self.tables[0].gates, self.tables[0].places(first)
        # A position's rows in all tables become one number, at 24 bits a table, so that each combination of rows is
        # added up once. `examples` has one position that holds each combination.
        combinations, rows = distinct(reduce(lambda high, low: (high << 24) + low, others, first))
        examples = np.empty(len(combinations), np.int64)
        examples[rows] = np.arange(len(rows))
        used = (table_rows[examples] for table_rows in (first, *others))
        gates = (table.gates[table.places(used_rows)] for table, used_rows in zip(self.tables, used))
        return reduce(np.ndarray.__iadd__, gates), rows


class Recurrent:
    """A `BiRNN` over arrays, whose weights are packed once."""

    def __init__(self, layer: BiRNN) -> None:
        self._w_ih, w_hh, bias = layer.weights(Mode())
        self._w_hh = cpu_recurrence.packed_weights(w_hh)
        self._bias = _array(bias)
        self._project = Dense(self._w_ih)

    def project_tables(self, tables: Sequence[Tensor]) -> list[ProjectedTable]:
        ends = accumulate(table.shape[1] for table in tables)
        parts = (Dense(self._w_ih[:, end - table.shape[1] : end]) for table, end in zip(tables, ends))
        return [ProjectedTable(_array(table), w_ih) for table, w_ih in zip(tables, parts)]

    def over_gates(self, gates: np.ndarray, rows: np.ndarray, segments: Segments) -> np.ndarray:
        """Return the states [positions, 2 * hidden], given the input gates and each position's row of them."""
        return cpu_recurrence.predict(gates, rows, self._w_hh, self._bias, segments).reshape(segments.total, -1)

    def over_vectors(self, vectors: np.ndarray, segments: Segments) -> np.ndarray:
        return self.over_gates(self._project(vectors).reshape(len(vectors), 2, -1), np.arange(len(vectors)), segments)


def _attention(
    projection: Dense | None, context: np.ndarray, states: np.ndarray, segments: Segments
) -> tuple[np.ndarray, np.ndarray]:
    keys = states if projection is None else projection(states)
    return cpu_attention.predict(keys, context.repeat(len(segments), 0), states, segments, projection is not None)


def _maximum(states: np.ndarray, segments: Segments) -> tuple[np.ndarray, np.ndarray]:
    pooled = np.maximum.reduceat(states, segments.starts)
    wins = (states == pooled[segments.owners]).sum(1, dtype=np.float32)
    return pooled, wins / np.add.reduceat(wins, segments.starts)[segments.owners]


def _pooling(module: nn.Module, width: int) -> Pooling:
    """Return a pooling module as a function of arrays. The mean is attention with a context of zeros."""
    if isinstance(module, AttentionPooling):
        projection = None if module.projection is None else Dense.of(module.projection)
        return partial(_attention, projection, _array(module.context)[None])
    return partial(_attention, None, np.zeros((1, width), np.float32)) if isinstance(module, MeanPooling) else _maximum


def _joined(parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> Sequence[np.ndarray]:
    return parts[0] if len(parts) == 1 else list(map(np.concatenate, zip(*parts)))


class HANPredictor:
    longest = np.inf
    """The most positions that a sequence can have."""

    def __init__(self, han: HAN) -> None:
        self.first_layer = Recurrent(han.word_encoder)
        self._word_pooling = _pooling(han.word_pooling, 2 * han.word_encoder.hidden)
        self._sentence_encoder = Recurrent(han.sentence_encoder)
        self._sentence_pooling = _pooling(han.sentence_pooling, 2 * han.sentence_encoder.hidden)
        self._output = Dense.of(han.output)
        self._shortcuts = han.shortcuts

    def __call__(self, words: TableRows, documents: Segments) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        groups = words.segments.groups(WORDS_AT_ONCE)
        sentences, word_weights = _joined([self._read_sentences(words, *group) for group in groups])
        states = self._sentence_encoder.over_vectors(sentences, documents)
        document, sentence_weights = self._sentence_pooling(states, documents)
        if self._shortcuts:
            shortcut = cpu_attention.pool_rows(sentences, np.arange(len(sentences)), sentence_weights, documents)
            document = np.concatenate([shortcut, document], 1)
        return self._output(document), word_weights, sentence_weights

    def _read_sentences(self, words: TableRows, positions: slice, segments: Segments) -> tuple[np.ndarray, np.ndarray]:
        states = self.first_layer.over_gates(*words.gates(positions), segments)
        sentences, weights = self._word_pooling(states, segments)
        if self._shortcuts:
            sentences = np.concatenate([*words.pooled(positions, weights, segments), sentences], 1)
        return sentences, weights


class BiLSTMPredictor:
    longest = CHUNK

    def __init__(self, network: BiLSTMAttention) -> None:
        self.first_layer, *self._later_layers = (Recurrent(layer) for layer in network.encoders)  # type: ignore[arg-type]
        self._query = Dense.of(network.query)
        self._dense = Dense.of(network.dense)
        self._output = Dense.of(network.output)

    def __call__(self, inputs: TableRows, documents: Segments) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        pooled, weights = _joined([self._read(inputs, *group) for group in inputs.segments.groups(CHUNK)])
        return self._output(np.maximum(self._dense(pooled), 0)), weights, np.ones(len(documents), np.float32)

    def _read(self, inputs: TableRows, positions: slice, segments: Segments) -> tuple[np.ndarray, np.ndarray]:
        layers = [self.first_layer.over_gates(*inputs.gates(positions), segments)]
        for layer in self._later_layers:
            layers.append(layer.over_vectors(layers[-1], segments))
        hidden = len(self._query.bias)
        # The forward state ends at a sequence's last position, and the backward state at its first.
        finals = sum(states[segments.ends - 1, :hidden] + states[segments.starts, hidden:] for states in layers)
        h = layers[-1][:, :hidden] + layers[-1][:, hidden:]
        return cpu_attention.predict(h, np.maximum(self._query(np.asarray(finals)), 0), h, segments, squash=True)


def predictor_of(network: HAN | BiLSTMAttention) -> HANPredictor | BiLSTMPredictor:
    return HANPredictor(network) if isinstance(network, HAN) else BiLSTMPredictor(network)


class HeadPredictor:
    """Computes a `KernelHead` over documents that have one vector each, and adds a bias."""

    def __init__(self, head: KernelHead, bias: Tensor) -> None:
        self._mean = _array(head.mean)
        self._cosines = Dense(head.centres)
        # kernel = expm1(cosine) / e + 1 / e + 1. Only the first term varies, and it is small, so float32 is enough.
        coefficients = head.weights[0] * head.coefficients.double()
        constant = (1 / math.e + 1) * coefficients.sum(0)
        self._regression = Dense((coefficients.T / math.e).float())
        self._linear = Dense(head.linear_terms().T, (bias + constant).float())

    def __call__(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the logits, and each document's cosine to the nearest centre if there are any."""
        z = _unit_length(vectors - self._mean)
        logits = self._linear(z)
        if not len(self._cosines.bias):
            return logits, None
        cosines = self._cosines(z)
        nearness = np.maximum.reduce(cosines, 1, initial=0)
        return logits + self._regression(np.expm1(cosines, out=cosines)), nearness


@compiled
def _unit_length(vectors: np.ndarray) -> np.ndarray:
    for vector in vectors:
        vector /= max(np.sqrt((vector * vector).sum()), 1e-12)
    return vectors
