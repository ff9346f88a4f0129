"""The reader of whatever a user passes as data: paths, a DataFrame or a list."""

import glob
import heapq
import os
import random
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, filterfalse
from pathlib import Path
from typing import Any

from ..errors import HanError, warn
from .arrow import is_saved_dataset
from .docbins import docbin_files, holds_docbins
from .formats import TABLE_SUFFIXES, read_table, tables_in
from .frames import open_values, rows_by_label
from .options import ReadOptions
from .records import MAX_CHARACTERS, NoRows, Record, Source
from .schema import Schema, column_named
from .tables import PART_NAMES, Table
from .text_files import NOT_TEXT, check_packed


class Data:
    """A user's data as a stream of records. Each iteration reads them again, in order.

    `known` is the schema of related data, such as a model's own.
    `part` is "train", "dev" or "test". It picks that part of a folder that has parts, and all of anything else.
    `role` tells this data from the call's other data in messages.
    """

    def __init__(
        self,
        data: object,
        options: ReadOptions,
        known: Schema | None = None,
        *,
        labelled: bool,
        part: str | None = None,
        role: str = "",
    ) -> None:
        self.given = data
        self.part = part
        self.labelled = labelled
        self._known = known
        if known:
            label_separator = options.label_separator or known.label_separator
            options = replace(options, label_separator=label_separator, other_encoding=known.encoding)
        if labelled and isinstance(data, Mapping):
            data = rows_by_label(data, options)
        files = find_files(data, labelled=labelled)
        self.paths = [file for path in files for file in (docbin_files(path) if holds_docbins(path) else [path])]
        if files:
            self.sources = self._open_files(files, options)
        else:
            if looks_like_paths(data):
                warn(
                    "Strings that look like names of files are read as texts. To read files, "
                    "give each as a pathlib.Path."
                )
            name, read = open_values(data, role and f"{role} ")
            self.sources = [Source(name, lambda _: read(), options, known, labelled=labelled, part=part)]
        self.schema = self.sources[0].schema
        self.name = self.sources[0].name + f" and {len(self.sources) - 1} more" * (len(self.sources) > 1)

    def _open_files(self, files: dict[Path, str | None], options: ReadOptions) -> list[Source]:
        sources = []
        for path, file_part in files.items():
            check_packed(path)
            file_options = _options_for(path, options) if self.labelled and len(files) > 1 else options
            try:
                sources.append(self._open_file(path, file_part, file_options))
            except NoRows as error:  # One of several files may well be empty.
                no_rows = error
        if not sources:
            raise no_rows
        return sources

    def _open_file(self, path: Path, file_part: str | None, options: ReadOptions) -> Source:
        """Open a file as it stands, or as if it were laid out like the known schema's file."""

        def source(options: ReadOptions) -> Source:
            read = partial(_read, path, file_part, self.part, self.labelled)
            return Source(str(path), read, options, self._known, labelled=self.labelled, part=self.part)

        if not self._known:
            return source(options)
        # The known layout is tried first here, since a reading without these settings could succeed and be wrong.
        if self._known.sheet or self._known.separator or self._known.quote:
            with suppress(HanError):
                as_known = source(self._known.as_options(options))
                # A lone column with no header means that the known layout did not fit this file.
                if as_known.table.has_header or len(as_known.table.columns) > 1:
                    return as_known
        try:
            return source(options)
        except HanError:
            with suppress(HanError):
                return source(self._known.as_options(options))
            raise

    def __iter__(self) -> Iterator[Record]:
        return chain.from_iterable(self.sources)

    def weigh_by(self, column: str, *, must: bool) -> None:
        """Take each row's weight from `column`.

        A source that lacks the column is an error with `must`. Otherwise its rows stay unweighted.
        """
        for source in self.sources:
            match = source.column(column) if must else column_named(source.table.columns, column, by_position=False)
            source.schema = source.schema._replace(weight=match)

    def finish_pass(self, rows: int) -> None:
        """Warn of the rows that a pass over labelled data left out, and raise an error if it kept none."""
        notes = [note for source in self.sources for note in source.notes()]
        if not rows:
            kind = f"{self.part} row" if self.part else "row"
            raise HanError(" ".join([f"There is no {kind} with both a text and a label in {self.name}.", *notes]))
        for note in notes:
            warn(note)


def read_unlabelled(data: object, options: ReadOptions | None, known: Schema | None) -> Data:
    """Open unlabelled texts to train on.

    Beside labelled data, pass None as `options`, since the texts need not have the same columns.
    """
    return Data(data, options or ReadOptions(), known, labelled=False, part="train", role="unlabelled")


def _options_for(path: Path, options: ReadOptions) -> ReadOptions:
    """Return the options for one of several labelled files.

    A file from `suggest` has a layout of its own, whatever the options say of the files beside it.
    """
    layout = options.no_header, options.encoding, options.separator, options.quote
    if not (options.text_column or options.label_column or any(layout)):
        return options
    default_layout = replace(
        options, encoding=None, other_encoding=options.encoding, no_header=False, separator=None, quote=None
    )
    with suppress(HanError):
        columns = read_table(path, default_layout, labelled=True).columns
        # `suggest` ends its file with a "guess" column, and then the label columns for a person to fill in.
        if "guess" in columns[:-1] and columns[-1] in (*options.label_column, "label"):
            has_text = all(column_named(columns, name) for name in options.text_column)
            labels = tuple(columns[columns.index("guess") + 1 :])
            return replace(default_layout, text_column=options.text_column if has_text else (), label_column=labels)
    return options


def _read(path: Path, file_part: str | None, part: str | None, labelled: bool, options: ReadOptions) -> Table:
    table = read_table(path, options, part, labelled=labelled)
    return table._replace(rows=(row._replace(part=file_part) for row in table.rows)) if file_part else table


def looks_like_paths(data: Any) -> bool:
    endings = (*TABLE_SUFFIXES, ".txt", ".gz", ".zip", ".spacy")
    return bool(isinstance(data, list | tuple) and data) and all(
        isinstance(item, str) and item.endswith(endings) for item in data
    )


def plain_texts(data: object) -> list[str] | None:
    """Return `data` if it is a list of texts that would cause no warning or error when read, or else None."""
    if type(data) is not list or set(map(type, data)) != {str} or looks_like_paths(data):
        return None
    if max(map(len, data)) > MAX_CHARACTERS or any(map(NOT_TEXT.search, filterfalse(str.isascii, data))):
        return None
    return data


def find_files(data: Any, *, labelled: bool) -> dict[Path, str | None]:
    """Return the files and folders that `data` names, if any, each with its part, such as "train".

    Where no labels are needed, a list of strings is taken for texts.
    """
    if isinstance(data, str | os.PathLike):
        data = [Path(data)]
    if not isinstance(data, list | tuple) or not all(isinstance(item, str | os.PathLike) for item in data):
        return {}
    if not labelled and all(isinstance(item, str) for item in data):
        return {}
    return {path: part for item in data for path, part in _expand(Path(item), labelled).items()}


def _expand(path: Path, labelled: bool) -> dict[Path, str | None]:
    """Return the paths that `path` stands for, each with its part: a pattern's matches, or a folder's tables."""
    if not os.path.exists(path):
        if matches := sorted(map(Path, glob.glob(str(path)))):
            return dict.fromkeys(matches)
        cure = "Check its name and folder."
        if " " in path.name and not path.suffix.strip("."):
            cure += f" If it is a text, give a list of {'(text, label) pairs' if labelled else 'texts'}."
        raise HanError(f"{str(path)[:200]} does not exist. {cure}")
    if (path / "dataset_dict.json").is_file():
        return {sub: PART_NAMES[sub.name] for sub in sorted(path.iterdir()) if sub.name in PART_NAMES} or {path: None}
    if not (tables := tables_in(path) if path.is_dir() and not is_saved_dataset(path) else []):
        return {path: None}
    if any(child.is_dir() for child in path.glob("[!._]*")):
        if labelled:  # Each subfolder is taken to hold one label's texts.
            return {path: None}
        raise HanError(f"{path} holds both tables and folders. Give a pattern such as '{path}/*{tables[0].suffix}'.")
    # A table's part is the first word of its name, as in train-00000.parquet or dev.csv.
    parts = {table: PART_NAMES.get(re.split(r"[-_.]", table.name.lower())[0]) for table in tables}
    if "train" not in parts.values():
        return dict.fromkeys(tables)
    if (stray := next((table for table, part in parts.items() if not part), None)) and labelled:
        warn(f"{stray} is not named for a part, so all tables in {path} are read as one. Move it to keep the parts.")
    return dict.fromkeys(tables) if stray else parts


def sample(records: Iterable[Record], count: int) -> list[Record]:
    """Return a seeded random sample, in the data's order.

    The first rows would not do, since files are often sorted by label.
    """
    rng = random.Random(0)
    chosen = heapq.nsmallest(count, enumerate(records), key=lambda _: rng.random())
    return [record for _, record in sorted(chosen, key=lambda pair: pair[0])]
