"""Readers of labelling tools' exports and of our own outputs.

Each format is known by its columns, and becomes a plain table.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..errors import HanError, warn
from ..labels.cells import from_transformers, read_object
from ..labels.columns import LEVEL_SEPARATOR
from ..labels.spelling import spelling
from .options import ReadOptions
from .schema import column_named, label_names, plain, text_names
from .tables import Row, Table, table_of

_BOOKKEEPING = {"id", "annotator", "annotationid", "createdat", "updatedat", "leadtime", "agreement", "history"}


_NOTHING_CHOSEN = "no label (with `multi_label=True` they are negatives)"
_PRODIGY_ANSWERS = ("accept", "reject", "ignore")
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")


def read_export(source: str, table: Table, sample: list[Row], options: ReadOptions, *, labelled: bool) -> Table:
    """Return a known tool's export as a plain table, and any other table unchanged.

    Without `labelled`, every row stays as it is, and only gains any column that was nested.
    """
    wanted = tuple(column_named(table.columns, name) or name for name in options.label_column)
    options = replace(options, label_column=wanted)
    tools = {
        _is_label_studio: _read_label_studio,
        _is_argilla: _read_argilla,
        _is_prodigy: _read_prodigy,
        _is_doccano: _read_doccano,
        _is_zero_shot: _read_zero_shot,
        _is_own_output: _read_own_output,
    }
    for recognises, read in tools.items():
        if recognises(table.columns, sample, options):
            try:
                return read(table, options, labelled)
            except _UnclearQuestion as error:
                raise HanError(
                    f"It is unclear which of {error} holds the label in {source}. Use `label_column=`."
                ) from None
    return table


class _UnclearQuestion(Exception):
    """The error raised when several columns of an export could hold the label. Its argument lists them."""


def _is_label_studio(names: list[str], sample: list[Row], options: ReadOptions) -> bool:
    nested = isinstance(sample[0].fields.get("data"), dict) and not text_names(names, options)
    return nested or {"annotationid", "annotator"} <= set(map(plain, names))


def _read_label_studio(table: Table, options: ReadOptions, labelled: bool) -> Table:
    """Read a Label Studio export as one row for each annotation.

    Its JSON has one task in each row, with the annotations inside. JSON-MIN and CSV have one annotation in each.
    """
    if column_named(table.columns, "annotation_id"):
        texts = text_names(table.columns, options)
        others = [name for name in table.columns if plain(name) not in _BOOKKEEPING and name not in texts]
        likely = [name for name in others if plain(name) == "choice" or label_names([name], ReadOptions())] or others
        # Imported columns stand beside the answers, and nothing tells them apart.
        if labelled and len(likely) > 1 and not options.label_column:
            raise _UnclearQuestion(likely[:10])
        label = likely[0] if len(likely) == 1 else None
        rows = (_annotation(row, options) for row in table.rows)
        annotated = table._replace(rows=rows, label=label, rivals=others, one_row_an_answer=True, blank_is_none=True)
        return _with_tree(annotated, options) if labelled else table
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
    """Return the table with a level separator if any of its labels is a choice in a taxonomy."""
    rows = list(table.rows)
    wanted = options.label_column or [table.label]
    cells = (cell for row in rows for name, cell in row.fields.items() if name in wanted and isinstance(cell, list))
    is_tree = any(isinstance(choice, _Path) for cell in cells for choice in cell)
    return table._replace(rows=iter(rows), level_separator=options.level_separator or "/" if is_tree else None)


def _annotation(row: Row, options: ReadOptions) -> Row:
    """Read a row of Label Studio's CSV or JSON-MIN. One with no annotation id is a task that nobody has labelled."""
    is_made = any(spelling(cell) for name, cell in row.fields.items() if plain(name) == "annotationid")
    fields = {name: _value(cell, options) for name, cell in row.fields.items()}
    return row._replace(fields=fields, skipped=None if is_made else "no label")


def _data(task: Row) -> dict[str, Any]:
    return data if isinstance(data := task.fields.get("data"), dict) else {}


def _annotations(table: Table, questions: dict[str, None], options: ReadOptions) -> Iterator[Row]:
    """Yield a row for each annotation, and add the names of its questions to `questions`.

    A task's ground truth, if it has one, stands for all its annotations.
    """
    for task in table.rows:
        made = task.fields.get("annotations") or task.fields.get("completions") or []
        kept = [
            annotation
            for annotation in made
            if isinstance(annotation, dict) and not annotation.get("was_cancelled") and not annotation.get("skipped")
        ]
        fields = {"id": task.fields.get("id")} | _data(task)
        if not kept:
            yield task._replace(fields=fields, skipped="cancelled in Label Studio" if made else "no label")
        for annotation in [truth for truth in kept if truth.get("ground_truth")] or kept:
            results = [result for result in annotation.get("result") or [] if isinstance(result, dict)]
            choices = {
                str(result.get("from_name")): _value(result["value"], options)
                for result in results
                if _is_class(result.get("value"))
            }
            questions.update(dict.fromkeys(choices))
            yield task._replace(
                fields=fields | choices, skipped=None if choices or options.multi_label else _NOTHING_CHOSEN
            )


def _is_class(value: Any) -> bool:
    """Return whether a Label Studio value labels the whole text, and is neither a span nor a choice about one."""
    return isinstance(value, dict) and "start" not in value and bool(value.keys() & {"choices", "taxonomy", "rating"})


def _value(cell: Any, options: ReadOptions) -> Any:
    """Return the choices, taxonomy paths or rating that a Label Studio cell holds. Return any other cell unchanged."""
    if isinstance(cell, str) and cell.startswith(('{"', '[{"')):
        with suppress(ValueError, RecursionError):
            # If the JSON holds no answer, the call returns that very object, and the cell stays as it was written.
            return answer if (answer := _value(parsed := json.loads(cell), options)) is not parsed else cell
    value = cell[0] if isinstance(cell, list) and len(cell) == 1 else cell
    if not _is_class(value):
        return cell
    if "taxonomy" in value:
        separator = {None: "/", LEVEL_SEPARATOR: " > "}.get(options.level_separator) or str(options.level_separator)
        return [_Path(separator.join(map(str, path))) for path in value["taxonomy"]]
    return value.get("choices", value.get("rating"))


def _is_argilla(names: list[str], sample: list[Row], options: ReadOptions) -> bool:
    nested = isinstance(sample[0].fields.get("fields"), dict) and "responses" in names
    columns = [name for name in names if name.endswith(".responses") or f"{name}-suggestion-metadata" in names]
    return nested or any(isinstance(row.fields.get(name), list) for row in sample for name in columns)


def _read_argilla(table: Table, options: ReadOptions, labelled: bool) -> Table:
    """Read an Argilla export, which has one record in each row with each question's responses.

    Version 2 nests the responses in JSON, with no status, or has a column QUESTION.responses.
    Version 1 has the column QUESTION, beside its suggestions.
    """
    if not labelled:
        return table_of(row._replace(fields=_texts(row) | row.fields) for row in table.rows)
    questions: dict[str, None] = {}
    doubtful: list[Any] = []

    def rows() -> Iterator[Row]:
        for row in table.rows:
            responses = _responses(row.fields)
            # A completed record has a submitted response. If it has only one response, that one was submitted.
            # So the doubt starts at two responses to a question there, and at one in any other record.
            most = max(map(len, responses.values()), default=0)
            if isinstance(row.fields.get("responses"), dict) and most > (row.fields.get("status") == "completed"):
                doubtful.append(row.place)
            fields = _texts(row) or {
                name: cell for name, cell in row.fields.items() if "." not in name and name not in responses
            }
            questions.update(dict.fromkeys(responses))
            for i in range(max([1, *map(len, responses.values())])):
                answer = {question: values[i] for question, values in responses.items() if i < len(values)}
                yield row._replace(fields=fields | answer, skipped=None if answer else "no submitted response")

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
    """Return what an Argilla record shows to be labelled, which its JSON nests under "fields"."""
    return fields if isinstance(fields := row.fields.get("fields"), dict) else {}


def _responses(fields: dict[str, Any]) -> dict[str, list[Any]]:
    """Return each question's responses, without drafts, discarded ones, or suggestions, which are a model's guesses."""
    by_question = {}
    # Version 1 keeps responses in the question's own column. Version 2 nests them under "responses", or has the
    # parallel lists QUESTION.responses and QUESTION.responses.status.
    beside = {name: given for name, given in fields.items() if f"{name}-suggestion-metadata" in fields}
    for question, given in (fields["responses"] if isinstance(fields.get("responses"), dict) else beside).items():
        by_question[question] = [(response.get("value"), response.get("status")) for response in given or []]
    for name, values in fields.items():
        if name.endswith(".responses") and values:
            by_question[name.removesuffix(".responses")] = list(
                zip(values, fields.get(f"{name}.status") or [None] * len(values))
            )
    return {
        name: [value for value, status in pairs if status in (None, "submitted")] for name, pairs in by_question.items()
    }


def _is_prodigy(names: list[str], sample: list[Row], options: ReadOptions) -> bool:
    answers = [row.fields.get("answer") for row in sample]
    if not {"label", "accept"} & set(names) or not set(map(plain, options.label_column)) <= {"label", "accept"}:
        return False
    return any(answers) and all(answer in (*_PRODIGY_ANSWERS, None, "") for answer in answers)


def _is_single(config: object) -> bool:
    return isinstance(config, dict) and config.get("choice_style") == "single"


def _read_prodigy(table: Table, options: ReadOptions, labelled: bool) -> Table:
    """Read a Prodigy export, in which each row is a choice among labels, or accepts or rejects one `label`."""

    def rows() -> Iterator[Row]:
        for row in table.rows:
            fields = row.fields
            answer = row.fields.get("answer")
            is_choice = fields.get("accept") not in (None, "")
            if answer == "ignore" or is_choice and answer == "reject":
                yield row._replace(skipped="rejected or ignored in Prodigy")
            elif fields.get("accept") == [] and _is_single(fields.get("config")):
                yield row._replace(skipped="no label")
            elif is_choice or fields.get("label") in (None, ""):
                yield row._replace(answer=fields.get("accept"))
            else:
                yield row._replace(answer={str(fields["label"]): answer != "reject"})

    label = "accept" if "accept" in table.columns else "label"
    return table._replace(rows=rows(), label=label, one_row_an_answer=True) if labelled else table


def _is_doccano(names: list[str], sample: list[Row], options: ReadOptions) -> bool:
    label = column_named(names, "label")
    if not label or not column_named(names, "id") or options.label_column not in ((), (label,)):
        return False
    if "Comments" in names:  # doccano always writes this as a list, even in CSV.
        return all(re.fullmatch(r"\[.*\]", str(row.fields.get("Comments")), re.DOTALL) for row in sample)
    # Before doccano had comments, it called the text "data". An id and a list of labels alone could be anyone's JSON.
    return "data" in names and all(isinstance(row.fields.get(label), list) for row in sample)


def _read_doccano(table: Table, options: ReadOptions, labelled: bool) -> Table:
    """Read a doccano export, which has every row, labelled or not. Its CSV joins labels with #."""
    label = column_named(table.columns, "label") or "label"

    def rows() -> Iterator[Row]:
        for row in table.rows:
            # "a#b" is two labels, but a # at the start or end of a word, as in "C#" or "#urgent", is part of a name.
            labels = row.fields.get(label)
            if labels in ([], "", "[]") and not options.multi_label:
                yield row._replace(skipped="not labelled yet (with `multi_label=True` they are negatives)")
            elif (
                isinstance(labels, str) and not options.label_separator and not re.search(r"(^|[\s#])#|#(\s|$)", labels)
            ):
                yield row._replace(answer=labels.split("#") if "#" in labels or not labels else labels)
            else:
                yield row

    text = "data" if "text" not in table.columns and "data" in table.columns else None
    return table._replace(rows=rows() if labelled else table.rows, text=text, label=label)


def _is_zero_shot(names: list[str], sample: list[Row], options: ReadOptions) -> bool:
    if not column_named(names, "scores") or options.label_column not in ((), (column_named(names, "labels"),)):
        return False
    return any(map(_zero_shot_scores, sample))


def _read_zero_shot(table: Table, options: ReadOptions, labelled: bool) -> Table:
    """Read the output of the zero-shot pipeline of transformers.

    It lists every candidate in `labels`, so only `scores` tells which apply.
    """

    def with_scores(row: Row) -> Row:
        scores = _zero_shot_scores(row)
        return row._replace(answer=scores, skipped=None if scores else "no score for each of its labels")

    rows = map(with_scores, table.rows) if labelled else table.rows
    return table._replace(rows=rows, text=column_named(table.columns, "sequence"))


def _zero_shot_scores(row: Row) -> Any:
    """Return scores by label from a row's parallel lists "labels" and "scores", or None if it has no such pair."""
    cells = {plain(name): cell for name, cell in row.fields.items() if plain(name) in ("labels", "scores")}
    with suppress(ValueError):
        lists = {name: read_object(spelling(cell)) if isinstance(cell, str) else cell for name, cell in cells.items()}
        if (scores := from_transformers(lists)) is not lists:
            return scores
    return None


def inert(text: str) -> str:
    """Return the text with a leading apostrophe if a spreadsheet would otherwise run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _is_own_output(names: list[str], sample: list[Row], options: ReadOptions) -> bool:
    # These are the columns that `suggest`, `predict` and `audit` add, in that order.
    return "guess" in names or {"predicted", "cats"} <= set(names) or {"suggested", "doubt"} <= set(names)


def _read_own_output(table: Table, options: ReadOptions, labelled: bool) -> Table:
    """Read a file that `predict`, `audit` or `suggest` wrote, when it comes back as labelled data."""

    def rows() -> Iterator[Row]:
        for row in table.rows:
            # Of the formats that we write, only CSV and TSV have a header row, and only they get `inert`'s apostrophes.
            fields = {name: _as_written(cell) for name, cell in row.fields.items()} if table.has_header else row.fields
            yield row._replace(fields=fields | _whole_distribution(fields))

    scores = "cats" if {"predicted", "cats"} <= set(table.columns) else None
    return table._replace(rows=rows(), scores=scores) if labelled else table


def _as_written(cell: Any) -> Any:
    """Return a cell without the apostrophe that `inert` added."""
    return cell[1:] if isinstance(cell, str) and cell != cell[1:] and inert(cell[1:]) == cell else cell


def _whole_distribution(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `cats` rescaled to add up to 1 if `top=` has cut an exclusive model's scores, or else an empty dict.

    The remaining scores would otherwise pass for multi-label ones.
    """
    cats = fields.get("cats")
    # The label reader reports a malformed cell later.
    with suppress(ValueError, TypeError, AttributeError, ArithmeticError, RecursionError):
        scores = json.loads(cats) if isinstance(cats, str) else cats
        scores = {label: value for label, value in scores.items() if value is not None}  # type: ignore[union-attr]
        is_exclusive = fields.get("predicted") in scores  # A multi-label model writes a list there.
        if is_exclusive and (total := sum(scores.values())) < 0.99:
            return {"cats": {label: value / total for label, value in scores.items()}}
    return {}
