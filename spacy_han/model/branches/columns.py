"""The column branch: a linear model over a row's other columns, which is always solved exactly.

A column's "say" is its share in how much the columns move the logits.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor, nn

from ..._util.ragged import Ragged, Segments
from ...decisions.held_out import Gap, Prediction
from ...decisions.splitter import folds_of
from ...errors import log, warn
from ...io.cells import Columns, cells_by_name
from ...io.schema import column_named, match_columns
from ...nn.logistic import LinearModel, Problem
from ...nn.mode import Mode
from ...nn.tensors import extend, to_device
from ...text.feature_cache import Features
from ...text.tokens import Tokens
from ..corpus_stats import CorpusStats
from ..protocols import Batch, Branch, Output, Predicted, Probe, Setup
from ..saved_state import SavedState
from .column_encoding import Column

FOLDS = 5
_USUAL_BLANKS = 0.02
_USUAL_GAPS = 0.05
SMALL_GAP = 0.1
"""The share of the columns' say below which a row's gap is too small to count."""


class ColumnState(NamedTuple):
    columns: Sequence[dict[str, Any]] = ()
    knows_blanks: bool = False
    """True if training often had rows with every column missing. If not, such a row is read as a text alone."""
    widest_gap: float | None = None
    """The largest share of the columns' say that training rows lacked, but for the worst few. None is unknown."""


class Encoding:
    """The features of all the columns, laid end to end."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self.names = [column.name for column in columns]
        *self.starts, self.size = accumulate(map(len, columns), initial=0)

    @classmethod
    def fit(cls, rows: Sequence[Columns], groups: np.ndarray, earlier: Sequence[Column] = ()) -> Encoding:
        """Return the encoding of the columns that the rows have. An `earlier` one keeps its name and its features."""
        given_names = list(dict.fromkeys(name for row in rows for name in row))
        matches = match_columns(given_names, [column.name for column in earlier])
        known = {column.name: column for column in earlier if column.name in matches}
        names = list(known)
        for name in given_names:
            # Two files may spell one column's name in two ways, but then no row has both.
            twin = column_named(names, name, by_position=False)
            if twin is None or twin != name and any(twin in row and name in row for row in rows):
                names.append(name)
        named = [cells_by_name(row, names) for row in rows]
        return cls([Column.fit(name, [row.get(name) for row in named], groups, known.get(name)) for name in names])

    def __str__(self) -> str:
        return "\n".join(["Besides the text, the model reads:", *(f"  {column}" for column in self.columns)])

    def matrix(self, rows: Sequence[Columns | None]) -> scipy.sparse.csr_array:
        places, values, segments = self.features(rows)
        return scipy.sparse.csr_array((values, places, np.append(0, segments.ends)), (len(rows), self.size))

    def features(self, rows: Sequence[Columns | None]) -> tuple[np.ndarray, np.ndarray, Segments]:
        """Return the features' places and values, cut into rows. A row that has no columns has no features."""
        places: list[int] = []
        values: list[float] = []
        counts = []
        for row in rows:
            cells = self._cells(row) if row else {}
            for column in self.columns:
                cell_places, cell_values = column.features(cells.get(column.name)) if row else ((), ())
                places += cell_places
                values += cell_values
                counts.append(len(cell_places))
        starts = np.tile(self.starts, len(rows)).repeat(counts)
        return (
            np.array(places, np.int64) + starts,
            np.array(values),
            Segments(np.reshape(counts, (len(rows), -1)).sum(1)),
        )

    def _cells(self, row: Columns) -> Columns:
        cells = cells_by_name(row, self.names)
        for name in self.names:
            if name not in cells:
                warn(f"doc._.columns lacks {name!r}, so it counts as missing. To say that it is, set it to None.")
        return cells

    def problem(self, rows: Sequence[Columns], targets: np.ndarray, copies: np.ndarray, exclusive: bool) -> Problem:
        blocks = [
            (slice(start, start + len(column)), len(column.knots) > 1)
            for start, column in zip(self.starts, self.columns)
        ]
        start = np.zeros((self.size, targets.shape[1]))
        return Problem(self.matrix(rows), targets.astype(float), copies.astype(float), exclusive, start, blocks)


class ColumnInputs(NamedTuple):
    evidence: Tensor
    """[documents, columns, labels]"""
    gaps: np.ndarray


class ColumnBranch(Branch):
    title = "columns"

    def __init__(self, saved_state: SavedState) -> None:
        self.saved_state = saved_state
        self.module: Any = nn.Module()
        self.modules = {"columns": self.module}
        self._set(Encoding([Column(**state) for state in saved_state.get(ColumnState).columns]))

    def _set(self, encoding: Encoding, linear: LinearModel | None = None) -> None:
        self.encoding = encoding
        self.knows_blanks = self.saved_state.get(ColumnState).knows_blanks
        self._owners = Segments(list(map(len, encoding.columns))).owners
        weights, means = linear or (np.zeros((encoding.size, self.saved_state.labels)), np.zeros(encoding.size))
        device = next(self.module.buffers(), torch.zeros(0)).device
        self.module.register_buffer("weights", to_device(weights.astype(np.float32), device))
        self.module.register_buffer("means", to_device(means.astype(np.float32), device))
        for name in "says", "usual_gap":
            vars(self).pop(name, None)

    @cached_property
    def says(self) -> np.ndarray:
        """Return each column's share in how much the columns move the logits."""
        return _shares_of_say(self.encoding, *self.linear)

    @cached_property
    def usual_gap(self) -> float:
        """Return the largest sum of `says`, over a row's missing columns, that was common in training."""
        if (widest := self.saved_state.get(ColumnState).widest_gap) is None:
            return 1.0
        # A column's first feature marks a missing cell, so its mean is the share of rows that lacked the column.
        is_often_missing = self.linear.means[self.encoding.starts] >= _USUAL_GAPS
        return min(widest, float(self.says @ is_often_missing))

    @property
    def names(self) -> list[str]:
        return self.encoding.names

    @property
    def linear(self) -> LinearModel:
        return LinearModel(self.module.weights.cpu().numpy(), self.module.means.cpu().numpy())

    def read(self, tokens: Tokens) -> Features:
        places, values, segments = self.encoding.features(tokens.columns or [None] * len(tokens.documents))
        return {"places": Ragged(places, segments), "values": Ragged(values, segments)}

    def _gaps(self, places: Ragged) -> np.ndarray:
        """Return each document's `Gap`, from the places of its features.

        A column's first feature marks a missing cell. A row's missing cells count by how much they move the logits.
        """
        rows = places.segments
        columns = self._owners[places.values]
        is_missing = places.values == np.take(self.encoding.starts, columns)
        lacking = np.bincount(rows.owners, is_missing * self.says[columns], len(rows))
        given_counts = rows.lengths if self.knows_blanks else np.bincount(rows.owners, ~is_missing, len(rows))
        conditions = [given_counts == 0, lacking >= self.usual_gap + SMALL_GAP, lacking >= SMALL_GAP]
        return np.select(conditions, [Gap.ALL, Gap.UNUSUAL, Gap.USUAL], Gap.NONE)

    def _evidence(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's logits [documents, columns, labels], and each document's `Gap`."""
        places, documents = features["places"]
        weights, means = self.linear
        columns = len(self.encoding.columns)
        # `terms` has a row for each pair of a document and a column, so that each column's logits stay apart.
        cells = documents.owners * columns + self._owners[places]
        terms = scipy.sparse.csr_array(
            (features["values"].values, (cells, places)), (len(documents) * columns, len(means))
        )
        usual = np.add.reduceat(means[:, None] * weights, self.encoding.starts)
        gaps = self._gaps(features["places"])
        evidence = (terms @ weights).reshape(len(documents), columns, -1) - usual
        return (evidence * (gaps != Gap.ALL)[:, None, None]).astype(np.float32), gaps

    def embed(self, features: Features, batch: Batch, mode: Mode) -> ColumnInputs:
        evidence, gaps = self._evidence(features)
        return ColumnInputs(to_device(evidence, self.module.means.device), gaps)

    def forward(self, inputs: ColumnInputs, mode: Mode) -> Output:
        return Output(inputs.evidence.sum(1), gaps=inputs.gaps)

    def predict(self, features: Features, batch: Batch) -> Predicted:
        evidence, gaps = self._evidence(features)
        return Predicted(evidence.sum(1), gaps=gaps)

    def probe(self, inputs: ColumnInputs, scale: float) -> Probe:
        """Return a probe in which the columns stay whole at every scale, while the words fade.

        The leaf's gradient is [documents, columns], and belongs to no token.
        """
        presence = inputs.evidence.new_ones(inputs.evidence.shape[:2], requires_grad=True)
        return Probe(inputs._replace(evidence=inputs.evidence * presence[:, :, None]), presence, lambda _: np.zeros(1))

    def add_labels(self, count: int) -> None:
        extend(self.module, "weights", 1, count, 0.0)

    def solve(self, setup: Setup, corpus: CorpusStats) -> None:
        """Fit the encoding and the weights to the corpus, starting from the weights that the branch has."""
        with_columns = np.flatnonzero([bool(row) for row in corpus.columns])
        rows = [corpus.columns[i] or {} for i in with_columns.tolist()]
        encoding = Encoding.fit(rows, corpus.groups[with_columns], self.encoding.columns)
        log.info(encoding)
        problem = encoding.problem(rows, corpus.targets[with_columns], corpus.copies[with_columns], setup.exclusive)
        earlier = dict(zip(self.names, np.split(self.linear.weights, self.encoding.starts[1:])))
        for name, start in zip((column.name for column in encoding.columns), encoding.starts):
            earlier_weights = earlier.get(name, problem.start[:0])
            problem.start[start : start + len(earlier_weights)] = earlier_weights
        linear, logits = problem.solve(folds_of(corpus.groups[with_columns], corpus.targets[with_columns], FOLDS))
        encoding, linear = _without_unused_values(encoding, linear)
        # This mask is [rows, columns], since each column's first feature marks a missing cell.
        is_missing = encoding.matrix(rows)[:, encoding.starts].toarray() > 0
        widest_gap = np.quantile(is_missing @ _shares_of_say(encoding, *linear), 1 - _USUAL_GAPS, method="higher")
        states = [column.state() for column in encoding.columns]
        self.saved_state.put(ColumnState(states, bool(is_missing.all(1).mean() >= _USUAL_BLANKS), float(widest_gap)))
        self._set(encoding, linear)
        self.solved = True
        if corpus.small:
            places, _, documents = encoding.features(corpus.columns)
            gaps = self._gaps(Ragged(places, documents))
            all_logits = np.zeros_like(corpus.targets)
            all_logits[with_columns] = logits
            all_logits[gaps == Gap.ALL] = 0
            self.mark_solved(Prediction(all_logits, np.zeros(len(gaps)), gaps))


def _shares_of_say(encoding: Encoding, weights: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return each column's share in how much the columns move the logits.

    A feature counts by the size of its weights times mean * (1 - mean), the variance of a feature that is 0 or 1.
    """
    if not encoding.columns:
        return np.zeros(0)
    spreads = np.add.reduceat(np.abs(weights).sum(1) * means * (1 - means), encoding.starts)
    return spreads / max(spreads.sum(), 1e-9)


def _without_unused_values(encoding: Encoding, linear: LinearModel) -> tuple[Encoding, LinearModel]:
    """Empty each column that got no weight, so that the model stores nothing of its cells."""
    columns = []
    kept: list[int] = []
    for column, start in zip(encoding.columns, encoding.starts):
        is_used = linear.weights[start : start + len(column)].any()
        columns.append(column if is_used else column.emptied())
        kept += range(start, start + len(columns[-1]))
    return Encoding(columns), LinearModel(linear.weights[kept], linear.means[kept])


def columns_of(branches: Sequence[Branch]) -> ColumnBranch | None:
    return next((branch for branch in branches if isinstance(branch, ColumnBranch)), None)
