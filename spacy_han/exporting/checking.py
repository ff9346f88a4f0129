"""Runs an exported file beside the pipeline that it came from."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..decisions.calibration import Decisions
from ..io.features import Columns
from ..model.branches.column_encoding import Column
from ..model.branches.columns import columns_of
from ..nn.pooling import MaxPooling
from ..pipeline.components import Component
from .session import column_arrays, run_session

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
    """Awkward ones, and some made of words that the pipeline knows."""
    rng = random.Random(0)
    words = component.classifier.known_words(component.pipe.vocab) or ["a"]
    return _AWKWARD + [" ".join(rng.choices([*rng.choices(words, k=9), "."], k=rng.randint(1, 60))) for _ in range(60)]


def _sample_columns(columns: Sequence[Column], count: int) -> list[Columns]:
    """Known values, unknown ones and missing ones."""
    rng = random.Random(0)
    choices = {
        one.name: [*one.values[:20], *(knot + 0.3 for knot in one.knots), *["?"] * (not one.knots), None]
        for one in columns
    }
    return [{name: rng.choice(own) if row % 7 else None for name, own in choices.items()} for row in range(count)]


def largest_difference(component: Component, session: Any, texts: Sequence[str]) -> float:
    """In a score, a confidence or a token's attention."""
    classifier = component.classifier
    branch = columns_of(classifier.branches)
    columns = branch.encoding.columns if branch else []
    rows = _sample_columns(columns, len(texts))
    found = run_session(session, texts, column_arrays({one.name: one.reading for one in columns}, rows))
    filled = [i for i, t in enumerate(texts) if t]
    expected = Decisions.none(len(texts), len(component.labels))
    attention = np.zeros(0)
    if filled:
        batch = classifier.read_texts([texts[i] for i in filled], columns=[rows[i] for i in filled])
        prediction, own = classifier.predict(batch)
        assert own is not None
        expected.put(filled, classifier.calibration.decide(component.space, prediction))
        attention = own.weights
    pairs = [
        (found["scores"], expected.scores),
        (found["confidence"], expected.confidence),
        (found["attention"], attention),
    ]
    if any(one.shape != other.shape for one, other in pairs):
        return np.inf
    if any(
        isinstance(one, MaxPooling) for one in classifier.modules()
    ):  # Rounding picks among equal maxima, which moves attention alone.
        pairs.pop()
    return float(np.max([np.abs(one - other).max(initial=0) for one, other in pairs]))
