"""The files that `predict`, `audit` and `suggest` write, when they come back as labelled data."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..options import ReadOptions
from ..tables import Row, Table

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")


def inert(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def recognises(names: list[str], sample: list[Row], options: ReadOptions) -> bool:
    return "guess" in names or {"predicted", "cats"} <= set(names) or {"suggested", "doubt"} <= set(names)


def adapt(table: Table, options: ReadOptions, labelled: bool) -> Table:
    def rows() -> Iterator[Row]:
        for row in table.rows:
            fields = {name: _as_written(cell) for name, cell in row.fields.items()} if table.has_header else row.fields
            yield row._replace(fields=fields | _whole_distribution(fields))

    return table._replace(rows=rows()) if labelled else table


def _as_written(cell: Any) -> Any:
    return cell[1:] if isinstance(cell, str) and cell != cell[1:] and inert(cell[1:]) == cell else cell


def _whole_distribution(fields: dict[str, Any]) -> dict[str, Any]:
    """`top=` leaves part of an exclusive model's scores, which would pass for multi-label ones."""
    cats = fields.get("cats")
    with suppress(ValueError, TypeError, AttributeError, ArithmeticError, RecursionError):  # The label reader names it.
        scores = json.loads(cats) if isinstance(cats, str) else cats
        scores = {label: value for label, value in scores.items() if value is not None}  # type: ignore[union-attr]
        if fields.get("predicted") in scores and (total := sum(scores.values())) < 0.99:
            return {"cats": {label: value / total for label, value in scores.items()}}
    return {}
