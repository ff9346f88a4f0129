"""Readers of data that is already in Python. pandas, Polars and datasets are never imported here."""

import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from spacy.tokens import Doc
from spacy.training import Example

from ..errors import HanError, warn
from .arrow import arrow_table
from .cells import columns_of_doc
from .grids import unique_names
from .options import ReadOptions
from .schema import label_names, text_names
from .tables import PART_NAMES, SAMPLE_ROWS, Row, Table, given_tokens, locate, pair_row, table_of


def is_a(value: Any, library: str, name: str) -> bool:
    """Return whether `value` is an instance of a library's class, without importing a library that may be absent."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def open_values(data: Any, role: str) -> tuple[str, Callable[[], Table]]:
    """Return the data's name for messages, and a function that starts a pass over its rows, which count from 0."""
    if is_a(data, "pandas", "DataFrame"):
        return f"the {role}DataFrame", lambda: _pandas(data)
    if is_a(data, "polars", "DataFrame"):
        return f"the {role}DataFrame", lambda: table_of(_numbered(data.iter_rows(named=True)))
    if is_a(data, "pyarrow", "Table"):
        return f"the {role}table", lambda: arrow_table(data.schema, data.to_batches(SAMPLE_ROWS))
    if is_a(data, "datasets", "Dataset") or is_a(data, "datasets", "IterableDataset") and data.features:
        return f"the {role}Dataset", lambda: _dataset(data)
    if is_a(data, "datasets", "DatasetDict") or is_a(data, "datasets", "IterableDatasetDict"):
        return f"the {role}DatasetDict", lambda: _dataset_parts(data)
    name = f"the {role}{type(data).__name__}"
    if is_a(data, "pandas", "Series"):
        return name, lambda: table_of(row._replace(place=i) for i, row in zip(data.index, _items(name, data)))
    if isinstance(data, Mapping):
        if not all(map(_is_column, data.values())) or len(set(map(len, data.values()))) != 1:
            raise HanError("A dict must hold columns: lists of one length. For a single row, put the dict in a list.")
        indexes = [column.index for column in data.values() if is_a(column, "pandas", "Series")]
        if not all(index.equals(indexes[0]) for index in indexes):
            raise HanError("The dict's Series have different indexes, so its rows are unclear. Make it a DataFrame.")
        return name, lambda: table_of(_items(name, (dict(zip(data, row)) for row in zip(*data.values()))))
    if not isinstance(data, Iterable) or isinstance(data, bytes | Doc):
        raise HanError(f"Cannot read rows from a {type(data).__name__}. Give a path, a DataFrame or a list.")
    if isinstance(data, Iterator):
        spool = _Spool(_items(name, data))
        return name, lambda: table_of(iter(spool))
    return name, lambda: table_of(_items(name, data))


def _is_column(value: Any) -> bool:
    return isinstance(value, Sized) and isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def rows_by_label(data: Mapping[Any, Any], options: ReadOptions) -> Any:
    """Return (text, label) pairs if `data` maps each label to its texts. Return a dict of columns unchanged."""
    # {"spam": ["Win now"], "ham": ["Hi", "Bye"]} has texts by label. {"text": [...], "label": [...]} has columns.
    lists = list(data.values())
    if options.text_column or options.label_column or not all(_is_column(cells) for cells in lists):
        return data
    if not lists or not all(isinstance(text, str) for cells in lists for text in cells):
        return data
    if len(set(map(len, lists))) == 1:  # A column of labels has a known name, or repeats itself.
        is_named = text_names(list(data), options) and label_names(list(data), options)
        if is_named or any(2 * len(set(cells)) <= len(cells) for cells in lists):
            return data
        warn("The dict's keys are read as labels, each with its texts. If they are columns, give `text_column=`.")
    elif "text" in data:
        return data
    return [(text, label) for label, texts in data.items() for text in texts]


def _numbered(rows: Iterable[dict[str, Any]]) -> Iterator[Row]:
    return (Row(number, fields) for number, fields in enumerate(rows))


def _plain(value: Any) -> Any:
    """Return a NumPy or pandas value as a plain Python one, and an Example as its reference Doc."""
    if type(value) is str:
        return value
    if isinstance(value, Example):
        return value.reference
    if isinstance(value, np.ndarray | np.number | np.bool_ | np.str_):
        return value.tolist()
    pandas = sys.modules.get("pandas")
    return None if pandas and (value is pandas.NA or value is pandas.NaT) else value


def _pandas(frame: Any) -> Table:
    """Return a DataFrame as a table in which each row's place is its label in the index."""
    names = unique_names(frame.columns)
    rows = frame.itertuples(name=None)
    return Table(names, (Row(_plain(index), dict(zip(names, map(_plain, cells)))) for index, *cells in rows))


def _dataset(dataset: Any) -> Table:
    return arrow_table(dataset.features.arrow_schema, dataset.with_format("arrow").iter(SAMPLE_ROWS))


def _dataset_parts(datasets: Any) -> Table:
    tables = {PART_NAMES[name]: open_values(split, "")[1]() for name, split in datasets.items() if name in PART_NAMES}
    if not tables:
        raise HanError(f"The DatasetDict has no train, validation or test part. Give one of its own: {list(datasets)}.")
    rows = (row._replace(part=part) for part, table in tables.items() for row in table.rows)
    return next(iter(tables.values()))._replace(rows=rows)


def _items(name: str, items: Iterable[Any]) -> Iterator[Row]:
    for number, item in enumerate(map(_plain, items)):
        if isinstance(item, Row):
            yield item._replace(place=number)
        elif isinstance(item, str | float | int | None):
            yield Row(number, {"text": item})
        elif isinstance(item, dict | Mapping):
            yield Row(number, {str(key): _plain(value) for key, value in item.items()})
        elif isinstance(item, Doc):
            fields = {"text": item.text} | ({"cats": item.cats} if item.cats else {})
            yield Row(number, fields, given_tokens(item), columns=columns_of_doc(item))
        elif isinstance(item, tuple | list) and len(item) == 2:
            yield pair_row(number, *map(_plain, item))
        else:
            raise HanError(
                f"{locate(name, number)} is not a text, a dict, an Example or a (text, label) pair. Make it one."
            )


class _Spool:
    """A nameless temporary file that keeps a generator's rows, since a generator can be read only once."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.file = TemporaryFile()  # noqa: SIM115  It lives as long as this object.
        for row in rows:
            pickle.dump(row, self.file)
        self.size = self.file.tell()

    def __iter__(self) -> Iterator[Row]:
        offset = 0
        while offset < self.size:
            self.file.seek(offset)  # Another pass may have moved it.
            row = pickle.load(self.file)
            offset = self.file.tell()
            yield row

    def __del__(self) -> None:
        self.file.close()
