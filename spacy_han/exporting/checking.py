"""Runs an exported file beside the pipeline that it came from."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ..decisions.calibration import Decisions
from ..pipeline.components import Component

_OUTPUTS = "labels", "scores", "confidence", "decided", "chosen", "attention", "spans"
_AWKWARD = [
    "",
    " \n",
    "It's 6.5 (twice!) <br />Next.\n\nÉté 😀",
    "这家酒店的房間很好。价格 100 元！",
    "ｆｕｌｌ soft\xadly\u200b 한국어 ½…",
    "\u200b",
    "हिन्दी ภาษาไทย " * 80,
]


def open_session(path: Path, threads: int = 0) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run_session(session: Any, texts: Sequence[str], outputs: Sequence[str] = _OUTPUTS) -> dict[str, np.ndarray]:
    encoded = [text.encode() for text in texts]
    inputs = {
        "utf8": np.frombuffer(b"".join(encoded), np.uint8),
        "lengths": np.array(list(map(len, encoded)), np.int64),
    }
    return dict(zip(outputs, session.run(outputs, inputs)))


def sample_texts(component: Component) -> list[str]:
    """Awkward ones, and some made of words that the pipeline knows."""
    rng = random.Random(0)
    words = component.classifier.known_words(component.pipe.vocab) or ["a"]
    return _AWKWARD + [" ".join(rng.choices([*rng.choices(words, k=9), "."], k=rng.randint(1, 60))) for _ in range(60)]


def largest_difference(component: Component, session: Any, texts: Sequence[str]) -> float:
    """In a score, a confidence or a token's attention."""
    found = run_session(session, texts)
    classifier = component.classifier
    filled = [i for i, t in enumerate(texts) if t]
    expected = Decisions.none(len(texts), len(component.labels))
    attention = np.zeros(0)
    if filled:
        prediction, own = classifier.predict(classifier.read_texts([texts[i] for i in filled]))
        assert own is not None
        expected.put(filled, classifier.calibration.decide(component.space, prediction))
        attention = own.weights
    pairs = (
        (found["scores"], expected.scores),
        (found["confidence"], expected.confidence),
        (found["attention"], attention),
    )
    if any(one.shape != other.shape for one, other in pairs):
        return np.inf
    return float(np.max([np.abs(one - other).max(initial=0) for one, other in pairs]))
