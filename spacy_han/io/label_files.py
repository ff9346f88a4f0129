"""Readers of tables about labels: what each label means, and the names of labels that the data gives as codes."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import HanError
from ..labels.spelling import as_numbers, label_key, spelling
from .data import find_files
from .formats import read_table
from .frames import open_values
from .jsonfiles import parse_json
from .options import ReadOptions
from .schema import label_names, plain, text_names
from .tables import Table
from .text_files import check_packed, read_lines, suffix

_CODE = re.compile(r"(label|class|category|cat|topic)( [a-z]|\W*\d[\W\d]*)", re.IGNORECASE)


def read_descriptions(data: Any, encoding: str | None = None) -> dict[str, str]:
    """Return each label's description, from a list of names, a dict or a table.

    A description can be empty, and several descriptions of one label are joined.
    """
    if isinstance(data, list | tuple | set | np.ndarray) and all(isinstance(name, str) for name in data):
        data = dict.fromkeys(sorted(data) if isinstance(data, set) else data, "")
    if isinstance(data, Mapping) and all(isinstance(value, str | None) for value in data.values()):
        data = [{"label": label, "description": text} for label, text in data.items()]
    descriptions: dict[str, list[str]] = {}
    spellings: dict[str, str] = {}
    for fields in _rows(data, ReadOptions(other_encoding=encoding)):
        for name in filter(None, map(spelling, fields[0] if isinstance(fields[0], list) else fields[:1])):
            descriptions.setdefault(spellings.setdefault(label_key(name), name), []).append(spelling(fields[1]))
    return {name: " ".join(filter(None, texts)) for name, texts in descriptions.items()}


def _rows(data: Any, options: ReadOptions) -> Iterator[tuple[Any, Any]]:
    """Yield the label cell and the description cell of each row."""
    for name, table in _tables(data, options):
        labels = label_names(table.columns, options) or [column for column in table.columns if plain(column) == "name"]
        others = [column for column in table.columns if column not in labels]
        texts = [column for column in others if plain(column) == "description"] or text_names(others, options) or others
        if len(labels) != 1 or len(texts) > 1:
            raise HanError(
                f"{name} has the columns {table.columns[:10]}. Label descriptions need the columns 'label' and "
                "'description', or just 'label', named in the first row."
            )
        yield from ((row.fields.get(labels[0]), row.fields.get(texts[0]) if texts else "") for row in table.rows)


def _tables(data: Any, options: ReadOptions) -> list[tuple[str, Table]]:
    if paths := find_files(data, labelled=True):
        for path in paths:
            check_packed(path)
        return [(str(path), read_table(path, options, labelled=True)) for path in paths]
    name, read = open_values(data, "")
    return [(name, read())]


def describe_labels(labels: Sequence[str], descriptions: Mapping[str, str]) -> list[str]:
    """Return each label's description, or else its name as words, or "" for a mere code such as LABEL_1.

    A number or a letter is a code only if all the names are. Beside "invoice", "1099" says something.
    """
    described = {label_key(name): description for name, description in descriptions.items()}
    names = [" ".join(re.sub(r"[_\-./:]|(?<=[a-z])(?=[A-Z])", " ", label).split()) for label in labels]
    are_codes = all(re.fullmatch(r"[A-Za-z]|[\W\d]*", name) for name in names)
    names = ["" if are_codes or _CODE.fullmatch(name) else name for name in names]
    return [described.get(label_key(label)) or name for label, name in zip(labels, names)]


def read_label_names(given: Any, encoding: str | None) -> dict[str, str]:
    """Return the name of each label code, from a dict, a list whose places count from 0, or a file.

    The file holds either of those as JSON, or has one name on each line, or a code and a name on each.
    """
    if isinstance(given, str | os.PathLike):
        given = _read_names(Path(given), ReadOptions(no_header=True, other_encoding=encoding))
    pairs = list(given.items() if isinstance(given, Mapping) else enumerate(given))
    names = {spelling(code): spelling(name) for code, name in pairs}
    if as_numbers(names.values()) and not as_numbers(names):  # It is reversed, as Hugging Face's label2id is.
        names = {code: name for name, code in names.items()}
    if not names or not all(names.values()) or len(names) < len(pairs):
        raise HanError("`label_names=` needs one name for each code, with no code twice.")
    return names


def _has_an_object_a_line(text: str) -> bool:
    return bool(re.match(r"\s*\{.*\}\s*\n\s*\{", text))


def _read_names(path: Path, options: ReadOptions) -> Any:
    """Return a file's label names, as a dict by code if it gives codes, or else as a list."""
    if not path.is_file():
        raise HanError(f"{path} does not exist. Check `label_names=`.")
    check_packed(path)
    if suffix(path) == ".json" and not _has_an_object_a_line(text := "".join(read_lines(path, "utf-8"))):
        value = parse_json(path, 1, text)
        if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
            return value.get("id2label", value) if isinstance(value, dict) else value if isinstance(value, list) else []
    rows = [list(map(spelling, row.fields.values())) for row in read_table(path, options, labelled=True).rows]
    rows = [[cell for cell in row if cell] for row in rows if any(row)]
    if rows and rows[0][0].lower() in ("code", "id", "label", "index", "name", "class", "value", "key"):
        del rows[0]
    if any(len(row) < 2 for row in rows):
        lines = [", ".join(row) for row in rows]
        # Lines such as "0: billing" hold codes, unless a number is above the count of lines, as in "1099 forms".
        coded = [match.groups() for line in lines if (match := re.fullmatch(r"(\d+)[:.=]? (.+)", line))]
        if len(coded) < len(lines) or {int(code) for code, _ in coded} - set(range(len(lines) + 1)):
            return lines
        rows = list(map(list, coded))
    pairs = [(code, name) for code, name, *_ in rows]
    if len(dict(pairs)) < len(pairs):
        raise HanError(f"{path} has a code twice. Give each one name.")
    return dict(pairs)
