"""A corpus's dates and groups: which columns hold them, and what they say."""

from itertools import compress

import numpy as np

from ..decisions.groups import number_groups
from ..errors import HanError, log, warn
from ..io.dates import UnclearDates, holds_dates, names_arrival, read_dates
from ..io.records import group_key
from ..io.schema import Schema, column_named, plain, words_of_name
from ..io.tables import SAMPLE_ROWS, list_places
from ..labels.spelling import spelling
from ..model.branches.columns import Encoding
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
    inherited = corpus.schema.group if known else None
    name = inherited if given is None else None if _declines(given) else _find(corpus, str(given))
    if name is None:
        return corpus.with_groups(None, None)
    groups = list(map(group_key, corpus.columns([name])[name]))
    count = len(set(groups) - {""})
    if count < _FEWEST_GROUPS:
        raise HanError(
            f"{name!r} has only {count} different values in {corpus.name}, so none can be held out. "
            "Name another `group_column=`, or give `group_column='none'`."
        )
    blank = groups.count("")
    alone = f" The {blank:,} rows that have none stand alone." if blank else ""
    log.info(f"The rows of each {name!r} stay together, in {count:,} groups.{alone}")
    return corpus.with_groups(name, groups)


def read_row_dates(corpus: Corpus, given: str | int | None, known: Schema | None = None) -> Corpus:
    """Return the corpus with the dates of the `given` column, or else of one that plainly says when each row came.

    Unasked, no doubt stops the run.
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
    """Only one of several files need have it."""
    sources = corpus.sources
    source = next((one for one in sources if column_named(one.table.columns, given)), sources[0])
    name = source.column(given)
    if name in (*source.schema.text, *source.schema.labels):
        raise HanError(f"{name!r} holds the text or the labels of {source.name}. Name another column.")
    return name


def _date_columns(corpus: Corpus) -> list[str]:
    """A labelling tool's own dates say when a row was labelled, and not when it came."""
    sources = [source for source in corpus.sources if not source.table.label]
    names = {plain(name): name for source in sources[::-1] for name in source.other_columns()}
    items = corpus.items[:: len(corpus.items) // SAMPLE_ROWS + 1]
    cells = corpus.columns(list(names.values()), items)
    found = [name for name in cells if holds_dates(name, cells[name])]
    # If one is named for dates and is written in some other way, the user should hear why it is not used.
    return found or [name for name in cells if "date" in words_of_name(name) and any(map(spelling, cells[name]))][:1]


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
    changes_by_chance = (1 - shares @ shares) * len(labels)
    if np.count_nonzero(np.diff(labels)) < _LEAST_SHARE_OF_CHANGES * changes_by_chance:
        return "by its dates the labels come in blocks"
    return None


def describe_features(corpus: Corpus) -> None:
    """Log how each feature column will be encoded."""
    if corpus.schema.features:
        items = corpus.items[:: len(corpus.items) // _ROWS_DESCRIBED + 1]
        log.info(Encoding.of([corpus.load(item).columns for item in items], np.arange(len(items))))
