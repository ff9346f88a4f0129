"""A user's file as a stream of texts and their labels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from spacy.language import Language
from spacy.tokens import Doc

from ..errors import HanError
from .columns import find_columns
from .formats import read_table
from .labels import Labels, parse_labels, spelling
from .tables import NOT_TEXT, SAMPLE_ROWS, GivenTokens, ReadOptions, Row, locate, too_long

MAX_CHARACTERS = 1_000_000
"""spaCy's own limit on a text."""


class Record(NamedTuple):
    row: Row
    text: str
    labels: Labels
    complete: bool
    """Whether the labels that the row does not name are false, rather than unknown."""


def make_doc(nlp: Language, text: str, tokens: GivenTokens | None) -> Doc:
    if tokens is None:
        return nlp.make_doc(text)
    return Doc(nlp.vocab, words=tokens.words, spaces=tokens.spaces, sent_starts=list(tokens.sentence_starts))


class Source:
    """Iterating reads the file. With `labelled`, rows without a text or a label are left out and noted."""

    def __init__(self, path: Path, options: ReadOptions, *, labelled: bool) -> None:
        self.path, self.options, self.labelled = path, options, labelled
        self.names, rows = read_table(path, options)
        sample = list(islice(rows, SAMPLE_ROWS))
        if not sample:
            raise HanError(f"{path} has no rows of data. Check that it is the right file, and that it was saved.")
        self.columns = find_columns(path, self.names, sample, options, labelled)
        self.skipped: dict[str, list[int | str]] = defaultdict(list)
        self.blanks_are_false = True
        """Known after a pass: in a file with no 0 anywhere, a label that a row leaves out can only mean no."""
        self._unread: Iterator[Row] | None = chain(sample, rows)

    def __iter__(self) -> Iterator[Record]:
        rows, self._unread = self._unread or read_table(self.path, self.options).rows, None
        self.skipped.clear()
        for row in rows:
            try:
                text = self._text(row)
                labels = self._labels(row.fields) if self.labelled else ({}, False)
            except ValueError as error:
                raise HanError(f"{locate(self.path, row.place)}: {error}.") from None
            if self.labelled and not text:
                self.skipped["no text"].append(row.place)
            elif self.labelled and row.fields.get("answer") in ("reject", "ignore"):
                self.skipped["rejected or ignored in Prodigy"].append(row.place)
            elif labels is None:
                self.skipped["no label"].append(row.place)
            else:
                self.blanks_are_false &= all(labels[0].values())
                yield Record(row, text, *labels)

    def _text(self, row: Row) -> str:
        cells = [row.fields.get(name) for name in self.columns.text]
        if any(isinstance(cell, list | dict | bytes) for cell in cells):
            raise ValueError("the text is a list, an object or raw bytes. Give one string")
        # A blank line between columns makes a title its own sentence.
        text = "\n\n".join(filter(None, (cell.strip() if isinstance(cell, str) else spelling(cell) for cell in cells)))
        if len(text) > MAX_CHARACTERS:
            raise ValueError(too_long(text, MAX_CHARACTERS))
        if not text.isascii() and NOT_TEXT.search(text):
            raise ValueError("the text holds half of an escaped character, such as \\ud83d. Remove it")
        return text.replace("\r\n", "\n").replace("\xa0", " ")

    def _labels(self, fields: dict[str, Any]) -> tuple[Labels, bool] | None:
        names = self.columns.labels
        cell = fields.get(names[0]) if len(names) == 1 else {name: fields.get(name) for name in names}
        return parse_labels(cell, self.options.label_separator)

    def notes(self) -> list[str]:
        """One line for each kind of row that the last pass left out."""
        return [f"Skipped in {self.path}, {kind}: {list_places(places)}" for kind, places in self.skipped.items()]


def open_source(path: Path, options: ReadOptions, usual_text: Sequence[str], *, labelled: bool) -> Source:
    """Reads the text from the columns that training used, if the file has them and the options name no others."""
    if usual_text and not options.text_columns:
        with suppress(HanError):
            return Source(path, replace(options, text_columns=tuple(usual_text)), labelled=labelled)
    return Source(path, options, labelled=labelled)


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


def list_places(places: list[int | str], most: int = 10) -> str:
    more = f" and {len(places) - most:,} more" if len(places) > most else ""
    return f"{len(places):,} (row{'s' * (len(places) > 1)} {', '.join(map(str, places[:most]))}{more})"
