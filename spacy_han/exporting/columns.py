"""The branch of a row's other columns, in a graph."""

import unicodedata
from collections.abc import Iterator

import numpy as np

from ..decisions.held_out import Gap
from ..io.cells import FLAGS
from ..model.branches.column_encoding import Column
from ..model.branches.columns import SMALL_GAP, ColumnBranch
from .graph import Graph, Value

_LIST_MARKS = "[]{}(),'\""
_LARGEST_COUNT = 999  # The graph reads counts up to this one in a column of flags.
_WIDEST_CODE = 10  # The graph matches a numeric code with leading zeros up to this many digits.


def column_inputs(branch: ColumnBranch, graph: Graph) -> list[Value]:
    kinds = (np.float32 if column.reader.kind == "numbers" else object for column in branch.encoding.columns)
    return [Value(graph, f"column_{name}", dtype) for name, dtype in zip(branch.names, kinds)]


def column_logits(branch: ColumnBranch, inputs: list[Value]) -> tuple[Value, Value]:
    """Return the logits [texts + 1, labels], and each row's `Gap`. The last row is a filler, which the caller drops.

    A column's "say" is its share in how much the columns move the logits, and `lacking` sums it over missing cells.
    A text is "alone" if every column is "silent", which means that it gives the row no feature that counts.
    """
    graph = inputs[0].graph
    weights, means = branch.linear
    logits = graph.constant(-means @ weights)
    is_alone = graph.constant(True)
    lacking = graph.constant(0.0)
    for column, start, say, cells in zip(branch.encoding.columns, branch.encoding.starts, branch.says, inputs):
        # One more row keeps every array from being empty, which some operators refuse.
        cells = cells.append(np.array(["?"] if cells.dtype == object else [np.nan], cells.dtype))
        features, is_missing = (_ramps if column.reader.kind == "numbers" else _values)(column, cells)
        missing = is_missing.to(np.float32).column
        # Older runtimes infer a wrong shape for an array with no columns.
        features = missing.append(features, axis=1) if len(column) > 1 else missing
        logits = logits + features @ weights[start : start + len(column)]
        lacking = lacking + is_missing.to(float) * float(say)
        is_silent = is_missing & graph.constant(not branch.knows_blanks)
        if len(column.knots) == 1:  # It has no ramp, so a number gives it no feature.
            is_silent = is_silent | ~is_missing
        is_alone = is_alone & is_silent
    # The two comparisons add up to `Gap.NONE`, `Gap.USUAL` or `Gap.UNUSUAL`, which are 0, 1 and 2.
    gaps = (lacking >= SMALL_GAP).to(np.int64) + (lacking >= branch.usual_gap + SMALL_GAP).to(np.int64)
    return logits, graph.Where(is_alone, int(Gap.ALL), gaps)


def _ramps(column: Column, numbers: Value) -> tuple[Value, Value]:
    """Return the features [texts, ramps] of a column of numbers, and a mask of the missing cells.

    A ramp rises from 0 to 1 between two neighbouring knots. With the knots 0, 10 and 20, the number 15 gives [1, 0.5].
    """
    graph = numbers.graph
    knots = np.array(column.knots, np.float32)
    is_missing = graph.IsNaN(numbers)
    ramps = (graph.Where(is_missing, -np.inf, numbers).column - knots[:-1]) / np.diff(knots)
    return graph.Clip(ramps, 0, 1), is_missing


def _values(column: Column, strings: Value) -> tuple[Value, Value]:
    """Return the features [texts, values] of a column of strings, and a mask of the cells with no known value."""
    graph = strings.graph
    if not column.values:
        return strings.length.append(np.array([0])).filled(0, np.float32), strings.length.filled(True, np.bool_)
    places = {form: place - 1 for form in sorted(set(spellings_of(column))) if (place := _place(column, form))}
    parts = _tags(column, strings) if column.reader.kind == "tags" else strings.column
    # With these settings, TfIdfVectorizer only counts each listed string, in the feature that `places` gives it.
    settings = {"mode": "TF", "min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "ngram_counts": [0]}
    pool = {"pool_strings": [form.encode() for form in places], "ngram_indexes": list(places.values())}
    features = graph.Min(graph.TfIdfVectorizer(parts, dtype=np.float32, **settings, **pool), 1)
    return features, features.reduce("Max", 1) < 1


def _place(column: Column, form: str) -> int:
    """Return the feature, from 1, that the pipeline gives to a category or a tag in this spelling, or 0 if unknown."""
    values = column.reader.values([form.strip(" '\"")] if column.reader.kind == "tags" else form)
    return column.place_of(values[0]) if values else 0


def _tags(column: Column, strings: Value) -> Value:
    """Return the cells cut into [texts, parts], at the column's mark or at a list's brackets, commas and quotes."""
    graph = strings.graph
    graph.opset = 20
    is_list = graph.RegexFullMatch(strings, pattern=r"(?s)\s*(\[.*\]|\{.*\}|\(['\"].*\))\s*", dtype=np.bool_)
    # Each cell is cut in one of two ways, as "a|b" or as "['a', 'b']", and the other way gets the filler.
    filler = graph.Constant(value_strings=[b"?"], dtype=object)
    plain, _ = graph.StringSplit(graph.Where(is_list, filler, strings), delimiter=column.reader.mark, outputs=2)
    listed = graph.Where(is_list, strings, filler).column
    for mark in _LIST_MARKS:
        if not any(mark in value for value in column.values):
            listed = graph.StringSplit(listed, delimiter=mark, outputs=2)[0].reshape(0, -1)
    return plain.append(listed, axis=1)


def spellings_of(column: Column) -> Iterator[str]:
    """Yield the strings that a graph matches. It has no portable way to trim a string or to change its case."""
    words = [*column.values, *column.spellings]
    if column.reader.kind == "flags":
        words += FLAGS
        yield from (f"{count}{ending}" for count in range(_LARGEST_COUNT + 1) for ending in ("", ".0"))
    for word in words:
        forms = {word, word.lower(), word.upper(), word.title(), word.capitalize(), word.casefold()}
        forms |= {word.replace("i", "İ").upper(), word.replace("I", "ı").replace("İ", "i").lower()}
        # A spreadsheet can write the code "007" as "7", "7.0" or "00007".
        if word.isdigit():
            bare = word.lstrip("0") or "0"
            forms |= {f"{bare}.0", f"{bare}.00", f"{bare},0", *map(bare.zfill, range(_WIDEST_CODE + 1))}
        forms |= {unicodedata.normalize("NFD", form) for form in forms}
        forms |= {form.replace(" ", "\xa0") for form in forms}
        if column.reader.kind == "tags":
            forms |= {f"{quote}{word}{quote}" for quote in "'\""}
        for form in forms:
            yield from (form, f" {form}", f"{form} ", f" {form} ", f"\xa0{form}", f"{form}\xa0")
