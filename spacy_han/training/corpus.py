"""The corpus: a run's rows and their labels. The texts wait on disk, so that memory stays bounded."""

import os
import pickle
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from numbers import Real
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import numpy as np
from spacy.language import Language

from .._util.files import naming_failure
from .._util.progress import progress_bar
from ..decisions.groups import join_groups
from ..errors import HanError, log
from ..io.cells import Cell, Columns, plain_cell
from ..io.data import Data
from ..io.options import ReadOptions
from ..io.records import Source, make_doc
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
from ..pipeline.reader import LabelledDoc
from ..text.near_copies import fingerprint, near_copy_texts

_MAX_LABELS = 5000

Parts = Mapping[str, object]
"""What the user gave for "dev" and "test": separate data, a share of the rows to hold out, or None for the default."""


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
    """The row's part, "dev" or "test", if the data itself gives one."""
    weight: float = 1.0
    group: bytes | None = None
    """The digest of the row's group, if the row comes from a DocBin that has groups."""
    has_tokens: bool = False
    """True if the row's file gives its tokens."""
    index: int | None = None
    """The row's place in the corpus's arrays. A made-up row has none."""


class Content(NamedTuple):
    """The part of a row that waits on disk."""

    text: str
    tokens: GivenTokens | None
    labels: Labels
    is_complete: bool
    fields: Columns = {}
    """The row's cells, apart from its text."""
    columns: Columns = {}
    """The cells of the feature columns, which the model reads."""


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
    """Read and check every row, and yield the corpus.

    `known_labels` count as labels of the corpus, under their own spellings. The texts wait `beside` the output, because
    the system's temporary folder may be in memory.
    """
    options = replace(options, level_separator=rules.level_separator)
    main = Data(data, options, known_schema, labelled=True)
    nearest = next(folder for folder in (beside, *beside.resolve().parents) if folder.is_dir())
    with naming_failure(beside), TemporaryFile(dir=nearest) as file:
        reader = _CorpusReader(main, options.multi_label, Spool(file))
        reader.add(main, leaving_out=[name for name, part in parts.items() if part is not None])
        for name, part in parts.items():
            if not isinstance(part, Real | None):
                reader.add(_held_out(part, name, options, main.schema))
        yield reader.finish(rules, known_labels)


def _held_out(data: object, part: str, options: ReadOptions, known: Schema) -> Data:
    part_data = Data(data, replace(options, weight_column=None), known, labelled=True, part=part, role=part)
    if known.weight:
        part_data.weigh_by(known.weight, must=False)
    return part_data


class Spool:
    """A nameless file that holds the rows' contents."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def store(self, content: Content) -> int:
        """Append a row's content to the file, and return the offset that loads it."""
        offset = self._file.seek(0, os.SEEK_END)
        pickle.dump(content, self._file)
        return offset

    def load(self, offset: int) -> Content:
        self._file.seek(offset)
        return pickle.load(self._file)  # Our own nameless file, written a moment ago.


class _CorpusReader:
    """Collects the rows of one or more sources. Nothing changes them once they are a `Corpus`."""

    def __init__(self, main: Data, multi_label: bool, spool: Spool) -> None:
        self.main = main
        self.multi_label = multi_label or bool(main.schema.label_separator)
        self.spool = spool
        self.items: list[Item] = []
        self.paths: list[Path] = []
        self.counts: Counter[str] = Counter()

    def add(self, data: Data, leaving_out: Collection[str] = ()) -> None:
        """Add the rows of `data`, except its parts named in `leaving_out`, which the user has chosen otherwise."""
        sizes: Counter[Source] = Counter()
        left_out: Counter[str] = Counter()
        for source, _, row, text, labels, is_complete, columns, weight in progress_bar("Reading", "rows", data):
            if row.part in leaving_out:
                left_out[row.part] += 1
                continue
            sizes[source] += 1
            part = data.part or (None if row.part == "train" else row.part)
            fields = {
                name: plain_cell(cell) for name, cell in row.fields.items() if _is_other(source.schema, name, cell)
            }
            offset = self.spool.store(Content(tidy(text), row.tokens, labels, is_complete, fields, columns))
            true = tuple(map(sys.intern, true_labels(labels)))
            item = Item(source, row.place, offset, len(text), fingerprint(text), true, part, weight, row.group)
            item.has_tokens = bool(row.tokens)
            item.index = len(self.items)
            self.items.append(item)
            self.counts.update(labels.keys())
            # One row whose values do not add up to 1, such as one with two true labels, makes the data multi-label.
            self.multi_label = self.multi_label or not is_distribution(merge_labels(labels, label_key))
        for source, count in sizes.items():
            log.info(f"Read {count:,} rows from {source.name}: {source.schema}")
        for part, count in left_out.items():
            log.info(f"Left out the {count:,} rows of the {part} part of {data.name}.")
        data.finish_pass(sizes.total())
        self.paths += data.paths

    def finish(self, rules: Rules, known_labels: Sequence[str]) -> "Corpus":
        """Settle one spelling for each class, and check the labels."""
        name = self.main.name
        items = self.items
        separator = self.main.schema.level_separator
        if separator and not self.multi_label and any(separator in label for label in self.counts):
            rules = rules.with_defaults(Rules(level_separator=separator))
        # A label's `path` is a key that all its spellings share. A known label's spelling beats the commonest.
        known = {rules.path(label): label for label in known_labels}
        common = common_spellings(self.counts, rules.path)
        spellings = {label: known.get(rules.path(label), usual) for label, usual in common.items()}
        spellings |= {label: label for label in known_labels}
        labels = rules.classes(sort_labels(spellings.values()))
        rules.check(labels, not self.multi_label)
        for item in items:
            item.true = tuple(sorted({spellings[label] for label in item.true}))
            if len(item.true) > 1 and any(map(rules.is_out_of_scope, item.true)):
                raise HanError(
                    f"{locate(item.source.name, item.place)} is out of scope, but has a label too. Keep one."
                )
        if len(labels) < (1 if self.multi_label else 2):
            raise HanError(f"The only labels in {name} are {labels}. A classifier needs two: check `label_column=`.")
        if len(labels) > _MAX_LABELS:
            raise HanError(
                f"There are {len(labels):,} different labels in the {len(items):,} rows of {name}, such as "
                f"{labels[0][:40]!r}. Check `label_column=` and `label_separator=`; the limit is {_MAX_LABELS:,}."
            )
        named = {spellings[label] for label in self.counts}

        @cache
        def find_near_copies() -> np.ndarray:
            return near_copy_texts(
                lambda: (self.spool.load(item.offset).text for item in items), [item.true for item in items]
            )

        return Corpus(
            name=name,
            schema=self.main.schema,
            multi_label=self.multi_label,
            rules=rules,
            items=items,
            labels=labels,
            named_labels=[label for label in labels if label in named],
            spellings=spellings,
            paths=self.paths,
            spool=self.spool,
            find_near_copies=find_near_copies,
        )


@dataclass(frozen=True)
class Corpus:
    """A run's rows, with their labels, dates and groups.

    A corpus never changes. A step that learns more about the rows returns a new corpus, which shares them.
    """

    name: str
    schema: Schema
    multi_label: bool
    rules: Rules
    items: Sequence[Item]
    labels: Sequence[str]
    named_labels: Sequence[str]
    """The labels that some row names, as true or as false."""
    spellings: Mapping[str, str]
    """The class of each label, keyed by the spelling that the rows use."""
    paths: Sequence[Path]
    spool: Spool
    find_near_copies: Callable[[], np.ndarray]
    made_up: Sequence[Item] = ()
    """Rows of our own making. They are only trained on, and no summary counts them."""
    dates: np.ndarray | None = None
    """[rows] Each row's date, or NaT if it has none."""
    column_groups: Sequence[bytes | None] | None = None
    """The digest of each row's cell in the column of groups."""
    emphasis: np.ndarray | None = None
    """[rows] Our own weights, which favour recent rows. They multiply the user's in training, but in no report."""

    def with_dates(self, column: str | None, dates: np.ndarray | None) -> "Corpus":
        return replace(self, schema=self.schema._replace(date=column), dates=dates)

    def with_groups(self, column: str | None, groups: Sequence[bytes | None] | None) -> "Corpus":
        return replace(self, schema=self.schema._replace(group=column), column_groups=groups)

    def with_made_up(self, rows: Iterable[tuple[str, Labels]]) -> "Corpus":
        """Return the corpus with these made-up rows added. A label that a row does not name is false."""
        source = self.items[0].source
        added = [
            Item(source, None, self.spool.store(Content(text, None, labels, True)), len(text), b"", (), None)
            for text, labels in rows
        ]
        return replace(self, made_up=[*self.made_up, *added])

    def load(self, item: Item) -> Content:
        return self.spool.load(item.offset)

    def labelled_doc(self, nlp: Language, item: Item, groups: np.ndarray) -> LabelledDoc:
        """Return all that a model gets of a row. `groups` has a number for each row of the corpus."""
        content = self.load(item)
        doc = make_doc(nlp, content.text, content.tokens, content.columns)
        if item.index is None:
            return LabelledDoc(doc, self.cats(item, content))
        emphasis = 1.0 if self.emphasis is None else float(self.emphasis[item.index])
        return LabelledDoc(doc, self.cats(item, content), int(groups[item.index]), item.weight, emphasis)

    def texts(self) -> Iterator[str]:
        return (self.load(item).text for item in self.items)

    @property
    def sources(self) -> list[Source]:
        return list(dict.fromkeys(item.source for item in self.items))

    def columns(self, names: Collection[str], items: Sequence[Item] | None = None) -> dict[str, list[Cell]]:
        """Return the cells of these columns, with None for the rows of a file that lacks one."""
        spelt = {
            source: [column_named(source.table.columns, name, by_position=False) for name in names]
            for source in self.sources
        }
        rows = (map(self.load(item).fields.get, spelt[item.source]) for item in items or self.items)  # type: ignore[arg-type]
        return dict(zip(names, map(list, zip(*rows))))

    def sample_texts(self, count: int) -> list[str]:
        return [self.load(item).text for item in self.items[:: len(self.items) // count + 1]]

    @property
    def near_copies(self) -> np.ndarray:
        """Return a number for each row, which its near-copies share. Holding out only some would flatter a model."""
        return self.find_near_copies()

    @cached_property
    def groups(self) -> np.ndarray:
        """Return a number for each row, shared by rows that are held out together: near-copies, or one customer's."""
        return self.near_copies if self.column_groups is None else join_groups(self.near_copies, self.column_groups)

    def written_forms(self) -> dict[str, set[str]]:
        """Return the ways in which the data writes each label."""
        written: dict[str, set[str]] = defaultdict(set)
        for source in {item.source for item in self.items}:
            for label, forms in source.labels.written.items():
                written[self.spellings.get(label, label)] |= forms
        return written

    def is_out_of_scope(self, item: Item) -> bool:
        return self.rules.out_of_scope is not None and any(map(self.rules.is_out_of_scope, item.true))

    @cached_property
    def space(self) -> LabelSpace:
        return LabelSpace(tuple(self.labels), not self.multi_label, self.rules)

    def cats(self, item: Item, content: Content) -> dict[str, float]:
        """Return a row's `Doc.cats`, with 0 for each label that is known to be false."""
        if self.is_out_of_scope(item):
            return {item.true[0]: 1.0}
        shares = self.space.to_leaves(merge_labels(content.labels, self.spellings.__getitem__))
        named = {label: value for label, value in shares.items() if not self.rules.is_out_of_scope(label)}
        if not self.multi_label:
            total = sum(named.values())  # Rounded probabilities miss 1 by a little.
            named = {label: value / total for label, value in named.items()}
        elif item.source.has_zeros and not content.is_complete:
            # This file says so when a label is false, so one that the row leaves out is unknown.
            return {label: named[label] for label in self.labels if label in named}
        return dict.fromkeys(self.labels, 0.0) | named


def _is_other(schema: Schema, name: str, cell: object) -> bool:
    """Return whether a cell is kept in `Content.fields`: it is not the text, a nested object or raw bytes."""
    return name not in schema.text and not isinstance(cell, dict | bytes)


def tidy(text: str) -> str:
    """Strip a text, and undo the line ends and no-break spaces that Windows or a web form puts in it."""
    return text.strip().replace("\r\n", "\n").replace("\xa0", " ")
