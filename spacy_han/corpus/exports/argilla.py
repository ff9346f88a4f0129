"""Argilla 2 exports a record a row, with each question's responses: nested in JSON, or as QUESTION.responses."""

from collections.abc import Iterator
from typing import Any

from ..options import ReadOptions
from ..tables import Row, Table, table_of


def recognises(names: list[str], sample: list[Row], options: ReadOptions) -> bool:
    nested = isinstance(sample[0].fields.get("fields"), dict) and "responses" in names
    return nested or any(isinstance(v, list) and k.endswith(".responses") for r in sample for k, v in r.fields.items())


def adapt(table: Table, options: ReadOptions, labelled: bool) -> Table:
    if not labelled:
        return table_of(row._replace(fields=_texts(row) | row.fields) for row in table.rows)
    questions: dict[str, None] = {}

    def rows() -> Iterator[Row]:
        for row in table.rows:
            fields = _texts(row) or {name: value for name, value in row.fields.items() if "." not in name}
            responses = _responses(row.fields)
            questions.update(dict.fromkeys(responses))
            for i in range(max([1, *map(len, responses.values())])):
                own = {question: values[i] for question, values in responses.items() if i < len(values)}
                yield row._replace(fields=fields | own, skipped=None if own else "no submitted response")

    answers = list(rows())
    columns = list(dict.fromkeys([*answers[0].fields, *questions]))
    return Table(
        columns, iter(answers), label=next(iter(questions)) if len(questions) == 1 else None, one_row_an_answer=True
    )


def _texts(row: Row) -> dict[str, Any]:
    return fields if isinstance(fields := row.fields.get("fields"), dict) else {}


def _responses(fields: dict[str, Any]) -> dict[str, list[Any]]:
    """Without drafts and discarded ones. Suggestions are a model's guesses, and do not count."""
    found = {}
    for question, given in (fields["responses"] if isinstance(fields.get("responses"), dict) else {}).items():
        found[question] = [(one.get("value"), one.get("status")) for one in given or []]
    for name, values in fields.items():
        if name.endswith(".responses") and values:
            found[name.removesuffix(".responses")] = list(
                zip(values, fields.get(f"{name}.status") or [None] * len(values))
            )
    return {name: [value for value, status in own if status in (None, "submitted")] for name, own in found.items()}
