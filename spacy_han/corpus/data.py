"""Whatever a user passes as data: paths, a DataFrame or a list."""

import glob
import heapq
import os
import random
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from ..errors import HanError, warn
from .formats import TABLE_SUFFIXES, read_table
from .frames import open_values
from .options import ReadOptions
from .records import Record, Source
from .tables import suffix


class Data:
    """Iterating reads the records again, in order.

    `part` is "train", "dev" or "test". It picks that part of a folder that has parts, and all of anything else.
    `role` tells this data from the call's other data in messages.
    """

    def __init__(
        self, data: Any, options: ReadOptions, *, labelled: bool, part: str | None = None, role: str = ""
    ) -> None:
        self.given, self.part = data, part
        self.paths = as_paths(data, labelled=labelled)
        readers: list[Any] = [(str(path), partial(read_table, path, options, part)) for path in self.paths]
        self.sources = [
            Source(name, read, options, labelled=labelled, part=part)
            for name, read in readers or [open_values(data, role and f"{role} ")]
        ]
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


def as_paths(data: Any, *, labelled: bool) -> list[Path]:
    """The files and folders that `data` names, if any. Where no labels are needed, a list of strings is texts."""
    if isinstance(data, str | os.PathLike):
        data = [Path(data)]
    if not isinstance(data, list | tuple) or not all(isinstance(item, str | os.PathLike) for item in data):
        return []
    if not labelled and all(isinstance(item, str) for item in data):
        return []
    return [path for item in data for path in _expand(Path(item), labelled)]


def _expand(path: Path, labelled: bool) -> list[Path]:
    """A pattern stands for its matches, and a folder of tables for those tables."""
    if not os.path.exists(path):
        if matches := sorted(map(Path, glob.glob(str(path)))):
            return matches
        cure = "Check its name and folder."
        if " " in path.name and not path.suffix.strip("."):
            cure += f" If it is a text, give a list of {'(text, label) pairs' if labelled else 'texts'}."
        raise HanError(f"{str(path)[:200]} does not exist. {cure}")
    children = sorted(path.glob("[!.]*")) if path.is_dir() else []
    tables = [child for child in children if suffix(child) in TABLE_SUFFIXES]
    if not any(child.is_dir() for child in children):
        return tables or [path]
    if tables and not labelled:
        raise HanError(f"{path} holds both tables and folders. Give a pattern such as '{path}/*{tables[0].suffix}'.")
    return [path]


def sample(records: Iterable[Record], count: int) -> list[Record]:
    """A seeded choice in the data's order, since files are often sorted by label."""
    rng = random.Random(0)
    chosen = heapq.nsmallest(count, enumerate(records), key=lambda _: rng.random())
    return [record for _, record in sorted(chosen, key=lambda pair: pair[0])]
