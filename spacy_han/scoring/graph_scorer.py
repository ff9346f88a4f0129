"""A scorer that runs an exported file for `evaluate` and `predict`, so that what is tested is what ships."""

import base64
import json
import os
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from spacy.util import minibatch

from .. import migrations
from ..decisions.calibration import Decisions
from ..decisions.confidence import Abstention
from ..errors import HanError, require_extra
from ..io.schema import Schema
from ..labels.rules import Rules
from ..labels.space import LabelSpace
from ..model.branches.column_encoding import Column
from ..model.provenance import Provenance, SeenTexts
from ..nn.kernels.threads import usable_threads
from ..pipeline.loading import ModelSource
from .base import OwnScorer, Scored, Text
from .scorer import Scorer

_TEXTS_AT_ONCE = 256


def is_graph(model: object) -> bool:
    return isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".onnx"


def own_scorer(model: ModelSource, component: str | None = None, gpu_id: int = -1) -> OwnScorer:
    """Return the scorer for a spacy-han classifier, which may be an exported file or in a pipeline."""
    return (GraphScorer if is_graph(model) else Scorer)(model, component, gpu_id)


class GraphScorer(OwnScorer):
    def __init__(self, model: ModelSource, component: str | None = None, gpu_id: int = -1) -> None:
        require_extra("onnxruntime", "onnx", "Running an exported file")
        from ..exporting import session
        from ..exporting.metadata import FORMAT

        if component is not None or gpu_id >= 0:
            raise HanError(f"{model} is one classifier, and runs on the CPU. Leave out `component=` and `gpu_id=`.")
        self.model = model
        self._library = session
        if not Path(str(model)).is_file():
            raise HanError(f"{model} does not exist. `spacy han export` writes such a file.")
        try:
            self._session = session.open_session(Path(str(model)), usable_threads())
        except Exception as error:  # ONNX Runtime's errors have no common class.
            raise HanError(f"{model} is cut short, or is no ONNX file. Export the model again.") from error
        meta = self._session.get_modelmeta()
        if meta.producer_name != "spacy-han":
            raise HanError(f"{model} is not from `spacy han export`, so it is unknown how to run it.")
        stored = {name: json.loads(value) for name, value in meta.custom_metadata_map.items()}
        if stored["format"] > FORMAT:
            raise HanError(f"{model} was written by a newer spacy-han. Upgrade it.")
        self._facts = migrations.upgrade_graph(stored, lambda texts: session.run_session(self._session, texts))
        self.labels = self._facts["labels"]
        self.exclusive = not self._facts["rule"]["multi_label"]
        self._columns = [Column(**state) for state in self._facts["column_encodings"]]

    @property
    def schema(self) -> Schema | None:
        return self._facts["schema"] and Schema(**self._facts["schema"])

    @property
    def columns(self) -> Sequence[Column]:
        return self._columns

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": str(self.model), "trained": self._facts["trained"]}

    @cached_property
    def space(self) -> LabelSpace:
        rule = self._facts["rule"]
        rules = Rules(**{name: rule[name] for name in Rules._fields if name in rule})
        return LabelSpace(tuple(self.labels), self.exclusive, rules, rule["label_threshold"])

    @property
    def abstention(self) -> Abstention | None:
        return self._facts["abstention"] and Abstention(**self._facts["abstention"])

    @property
    def provenance(self) -> Provenance:
        # Each entry is the bits of one filter of learned texts, packed into bytes and written in base 64.
        packed = (np.frombuffer(base64.b64decode(encoded), np.uint8) for encoded in self._facts["seen_texts"])
        return Provenance(self._facts["trained"], [SeenTexts(np.unpackbits(bits).view(bool)) for bits in packed])

    def score(self, texts: Sequence[Text], top_sentences: int = 0, fast: bool = False) -> Scored:
        began = time.perf_counter()
        decisions = Decisions.none(len(texts), len(self.labels))
        for rows in minibatch(range(len(texts)), _TEXTS_AT_ONCE):
            columns = self._library.column_arrays(self._columns, [texts[i].columns for i in rows])
            outputs = self._library.run_session(self._session, [texts[i].text for i in rows], columns)
            decisions.put(rows, Decisions(*(outputs[name] for name in Decisions._fields)))
        return Scored(self.labels, decisions, [], time.perf_counter() - began)
