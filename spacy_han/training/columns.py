"""A corpus's dates and groups: which columns hold them, and what they say."""

from itertools import compress

import numpy as np

from ..errors import HanError, log, warn
from ..io.dates import UnclearDates, holds_dates, read_dates
from ..io.records import group_key
from ..io.schema import Schema, column_named, plain, words_of_name
from ..io.tables import SAMPLE_ROWS, list_places
from ..labels.spelling import spelling
from ..model.branches.columns import Encoding
from .corpus import Corpus

_NO_COLUMN = "none"
_FEWEST_GROUPS = 3
_ROWS_DESCRIBED = 20_000


def read_groups(corpus: Corpus, given: str | int | None, known: Schema | None = None) -> None:
    """From the column that is `given`, or else that of the `known` schema if the data has it."""
    inherited = corpus.schema.group if known else None
    name = inherited if given is None else None if _declines(given) else _find(corpus, str(given))
    corpus.schema = corpus.schema._replace(group=name)
    if name is None:
        return
    corpus.column_groups = list(map(group_key, corpus.column(name)))
    count = len(set(corpus.column_groups) - {""})
    if count < _FEWEST_GROUPS:
        raise HanError(
            f"{name!r} has only {count} different values in {corpus.name}, so none can be held out. "
            "Name another `group_column=`, or give `group_column='none'`."
        )
    blank = corpus.column_groups.count("")
    alone = f" The {blank:,} rows that have none stand alone." if blank else ""
    log.info(f"The rows of each {name!r} stay together, in {count:,} groups.{alone}")


def read_row_dates(corpus: Corpus, given: str | int | None, known: Schema | None = None) -> None:
    """From the column that is `given`, or else the only one that holds dates. Unasked, no doubt stops the run."""
    if given is not None:
        if not _declines(given):
            _read(corpus, _find(corpus, str(given)))
        return
    names = _date_columns(corpus)
    if known and known.date in names:
        names = [known.date]
    unused = "So the rows are held out at random, which can flatter the model."
    if len(names) > 1:
        warn(
            f"{corpus.name} has several columns of dates: {', '.join(map(repr, names))}. {unused} "
            "Name the one that says when a row came with `date_column=`, or give `date_column='none'`."
        )
    elif names:
        try:
            _read(corpus, names[0])
        except UnclearDates as error:
            warn(f"{error} {unused} To do without dates, give `date_column='none'`.")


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
    cells = {name: corpus.column(name, items) for name in names.values()}
    found = [name for name in cells if holds_dates(name, cells[name])]
    # If one is named for dates and is written in some other way, the user should hear why it is not used.
    return found or [name for name in cells if "date" in words_of_name(name) and any(map(spelling, cells[name]))][:1]


def _read(corpus: Corpus, name: str) -> None:
    cells = corpus.column(name)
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
    corpus.dates = dates
    corpus.schema = corpus.schema._replace(date=name)
    first, last = np.sort(dates[~np.isnat(dates)])[[0, -1]].astype("datetime64[D]")
    log.info(f"Dates from {name!r}, {first} to {last}. To do without them, give `date_column='none'`.")


def describe_features(corpus: Corpus) -> None:
    """As a model will, when it reads the corpus."""
    if corpus.schema.features:
        items = corpus.items[:: len(corpus.items) // _ROWS_DESCRIBED + 1]
        log.info(Encoding.of([corpus.load(item).columns for item in items], np.arange(len(items))))
