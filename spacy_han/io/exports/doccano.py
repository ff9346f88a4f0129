"""doccano exports every row, labelled or not. Its CSV joins labels with #."""

import re
from collections.abc import Iterator

from ..options import ReadOptions
from ..schema import column_named
from ..tables import Row, Table


def recognises(names: list[str], sample: list[Row], options: ReadOptions) -> bool:
    label = column_named(names, "label")
    if not label or not column_named(names, "id") or options.label_column not in ((), (label,)):
        return False
    if "Comments" in names:  # Always a list, even in CSV.
        return all(re.fullmatch(r"\[.*\]", str(row.fields.get("Comments")), re.DOTALL) for row in sample)
    # Before it had comments, only the list under a singular name marks its JSON.
    return all(isinstance(row.fields.get(label), list) for row in sample)


def adapt(table: Table, options: ReadOptions, labelled: bool) -> Table:
    label = column_named(table.columns, "label") or "label"

    def rows() -> Iterator[Row]:
        for row in table.rows:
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
