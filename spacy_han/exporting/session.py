"""Runs an exported file. This module needs onnxruntime, and not onnx."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ..io.cells import Columns, cells_by_name
from ..model.branches.column_encoding import Column

_OUTPUTS = "labels", "scores", "confidence", "decided", "chosen", "attention", "spans"


def open_session(path: Path, threads: int = 0) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run_session(
    session: Any, texts: Sequence[str], columns: Mapping[str, np.ndarray] | None = None
) -> dict[str, np.ndarray]:
    """Return the graph's outputs for these texts, by name. `columns` comes from `column_arrays`."""
    encoded = [text.encode() for text in texts]
    inputs = {
        "utf8": np.frombuffer(b"".join(encoded), np.uint8),
        "lengths": np.array(list(map(len, encoded)), np.int64),
    }
    return dict(zip(_OUTPUTS, session.run(_OUTPUTS, inputs | dict(columns or {}))))


def column_arrays(columns: Sequence[Column], rows: Sequence[Columns | None]) -> dict[str, np.ndarray]:
    """Return the inputs for these rows' cells, in a spelling that the graph of any release knows."""
    named = [cells_by_name(row or {}, [column.name for column in columns]) for row in rows]
    arrays = {}
    for column in columns:
        reader = column.reader
        cells = [row.get(column.name) for row in named]
        if reader.kind == "numbers":
            array = np.array(list(map(reader.number, cells)), np.float32)
        else:
            array = np.array(
                [reader.mark.join(map(column.usual_spelling, reader.values(cell))) for cell in cells], object
            )
        arrays[f"column_{column.name}"] = array
    return arrays
