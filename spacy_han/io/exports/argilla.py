"""Argilla exports a record a row, with each question's responses.

Version 2 nests them in JSON, with no status, or has a column QUESTION.responses.
Version 1 has QUESTION, beside its suggestions.
"""

from collections.abc import Iterator
from typing import Any

from ...errors import warn
from ..options import ReadOptions
from ..tables import Row, Table, table_of


def recognises(names: list[str], sample: list[Row], options: ReadOptions) -> bool:
    nested = isinstance(sample[0].fields.get("fields"), dict) and "responses" in names
    columns = [name for name in names if name.endswith(".responses") or f"{name}-suggestion-metadata" in names]
    return nested or any(isinstance(row.fields.get(name), list) for row in sample for name in columns)


def adapt(table: Table, options: ReadOptions, labelled: bool) -> Table:
    if not labelled:
        return table_of(row._replace(fields=_texts(row) | row.fields) for row in table.rows)
    questions: dict[str, None] = {}
    doubtful: list[Any] = []

    def rows() -> Iterator[Row]:
        for row in table.rows:
            responses = _responses(row.fields)
            # A completed record has a submitted response. If it has only one, that is it.
            most = max(map(len, responses.values()), default=0)
            if isinstance(row.fields.get("responses"), dict) and most > (row.fields.get("status") == "completed"):
                doubtful.append(row.place)
            fields = _texts(row) or {k: v for k, v in row.fields.items() if "." not in k and k not in responses}
            questions.update(dict.fromkeys(responses))
            for i in range(max([1, *map(len, responses.values())])):
                own = {question: values[i] for question, values in responses.items() if i < len(values)}
                yield row._replace(fields=fields | own, skipped=None if own else "no submitted response")

    answers = list(rows())
    if doubtful:
        warn(
            f"Argilla's JSON does not say which responses are drafts or discarded, so all count, in {len(doubtful):,} "
            f"records from row {doubtful[0]} on. Its to_datasets() and to_hub() exports do say."
        )
    columns = list(dict.fromkeys([*answers[0].fields, *questions]))
    return Table(
        columns, iter(answers), label=next(iter(questions)) if len(questions) == 1 else None, one_row_an_answer=True
    )


def _texts(row: Row) -> dict[str, Any]:
    return fields if isinstance(fields := row.fields.get("fields"), dict) else {}


def _responses(fields: dict[str, Any]) -> dict[str, list[Any]]:
    """Without drafts and discarded ones. Suggestions are a model's guesses, and do not count."""
    found = {}
    beside = {name: given for name, given in fields.items() if f"{name}-suggestion-metadata" in fields}
    for question, given in (fields["responses"] if isinstance(fields.get("responses"), dict) else beside).items():
        found[question] = [(one.get("value"), one.get("status")) for one in given or []]
    for name, values in fields.items():
        if name.endswith(".responses") and values:
            found[name.removesuffix(".responses")] = list(
                zip(values, fields.get(f"{name}.status") or [None] * len(values))
            )
    return {name: [value for value, status in own if status in (None, "submitted")] for name, own in found.items()}
