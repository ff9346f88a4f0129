"""Whether a column that the user did not name would change the figures. A quick linear model tries it."""

import numpy as np

from ..decisions.groups import join_groups, number_groups
from ..errors import log
from ..io.dates import holds_dates
from ..io.numbers import read_numbers
from ..io.records import group_key
from ..io.schema import is_found_unasked, plain, words_of_name
from ..text.ngrams import tfidf
from ..text.own_tokens import OwnTokens
from .corpus import Corpus

_MOST_ROWS = 1500
_FEWEST_ROWS = 100
_FEWEST_GROUPS = 6
_FAR_LOWER = 0.1


def suggest_groups(corpus: Corpus) -> None:
    """Kernel ridge regression gives, from one inverse, the scores of any group of rows had it been left out."""
    rows = np.random.default_rng(0).permutation(len(corpus.items))[:_MOST_ROWS].tolist()
    items = [corpus.items[i] for i in rows]
    names = [name for name in corpus.sources[0].other_columns() if name != corpus.schema.date]
    columns = {name: cells for name in names if _looks_like_groups(name, cells := corpus.column(name, items))}
    if not columns or len(rows) < _FEWEST_ROWS:
        return
    vectors = tfidf([OwnTokens.of_texts([corpus.load(item).text[:3000] for item in items])], 50_000)
    inverse = np.linalg.inv((vectors @ vectors.T).toarray() + 1 + 0.3 * np.eye(len(rows)))
    truths = np.array([[label in item.true for label in corpus.labels] for item in items], float)
    weights = inverse @ truths

    def accuracy(groups: np.ndarray) -> float:
        scores = np.empty_like(truths)
        for group in np.unique(groups):
            own = np.flatnonzero(groups == group)
            scores[own] = truths[own] - np.linalg.solve(inverse[np.ix_(own, own)], weights[own])
        return float(truths[np.arange(len(rows)), scores.argmax(1)].mean())

    near_copies = number_groups(corpus.near_copies[rows].tolist())
    shuffled = accuracy(near_copies)
    falls = {
        name: shuffled - accuracy(join_groups(near_copies, list(map(group_key, cells))))
        for name, cells in columns.items()
    }
    name = max(falls, key=falls.__getitem__)
    if falls[name] >= _FAR_LOWER:
        log.info(
            f"Hint: on rows with a new {name!r}, a quick model is {100 * falls[name]:.0f} points less accurate. "
            f"If this one will meet such rows, measure it with `group_column={name!r}`."
        )


def _looks_like_groups(name: str, cells: list[object]) -> bool:
    """Many values, which recur. A finer label or an amount would pass the test too, and is no group."""
    keys = [key for cell in cells if (key := group_key(cell))]
    if 2 * len(keys) < len(cells) or not _FEWEST_GROUPS <= len(set(keys)) <= 0.8 * len(keys):
        return False
    is_label = any(map(is_found_unasked, [name, *words_of_name(name), plain(name).removeprefix("sub")]))
    numbers = read_numbers(name, cells)
    is_amount = numbers is not None and (len(set(keys)) <= 20 or bool((np.nan_to_num(numbers) % 1).any()))
    return not is_label and not is_amount and not holds_dates(name, cells)
