"""Gives recent rows more weight in training, where the data has changed over time."""

from dataclasses import replace

import numpy as np
import scipy

from ..decisions.splitter import latest_rows
from ..errors import log
from .corpus import Corpus
from .quick_model import QuickModel

_MOST_ROWS = 2000
_FEWEST_LATER_ROWS = 50
_RATIOS = 5.0, 25.0
"""The ratios of the newest row's weight to the oldest's that are tried."""
_STANDARD_ERRORS = 2.0


def favour_recent_rows(corpus: Corpus) -> Corpus:
    """Return the corpus with an emphasis on recent rows, if that helps a quick model on the latest beyond noise."""
    if corpus.dates is None:
        return corpus
    is_dated = ~np.isnat(corpus.dates)
    # A rank runs from about 0 for the oldest row to 1 for the newest. A row with no date is in the middle.
    ranks = np.full(len(is_dated), 0.5)
    ranks[is_dated] = scipy.stats.rankdata(corpus.dates[is_dated].astype(np.int64)) / is_dated.sum()
    quick = QuickModel(corpus, _MOST_ROWS)
    is_later = latest_rows(corpus.dates, corpus.near_copies, 0.2)[quick.rows]
    if not _FEWEST_LATER_ROWS <= is_later.sum() <= len(is_later) / 2:
        return corpus

    def errors(ratio: float) -> np.ndarray:
        weights = ratio ** ranks[quick.rows]
        # The later rows form one group, -1, so that they are scored by a fit on the earlier rows alone.
        scores = quick.held_out(np.where(is_later, -1, quick.rows), weights / weights[~is_later].mean())
        return ((scores - quick.truths)[is_later] ** 2).sum(1)

    even = errors(1)
    gains = {ratio: even - errors(ratio) for ratio in _RATIOS}
    ratio = max(gains, key=lambda ratio: gains[ratio].mean())
    if gains[ratio].mean() <= _STANDARD_ERRORS * gains[ratio].std() / np.sqrt(is_later.sum()):
        return corpus
    log.info(f"Recent rows say more about the next ones, so in training the newest weigh {ratio:g} times the oldest.")
    weights = ratio**ranks
    return replace(corpus, emphasis=np.where([item.part is None for item in corpus.items], weights / weights.mean(), 1))
