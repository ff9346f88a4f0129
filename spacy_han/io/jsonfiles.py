"""The reader of JSON Lines, which is streamed, and of JSON, which is read whole."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import HanError
from .options import ReadOptions
from .schema import text_names
from .tables import Row, locate, pair_row
from .text_files import MAX_LINE, encoding_of, read_lines, suffix

_MAX_DEPTH = 50
_MAX_WHOLE_FILE = 1_000_000_000
_DECODER = json.JSONDecoder(strict=False)  # With this setting, `json.loads` would make one for each row.


def read_json(path: Path, options: ReadOptions) -> Iterator[Row]:
    def lines() -> Iterator[tuple[int, str]]:
        longest = _MAX_WHOLE_FILE if suffix(path) == ".json" else MAX_LINE
        return enumerate(read_lines(path, encoding, longest=longest), 1)

    encoding = encoding_of(path, options)
    items: Iterable[tuple[int, Any]]
    head = [line.strip() for _, line in islice((pair for pair in lines() if pair[1].strip()), 2)]
    # Either suffix may hold either form. The file is JSON Lines if its first line is a whole value and more follow.
    # A lone line also counts if it is a single row, and the suffix is not .json.
    if not head or _is_one_row(head[0]) and suffix(path) != ".json" or _is_closed(head[0]) and len(head) == 2:
        items = ((number, parse_json(path, number, line)) for number, line in lines() if line.strip())
    else:
        items = enumerate(_objects(parse_json(path, 1, _whole(path, lines())), options), 1)
    for number, item in items:
        is_pair = isinstance(item, list) and len(item) == 2
        if not is_pair and not isinstance(item, dict):
            raise HanError(f'{locate(path, number)} is no object or pair. Write {{"text": "...", "label": "..."}}.')
        if _is_too_deep(item):
            raise HanError(f"{locate(path, number)} is nested over {_MAX_DEPTH} deep, the limit. Flatten it.")
        yield pair_row(number, *item) if is_pair else Row(number, item)


def _is_closed(line: str) -> bool:
    """Return whether a line starts with a bracket and ends with its partner, as a whole object or list does."""
    return line[0] + line[-1] in ("{}", "[]")


def _is_one_row(line: str) -> bool:
    """Return whether a line is an object or a pair, and not a whole list of rows."""
    return _is_closed(line) and not re.match(r"\[\s*[\[\]{]", line)


def _whole(path: Path, lines: Iterable[tuple[int, str]]) -> str:
    parts = []
    size = 0
    for _, line in lines:
        if (size := size + len(line)) > _MAX_WHOLE_FILE:
            raise HanError(f"{path} has over {_MAX_WHOLE_FILE:,} characters, the limit for JSON. Use JSON Lines.")
        parts.append(line)
    return "".join(parts)


def parse_json(path: Path, first_line: int, text: str) -> Any:
    try:
        return _DECODER.decode(text.rstrip())
    except json.JSONDecodeError as error:
        where = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise HanError(f"{where} is not valid JSON ({error.msg}). Mend or remove it.") from error
    except RecursionError:
        raise HanError(f"{path}, line {first_line} is nested over {_MAX_DEPTH} deep, the limit. Flatten it.") from None
    except ValueError:
        raise HanError(f"{path}, line {first_line} has a number of over 4,300 digits. Put it in quotes.") from None


def _is_too_deep(item: Any) -> bool:
    level = [item]
    for _ in range(_MAX_DEPTH):
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return False
    return True


def _objects(data: Any, options: ReadOptions) -> list[Any]:
    """Return the rows of a JSON file: a bare list, a list under one key, a single object, or a table from pandas."""
    if not isinstance(data, dict):
        return data if isinstance(data, list) else [data]
    strings = [key for key, value in data.items() if isinstance(value, str)]
    has_id = "id" in data and not isinstance(data["id"], dict)
    has_text = text_names(strings, options) if options.text_column else "text" in map(str.lower, strings)
    # The file is one row if it has a text, or is a task such as {"id": 1, "data": {...}} from a labelling tool.
    if has_text or has_id and isinstance(data.get("data", data.get("fields")), dict):
        return [data]
    if isinstance(data.get("columns"), list) and isinstance(data.get("data"), list):  # pandas' orient="split".
        return [dict(zip(map(str, data["columns"]), row)) if isinstance(row, list) else row for row in data["data"]]
    lists = [value for value in data.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1:
        return lists[0]
    # By default, pandas writes each column by its index: {"text": {"0": "Hi"}, "label": {"0": "ham"}}.
    if data and all(isinstance(value, dict) for value in data.values()):
        indexes = dict.fromkeys(index for column in data.values() for index in column)
        return [{name: column.get(index) for name, column in data.items()} for index in indexes]
    return [data]
