"""Reads labels from the cells of a label column, which may hold names, lists, flags or scores."""

import ast
import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from .spelling import Labels, as_flag, as_probability, common_spellings, has_value, label_key, merge_labels, spelling

_NUMBER = r"[-+]?\d+(?:\.\d*)?"
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_LIST = re.compile(
    r"""\[(.*)\]|array\(\[(.*)\](?:,\s*dtype=.*)?\)|[({]\s*(['"].*)[)}]|\(([\d.]+(?:,\s*[\d.]+)+)\)|set\(()\)"""
    r"|\{([^{}]*)\}",  # PostgreSQL quotes an item only where it must.
    re.DOTALL,
)
_OBJECT = re.compile(rf"\{{\s*(?:{_QUOTED})\s*:.*\}}", re.DOTALL)
_OBJECT_LIST = re.compile(r"\[\s*\{.*\}\s*\]", re.DOTALL)
_OBJECTS = re.compile(f"{_OBJECT.pattern}|{_OBJECT_LIST.pattern}", re.DOTALL)
_RANGE = re.compile(rf"[\[(]\s*({_NUMBER}|-inf)\s*(?:,\s*({_NUMBER}|inf)|\+)\s*[\])]")
_SCALAR = rf"(?:{_NUMBER}|True|False)"
_ITEM = re.compile(
    rf"\s*(?:u?(?P<quoted>{_QUOTED})|(?P<number>{_SCALAR})(?=(?:\s+{_SCALAR})*$)|(?P<bare>[^,;，、'\"\s][^,;，、]*))"
    r"\s*[,;，、]?"
)
_ERROR_CELL = re.compile(r"#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|ERROR!)|Err:\d+", re.IGNORECASE)
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")


class LabelReader:
    """A reader of the cells of one label column.

    What a bracket means is settled once, from a sample of the column: ranges, 0/1 flags or lists of names.
    """

    def __init__(self, sample: Sequence[Any], separator: str | None, names: Mapping[str, str], strict: bool) -> None:
        """Settle how to read the column. `names` maps codes to names. If `strict`, any other label is refused."""
        self.separator = separator
        self.names = names
        self.strict = strict
        self.written: dict[str, set[str]] = defaultdict(set)
        """The ways in which each label was written."""
        self._key_name = lru_cache(maxsize=10_000, typed=True)(partial(self._name, code=False))  # Rows repeat keys.
        self.are_ranges = False
        self.are_objects = any(isinstance(cell, str) and _OBJECT.fullmatch(cell.strip()) for cell in sample)
        lists = [items for cell in sample if (items := self._try_items(cell))]
        values = [item for cell_items in lists for item in cell_items]
        # [0, 1, 0] and [0.2, 0.8] are vectors with a value for each label, if all the lists are as long.
        is_vector = len({len(cell_items) for cell_items in lists}) == 1 and len(lists[0]) > 1
        is_vector &= all(
            as_probability(value) is not None and spelling(value).lower() not in ("yes", "no") for value in values
        )
        is_binary = is_vector and None not in map(as_flag, values)
        # But [0, 0.5] and [0.5, 1] are ranges, each of which is one label's name.
        brackets = {cell.strip() for cell in sample if isinstance(cell, str) and _LIST.fullmatch(cell.strip())}
        self.are_ranges = not (is_binary or separator or self._are_codes(values)) and _are_ranges(brackets)
        self.are_flags = is_vector and not self.are_ranges
        """Whether each cell is a vector of flags or probabilities, with one for each label."""

    def __call__(self, cell: object) -> tuple[Labels, bool] | None:
        """Return a cell's labels and whether all others are false rather than unknown, or None if it is unlabelled."""
        if isinstance(cell, str) and (_OBJECTS.fullmatch(cell.strip()) or self.are_objects and cell.strip() == "{}"):
            cell = read_object(cell.strip())
        cell = from_transformers(cell)
        if isinstance(cell, dict) and (name := _named(cell)) is not cell:
            cell = name
        if isinstance(cell, dict):
            # A converted corpus has the names already, and they may look like codes.
            is_named = not self.strict and self.names and set(cell) <= set(self.names.values())
            values = {
                key if is_named else self._key_name(key): as_probability(score)
                for key, score in cell.items()
                if has_value(score)
            }
            for name, value in values.items():
                if value is None:
                    raise ValueError(f"the label {name!r} needs a number from 0 to 1. Give one, or leave it empty")
            return (values, False) if values else None  # type: ignore[return-value]
        if (items := self._split(cell)) is None:
            return ({name: 1.0}, True) if (name := self._name(cell)) else None
        if any(isinstance(item, list | tuple | dict) for item in items):
            raise ValueError("a list of labels holds another list or object. Give names, or objects with a name")
        if self.are_flags and items:
            return self._flags(items), True
        return dict.fromkeys(filter(None, map(self._name, items)), 1.0), True

    def _flags(self, items: list[Any]) -> Labels:
        names = list(filter(None, self.names.values()))
        flags = list(map(as_probability, items))
        if len(names) != len(items) or None in flags:
            raise ValueError(f"the labels are a vector of {len(items)} flags. Name them, in order, with `label_names=`")
        return dict(zip(names, flags))  # type: ignore[arg-type]

    def _name(self, value: object, code: bool = True) -> str:
        """Return a value's label, or "" if it has none. Without `code`, even a strict reader takes an unknown name."""
        name = spelling(value)
        if _ERROR_CELL.fullmatch(name):
            return ""
        if not name.isascii() and re.search("[\ud800-\udfff]", name):
            raise ValueError("a label holds half of an escaped character, such as \\ud83d. Remove it")
        if name in self.names:
            return self.names[name]
        if code and self.strict and name and label_key(name) not in map(label_key, self.names.values()):
            raise ValueError(f"`label_names=` has no name for {name!r}. Give it a row with that code and its name")
        if name:
            self.written[name].add(str(value).strip())
        return name

    def _are_codes(self, values: list[Any]) -> bool:
        return all(spelling(value) in self.names for value in values)

    def _split(self, cell: object) -> list[Any] | None:
        """Return the items of a list, or of a cell parted by the separator. None means that the cell is no list."""
        items = self._items(cell)
        if items is None and self.separator and not isinstance(cell, dict):
            text = cell if isinstance(cell, str) else spelling(cell)
            return text.split(self.separator) if text.strip() else []
        return items

    def _try_items(self, cell: object) -> list[Any] | None:
        try:
            return self._split(cell)
        except ValueError:  # It is reported with its row, later.
            return None

    def _items(self, cell: Any) -> list[Any] | None:
        """Return the items of a list or of a cell that spells one, or None for any other cell."""
        if isinstance(cell, str) and _OBJECT_LIST.fullmatch(cell.strip()):
            cell = read_object(cell.strip())
        if isinstance(cell, list | tuple | set):
            return list(map(_named, cell))
        return list_items(cell, self.separator) if isinstance(cell, str) and not self.are_ranges else None


def list_items(text: str, separator: str | None = None) -> list[str] | None:
    """Return the items of a list that Python, NumPy or a person wrote into a cell, or None if it is no list.

    The `separator` also parts the items of a list that has no quotes.
    """
    # Lists include ['a', 'b'], [a, b], NumPy's ['a' 'b'] and array([1, 2]), ('a',), set() and PostgreSQL's {a,b}.
    match = _LIST.fullmatch(text.strip())
    if not match or _OBJECT.fullmatch(text.strip()):
        return None
    rest = _NUMPY_SCALAR.sub(r"\1", next(group for group in match.groups() if group is not None)).strip()
    # Curly quotes around a whole item, as in [“a”, “b”], become straight ones.
    rest = re.sub(r"(?<![^\s,])[‘“]([^‘“]*?)[’”](?![^\s,])", lambda quoted: repr(quoted[1]), rest)
    if re.search(r"[\[\]]", re.sub(_QUOTED, "", rest)):  # Such as "[urgent] [billing]".
        return None
    items = []
    position = 0
    while position < len(rest):
        if not (item := _ITEM.match(rest, position)):
            raise ValueError(f"cannot read the list of labels {text[:60]!r}. Write it as ['a', 'b']")
        items.append(_unquote(item["quoted"]) if item["quoted"] else item["number"] or item["bare"])
        position = item.end()
    if not separator or "'" in rest or '"' in rest:
        return items
    return [part for item in items for part in item.split(separator)]


def from_transformers(answer: Any) -> Any:
    """Return a transformers pipeline's answer for one text as a label or scores by label. Other values pass through."""
    if _is_scored_label(answer):
        return answer["label"]
    if isinstance(answer, list) and answer and all(map(_is_scored_label, answer)):
        return {item["label"]: item["score"] for item in answer} if len(answer) > 1 else answer[0]["label"]
    if isinstance(answer, dict) and isinstance(labels := answer.get("labels"), list):
        scores = answer.get("scores")
        if isinstance(scores, list) and len(scores) == len(labels):
            return dict(zip(map(spelling, labels), scores))
    return answer


def _is_scored_label(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("label"), str) and "score" in item


def _named(item: Any) -> Any:
    """Return the name of a label that is an object, as issue trackers give it, or else the item unchanged.

    In `cats`, a label called "name" has a number, so a number does not count as a name.
    """
    name = item.get("name") if isinstance(item, dict) else None
    return name if isinstance(name, str) and name and as_probability(name) is None else item


def _are_ranges(cells: set[str]) -> bool:
    """Return whether the cells are all ranges. Ranges rise and do not overlap, unlike pairs of class codes."""
    matches = list(map(_RANGE.fullmatch, cells))
    spans = sorted({(float(match[1]), float(match[2] or "inf")) for match in matches if match})
    # (0, 10] and (10, 20] give the rising ends 0, 10, 10, 20. The codes [1, 3] and [2, 4] give 1, 3, 2, 4.
    ends = [end for span in spans for end in span]
    return bool(matches) and all(matches) and ends == sorted(ends) and all(low < high for low, high in spans)


def _unquote(quoted: str) -> str:
    return read_object(quoted) if "\\" in quoted else quoted[1:-1]


def read_object(text: str) -> Any:
    """Parse a value that is written as JSON or as a Python literal."""
    for read in json.loads, ast.literal_eval:
        try:
            return read(_NUMPY_SCALAR.sub(r"\1", text))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise ValueError(f"cannot read the labels {text[:60]!r}. Write them as {{'a': 1, 'b': 0}}")


def vote(answers: Sequence[tuple[Labels, bool]]) -> tuple[Labels, bool] | None:
    """Merge several answers about one text, by majority for each label.

    Each answer, like the result, is its labels and whether those that it leaves out are false rather than unknown.
    A tied label is unknown. Return None if no label is settled.
    """
    common = common_spellings(Counter(label for labels, _ in answers for label in labels))
    answers = [(merge_labels(labels, common.__getitem__), complete) for labels, complete in answers]
    votes: dict[str, list[float]] = {}
    for label in dict.fromkeys(label for labels, _ in answers for label in labels):
        votes[label] = [labels.get(label, 0.0) for labels, complete in answers if complete or label in labels]
    if all(complete and sum(labels.values()) == 1 for labels, complete in answers):  # The commonest choice wins.
        most = max(map(sum, votes.values()))
        winners = [label for label, ballots in votes.items() if sum(ballots) == most]
        return ({winners[0]: 1.0}, True) if len(winners) == 1 else None
    settled = {
        label: float(2 * sum(ballots) > len(ballots))
        for label, ballots in votes.items()
        if 2 * sum(ballots) != len(ballots)
    }
    complete = any(complete for _, complete in answers) and len(settled) == len(votes)
    return (settled, complete) if settled or complete else None
