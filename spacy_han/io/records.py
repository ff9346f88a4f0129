"""Conversion of a table into a stream of texts and their labels."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from spacy.language import Language
from spacy.tokens import Doc

from ..errors import HanError, warn
from ..labels.cells import LabelReader, vote
from ..labels.spelling import ErrorCell, Labels, spelling
from ..text.near_copies import fingerprint
from .cells import USER_DATA_KEY, Cell, ColumnReader, Columns, plain_cell, warn_of_ambiguity
from .grids import check_unnamed_columns
from .labelling_tools import read_export
from .nested import with_nested_columns
from .numbers import find_decimal_mark, parse_number, without_ambiguity
from .options import ReadOptions
from .schema import NoLabelColumn, Schema, column_named, list_columns, settle_schema
from .tables import SAMPLE_ROWS, GivenTokens, Place, Row, Table, in_part, list_places, locate, too_long
from .text_files import NOT_TEXT

MAX_CHARACTERS = 1_000_000
"""spaCy's own limit on a text."""
COLUMN_JOINER = "\n\n"
"""The blank line that joins text columns, so that a title is a sentence of its own."""

Batched = TypeVar("Batched", bound=Any)


class NoRows(HanError):
    pass


class Record(NamedTuple):
    """One row of a source, with its text, labels, feature columns and weight read out."""

    source: "Source"
    position: int
    """The row's position among the source's rows, from 0."""
    row: Row
    text: str
    """The text as the cell has it, or empty if the cell is blank."""
    labels: Labels
    is_complete: bool
    """True if the row's form says that the labels that it leaves out are false, as a list of names does."""
    columns: Columns = {}
    """The columns that a model reads besides the text."""
    weight: float = 1.0

    @property
    def origin(self) -> str:
        return locate(self.source.name, self.row.place)

    @property
    def group(self) -> bytes | None:
        """Return the digest of the row's group, such as its customer, if the model was trained with a group column."""
        column = self.source.schema.group
        return group_digest(self.row.fields.get(column)) if column else self.row.group

    @property
    def as_written(self) -> str:
        """Return the row's text, even if that is only whitespace."""
        cell = self.text or self.row.fields.get(self.source.schema.text[0])
        return cell if isinstance(cell, str) and (self.text or cell.isspace()) else ""

    @property
    def complete(self) -> bool:
        """Return whether the labels that the row leaves out are false, rather than unknown.

        The answer is right only after a whole pass over the source.
        """
        return self.is_complete or not self.source.has_zeros


def group_digest(cell: object) -> bytes | None:
    """Return a digest that all spellings of one group share, or None for an empty cell."""
    return fingerprint(text) if (text := spelling(cell)) else None


def make_doc(nlp: Language, text: str, tokens: GivenTokens | None = None, columns: Columns | None = None) -> Doc:
    if tokens is None:
        doc = nlp.make_doc(text)
    else:
        doc = Doc(nlp.vocab, words=tokens.words, spaces=tokens.spaces, sent_starts=list(tokens.sentence_starts))
    if columns:
        doc.user_data[USER_DATA_KEY] = dict(columns)
    return doc


class Source:
    """The records of one file or DataFrame. With `labelled`, rows without a text or a label are left out and noted."""

    def __init__(
        self,
        name: str,
        read: Callable[[ReadOptions], Table],
        options: ReadOptions,
        known: Schema | None,
        *,
        labelled: bool,
        part: str | None,
    ) -> None:
        self.name = name
        self.options = options
        self.labelled = labelled
        self.part = part
        self._read = read
        self.known = known
        self.table, sample = self._open()
        self._sample = sample
        self.schema = settle_schema(name, self.table, sample, options, known, labelled=labelled)
        if (
            labelled
            and part in ("dev", "test")
            and self.table.scores in self.schema.labels
            and not options.label_column
        ):
            raise NoLabelColumn(
                f"The only labels in {name} are a model's own scores, in 'cats'. They cannot measure or calibrate it. "
                "Add a column of true labels, and name it with `label_column=`."
            )
        check_unnamed_columns(name, self.table, sample, self._named_columns(self.schema))
        for remark in self.table.remarks:
            warn(remark)
        self.labels = self._label_reader(sample)
        self.skipped: dict[str, list[Place]] = defaultdict(list)
        self.has_zeros = False
        """True once a pass has seen a false label. If there is none, a label that a row leaves out must be false."""
        self._number_columns: dict[str, _NumberColumn] = {}
        self._unread: Iterator[Row] | None = self.table.rows

    def _open(self) -> tuple[Table, list[Row]]:
        table, sample = self._with_sample(self._read(self.options))
        self.options = replace(self.options, backslashes=table.backslashes)
        table = with_nested_columns(table, sample, self._named_columns(self.known))
        if sample:
            table = read_export(self.name, table, sample, self.options, labelled=self.labelled)
        return self._with_sample(table)

    def _named_columns(self, schema: Schema | None) -> list[str]:
        """Return the columns that the user or `schema` names."""
        options = self.options
        schema = schema or Schema(())
        names: list[str | None] = [*options.text_column, *options.feature_column, *schema.text, *schema.features]
        if self.labelled:
            names += [*options.label_column, *options.other_columns, options.weight_column]
            names += [*schema.labels, schema.date, schema.group, schema.weight]
        return list(filter(None, names))

    def _with_sample(self, table: Table) -> tuple[Table, list[Row]]:
        sample = list(islice(table.rows, SAMPLE_ROWS))
        if not sample and not (self.options.may_be_empty and table.columns):
            raise NoRows(f"There are no rows of data in {self.name}. Check that it is the right one, and is not empty.")
        return table._replace(rows=chain(sample, table.rows)), sample

    def _label_reader(self, sample: list[Row]) -> LabelReader:
        names = dict(self.schema.label_names)
        # Only a single label column can have class names. The code -1 gets the empty name, which means no label.
        if classes := self.table.class_names.get("".join(self.schema.labels)):
            names = {"-1": ""} | {str(code): name for code, name in enumerate(classes)} | names
        cells = list(map(self._label_cell, sample)) if self.labelled and self.schema.layout != "levels" else []
        return LabelReader(cells, self.schema.label_separator, names, strict=bool(self.options.label_names))

    def _label_cell(self, row: Row) -> Any:
        cell = self.schema.label_cell(row.fields) if row.answer is None else row.answer
        # An empty list says that no label applies, whereas a blank cell leaves the row unlabelled.
        return [] if self.table.blank_is_none and self.options.multi_label and not spelling(cell) else cell

    def __iter__(self) -> Iterator[Record]:
        # The first pass uses the table that is already open, and each later one opens the source again.
        rows = self._unread or self._open()[0].rows
        self._unread = None
        self.skipped.clear()
        records = self._records(rows)
        for record in self._merged(records) if self.table.one_row_an_answer else records:
            self.has_zeros = self.has_zeros or any(value < 0.5 for value in record.labels.values())
            yield record

    def _records(self, rows: Iterator[Row]) -> Iterator[Record]:
        for position, row in enumerate(rows):
            if not in_part(row.part, self.part):
                continue
            try:
                text = _text(row, self.schema.text)
                reason = self._reason_to_skip(row, text) if self.labelled else None
                labels = self.labels(self._label_cell(row)) if self.labelled and reason is None else ({}, False)
                weight = self._weight(row) if labels and reason is None else 1.0
            except ValueError as error:
                raise HanError(f"{locate(self.name, row.place)}: {error}.") from None
            # `labels` is a pair of the labels and `is_complete`, or None for an unlabelled cell.
            # An empty row has the reason "", so it takes none of these branches and is dropped with no note.
            if labels is None or reason:
                self.skipped[reason or "no label"].append(row.place)
            elif not weight:
                self.skipped["a weight of 0"].append(row.place)
            elif reason is None:
                yield Record(self, position, row, text, *labels, self._columns(row, self.schema.features), weight)

    def _weight(self, row: Row) -> float:
        if self.schema.weight is None:
            return 1.0 if row.weight is None else row.weight
        cell = plain_cell(row.fields.get(self.schema.weight))
        # A cell that is no number gives NaN, which fails this test as a negative weight does.
        if not (weight := self._number_column(self.schema.weight).reader.number(cell)) >= 0:
            problem = f"is {spelling(cell)[:40]!r}" if spelling(cell) else "is missing"
            raise ValueError(f"the weight in {self.schema.weight!r} {problem}. Give a number from 0 up")
        return weight

    def _columns(self, row: Row, names: Sequence[str]) -> Columns:
        cells = _cells(row)
        return {name: self._respelt(name, plain_cell(cells.get(name))) for name in names}

    def _respelt(self, name: str, cell: Cell) -> Cell:
        """Respell a cell such as 1,375, so that any model reads it with the decimal mark that its column here shows."""
        if not isinstance(cell, str) or not parse_number(cell).is_ambiguous:
            return cell
        reader, shows_mark = self._number_column(name)
        return without_ambiguity(cell, reader.mark) if shows_mark else cell

    def _number_column(self, name: str) -> "_NumberColumn":
        """Fit a reader on all of a column's cells, in a pass of its own."""
        if name not in self._number_columns:
            rows = self._open()[0].rows
            cells = (plain_cell(row.fields.get(name, _cells(row).get(name))) for row in rows)
            distinct = {cell for cell in cells if not isinstance(cell, list)}
            reader = ColumnReader.of_numbers(distinct)
            self._number_columns[name] = _NumberColumn(reader, find_decimal_mark(distinct).is_shown)
            if name == self.schema.weight:
                warn_of_ambiguity(name, reader, distinct)
        return self._number_columns[name]

    def _reason_to_skip(self, row: Row, text: str) -> str | None:
        """Return why a row is left out, or None to keep it. An empty row gets "", since it needs no warning."""
        if not text:
            return "no text" if any(map(spelling, row.fields.values())) else ""
        if self.table.has_header and all(spelling(cell).lstrip("\ufeff") == name for name, cell in row.fields.items()):
            return "the header again"
        return row.skipped

    def _merged(self, records: Iterator[Record]) -> Iterator[Record]:
        """Yield one record for each text, whose labels are voted from all its answers. A tied text is left out."""
        answers = defaultdict(list)
        for record in records:
            answers[record.text].append(record)
        for first, *others in answers.values():
            if (
                voted := vote([(answer.labels, answer.is_complete) for answer in (first, *others)])
                if others
                else (first.labels, first.is_complete)
            ):
                yield first._replace(labels=voted[0], is_complete=voted[1])
            else:
                self.skipped["the answers are tied"].append(first.row.place)

    def reader_for(self, known: Schema | None, features: Sequence[str]) -> Callable[[Record], Record]:
        """Return a function that gives a record the text, the columns and the group that another model reads."""
        options = replace(self.options, feature_column=tuple(features))
        schema = settle_schema(self.name, self.table, self._sample, options, known, labelled=False)
        group_column = known and known.group and column_named(self.table.columns, known.group, by_position=False)

        def reread(record: Record) -> Record:
            row = record.row
            if group_column:
                row = row._replace(group=group_digest(row.fields.get(group_column)))
            return record._replace(row=row, text=_text(row, schema.text), columns=self._columns(row, schema.features))

        return reread

    def column(self, name: str) -> str:
        """Return this source's spelling of a column name that the user gave, or raise an error."""
        if column := column_named(self.table.columns, name):
            return column
        raise HanError(f"No single column of {self.name} is named {name!r}. {list_columns(self.table.columns)}")

    def second_items(self) -> list[Any]:
        """Return the second value of each of the first rows that is a pair."""
        return [row.fields["label"] for row in self._sample if row.is_pair]

    def other_columns(self) -> dict[str, list[Any]]:
        """Return the first cells of each column that holds neither the text nor the labels."""
        names = (name for name in self.table.columns if name not in (*self.schema.text, *self.schema.labels))
        return {name: [row.fields.get(name) for row in self._sample] for name in names}

    def notes(self) -> list[str]:
        """Return one line for each kind of row that the last pass left out."""
        return [f"Skipped in {self.name}, {kind}: {list_places(places)}" for kind, places in self.skipped.items()]


class _NumberColumn(NamedTuple):
    reader: ColumnReader
    shows_mark: bool
    """True if the column's cells prove which mark is the decimal one."""


def _cells(row: Row) -> Mapping[str, Any]:
    return row.fields if row.columns is None else row.columns


def _text(row: Row, columns: Sequence[str]) -> str:
    texts = []
    for name in columns:
        if type(cell := row.fields.get(name)) is not str:
            if isinstance(cell, list | tuple | dict | bytes):
                raise ValueError("the text is a list, an object or raw bytes. Give one string")
            cell = cell if isinstance(cell, str) and not isinstance(cell, ErrorCell) else spelling(cell)
        if cell and not cell.isspace():
            texts.append(cell)
    text = COLUMN_JOINER.join(texts)
    if len(text) > MAX_CHARACTERS:
        raise ValueError(too_long(text, MAX_CHARACTERS))
    if not text.isascii() and NOT_TEXT.search(text):
        raise ValueError("the text holds half of an escaped character, such as \\ud83d. Remove it")
    return text


def in_batches(records: Iterable[Batched]) -> Iterator[list[Batched]]:
    """Yield batches that are bounded in characters, so that long texts do not pile up in memory."""
    batch: list[Batched] = []
    characters = 0
    for record in records:
        batch.append(record)
        # Each record counts for 200 more, so that a batch of short texts has at most 2,000.
        characters += len(record.text) + 200
        if characters >= 400_000:
            yield batch
            batch = []
            characters = 0
    if batch:
        yield batch


def as_row(record: Record, labels: Labels) -> Row:
    """Return a record as a row with these labels, from which a new corpus can be read."""
    return Row(record.row.place, {"text": record.text, "label": labels}, columns=record.columns, weight=record.weight)


def as_rows(records: Iterable[Record], labels: Iterable[str]) -> Iterator[Row]:
    """Return the records as rows that also name those of `labels` that are false. A label left out is unknown."""
    zeros = dict.fromkeys(labels, 0.0)
    return (as_row(record, (zeros if record.complete else {}) | record.labels) for record in records)
