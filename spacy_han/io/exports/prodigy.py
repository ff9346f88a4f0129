"""Prodigy exports one row for each answer: to a choice among labels, or to one `label` with accept or reject."""

from collections.abc import Iterator

from ..options import ReadOptions
from ..schema import plain
from ..tables import Row, Table

_ANSWERS = ("accept", "reject", "ignore")


def recognises(names: list[str], sample: list[Row], options: ReadOptions) -> bool:
    answers = [row.fields.get("answer") for row in sample]
    if not {"label", "accept"} & set(names) or not set(map(plain, options.label_column)) <= {"label", "accept"}:
        return False
    return any(answers) and all(answer in (*_ANSWERS, None, "") for answer in answers)


def _is_single(config: object) -> bool:
    return isinstance(config, dict) and config.get("choice_style") == "single"


def adapt(table: Table, options: ReadOptions, labelled: bool) -> Table:
    def rows() -> Iterator[Row]:
        for row in table.rows:
            fields, answer = row.fields, row.fields.get("answer")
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
