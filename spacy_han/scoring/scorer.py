"""A pipeline that scores batches of texts in constant memory."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import spacy
from spacy.language import Language
from spacy.tokens import Doc

from ..bridge.devices import use_gpu
from ..bridge.pipes import find_classifier
from ..corpus.data import Data
from ..corpus.labels import label_key, merge_labels, true_labels
from ..corpus.options import ReadOptions
from ..corpus.records import Record, make_doc
from ..corpus.tables import GivenTokens
from ..errors import HanError
from ..explanation.api import explain_many

Model = Language | str | os.PathLike
"""A pipeline, its folder, or its installed name."""
Text = tuple[str, GivenTokens | None]

# The first texts run outside a memory zone, so that the tokenizer's cache can learn the common words.
_WARM_UP_CHARACTERS = 3_000_000


def load_pipeline(model: Model, gpu_id: int = -1) -> Language:
    if isinstance(model, Language):
        if gpu_id >= 0:
            raise HanError("A loaded pipeline stays on its device. With `gpu_id=`, give its folder or its name.")
        return model
    if not isinstance(model, str | os.PathLike):
        raise HanError(f"The model must be a pipeline, a folder or an installed name, not a {type(model).__name__}.")
    use_gpu(gpu_id)
    path = Path(model)
    if not (path / "meta.json").exists() and not spacy.util.is_package(str(model)):
        hint = f" Try {path / 'model-best'}." if (path / "model-best").exists() else ""
        raise HanError(f"{model} is neither a pipeline's folder nor an installed pipeline.{hint}")
    try:
        return spacy.load(path if (path / "meta.json").exists() else str(model))
    except HanError as error:
        raise HanError(f"{model}: {error}") from error
    except (ValueError, OSError, EOFError) as error:
        raise HanError(f"{model} cannot be loaded. If it is damaged, copy or train it again. {error}") from error


def texts_of(records: Sequence[Record]) -> list[Text]:
    return [(record.text, record.row.tokens) for record in records]


class Scored(NamedTuple):
    scores: np.ndarray
    """[texts, labels]"""
    top_sentences: list[list[str]]


class Scorer:
    def __init__(self, model: Model, component: str | None = None, gpu_id: int = -1) -> None:
        self.nlp = load_pipeline(model, gpu_id)
        self.component = find_classifier(self.nlp, component)
        self.exclusive = self.component.classifier.exclusive  # An untrained model raises here, before data is read.
        self.labels = self.component.labels
        self._known = set(self.labels)
        self._spellings = {label_key(label): label for label in self.labels}
        self._characters = 0

    def read(self, data: Any, options: ReadOptions, *, labelled: bool, part: str | None = None) -> Data:
        """With the options that the model was trained with, wherever they fit."""
        meta = self.nlp.meta
        remembered = {"text_column": meta.get("text_columns")} | meta.get("reading", {})
        return Data(data, options.remembering(remembered), labelled=labelled, part=part)

    def spell(self, label: str) -> str:
        """The model's spelling of a label. One that it lacks keeps the first spelling seen."""
        return label if label in self._known else self._spellings.setdefault(label_key(label), label)

    def truth(self, record: Record) -> list[str]:
        return true_labels(merge_labels(record.labels, self.spell))

    def targets(self, record: Record, labels: Sequence[str]) -> dict[str, float]:
        """For those of `labels` that are known. The record's data must have been read through once."""
        named, complete = merge_labels(record.labels, self.spell), record.complete or self.exclusive
        return {label: named.get(label, 0.0) for label in labels if complete or label in named}

    def docs(self, records: Sequence[Record]) -> list[Doc]:
        return [make_doc(self.nlp, record.text, record.row.tokens) for record in records]

    def score(self, texts: Sequence[Text], top_sentences: int = 0) -> Scored:
        zone = self.nlp.memory_zone() if self._characters > _WARM_UP_CHARACTERS else nullcontext()
        self._characters += sum(len(text) for text, _ in texts)
        with zone:
            docs = [make_doc(self.nlp, *text) for text in texts]
            tops = []
            if top_sentences:
                for found in explain_many(self.nlp, docs, component=self.component.name):
                    sentences, order = found.sentences, (-found.sentence_scores).argsort()[:top_sentences]
                    tops.append([sentences[i].text.strip() for i in order])
            else:
                docs = list(self.nlp.pipe(docs, batch_size=len(docs)))
            return Scored(np.array([[doc.cats[label] for label in self.labels] for doc in docs], np.float32), tops)
