"""Where the data has changed over time, recent rows count for more."""

import numpy as np
import scipy

from ..decisions.splitter import latest_rows
from ..errors import log
from .corpus import Corpus
from .hints import PENALTY, kernel_of, truths_of

_MOST_ROWS = 2000
_FEWEST_LATER_ROWS = 50
_RATIOS = 5.0, 25.0
"""Of the newest row's weight to the oldest's."""
_STANDARD_ERRORS = 2.0


def favour_recent_rows(corpus: Corpus) -> None:
    """Only if that helps a quick model of the earlier rows on the latest fifth, by more than noise."""
    if corpus.dates is None:
        return
    is_dated = ~np.isnat(corpus.dates)
    ranks = np.full(len(is_dated), 0.5)
    ranks[is_dated] = scipy.stats.rankdata(corpus.dates[is_dated].astype(np.int64)) / is_dated.sum()
    rows = np.random.default_rng(0).permutation(len(ranks))[:_MOST_ROWS]
    is_later = latest_rows(corpus.dates, corpus.near_copies, 0.2)[rows]
    if not _FEWEST_LATER_ROWS <= is_later.sum() <= len(rows) / 2:
        return
    items = [corpus.items[i] for i in rows]
    kernel = kernel_of(corpus, items)[:, ~is_later]
    truths = truths_of(corpus, items)

    def errors(ratio: float) -> np.ndarray:
        weights = ratio ** ranks[rows][~is_later]
        ridge = kernel[~is_later] + np.diag(PENALTY * weights.mean() / weights)
        return ((kernel[is_later] @ np.linalg.solve(ridge, truths[~is_later]) - truths[is_later]) ** 2).sum(1)

    even = errors(1)
    gains = {ratio: even - errors(ratio) for ratio in _RATIOS}
    ratio = max(gains, key=lambda one: gains[one].mean())
    if gains[ratio].mean() <= _STANDARD_ERRORS * gains[ratio].std() / np.sqrt(is_later.sum()):
        return
    weights = ratio**ranks
    for item, weight in zip(corpus.items, (weights / weights.mean()).tolist()):
        item.weight *= weight if item.part is None else 1
    log.info(
        f"Recent rows say more about the next ones, so the newest weigh {ratio:g} times as much as the oldest, "
        "both in training and in its report."
    )
