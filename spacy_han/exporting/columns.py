"""The branch of a row's other columns, in a graph."""

from collections.abc import Iterator

import numpy as np

from ..io.features import FLAGS
from ..model.branches.column_encoding import Column
from ..model.branches.columns import ColumnBranch
from .graph import Graph, Value


def column_inputs(branch: ColumnBranch, graph: Graph) -> list[Value]:
    kinds = (np.float32 if column.reading.kind == "numbers" else object for column in branch.encoding.columns)
    return [Value(graph, f"column_{name}", dtype) for name, dtype in zip(branch.names, kinds)]


def column_logits(branch: ColumnBranch, inputs: list[Value]) -> tuple[Value, Value]:
    """The logits [texts, labels], and whether each text is read alone."""
    graph = inputs[0].graph
    weights, means = branch.linear
    logits = graph.constant(-means @ weights)
    is_alone = graph.constant(True)
    for column, start, cells in zip(branch.encoding.columns, branch.encoding.starts, inputs):
        cells = cells.append(np.array([""] if cells.dtype == object else [np.nan], cells.dtype))  # So none is empty.
        features, is_missing = (_ramps if column.reading.kind == "numbers" else _values)(column, cells)
        logits = (
            logits + is_missing.to(np.float32).column.append(features, axis=1) @ weights[start : start + len(column)]
        )
        is_silent = is_missing & graph.constant(not branch.knows_blanks)
        if len(column.knots) == 1:  # It has no ramp, so a number gives it no feature.
            is_silent = is_silent | ~is_missing
        is_alone = is_alone & is_silent
    return logits, is_alone


def _ramps(column: Column, numbers: Value) -> tuple[Value, Value]:
    graph = numbers.graph
    knots = np.array(column.knots, np.float32)
    is_missing = graph.IsNaN(numbers)
    ramps = (graph.Where(is_missing, -np.inf, numbers).column - knots[:-1]) / np.diff(knots)
    return graph.Clip(ramps, 0, 1), is_missing


def _values(column: Column, strings: Value) -> tuple[Value, Value]:
    graph = strings.graph
    places = {form: i for i, value in enumerate(column.values) for form in _forms(column, value)}
    if not places:
        return strings.length.append(np.array([0])).filled(0, np.float32), strings.length.filled(True, np.bool_)
    parts = strings.column
    if column.reading.kind == "tags":
        graph.opset = 20
        parts, _ = graph.StringSplit(strings, delimiter=column.reading.mark, outputs=2)
        parts = parts.append(strings.column, axis=1)  # Empty strings alone would leave it no column.
    settings = {"mode": "TF", "min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "ngram_counts": [0]}
    pool = {"pool_strings": [form.encode() for form in places], "ngram_indexes": list(places.values())}
    found = graph.Min(graph.TfIdfVectorizer(parts, dtype=np.float32, **settings, **pool), 1)
    return found, found.reduce("Max", 1) < 1


def _forms(column: Column, value: str) -> Iterator[str]:
    """A graph has no portable way to change case or to trim, so it knows the usual forms."""
    words = [word for word, flag in FLAGS.items() if flag == value] if column.reading.kind == "flags" else [value]
    for word in words:
        for form in word, word.lower(), word.upper(), word.title(), word.capitalize():
            if form.casefold() == word.casefold():
                yield from (form, f" {form}", f"{form} ", f" {form} ")
