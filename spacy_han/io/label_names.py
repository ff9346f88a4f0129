"""The names of labels that the data gives as codes."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import HanError
from ..labels.spelling import as_numbers, spelling
from .formats import read_table
from .jsonfiles import parse_json
from .opening import read_lines, suffix
from .options import ReadOptions


def read_options(**keywords: Any) -> ReadOptions:
    if (given := keywords.get("label_names")) is not None:
        keywords["label_names"] = read_label_names(given, keywords.get("encoding"))
    return ReadOptions.of(**keywords)


def read_label_names(given: Any, encoding: str | None) -> dict[str, str]:
    """From a dict, a list whose places count from 0, or a file of either: JSON, names one a line, or code and name."""
    if isinstance(given, str | os.PathLike):
        given = _read(Path(given), ReadOptions(no_header=True, remembered=ReadOptions(encoding=encoding)))
    pairs = list(given.items() if isinstance(given, Mapping) else enumerate(given))
    names = {spelling(code): spelling(name) for code, name in pairs}
    if as_numbers(names.values()) and not as_numbers(names):  # Such as Hugging Face's label2id.
        names = {code: name for name, code in names.items()}
    if not names or not all(names.values()) or len(names) < len(pairs):
        raise HanError("`label_names=` needs one name for each code, with no code twice.")
    return names


def _has_an_object_a_line(text: str) -> bool:
    return bool(re.match(r"\s*\{.*\}\s*\n\s*\{", text))


def _read(path: Path, options: ReadOptions) -> Any:
    if not path.is_file():
        raise HanError(f"{path} does not exist. Check `label_names=`.")
    if suffix(path) == ".json" and not _has_an_object_a_line(text := "".join(read_lines(path, "utf-8"))):
        found = parse_json(path, 1, text)
        if not isinstance(found, list) or not all(isinstance(item, dict) for item in found):
            return found.get("id2label", found) if isinstance(found, dict) else found if isinstance(found, list) else []
    rows = [list(map(spelling, row.fields.values())) for row in read_table(path, options, labelled=True).rows]
    rows = [[cell for cell in row if cell] for row in rows if any(row)]
    if rows and rows[0][0].lower() in ("code", "id", "label", "index", "name", "class", "value", "key"):
        del rows[0]
    if any(len(row) < 2 for row in rows):
        lines = [", ".join(row) for row in rows]
        coded = [found.groups() for line in lines if (found := re.fullmatch(r"(\d+)[:.=]? (.+)", line))]
        if len(coded) < len(lines) or {int(code) for code, _ in coded} - set(range(len(lines) + 1)):
            return lines
        rows = list(map(list, coded))
    pairs = [(code, name) for code, name, *_ in rows]
    if len(dict(pairs)) < len(pairs):
        raise HanError(f"{path} has a code twice. Give each one name.")
    return dict(pairs)
