"""What labelling tools export. Each module knows one tool's shape by its columns, and makes it a plain table."""

from ..options import ReadOptions
from ..tables import Row, Table
from . import argilla, doccano, label_studio, prodigy


def adapt(table: Table, sample: list[Row], options: ReadOptions, *, labelled: bool) -> Table:
    """Without `labelled`, every row stays as it is, and only gains any column that was nested."""
    for tool in label_studio, argilla, prodigy, doccano:
        if tool.recognises(table.columns, sample, options):
            return tool.adapt(table, options, labelled)
    return table
