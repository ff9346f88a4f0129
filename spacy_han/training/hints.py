"""Tells the user when a column that they did not name would change the figures. A quick linear model tries it."""

import warnings

import numpy as np

from ..decisions.groups import join_groups, number_groups
from ..decisions.mixing import fit_weights
from ..decisions.splitter import folds_of
from ..errors import HanWarning, log
from ..io.cells import Cell, ColumnReader
from ..io.dates import holds_dates
from ..io.records import group_digest
from ..io.schema import is_found_unasked, plain, words_of_name
from ..model.branches.columns import FOLDS, Encoding
from .corpus import Corpus
from .quick_model import QuickModel

_MOST_ROWS = 1500
_FEWEST_ROWS = 100
_FEWEST_GROUPS = 6
_FAR_LOWER = 0.1
_FAR_FEWER_MISTAKES = 0.25
_LEAST_GAIN = 0.03


class Hints:
    """Suggests unused columns as groups or as features, after trying them on a sample of the rows."""

    def __init__(self, corpus: Corpus) -> None:
        self.quick = QuickModel(corpus, _MOST_ROWS)
        taken = corpus.schema.date, corpus.schema.group, corpus.schema.weight
        names = corpus.sources[0].other_columns() if len(self.quick.rows) >= _FEWEST_ROWS else ()
        self.columns = corpus.columns([name for name in names if name not in taken], self.quick.items)

    def suggest_groups(self) -> None:
        quick = self.quick
        columns = {name: cells for name, cells in self.columns.items() if _looks_like_groups(name, cells)}
        if not columns:
            return
        near_copies = number_groups(quick.corpus.near_copies[quick.rows].tolist())
        accuracies = {
            name: quick.accuracy(quick.held_out(join_groups(near_copies, list(map(group_digest, cells)))))
            for name, cells in columns.items()
        }
        name = min(accuracies, key=accuracies.__getitem__)
        if (fall := quick.accuracy(quick.held_out(near_copies)) - accuracies[name]) >= _FAR_LOWER:
            log.info(
                f"Hint: on rows with a new {name!r}, a quick model is {100 * fall:.0f} points less accurate. "
                f"If this one will meet such rows, measure it with `group_column={name!r}`."
            )

    def suggest_features(self) -> None:
        quick = self.quick
        corpus = quick.corpus
        groups = corpus.groups[quick.rows]
        rows = [dict(zip(self.columns, cells)) for cells in zip(*self.columns.values())]
        with warnings.catch_warnings(action="ignore", category=HanWarning):  # Nobody has asked for these columns.
            encoding = Encoding.fit(rows, groups)
            # Every column has one feature for "missing". With no more than those, there is nothing to learn from.
            if encoding.size <= len(encoding.columns):
                return
            problem = encoding.problem(rows, quick.truths, np.ones(len(rows)), not corpus.multi_label)
        linear, logits = problem.solve(folds_of(groups, quick.truths, FOLDS))
        if not linear.weights.any():
            return
        parts = np.stack([quick.held_out(groups), logits], 1)
        mix, _, _ = fit_weights(parts, quick.truths, np.ones(2), not corpus.multi_label)
        before = quick.accuracy(parts[:, 0])
        gain = quick.accuracy(np.einsum("dpl,p->dl", parts, mix)) - before
        if gain < max(_LEAST_GAIN, _FAR_FEWER_MISTAKES * (1 - before)):
            return
        # A column's size is how much its own part of the logits varies over the rows.
        sizes = [(problem.features[:, block] @ linear.weights[block]).std(0).sum() for block, _ in problem.blocks]
        best = [encoding.columns[i].name for i in np.argsort(sizes)[::-1][:3] if sizes[i] >= max(sizes) / 4]
        log.info(
            f"Hint: other columns make a quick model {100 * gain:.0f} points more accurate. "
            f"Try {' '.join(f'`feature_column={name!r}`' for name in best)}.\n"
            "Name only columns that new rows will have before they are labelled: "
            "one filled in later gives the label away."
        )


def _looks_like_groups(name: str, cells: list[Cell]) -> bool:
    """Return whether a column looks like groups: it has many values, which recur.

    A finer label, an amount or a date would pass that test too, so those are ruled out.
    """
    keys = [key for cell in cells if (key := group_digest(cell))]
    if 2 * len(keys) < len(cells) or not _FEWEST_GROUPS <= len(set(keys)) <= 0.8 * len(keys):
        return False
    # A finer label has a name such as "topic_2" or "subcategory".
    is_label = any(map(is_found_unasked, [name, *words_of_name(name), plain(name).removeprefix("sub")]))
    reader = ColumnReader.fit(name, cells)
    # Numbers are amounts if they take few values, as ratings do, or if any has a fraction. Others may be ids.
    is_amount = reader.kind == "numbers" and (
        len(set(keys)) <= 20 or any(reader.number(cell) % 1 > 0 for cell in cells)
    )
    return not is_label and not is_amount and not holds_dates(name, cells)
