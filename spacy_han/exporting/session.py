"""Runs an exported file. It needs onnxruntime, and not onnx."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ..io.features import Columns, Reading
from ..io.schema import plain

_OUTPUTS = "labels", "scores", "confidence", "decided", "chosen", "attention", "spans"


def open_session(path: Path, threads: int = 0) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run_session(
    session: Any, texts: Sequence[str], columns: Mapping[str, np.ndarray] | None = None
) -> dict[str, np.ndarray]:
    """`columns` is from `column_arrays`."""
    encoded = [text.encode() for text in texts]
    inputs = {
        "utf8": np.frombuffer(b"".join(encoded), np.uint8),
        "lengths": np.array(list(map(len, encoded)), np.int64),
    }
    return dict(zip(_OUTPUTS, session.run(_OUTPUTS, inputs | dict(columns or {}))))


def column_arrays(readings: Mapping[str, Reading], rows: Sequence[Columns | None]) -> dict[str, np.ndarray]:
    keyed = [{plain(name): cell for name, cell in (row or {}).items()} for row in rows]
    arrays = {}
    for name, reading in readings.items():
        cells = [row.get(plain(name)) for row in keyed]
        if reading.kind == "numbers":
            arrays[f"column_{name}"] = np.array(list(map(reading.number, cells)), np.float32)
        else:
            arrays[f"column_{name}"] = np.array(
                [reading.mark.join(reading.values(cell)).lower() for cell in cells], object
            )
    return arrays
