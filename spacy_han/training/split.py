"""Decides which of a corpus's rows are held out, and which of them go together."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from numbers import Real
from typing import NamedTuple

import numpy as np

from ..decisions.splitter import Splitter, latest_rows
from ..errors import HanError, log, warn
from ..io.tables import list_places
from .corpus import Corpus, Item, Parts

DEFAULT_SHARE = 0.1
_MOST_OF_NEW_ROWS = 1 / 3
OUT_OF_SCOPE_PART = "out-of-scope"
"""The name of the part that has the held-out rows that belong to no label."""


class Split(NamedTuple):
    parts: list[str | None]
    """Each row's part: "train", "dev", "test" or `OUT_OF_SCOPE_PART`. None leaves the row out."""
    groups: np.ndarray
    """[rows] A number that the rows of a group share. A group is held out whole, also in cross-validation."""
    is_by_date: bool = False
    """True if the held-out rows are the latest."""

    def items(self, corpus: Corpus, part: str) -> list[Item]:
        return [item for item, item_part in zip(corpus.items, self.parts) if item_part == part]


def splitter_of(corpus: Corpus, rows: Sequence[int], groups: np.ndarray | None = None) -> Splitter:
    items = [corpus.items[i] for i in rows]
    groups = corpus.groups if groups is None else groups
    return Splitter.of_texts([item.fingerprint for item in items], groups[list(rows)], [item.true for item in items])


def shares_of(corpus: Corpus, parts: Parts, default: float = DEFAULT_SHARE) -> dict[str, float]:
    """Return the share of rows to hold out for each part that the data itself does not supply."""
    supplied = {item.part for item in corpus.items}
    shares = {}
    for name, part in parts.items():
        if isinstance(part, Real) and not 0 <= float(part) < 1:
            raise HanError(f"`{name}={part:g}` is not a share. Give data, or a number from 0 to below 1.")
        if name not in supplied:
            shares[name] = float(part) if isinstance(part, Real) else default
    if sum(shares.values()) >= 1:
        raise HanError("The shares of `dev=` and `test=` leave nothing to train on. Keep their sum below 1.")
    return {name: share for name, share in shares.items() if share}


def split_corpus(
    corpus: Corpus,
    shares: Mapping[str, float],
    seed: int,
    *,
    left_out: np.ndarray | None = None,
    learned: np.ndarray | None = None,
    by_date: bool = False,
) -> Split:
    """Give each row a part. It keeps any that its data gave it, and the others are drawn at random or `by_date`.

    `by_date` holds out the latest rows. `left_out` is a mask of rows that get no part, and `learned` of rows that
    cannot be held out.
    """
    kept = np.ones(len(corpus.items), bool) if left_out is None else ~left_out
    parts = [item.part if keep else None for item, keep in zip(corpus.items, kept)]
    rows = [i for i, item in enumerate(corpus.items) if item.part is None and kept[i]]
    if not rows:
        raise HanError(f"There is nothing to train on in {corpus.name}: it holds only dev or test data.")
    rows = _without_copies_of_held_out(corpus, rows, parts)
    free = rows if learned is None else [row for row in rows if not learned[row]]
    if len(free) < len(rows):
        # The shares are of all rows, but only the free ones can be drawn, so a larger share of those is needed.
        shares = {part: min(share * len(rows) / max(1, len(free)), _MOST_OF_NEW_ROWS) for part, share in shares.items()}
    drawn = _latest_parts(corpus, free, shares) if by_date else None
    chosen = dict(zip(free, drawn or splitter_of(corpus, free).hold_out(shares, seed)))
    for row in rows:
        parts[row] = chosen.get(row, "train")
    for part in shares.keys() - set(parts):
        kind = "groups" if corpus.schema.group else "different texts"
        raise HanError(
            f"There are too few {kind} in {corpus.name} for a {part} set. Add rows, raise `{part}=` or make it 0."
        )
    return Split(_set_aside_out_of_scope(corpus, parts, seed), corpus.groups, drawn is not None)


def _latest_parts(corpus: Corpus, rows: list[int], shares: Mapping[str, float]) -> list[str] | None:
    """Return each row's part by date, or None if the dates cannot divide the rows so.

    The test set is the latest, and the dev set comes before it.
    """
    if corpus.dates is None or not shares:
        return None
    parts = np.full(len(rows), "train", object)
    total = sum(shares.values())
    # "dev" comes first and takes the latest rows for both parts. "test" then takes the latest of those.
    for part, share in shares.items():
        parts[latest_rows(corpus.dates[rows], corpus.groups[rows], total)] = part
        total -= share
    if all(0 < np.mean(parts == part) <= 3 * share for part, share in shares.items()):
        log.info(f"The latest rows are held out, as the {' and then the '.join(shares)} set.")
        return parts.tolist()
    warn(f"The rows of {corpus.name} have too few different dates to hold out the latest, so they are drawn at random.")
    return None


def _without_copies_of_held_out(corpus: Corpus, rows: list[int], parts: list[str | None]) -> list[int]:
    """Return the rows that share no group with a row that the user holds out, or all rows if every one does.

    A model that had learned the others would be flattered by the held-out rows.
    """
    is_copy = np.isin(corpus.groups[rows], corpus.groups[[part is not None for part in parts]])
    likeness = "a near-copy or the group" if corpus.schema.group else "a near-copy"
    if is_copy.all():
        # The user may mean this: it is how one checks that a model can fit its rows at all.
        warn(f"The dev or test rows have {likeness} of every row of {corpus.name}. They show the fit, not new rows.")
        return rows
    if is_copy.any():
        places = list_places([corpus.items[i].place for i in compress(rows, is_copy)])
        warn(f"Left out of training, because the dev or test rows have {likeness} of each: {places}")
    return list(compress(rows, ~is_copy))


def _set_aside_out_of_scope(corpus: Corpus, parts: list[str | None], seed: int) -> list[str | None]:
    """Return the parts with the out-of-scope rows set aside, since they teach nothing.

    As many are held out as keep their share of the traffic, and the rest are left out.
    """
    rows = [i for i, item in enumerate(corpus.items) if parts[i] and corpus.is_out_of_scope(item)]
    if not rows:
        return parts
    sizes = Counter(parts) - Counter(parts[i] for i in rows)
    # With no dev set the ratio is 0, and then all are held out, for cross-validation.
    count = math.ceil(len(rows) * min(1, sizes["dev"] / max(1, sizes["train"]) or 1))
    held_out = [i for i in rows if parts[i] == "dev"] or random.Random(seed).sample(rows, count)
    log.info(
        f"{len(rows):,} rows are out of scope. They are no class, and {len(held_out):,} help to set the threshold."
    )
    # The rows that are not held out get None, which leaves them out.
    changes = dict.fromkeys(rows) | dict.fromkeys(held_out, OUT_OF_SCOPE_PART)
    return [changes.get(i, part) for i, part in enumerate(parts)]
