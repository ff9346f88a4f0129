"""What labels mean, in words that an encoder can read."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..errors import HanError
from ..labels.spelling import label_key, spelling
from .data import find_files
from .formats import read_table
from .frames import open_values
from .options import ReadOptions
from .schema import label_names, plain, text_names
from .tables import Table


def read_descriptions(data: Any, encoding: str | None = None) -> dict[str, str]:
    """From a list of names, a dict, or a table. A description can be empty, and several of one label are joined."""
    if isinstance(data, list | tuple | set | np.ndarray) and all(isinstance(name, str) for name in data):
        data = dict.fromkeys(sorted(data) if isinstance(data, set) else data, "")
    if isinstance(data, Mapping) and all(isinstance(value, str | None) for value in data.values()):
        data = [{"label": label, "description": text} for label, text in data.items()]
    found: dict[str, list[str]] = {}
    spellings: dict[str, str] = {}
    for fields in _rows(data, ReadOptions(remembered=ReadOptions(encoding=encoding))):
        for name in filter(None, map(spelling, fields[0] if isinstance(fields[0], list) else fields[:1])):
            found.setdefault(spellings.setdefault(label_key(name), name), []).append(spelling(fields[1]))
    return {name: " ".join(filter(None, texts)) for name, texts in found.items()}


def _rows(data: Any, options: ReadOptions) -> Iterator[tuple[Any, Any]]:
    for name, table in _tables(data, options):
        labels = label_names(table.columns, options) or [one for one in table.columns if plain(one) == "name"]
        others = [column for column in table.columns if column not in labels]
        texts = [column for column in others if plain(column) == "description"] or text_names(others, options) or others
        if len(labels) != 1 or len(texts) > 1:
            raise HanError(
                f"{name} has the columns {table.columns[:10]}. Label descriptions need the columns 'label' and "
                "'description', or just 'label', named in the first row."
            )
        yield from ((row.fields.get(labels[0]), row.fields.get(texts[0]) if texts else "") for row in table.rows)


def _tables(data: Any, options: ReadOptions) -> list[tuple[str, Table]]:
    if paths := find_files(data, labelled=True):
        return [(str(path), read_table(path, options, labelled=True)) for path in paths]
    name, read = open_values(data, "")
    return [(name, read())]


def describe_label(label: str, descriptions: dict[str, str]) -> str:
    """Its description, or else its name as words. Empty for a mere code, such as 0, B or LABEL_1."""
    for name, description in descriptions.items():
        if description and label_key(name) == label_key(label):
            return description
    words = " ".join(re.sub(r"[_\-./:#]|(?<=[a-z])(?=[A-Z])", " ", label).split())
    is_code = re.fullmatch(r"((label|class|category|cat|topic) ?)?[a-z]?[\W\d]*", words, re.IGNORECASE)
    return "" if is_code else words
