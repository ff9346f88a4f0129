"""A linear model over a row's other columns. It is always solved exactly."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor, nn

from ..._util.ragged import Ragged, Segments
from ...decisions.held_out import Prediction
from ...decisions.splitter import folds_of
from ...errors import log, warn
from ...io.features import Columns
from ...io.schema import plain
from ...nn.logistic import Linear, Problem
from ...nn.mode import Mode
from ...nn.tensors import extend, to_device
from ...text.feature_cache import Features
from ...text.tokens import Tokens
from ..corpus_stats import CorpusStats
from ..protocols import Batch, Branch, Output, Predicted, Probe, Setup
from ..vocabulary import Vocabulary
from .column_encoding import Column

FOLDS = 5
_USUAL_BLANKS = 0.02


class ColumnState(NamedTuple):
    columns: Sequence[dict[str, Any]] = ()
    knows_blanks: bool = False
    """Whether training often had rows with every column missing. If not, such a row is read as a text alone."""


class Encoding:
    """All columns' features, end to end."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        *self.starts, self.size = accumulate(map(len, columns), initial=0)

    @classmethod
    def of(cls, rows: Sequence[Columns], groups: np.ndarray, earlier: Sequence[Column] = ()) -> Encoding:
        known = {column.name: column for column in earlier}
        names = {plain(name): name for name in (*(name for row in rows for name in row), *known)}
        wanted = {plain(name) for row in rows for name in row}
        kept = [name for key, name in names.items() if key in wanted]
        return cls([Column.of(name, [_cell(row, name) for row in rows], groups, known.get(name)) for name in kept])

    def __str__(self) -> str:
        return "\n".join(["Besides the text, the model reads:", *(f"  {column}" for column in self.columns)])

    def matrix(self, rows: Sequence[Columns | None]) -> scipy.sparse.csr_array:
        places, values, segments = self.features(rows)
        return scipy.sparse.csr_array((values, places, np.append(0, segments.ends)), (len(rows), self.size))

    def features(self, rows: Sequence[Columns | None]) -> tuple[np.ndarray, np.ndarray, Segments]:
        """The places and values, cut into rows. A row that has no columns has none."""
        places: list[int] = []
        values: list[float] = []
        counts = []
        for row in rows:
            for column in self.columns:
                own, amounts = column.features(_cell(row, column.name)) if row else ((), ())
                places += own
                values += amounts
                counts.append(len(own))
        starts = np.tile(self.starts, len(rows)).repeat(counts)
        return (
            np.array(places, np.int64) + starts,
            np.array(values),
            Segments(np.reshape(counts, (len(rows), -1)).sum(1)),
        )

    def problem(self, rows: Sequence[Columns], targets: np.ndarray, copies: np.ndarray, exclusive: bool) -> Problem:
        blocks = [(slice(start, start + len(one)), len(one.knots) > 1) for start, one in zip(self.starts, self.columns)]
        start = np.zeros((self.size, targets.shape[1]))
        return Problem(self.matrix(rows), targets.astype(float), copies.astype(float), exclusive, start, blocks)


def _cell(row: Columns, name: str) -> Any:
    if name in row:
        return row[name]
    for own in row:
        if plain(own) == plain(name):
            return row[own]
    warn(f"doc._.columns lacks {name!r}, so it counts as missing. To say that it is, set it to None.")
    return None


class Inputs(NamedTuple):
    evidence: Tensor
    """[documents, columns, labels]"""
    familiarity: np.ndarray


class ColumnBranch(Branch):
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.module: Any = nn.Module()
        self.modules = {"columns": self.module}
        self._set(Encoding([Column(**state) for state in vocabulary.get(ColumnState).columns]))

    def _set(self, encoding: Encoding, linear: Linear | None = None) -> None:
        self.encoding = encoding
        self.knows_blanks = self.vocabulary.get(ColumnState).knows_blanks
        self._owners = Segments(list(map(len, encoding.columns))).owners
        weights, means = linear or (np.zeros((encoding.size, self.vocabulary.labels)), np.zeros(encoding.size))
        device = next(self.module.buffers(), torch.zeros(0)).device
        self.module.register_buffer("weights", to_device(weights.astype(np.float32), device))
        self.module.register_buffer("means", to_device(means.astype(np.float32), device))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.encoding.columns]

    @property
    def linear(self) -> Linear:
        return Linear(self.module.weights.cpu().numpy(), self.module.means.cpu().numpy())

    def read(self, tokens: Tokens) -> Features:
        places, values, segments = self.encoding.features(tokens.columns or [None] * len(tokens.documents))
        return {"places": Ragged(places, segments), "values": Ragged(values, segments)}

    def _familiarity(self, places: Ragged) -> np.ndarray:
        """0, or NaN for a text alone."""
        counts = places.segments.lengths
        if not self.knows_blanks:
            is_given = places.values != np.take(self.encoding.starts, self._owners[places.values])
            counts = np.bincount(places.segments.owners, is_given, len(counts))
        return np.where(counts > 0, 0, np.nan)

    def _evidence(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """[documents, columns, labels], and the familiarity."""
        places, documents = features["places"]
        weights, means = self.linear
        columns = len(self.encoding.columns)
        cells = documents.owners * columns + self._owners[places]
        terms = scipy.sparse.csr_array(
            (features["values"].values, (cells, places)), (len(documents) * columns, len(means))
        )
        usual = np.add.reduceat(means[:, None] * weights, self.encoding.starts)
        familiarity = self._familiarity(features["places"])
        evidence = (terms @ weights).reshape(len(documents), columns, -1) - usual
        return (evidence * (familiarity == 0)[:, None, None]).astype(np.float32), familiarity

    def embed(self, features: Features, batch: Batch, mode: Mode) -> Inputs:
        evidence, familiarity = self._evidence(features)
        return Inputs(to_device(evidence, self.module.means.device), familiarity)

    def forward(self, inputs: Inputs, mode: Mode) -> Output:
        return Output(inputs.evidence.sum(1), familiarity=inputs.familiarity)

    def predict(self, features: Features, batch: Batch) -> Predicted:
        evidence, familiarity = self._evidence(features)
        return Predicted(evidence.sum(1), familiarity=familiarity)

    def probe(self, inputs: Inputs, scale: float) -> Probe:
        """The columns stay whole while the words fade. The leaf's gradient is [documents, columns], and no token's."""
        presence = inputs.evidence.new_ones(inputs.evidence.shape[:2], requires_grad=True)
        return Probe(inputs._replace(evidence=inputs.evidence * presence[:, :, None]), presence, lambda _: np.zeros(1))

    def add_labels(self, count: int) -> None:
        extend(self.module, "weights", 1, count, 0.0)

    def solve(self, setup: Setup, corpus: CorpusStats) -> None:
        """From the weights that it has."""
        given = np.flatnonzero([bool(row) for row in corpus.columns])
        rows = [corpus.columns[i] or {} for i in given.tolist()]
        encoding = Encoding.of(rows, corpus.groups[given], self.encoding.columns)
        log.info(encoding)
        problem = encoding.problem(rows, corpus.targets[given], corpus.copies[given], setup.exclusive)
        earlier = dict(zip(self.names, np.split(self.linear.weights, self.encoding.starts[1:])))
        for name, start in zip((column.name for column in encoding.columns), encoding.starts):
            own = earlier.get(name, problem.start[:0])
            problem.start[start : start + len(own)] = own
        linear, logits = problem.solve(folds_of(corpus.groups[given], corpus.targets[given], FOLDS))
        encoding, linear = _without_unused_values(encoding, linear)
        is_blank = encoding.matrix(rows)[:, encoding.starts].sum(1) == len(encoding.columns)
        states = [column.state() for column in encoding.columns]
        self.vocabulary.put(ColumnState(states, bool(is_blank.mean() >= _USUAL_BLANKS)))
        self._set(encoding, linear)
        self.solved = True
        if corpus.small:
            found = Prediction(np.zeros_like(corpus.targets), np.full(len(corpus.targets), np.nan))
            counts = self.knows_blanks | ~is_blank
            found.logits[given[counts]] = logits[counts]
            found.familiarity[given[counts]] = 0
            self.held_out = partial(Prediction, *found)


def _without_unused_values(encoding: Encoding, linear: Linear) -> tuple[Encoding, Linear]:
    """Empty each column that got no weight, so that the model stores nothing of its cells."""
    columns = []
    kept: list[int] = []
    for column, start in zip(encoding.columns, encoding.starts):
        is_used = linear.weights[start : start + len(column)].any()
        columns.append(column if is_used else column.emptied())
        kept += range(start, start + len(columns[-1]))
    return Encoding(columns), Linear(linear.weights[kept], linear.means[kept])


def columns_of(branches: Sequence[Branch]) -> ColumnBranch | None:
    return next((branch for branch in branches if isinstance(branch, ColumnBranch)), None)
