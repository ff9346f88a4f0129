"""Label Studio's JSON has a task a row, with its annotations inside. JSON-MIN and CSV have an annotation a row."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...labels.columns import LEVEL_SEPARATOR
from ...labels.spelling import spelling
from ..options import ReadOptions
from ..schema import column_named, label_names, plain, text_names
from ..tables import Row, Table, table_of

_BOOKKEEPING = {"id", "annotator", "annotationid", "createdat", "updatedat", "leadtime", "agreement", "history"}


_NOTHING_CHOSEN = "no label (with `multi_label=True` they are negatives)"


class UnclearQuestion(Exception):
    pass


def recognises(names: list[str], sample: list[Row], options: ReadOptions) -> bool:
    nested = isinstance(sample[0].fields.get("data"), dict) and not text_names(names, options)
    return nested or {"annotationid", "annotator"} <= set(map(plain, names))


def adapt(table: Table, options: ReadOptions, labelled: bool) -> Table:
    if column_named(table.columns, "annotation_id"):
        texts = text_names(table.columns, options)
        others = [name for name in table.columns if plain(name) not in _BOOKKEEPING and name not in texts]
        likely = [name for name in others if plain(name) == "choice" or label_names([name], ReadOptions())] or others
        # Imported columns stand beside the answers, and nothing tells them apart.
        if labelled and len(likely) > 1 and not (options.remembered or options).label_column + options.label_column:
            raise UnclearQuestion(likely[:10])
        label = likely[0] if len(likely) == 1 else None
        rows = (_annotation(row, options) for row in table.rows)
        found = table._replace(rows=rows, label=label, rivals=others, one_row_an_answer=True, blank_is_none=True)
        return _with_tree(found, options) if labelled else table
    if not labelled:
        return table_of(row._replace(fields=_data(row) | row.fields) for row in table.rows)
    questions: dict[str, None] = {}
    answers = list(_annotations(table, questions, options))
    columns = list(dict.fromkeys([*(name for row in answers[:1] for name in row.fields), *questions]))
    label = next(iter(questions)) if len(questions) == 1 else None
    return _with_tree(Table(columns, iter(answers), label=label, one_row_an_answer=True, blank_is_none=True), options)


class _Path(str):
    """A choice in a taxonomy, with its levels joined."""


def _with_tree(table: Table, options: ReadOptions) -> Table:
    rows, wanted = list(table.rows), options.label_column or [table.label]
    cells = (cell for row in rows for name, cell in row.fields.items() if name in wanted and isinstance(cell, list))
    is_tree = any(isinstance(choice, _Path) for cell in cells for choice in cell)
    return table._replace(rows=iter(rows), level_separator=options.level_separator or "/" if is_tree else None)


def _annotation(row: Row, options: ReadOptions) -> Row:
    is_made = any(spelling(cell) for name, cell in row.fields.items() if plain(name) == "annotationid")
    fields = {name: _value(cell, options) for name, cell in row.fields.items()}
    return row._replace(fields=fields, skipped=None if is_made else "no label")


def _data(task: Row) -> dict[str, Any]:
    return data if isinstance(data := task.fields.get("data"), dict) else {}


def _annotations(table: Table, questions: dict[str, None], options: ReadOptions) -> Iterator[Row]:
    """A task's ground truth, if it has one, stands for all its annotations."""
    for task in table.rows:
        made = task.fields.get("annotations") or task.fields.get("completions") or []
        kept = [
            one for one in made if isinstance(one, dict) and not one.get("was_cancelled") and not one.get("skipped")
        ]
        fields = {"id": task.fields.get("id")} | _data(task)
        if not kept:
            yield task._replace(fields=fields, skipped="cancelled in Label Studio" if made else "no label")
        for annotation in [one for one in kept if one.get("ground_truth")] or kept:
            results = [one for one in annotation.get("result") or [] if isinstance(one, dict)]
            found = {
                str(one.get("from_name")): _value(one["value"], options)
                for one in results
                if _is_class(one.get("value"))
            }
            questions.update(dict.fromkeys(found))
            yield task._replace(
                fields=fields | found, skipped=None if found or options.multi_label else _NOTHING_CHOSEN
            )


def _is_class(value: Any) -> bool:
    """Not a span, nor a choice about one."""
    return isinstance(value, dict) and "start" not in value and bool(value.keys() & {"choices", "taxonomy", "rating"})


def _value(cell: Any, options: ReadOptions) -> Any:
    if isinstance(cell, str) and cell.startswith(('{"', '[{"')):
        with suppress(ValueError, RecursionError):
            return found if (found := _value(parsed := json.loads(cell), options)) is not parsed else cell
    value = cell[0] if isinstance(cell, list) and len(cell) == 1 else cell
    if not _is_class(value):
        return cell
    if "taxonomy" in value:
        separator = {None: "/", LEVEL_SEPARATOR: " > "}.get(options.level_separator) or str(options.level_separator)
        return [_Path(separator.join(map(str, path))) for path in value["taxonomy"]]
    return value.get("choices", value.get("rating"))
