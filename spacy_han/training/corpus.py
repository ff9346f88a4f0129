"""Which rows a run has, and with what labels. Their texts wait on disk, so that memory stays bounded."""

import os
import pickle
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from numbers import Number, Real
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple
from uuid import UUID

import numpy as np

from .._util.files import naming_failure
from .._util.progress import progress_bar
from ..decisions.groups import join_groups
from ..errors import HanError, log
from ..io.data import Data
from ..io.features import Columns
from ..io.options import ReadOptions
from ..io.records import Source
from ..io.schema import Schema, column_named
from ..io.tables import GivenTokens, Place, locate
from ..labels.rules import NO_RULES, Rules
from ..labels.space import LabelSpace
from ..labels.spelling import (
    Labels,
    common_spellings,
    is_distribution,
    label_key,
    merge_labels,
    sort_labels,
    true_labels,
)
from ..text.near_copies import fingerprint, near_copy_texts

_MAX_LABELS = 5000

Parts = Mapping[str, object]
"""For "dev" and "test": data of its own, a share of the rows to hold out, or None for the default."""


@dataclass(slots=True)
class Item:
    """A row, with its text and its labels' values left on disk."""

    source: Source
    place: Place
    offset: int
    characters: int
    fingerprint: bytes
    true: tuple[str, ...]
    part: str | None
    """"dev" or "test", if the data itself says so."""
    weight: float = 1.0


class Content(NamedTuple):
    text: str
    tokens: GivenTokens | None
    labels: Labels
    is_complete: bool
    fields: Mapping[str, object] = {}
    """The row's other columns."""
    columns: Columns = {}
    """Those that the model reads."""


@contextmanager
def read_corpus(
    data: object,
    parts: Parts,
    options: ReadOptions,
    *,
    beside: Path,
    rules: Rules = NO_RULES,
    known_labels: Sequence[str] = (),
    known_schema: Schema | None = None,
) -> Iterator["Corpus"]:
    """Checks every row. `known_labels` count as labels of the corpus, under their own spellings.

    The texts wait `beside` the output, because the system's temporary folder may be in memory.
    """
    options = replace(options, level_separator=rules.level_separator)
    main = Data(data, options, known_schema, labelled=True)
    nearest = next(folder for folder in (beside, *beside.resolve().parents) if folder.is_dir())
    with naming_failure(beside), TemporaryFile(dir=nearest) as spool:
        corpus = Corpus(main, options.multi_label, rules, spool)
        corpus.add(main, leaving_out=[name for name, part in parts.items() if part is not None])
        for name, part in parts.items():
            if not isinstance(part, Real | None):
                corpus.add(_held_out(part, name, options, main.schema))
        corpus.settle_labels(known_labels)
        yield corpus


def _held_out(data: object, part: str, options: ReadOptions, known: Schema) -> Data:
    found = Data(data, replace(options, weight_column=None), known, labelled=True, part=part, role=part)
    if known.weight:
        found.weigh_by(known.weight, must=False)
    return found


class Corpus:
    def __init__(self, main: Data, multi_label: bool, rules: Rules, spool: IO[bytes]) -> None:
        self.name = main.name
        self.schema = main.schema
        self.multi_label = multi_label or bool(main.schema.label_separator)
        self.rules = rules
        self.items: list[Item] = []
        self.made_up: list[Item] = []
        """Rows of our own making. They are only trained on, and no summary counts them."""
        self.labels: list[str] = []
        self.paths: list[Path] = []
        self.dates: np.ndarray | None = None
        """[rows] NaT for a row that has none."""
        self.column_groups: list[str] | None = None
        """Each row's cell in the column of groups."""
        self._spool = spool
        self._counts: Counter[str] = Counter()
        self._spellings: dict[str, str] = {}

    def add(self, data: Data, leaving_out: Collection[str] = ()) -> None:
        """`leaving_out` names those of the data's own parts that the user has chosen otherwise."""
        sizes: Counter[Source] = Counter()
        left_out: Counter[str] = Counter()
        for source, _, row, text, labels, is_complete, columns, weight in progress_bar("Reading", "rows", data):
            if row.part in leaving_out:
                left_out[row.part] += 1
                continue
            sizes[source] += 1
            part = data.part or (None if row.part == "train" else row.part)
            fields = {name: cell for name, cell in row.fields.items() if _is_other_cell(source.schema, name, cell)}
            offset = self._store(Content(tidy(text), row.tokens, labels, is_complete, fields, columns))
            true = tuple(map(sys.intern, true_labels(labels)))
            self.items.append(Item(source, row.place, offset, len(text), fingerprint(text), true, part, weight))
            self._counts.update(labels.keys())
            self.multi_label = self.multi_label or not is_distribution(merge_labels(labels, label_key))
        for source, count in sizes.items():
            log.info(f"Read {count:,} rows from {source.name}: {source.schema}")
        for part, count in left_out.items():
            log.info(f"Left out the {count:,} rows of the {part} part of {data.name}.")
        data.finish_pass(sizes.total())
        self.paths += data.paths

    def add_made_up(self, rows: Iterable[tuple[str, Labels]]) -> None:
        """A label that a row does not name is false."""
        for text, labels in rows:
            offset = self._store(Content(text, None, labels, True))
            self.made_up.append(Item(self.items[0].source, None, offset, len(text), b"", (), None))

    def _store(self, content: Content) -> int:
        offset = self._spool.seek(0, os.SEEK_END)
        pickle.dump(content, self._spool)
        return offset

    def load(self, item: Item) -> Content:
        self._spool.seek(item.offset)
        return pickle.load(self._spool)  # Our own nameless file, written a moment ago.

    def texts(self) -> Iterator[str]:
        return (self.load(item).text for item in self.items)

    @property
    def sources(self) -> list[Source]:
        return list(dict.fromkeys(item.source for item in self.items))

    def column(self, name: str, items: Sequence[Item] | None = None) -> list[object]:
        """None for the rows of a file that lacks it."""
        own = {source: column_named(source.table.columns, name, by_position=False) for source in self.sources}
        return [self.load(item).fields.get(own[item.source] or "") for item in items or self.items]

    def sample_texts(self, count: int) -> list[str]:
        return [self.load(item).text for item in self.items[:: len(self.items) // count + 1]]

    def settle_labels(self, known: Sequence[str]) -> None:
        """One spelling for each class."""
        if not self.multi_label:
            self.rules = self.rules.over(Rules(level_separator=self.schema.level_separator))
        path = self.rules.path
        own = {path(label): label for label in known}
        common = common_spellings(self._counts, path)
        self._spellings = {label: own.get(path(label), usual) for label, usual in common.items()}
        self._spellings |= {label: label for label in known}
        self.labels = self.rules.classes(sort_labels(self._spellings.values()))
        self.rules.check(self.labels, not self.multi_label)
        for item in self.items:
            item.true = tuple(sorted({self._spellings[label] for label in item.true}))
            if len(item.true) > 1 and self.is_out_of_scope(item):
                place = locate(item.source.name, item.place)
                raise HanError(f"{place} is out of scope, but has a label too. Keep one.")
        if len(self.labels) < (1 if self.multi_label else 2):
            raise HanError(
                f"The only labels in {self.name} are {self.labels}. A classifier needs two: check `label_column=`."
            )
        if len(self.labels) > _MAX_LABELS:
            raise HanError(
                f"There are {len(self.labels):,} different labels in the {len(self.items):,} rows of {self.name}, such "
                f"as {self.labels[0][:40]!r}. "
                f"Check `label_column=` and `label_separator=`; the limit is {_MAX_LABELS:,}."
            )

    @cached_property
    def near_copies(self) -> np.ndarray:
        """[rows] A number that near-copies share. They would flatter a model if only some of them were held out."""
        return near_copy_texts(self.texts, [item.true for item in self.items])

    @cached_property
    def groups(self) -> np.ndarray:
        """[rows] A number for the rows that are held out together: near-copies, and those of one customer, say."""
        return self.near_copies if self.column_groups is None else join_groups(self.near_copies, self.column_groups)

    def written_forms(self) -> dict[str, set[str]]:
        """For each label, the ways in which the data writes it."""
        written: dict[str, set[str]] = defaultdict(set)
        for source in {item.source for item in self.items}:
            for label, forms in source.labels.written.items():
                written[self._spellings.get(label, label)] |= forms
        return written

    @property
    def named_labels(self) -> list[str]:
        """Those that some row names, as true or as false."""
        named = {self._spellings[label] for label in self._counts}
        return [label for label in self.labels if label in named]

    def is_out_of_scope(self, item: Item) -> bool:
        return self.rules.out_of_scope is not None and any(map(self.rules.is_out_of_scope, item.true))

    @cached_property
    def _space(self) -> LabelSpace:
        return LabelSpace(tuple(self.labels), not self.multi_label, self.rules)

    def cats(self, item: Item, content: Content) -> dict[str, float]:
        """With 0 for each label that is known to be false."""
        if self.is_out_of_scope(item):
            return {item.true[0]: 1.0}
        shares = self._space.to_leaves(merge_labels(content.labels, self._spellings.__getitem__))
        named = {label: value for label, value in shares.items() if not self.rules.is_out_of_scope(label)}
        if not self.multi_label:
            total = sum(named.values())  # Rounded probabilities miss 1 by a little.
            named = {label: value / total for label, value in named.items()}
        elif item.source.has_zeros and not content.is_complete:
            return {label: named[label] for label in self.labels if label in named}
        return dict.fromkeys(self.labels, 0.0) | named


def _is_other_cell(schema: Schema, name: str, cell: object) -> bool:
    return name not in schema.text and isinstance(cell, str | Number | date | UUID | list)


def tidy(text: str) -> str:
    """A file that Windows or a web form has touched makes the same corpus as a clean one."""
    return text.strip().replace("\r\n", "\n").replace("\xa0", " ")
