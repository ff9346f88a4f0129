"""Finds and reads a corpus's columns of dates and groups, and checks its feature columns."""

import re
import warnings
from collections.abc import Sequence
from itertools import compress

import numpy as np

from ..decisions.groups import number_groups
from ..errors import HanError, HanWarning, log, warn
from ..io.cells import Cell, cells_by_name, is_missing, warn_of_ambiguity
from ..io.dates import UnclearDates, holds_dates, is_named_like_dates, names_arrival, read_dates
from ..io.records import group_digest
from ..io.schema import Schema, column_named, plain, words_of_name
from ..io.tables import SAMPLE_ROWS, list_places
from ..labels.spelling import spelling
from ..model.branches.column_encoding import Column, warn_of_changed_columns
from ..model.branches.columns import Encoding
from ..model.corpus_stats import FEWEST_GROUPS
from .corpus import Corpus

_NO_COLUMN = "none"
_FEWEST_GROUPS = 3
_ROWS_DESCRIBED = 20_000
_SHORTEST_SPAN = 5 * 24 * 3600
# From one row to the next the label changes less often than by chance if topics come in bursts, but not this seldom.
_LEAST_SHARE_OF_CHANGES = 0.4
_UNUSED = "So the rows are held out at random, which can flatter the model."


def read_groups(corpus: Corpus, given: str | int | None, known: Schema | None = None) -> Corpus:
    """Return the corpus with the groups of the `given` column, or else of the `known` schema's if the data has it."""
    # A DocBin from `convert` names its column of groups. Its rows carry digests of the cells, as `item.group`.
    stored = next(filter(None, (source.table.group_column for source in corpus.sources)), None)
    if given is None:
        name = (corpus.schema.group if known else None) or stored
    elif _declines(given):
        name = None
    else:
        name = stored if stored and column_named([stored], str(given), False) else _find(corpus, str(given))
    if name is None:
        return corpus.with_groups(None, None)
    groups = list(map(group_digest, corpus.columns([name])[name]))
    if name == stored:
        groups = [item.group or group for item, group in zip(corpus.items, groups)]
    count = len(set(groups) - {None})
    if count < _FEWEST_GROUPS:
        raise HanError(
            f"{name!r} has only {count} different values in {corpus.name}, so none can be held out. "
            "Name another `group_column=`, or give `group_column='none'`."
        )
    blank = groups.count(None)
    alone = f" The {blank:,} rows that have none stand alone." if blank else ""
    log.info(f"The rows of each {name!r} stay together, in {count:,} groups.{alone}")
    return corpus.with_groups(name, groups)


def read_row_dates(corpus: Corpus, given: str | int | None, known: Schema | None = None) -> Corpus:
    """Return the corpus with the dates of the `given` column, or else of one that plainly says when each row came.

    If no column is given, doubtful dates are left unused and never stop the run.
    """
    undated = corpus.with_dates(None, None)
    if given is not None:
        name = None if _declines(given) else _find(corpus, str(given))
        return undated if name is None else _with_dates(corpus, name, _read(corpus, name))
    if (name := _arrival_column(corpus, known)) is None:
        return undated
    try:
        dates = _read(corpus, name)
    except UnclearDates as error:
        warn(f"{error} {_UNUSED} To do without dates, give `date_column='none'`.")
        return undated
    if doubt := _doubt_about_dates(corpus, dates):
        log.info(f"{name!r} is not used, since {doubt}. If it says when each row came, give `date_column={name!r}`.")
        return undated
    return _with_dates(corpus, name, dates)


def _arrival_column(corpus: Corpus, known: Schema | None) -> str | None:
    """Return the one column of dates whose name says that they are when the rows came, or tell the user why not."""
    names = _date_columns(corpus)
    arrivals = [known.date] if known and known.date in names else list(filter(names_arrival, names))
    if len(arrivals) == 1:
        return arrivals[0]
    if arrivals:
        warn(
            f"{corpus.name} has several columns of dates: {', '.join(map(repr, arrivals))}. {_UNUSED} "
            "Name the one that says when a row came with `date_column=`, or give `date_column='none'`."
        )
    elif names:
        flags = " or ".join(f"`date_column={name!r}`" for name in names[:3])
        log.info(f"No column is named for when a row came, so no dates are used. If one says that, give {flags}.")
    return None


def _declines(given: str | int) -> bool:
    return str(given).lower() == _NO_COLUMN


def _find(corpus: Corpus, given: str) -> str:
    """Return the name of the `given` column, which only one of the files need have. Refuse a text or label column."""
    sources = corpus.sources
    source = next((candidate for candidate in sources if column_named(candidate.table.columns, given)), sources[0])
    name = source.column(given)
    if name in (*source.schema.text, *source.schema.labels):
        raise HanError(f"{name!r} holds the text or the labels of {source.name}. Name another column.")
    return name


def _date_columns(corpus: Corpus) -> list[str]:
    """Return the names of the columns that hold dates, and warn of any that is named for dates but cannot be read.

    A labelling tool's export is skipped: its dates say when a row was labelled, and not when it came.
    """
    sources = [source for source in corpus.sources if not source.table.label]
    names = {plain(name): name for source in sources[::-1] for name in source.other_columns()}
    items = corpus.items[:: len(corpus.items) // SAMPLE_ROWS + 1]
    cells = corpus.columns(list(names.values()), items)
    dated = [name for name in cells if holds_dates(name, cells[name])]
    for name in cells:
        example = next(filter(None, map(spelling, cells[name])), "")
        if example and name not in (*dated, *corpus.schema.features) and _promises_dates(name, example):
            warn(
                f"{name!r} in {corpus.name} cannot be read as dates, such as {example[:40]!r}, so it is not used. "
                "If it says when each row came, save it as in 2025-03-04. Otherwise give `date_column='none'`."
            )
    return dated


def _promises_dates(name: str, example: str) -> bool:
    """Return whether a column is named for dates. `handle_time` is not.

    A name such as `sent` may hold a yes or a no, so its `example` cell must also look like a date, as "31-Mar-25" does.
    """
    if {"date", "datetime", "timestamp"}.intersection(words_of_name(name)):
        return True
    return names_arrival(name) and (is_named_like_dates(name) or bool(re.match(r".*\d\d[-/.].+[-/.]\d", example)))


def _read(corpus: Corpus, name: str) -> np.ndarray:
    cells = corpus.columns([name])[name]
    dates = read_dates(name, cells)
    is_unread = np.isnat(dates) & [bool(spelling(cell)) for cell in cells]
    unread = list(compress(zip(corpus.items, cells), is_unread))
    if len(unread) >= (~np.isnat(dates)).sum():
        example = f", such as {spelling(unread[0][1])[:40]!r} in row {unread[0][0].place}" if unread else ""
        raise UnclearDates(
            f"Most cells of {name!r} in {corpus.name} cannot be read as dates{example}. Save them as in 2025-03-04."
        )
    if unread:
        places = list_places([item.place for item, _ in unread])
        warn(f"In {corpus.name}, some cells of {name!r} are no dates, so their rows count as early ones: {places}")
    return dates


def _with_dates(corpus: Corpus, name: str, dates: np.ndarray) -> Corpus:
    first, last = np.sort(dates[~np.isnat(dates)])[[0, -1]].astype("datetime64[D]")
    log.info(f"Dates from {name!r}, {first} to {last}. To do without them, give `date_column='none'`.")
    return corpus.with_dates(name, dates)


def _doubt_about_dates(corpus: Corpus, dates: np.ndarray) -> str | None:
    """Return why these dates may not be when the rows arrived, as those of an export or an import are not."""
    is_dated = ~np.isnat(dates)
    early, late = np.quantile(dates[is_dated].astype(np.int64), [0.05, 0.95])
    if late - early < _SHORTEST_SPAN:
        return "its dates lie within a few days"
    # Near-copies share a label and often a moment, so each counts once. Rows of one moment come in no order.
    rows = np.unique(np.where(is_dated, corpus.near_copies, -1), return_index=True)[1]
    rows = np.random.default_rng(0).permutation(rows[is_dated[rows]])
    labels = number_groups([corpus.items[row].true for row in rows[np.argsort(dates[rows], kind="stable")]])
    shares = np.bincount(labels) / len(labels)
    # Two rows drawn at random have different labels with a chance of 1 minus the sum of the squared shares.
    changes_by_chance = (1 - shares @ shares) * len(labels)
    if np.count_nonzero(np.diff(labels)) < _LEAST_SHARE_OF_CHANGES * changes_by_chance:
        return "by its dates the labels come in blocks"
    return None


def check_features(corpus: Corpus, earlier: Sequence[Column] = ()) -> Encoding | None:
    """Return how the feature columns will be encoded, and refuse a new one that would give the model nothing.

    `earlier` has the columns of the trained model, if the run continues one.
    """
    step = len(corpus.items) // _ROWS_DESCRIBED + 1
    rows = [corpus.load(item).columns for item in corpus.items[::step]] if corpus.schema.features else []
    if not rows:
        return None
    # Only a column of numbers has `knots`.
    warn_of_changed_columns([column for column in earlier if column.knots], rows, corpus.name)
    with warnings.catch_warnings(action="ignore", category=HanWarning):  # Training will give these warnings.
        encoding = Encoding.fit(rows, corpus.groups[::step], earlier)
    named = [cells_by_name(row, encoding.names) for row in rows]
    for column in encoding.columns:
        if any(column.name == known.name for known in earlier):
            continue
        cells = [row.get(column.name) for row in named]
        if problem := _why_useless(column, cells):
            raise HanError(f"{column.name!r} in {corpus.name} gives the model nothing: {problem} `feature_column=`.")
        if column.knots:
            warn_of_ambiguity(column.name, column.reader, set(cells))
    return encoding


def _why_useless(column: Column, cells: Sequence[Cell]) -> str | None:
    """Return why a feature column is useless, in words that the option's name completes, or None if it is useful."""
    filled = [cell for cell in cells if not is_missing(cell)]
    if not filled and not column.values:
        return "it is empty. Fill it in, or leave it out of"
    if len(set(map(str, cells))) == 1:
        return f"every row has {str(filled[0] if filled else cells[0])[:40]!r}. Leave it out of"
    # A column's length counts its features, of which the first only says "missing". One of numbers has `knots`.
    if len(column) > 1 or column.knots:
        return None
    return (
        f"it is read as {column.reader.kind}, such as {str(filled[0])[:40]!r}, and fewer than {FEWEST_GROUPS} "
        "different texts share any of them. If they are amounts, save them as plain numbers, under a name that is "
        "not an id's. If they are text, add it as a `text_column=`. Otherwise leave it out of"
    )
