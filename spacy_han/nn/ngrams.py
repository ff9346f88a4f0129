"""The linear branch: margin = bias + the sum over a document's n-grams of value * weight[row].

It is a support vector machine for each label, trained to margins of +1 and -1.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._util.hashing import distinct
from .._util.jit import compiled, prefetch
from .._util.ragged import Ragged, Segments
from .embeddings import SparseTable
from .kernels.simd import LANES, fma, load, splat, store
from .losses import LOGITS_PER_MARGIN
from .mode import Mode
from .tensors import to_device

_BLOCK = 128
_AHEAD = 32


class NGramModel(nn.Module):
    def __init__(self, rows: int, labels: int, learn_rate_scale: float, dropout: float) -> None:
        super().__init__()
        self.table = SparseTable(rows, labels, 400 * learn_rate_scale, damping=0.5)
        # This is the mean margin if each label is true (+1) for one text in `labels`, and false (-1) for the others.
        self.bias = nn.Parameter(torch.full([labels], 2 / max(2, labels) - 1))
        self.dropout = dropout

    def forward(self, rows: Sequence[Ragged], values: Sequence[Tensor], mode: Mode) -> Tensor:
        """Return the logits [documents, labels].

        `rows` and `values` have a [units, n] entry for each kind of unit, such as words or characters. They hold the
        table's row and the value of the n-gram of each length that starts at each unit.
        """
        sums = [self._sum(*unit_rows, unit_values, mode) for unit_rows, unit_values in zip(rows, values)]
        return LOGITS_PER_MARGIN * sum(sums, self.bias)

    def predict(self, rows: Sequence[Ragged], values: Sequence[np.ndarray]) -> np.ndarray:
        """Return the logits that `forward` gives, from arrays on a CPU and with no gradient."""
        weight = self.table.weight.numpy(force=True)
        margins = self.bias.numpy(force=True)[None].repeat(len(rows[0].segments), 0)
        for (unit_rows, documents), shares in zip(rows, values):
            _add_rows(margins, weight, unit_rows, shares, documents.ends)
        return margins * np.float32(LOGITS_PER_MARGIN)

    def _sum(self, rows: np.ndarray, documents: Segments, values: Tensor, mode: Mode) -> Tensor:
        weight = self.table.weight.detach()
        flat = rows.ravel()
        if mode.dropout:
            # The mode says only whether to drop. The rate is this branch's own.
            values = Mode(dropout=self.dropout).drop(values)
        if mode.learn:
            used, flat = distinct(flat)
            weight = self.table(used, mode)
        index = to_device(flat, weight.device)
        offsets = to_device(documents.starts * rows.shape[1], weight.device)
        return F.embedding_bag(index, weight, offsets, mode="sum", per_sample_weights=values.flatten())


@compiled
def _add_rows(sums: np.ndarray, weight: np.ndarray, table: np.ndarray, shares: np.ndarray, ends: np.ndarray) -> None:
    """Add each document's weighted rows of `weight` to `sums`, as `F.embedding_bag` does but faster for few labels.

    `table` [units, n] has the rows' indexes, `shares` their factors, and `ends` each document's end among the units.
    Blocks add up in double precision, to keep a long text exact.
    """
    rows = table.reshape(-1)
    values = shares.reshape(-1)
    labels = weight.shape[1]
    part = np.empty(labels, np.float32)
    total = np.empty(labels)
    start = 0
    for document, end in enumerate(ends * table.shape[1]):
        total[:] = sums[document]
        for block in range(start, end, _BLOCK):
            for j in range(0, labels, LANES):
                lanes = splat(0)
                for i in range(block, min(end, block + _BLOCK)):
                    prefetch(weight, rows[np.uint64(min(i + _AHEAD, len(rows) - 1))] * labels + j)
                    row = load(weight, rows[np.uint64(i)] * labels + j, labels - j)
                    lanes = fma(splat(values[np.uint64(i)]), row, lanes)
                store(part, j, labels - j, lanes)
            for label in range(labels):
                total[label] += part[label]
        sums[document] = total
        start = end
