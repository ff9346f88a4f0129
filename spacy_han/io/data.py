"""Whatever a user passes as data: paths, a DataFrame or a list."""

import glob
import heapq
import os
import random
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from ..errors import HanError, warn
from .arrow import is_saved_dataset
from .formats import TABLE_SUFFIXES, read_table, tables_in
from .frames import open_values, rows_by_label
from .opening import check_packed
from .options import ReadOptions
from .records import NoRows, Record, Source
from .tables import PART_NAMES, Table


class Data:
    """Iterating reads the records again, in order.

    `part` is "train", "dev" or "test". It picks that part of a folder that has parts, and all of anything else.
    `role` tells this data from the call's other data in messages.
    """

    def __init__(
        self, data: Any, options: ReadOptions, *, labelled: bool, part: str | None = None, role: str = ""
    ) -> None:
        self.given, self.part = data, part
        data = rows_by_label(data, options) if labelled and isinstance(data, Mapping) else data
        files = find_files(data, labelled=labelled)
        if not files and looks_like_paths(data):
            warn(f"Strings such as {data[0]!r} are read as texts. To read those files, give each as a pathlib.Path.")
        self.paths, self.sources, empty = list(files), [], None
        readers: list[Any] = []
        for path, own_part in files.items():
            check_packed(path)
            own = _options_for(path, options) if labelled and len(files) > 1 else options
            readers.append((str(path), partial(_read, path, own_part, own, part, labelled), own))
        for name, read, own in readers or [(*open_values(data, role and f"{role} "), options)]:
            try:
                self.sources.append(Source(name, read, own, labelled=labelled, part=part))
            except NoRows as error:  # One of several files may well be empty.
                empty = error
        if empty and not self.sources:
            raise empty
        self.name = self.sources[0].name + f" and {len(self.sources) - 1} more" * (len(self.sources) > 1)

    def __iter__(self) -> Iterator[Record]:
        return chain.from_iterable(self.sources)

    def finish_pass(self, rows: int) -> None:
        """Warns of the rows that a pass over labelled data left out, and refuses data of which it kept none."""
        notes = [note for source in self.sources for note in source.notes()]
        if not rows:
            kind = f"{self.part} row" if self.part else "row"
            raise HanError(" ".join([f"There is no {kind} with both a text and a label in {self.name}.", *notes]))
        for note in notes:
            warn(note)


def _options_for(path: Path, options: ReadOptions) -> ReadOptions:
    """A file from `suggest` has a layout of its own, whatever the options say of the files beside it."""
    if not (options.text_column or options.label_column or options.no_header or options.encoding):
        return options
    # As remembered options, they apply only where the file fits them.
    own = ReadOptions(label_names=options.label_names, multi_label=options.multi_label).remembering(options.keywords())
    with suppress(HanError):
        columns = read_table(path, own, labelled=True).columns
        if "guess" in columns[:-1] and columns[-1] in (*options.label_column, "label"):
            return replace(own, label_column=tuple(columns[columns.index("guess") + 1 :]))
    return options


def _read(path: Path, own: str | None, options: ReadOptions, part: str | None, labelled: bool) -> Table:
    table = read_table(path, options, part, labelled=labelled)
    return table._replace(rows=(row._replace(part=own) for row in table.rows)) if own else table


def looks_like_paths(data: Any) -> bool:
    endings = (*TABLE_SUFFIXES, ".txt", ".gz", ".zip", ".spacy")
    return bool(isinstance(data, list | tuple) and data) and all(
        isinstance(one, str) and one.endswith(endings) for one in data
    )


def find_files(data: Any, *, labelled: bool) -> dict[Path, str | None]:
    """The files and folders that `data` names, if any, and the part that each is.

    Where no labels are needed, a list of strings is texts.
    """
    if isinstance(data, str | os.PathLike):
        data = [Path(data)]
    if not isinstance(data, list | tuple) or not all(isinstance(item, str | os.PathLike) for item in data):
        return {}
    if not labelled and all(isinstance(item, str) for item in data):
        return {}
    return {path: part for item in data for path, part in _expand(Path(item), labelled).items()}


def _expand(path: Path, labelled: bool) -> dict[Path, str | None]:
    """A pattern stands for its matches, and a folder of tables for those tables."""
    if not os.path.exists(path):
        if matches := sorted(map(Path, glob.glob(str(path)))):
            return dict.fromkeys(matches)
        cure = "Check its name and folder."
        if " " in path.name and not path.suffix.strip("."):
            cure += f" If it is a text, give a list of {'(text, label) pairs' if labelled else 'texts'}."
        raise HanError(f"{str(path)[:200]} does not exist. {cure}")
    if (path / "dataset_dict.json").is_file():
        return {one: PART_NAMES[one.name] for one in sorted(path.iterdir()) if one.name in PART_NAMES} or {path: None}
    if not (tables := tables_in(path) if path.is_dir() and not is_saved_dataset(path) else []):
        return {path: None}
    if any(child.is_dir() for child in path.glob("[!._]*")):
        if labelled:  # A folder for each label.
            return {path: None}
        raise HanError(f"{path} holds both tables and folders. Give a pattern such as '{path}/*{tables[0].suffix}'.")
    parts = {table: PART_NAMES.get(re.split(r"[-_.]", table.name.lower())[0]) for table in tables}
    if "train" not in parts.values():
        return dict.fromkeys(tables)
    if (stray := next((table for table, part in parts.items() if not part), None)) and labelled:
        warn(f"{stray} is not named for a part, so all tables in {path} are read as one. Move it to keep the parts.")
    return dict.fromkeys(tables) if stray else parts


def sample(records: Iterable[Record], count: int) -> list[Record]:
    """A seeded choice in the data's order, since files are often sorted by label."""
    rng = random.Random(0)
    chosen = heapq.nsmallest(count, enumerate(records), key=lambda _: rng.random())
    return [record for _, record in sorted(chosen, key=lambda pair: pair[0])]
