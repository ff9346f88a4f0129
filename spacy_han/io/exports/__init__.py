"""What labelling tools export. Each module knows one tool's shape by its columns, and makes it a plain table."""

from dataclasses import replace

from ...errors import HanError
from ..options import ReadOptions
from ..schema import column_named
from ..tables import Row, Table
from . import argilla, doccano, label_studio, own, prodigy


def adapt(source: str, table: Table, sample: list[Row], options: ReadOptions, *, labelled: bool) -> Table:
    """Without `labelled`, every row stays as it is, and only gains any column that was nested."""
    wanted = tuple(column_named(table.columns, name) or name for name in options.label_column)
    options = replace(options, label_column=wanted)
    for tool in label_studio, argilla, prodigy, doccano, own:
        if tool.recognises(table.columns, sample, options):
            try:
                return tool.adapt(table, options, labelled)
            except label_studio.UnclearQuestion as error:
                raise HanError(
                    f"It is unclear which of {error} holds the label in {source}. Use `label_column=`."
                ) from None
    return table
