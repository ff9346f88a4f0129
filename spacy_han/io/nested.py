"""Values within a row's objects, which a user names by a path such as `fields.team.name`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from .schema import column_named
from .tables import Row, Table

_PATHS_SHOWN = 12


def with_nested_columns(table: Table, sample: Sequence[Row], wanted: Iterable[str]) -> Table:
    """Return the table with a new column for each wanted path that some row of the sample has."""
    if examples := list(islice(_paths("", sample[0].fields if sample else {}), _PATHS_SHOWN)):
        table = table._replace(advice=f"{table.advice} Name a nested value by its path: {', '.join(examples)}.")
    dotted = {name: name.split(".") for name in wanted if "." in name}
    paths = {
        name: keys
        for name, keys in dotted.items()
        if not column_named(table.columns, name) and any(_follow(row.fields, keys) is not None for row in sample)
    }
    if not paths:
        return table

    def widen(row: Row) -> Row:
        return row._replace(fields=row.fields | {name: _follow(row.fields, keys) for name, keys in paths.items()})

    return table._replace(columns=[*table.columns, *paths], rows=map(widen, table.rows))


def _follow(value: Any, keys: Sequence[str]) -> Any:
    """Return the value at a path of keys, or None. In a list, a number picks one item, and other keys apply to each."""
    if not keys:
        return value
    key, *rest = keys
    if isinstance(value, dict):
        return _follow(value.get(key), rest)
    if not isinstance(value, list):
        return None
    if key.isdecimal():
        return _follow(value[int(key)], rest) if int(key) < len(value) else None
    reached = [nested for item in value if (nested := _follow(item, keys)) is not None]
    # An empty list stays an empty list, but one whose items all lack the path gives None.
    return reached if reached or not value else None


def _paths(start: str, fields: dict[str, Any]) -> Iterator[str]:
    """Yield the quoted path of each string within a nested object."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _paths(f"{start}{key}.", value)
        elif start and isinstance(value, str):
            yield repr(f"{start}{key}"[:60])
