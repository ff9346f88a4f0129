"""A table as a stream of texts and their labels."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from spacy.language import Language
from spacy.tokens import Doc

from ..errors import HanError
from .columns import find_columns
from .labels import Labels, parse_labels, spelling
from .options import ReadOptions
from .tables import NOT_TEXT, SAMPLE_ROWS, GivenTokens, Place, Row, Table, in_part, locate, too_long

MAX_CHARACTERS = 1_000_000
"""spaCy's own limit on a text."""


class Record(NamedTuple):
    source: "Source"
    position: int
    """Among the source's rows, from 0."""
    row: Row
    text: str
    """As the cell has it, or empty if that is blank."""
    labels: Labels
    names_all: bool
    """Whether the row's form says that the labels that it leaves out are false, as a list of names does."""

    @property
    def origin(self) -> str:
        return locate(self.source.name, self.row.place)

    @property
    def complete(self) -> bool:
        """Whether the labels that the row leaves out are false, rather than unknown. It needs a whole pass first."""
        return self.names_all or not self.source.has_zeros


def make_doc(nlp: Language, text: str, tokens: GivenTokens | None) -> Doc:
    if tokens is None:
        return nlp.make_doc(text)
    return Doc(nlp.vocab, words=tokens.words, spaces=tokens.spaces, sent_starts=list(tokens.sentence_starts))


class Source:
    """One file or DataFrame. With `labelled`, rows without a text or a label are left out and noted."""

    def __init__(
        self, name: str, read: Callable[[], Table], options: ReadOptions, *, labelled: bool, part: str | None
    ) -> None:
        self.name, self.options, self.labelled, self.part, self._read = name, options, labelled, part, read
        names, rows = read()
        sample = list(islice(rows, SAMPLE_ROWS))
        if not sample:
            raise HanError(f"There are no rows of data in {name}. Check that it is the right one, and is not empty.")
        self.columns = find_columns(name, names, sample, options, labelled)
        self.skipped: dict[str, list[Place]] = defaultdict(list)
        self.has_zeros = False
        """Known after a pass. With no 0 anywhere, a label that a row leaves out can only mean no."""
        self._unread: Iterator[Row] | None = chain(sample, rows)

    def __iter__(self) -> Iterator[Record]:
        rows, self._unread = self._unread or self._read().rows, None
        self.skipped.clear()
        for position, row in enumerate(rows):
            if not in_part(row.part, self.part):
                continue
            try:
                text = self._text(row)
                labels = self._labels(row.fields) if self.labelled else ({}, False)
            except ValueError as error:
                raise HanError(f"{locate(self.name, row.place)}: {error}.") from None
            if self.labelled and not text:
                self.skipped["no text"].append(row.place)
            elif self.labelled and row.fields.get("answer") in ("reject", "ignore"):
                self.skipped["rejected or ignored in Prodigy"].append(row.place)
            elif labels is None:
                self.skipped["no label"].append(row.place)
            else:
                self.has_zeros = self.has_zeros or any(value < 0.5 for value in labels[0].values())
                yield Record(self, position, row, text, *labels)

    def _text(self, row: Row) -> str:
        cells = [row.fields.get(name) for name in self.columns.text]
        if any(isinstance(cell, list | tuple | dict | bytes) for cell in cells):
            raise ValueError("the text is a list, an object or raw bytes. Give one string")
        texts = (cell if isinstance(cell, str) else spelling(cell) for cell in cells)
        # A blank line between columns makes a title its own sentence.
        text = "\n\n".join(text for text in texts if text and not text.isspace())
        if len(text) > MAX_CHARACTERS:
            raise ValueError(too_long(text, MAX_CHARACTERS))
        if not text.isascii() and NOT_TEXT.search(text):
            raise ValueError("the text holds half of an escaped character, such as \\ud83d. Remove it")
        return text

    def _labels(self, fields: dict[str, Any]) -> tuple[Labels, bool] | None:
        names = self.columns.labels
        cell = fields.get(names[0]) if len(names) == 1 else {name: fields.get(name) for name in names}
        return parse_labels(cell, self.options.label_separator)

    def notes(self) -> list[str]:
        """One line for each kind of row that the last pass left out."""
        return [f"Skipped in {self.name}, {kind}: {list_places(places)}" for kind, places in self.skipped.items()]


def in_batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Bounded in characters, so that long texts do not pile up in memory."""
    batch: list[Record] = []
    characters = 0
    for record in records:
        batch.append(record)
        characters += len(record.text) + 200
        if characters >= 400_000:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def list_places(places: list[Place], most: int = 10) -> str:
    more = f" and {len(places) - most:,} more" if len(places) > most else ""
    return f"{len(places):,} (row{'s' * (len(places) > 1)} {', '.join(map(str, places[:most]))}{more})"
