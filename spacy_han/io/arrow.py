"""Readers of Arrow tables and Parquet files, with the class names that Hugging Face stores in their schema."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import HanError
from .grids import unique_names
from .tables import SAMPLE_ROWS, Row, Table
from .text_files import open_binary


def read_parquet(path: Path) -> Table:
    import pyarrow.parquet

    def parts() -> Iterator[Any]:
        try:
            with open_binary(path) as file:
                table = pyarrow.parquet.ParquetFile(file)
                yield table.schema_arrow
                yield from table.iter_batches(batch_size=SAMPLE_ROWS)
        except (pyarrow.ArrowException, OSError) as error:
            raise HanError(f"{path} is cut short or is not a Parquet file. Export it again. ({error})") from error

    batches = parts()
    return arrow_table(next(batches), batches, first=1)


def is_saved_dataset(path: Path) -> bool:
    """Return whether `path` is a folder that Hugging Face's `save_to_disk` wrote."""
    return (path / "state.json").is_file() and any(path.glob("data-*.arrow"))


def read_saved_dataset(path: Path) -> Table:
    import pyarrow

    try:
        table = pyarrow.concat_tables(
            pyarrow.ipc.open_stream(pyarrow.memory_map(str(file))).read_all()
            for file in sorted(path.glob("data-*.arrow"))
        )
    except (pyarrow.ArrowException, OSError) as error:
        raise HanError(f"{path} is cut short or damaged. Save the dataset again. ({error})") from error
    return arrow_table(table.schema, table.to_batches(SAMPLE_ROWS))


def arrow_table(schema: Any, batches: Iterable[Any], first: int = 0) -> Table:
    """Return Arrow's record batches as a table whose rows are numbered from `first`."""
    names = unique_names(schema.names)
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    cells = (row for batch in batches for row in zip(*map(_values, batch.columns)))
    rows = (Row(number, dict(zip(names, row))) for number, row in enumerate(cells, first))
    class_names = {column: classes for column, feature in features.items() if (classes := _class_names(feature))}
    return Table(names, rows, class_names=class_names, arrow_schema=schema)


def _values(column: Any) -> list[Any]:
    """Return a column's cells as Python values, or as Arrow scalars where Python's types cannot hold them."""
    import pyarrow as pa

    # Python's own times stop at microseconds, and at the year 9999.
    with suppress(OverflowError, ValueError):
        if getattr(column.type, "unit", None) != "ns":
            values = column.to_pylist()
            kind = column.type
            is_object = pa.types.is_map(kind) and not pa.types.is_temporal(kind.key_type)
            return [None if pairs is None else dict(pairs) for pairs in values] if is_object else values
    return [scalar if scalar.is_valid else None for scalar in column]


def _class_names(feature: Any) -> list[str]:
    """Return the names of a Hugging Face `ClassLabel`, or of the one within a list. Other features have none."""
    if isinstance(feature, list):
        return _class_names(feature[0])
    if feature.get("_type") == "ClassLabel":
        return feature.get("names") or []
    return _class_names(feature["feature"]) if "_type" in feature and "feature" in feature else []
