"""Checks an exported file against the pipeline that it came from."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..decisions.calibration import Decisions
from ..io.cells import plain_cell
from ..model.branches.column_encoding import Column
from ..model.branches.columns import columns_of
from ..nn.pooling import MaxPooling
from ..pipeline.components import Component
from .session import run_session

_AWKWARD = [
    "",
    " \n",
    "It's 6.5 (twice!) <br />Next.\n\nÉté 😀",
    "这家酒店的房間很好。价格 100 元！",
    "ｆｕｌｌ soft\xadly\u200b 한국어 ½…",
    "\u200b",
    "हिन्दी ภาษาไทย " * 80,
]


def sample_texts(component: Component) -> list[str]:
    """Return awkward texts, and some that are made of words that the pipeline knows."""
    rng = random.Random(0)
    words = component.classifier.known_words(component.pipe.vocab) or ["a"]
    return _AWKWARD + [" ".join(rng.choices([*rng.choices(words, k=9), "."], k=rng.randint(1, 60))) for _ in range(60)]


def _sample_cells(column: Column, count: int) -> list[Any]:
    """Return known, unknown and missing cells. They go to the graph as a user's would, with no cleaning."""
    rng = random.Random(column.name)
    if column.reader.kind == "numbers":
        return rng.choices([*(knot + 0.3 for knot in column.knots), np.nan], k=count)
    spellings = [*column.values[:20], *column.spellings[:20], *map(str.upper, column.values[:5]), "unknown", ""]
    if column.reader.kind == "tags":
        spellings += [column.reader.mark.join(column.values[:2])]
    return rng.choices(spellings, k=count)


def largest_difference(component: Component, session: Any, texts: Sequence[str]) -> float:
    """Return the most that the file and the pipeline differ by in a score, a confidence or a token's attention."""
    classifier = component.classifier
    branch = columns_of(classifier.branches)
    columns = branch.encoding.columns if branch else []
    cells = {column.name: _sample_cells(column, len(texts)) for column in columns}
    rows = [{name: plain_cell(column[i]) for name, column in cells.items()} for i in range(len(texts))]
    kinds = {column.name: np.float32 if column.reader.kind == "numbers" else object for column in columns}
    outputs = run_session(session, texts, {f"column_{name}": np.array(cells[name], kinds[name]) for name in cells})
    filled = [i for i, text in enumerate(texts) if text]
    expected = Decisions.none(len(texts), len(component.labels))
    attention = np.zeros(0)
    if filled:
        batch = classifier.read_texts([texts[i] for i in filled], columns=[rows[i] for i in filled])
        prediction, token_attention = classifier.predict(batch)
        assert token_attention is not None
        expected.put(filled, classifier.calibration.decide(component.space, prediction))
        attention = token_attention.weights
    pairs = [
        (outputs["scores"], expected.scores),
        (outputs["confidence"], expected.confidence),
        (outputs["attention"], attention),
    ]
    if any(actual.shape != wanted.shape for actual, wanted in pairs):
        return np.inf
    # Rounding picks among equal maxima, which moves attention alone.
    if any(isinstance(module, MaxPooling) for module in classifier.modules()):
        pairs.pop()
    return float(np.max([np.abs(actual - wanted).max(initial=0) for actual, wanted in pairs]))
