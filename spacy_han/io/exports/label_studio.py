"""Label Studio's JSON has a task a row, with its annotations inside. JSON-MIN and CSV have an annotation a row."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..options import ReadOptions
from ..schema import column_named, label_names, plain, text_names
from ..tables import Row, Table, table_of

_BOOKKEEPING = {"id", "annotator", "annotationid", "createdat", "updatedat", "leadtime", "agreement", "history"}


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
        rows = (row._replace(fields={name: _value(cell) for name, cell in row.fields.items()}) for row in table.rows)
        return table._replace(rows=rows, label=label, one_row_an_answer=True) if labelled else table
    if not labelled:
        return table_of(row._replace(fields=_data(row) | row.fields) for row in table.rows)
    questions: dict[str, None] = {}
    answers = list(_annotations(table, questions))
    columns = list(dict.fromkeys([*(name for row in answers[:1] for name in row.fields), *questions]))
    return Table(
        columns, iter(answers), label=next(iter(questions)) if len(questions) == 1 else None, one_row_an_answer=True
    )


def _data(task: Row) -> dict[str, Any]:
    return data if isinstance(data := task.fields.get("data"), dict) else {}


def _annotations(table: Table, questions: dict[str, None]) -> Iterator[Row]:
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
            found = {str(one.get("from_name")): _value(one["value"]) for one in results if _is_class(one.get("value"))}
            questions.update(dict.fromkeys(found))
            yield task._replace(fields=fields | found, skipped=None if found else "no label")


def _is_class(value: Any) -> bool:
    """Not a span, nor a choice about one."""
    return isinstance(value, dict) and "start" not in value and bool(value.keys() & {"choices", "taxonomy", "rating"})


def _value(cell: Any) -> Any:
    if isinstance(cell, str) and cell.startswith(('{"', '[{"')):
        with suppress(ValueError, RecursionError):
            return _value(parsed) if _value(parsed := json.loads(cell)) is not parsed else cell
    value = cell[0] if isinstance(cell, list) and len(cell) == 1 else cell
    if not _is_class(value):
        return cell
    if "taxonomy" in value:
        return ["/".join(map(str, path)) for path in value["taxonomy"]]
    return value.get("choices", value.get("rating"))
