"""A pipeline that scores batches of texts in constant memory."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from spacy.tokens import Doc

from ..bridge.loading import Model, load_pipeline
from ..bridge.pipes import find_classifier
from ..corpus.data import Data
from ..corpus.labels import as_numbers, label_key, merge_labels, true_labels
from ..corpus.options import ReadOptions
from ..corpus.records import Record, make_doc
from ..corpus.tables import GivenTokens
from ..decisions import get_confidence
from ..errors import HanError
from ..explanation.api import explain_many

Text = tuple[str, GivenTokens | None]

# The first texts run outside a memory zone, so that the tokenizer's cache can learn the common words.
_WARM_UP_CHARACTERS = 3_000_000


def texts_of(records: Sequence[Record]) -> list[Text]:
    return [(record.text, record.row.tokens) for record in records]


class Scored(NamedTuple):
    cats: list[dict[str, float]]
    confidence: np.ndarray
    top_sentences: list[list[str]]
    seconds: float

    def matrix(self, labels: Sequence[str]) -> np.ndarray:
        """[texts, labels]"""
        return np.array([[cats.get(label, 0.0) for label in labels] for cats in self.cats], dtype=np.float32)


class AnyScorer:
    """For any pipeline that sets `doc.cats`. `component` keeps that pipe's labels only."""

    def __init__(self, model: Model, component: str | None = None, gpu_id: int = -1) -> None:
        self.model, self.nlp = model, load_pipeline(model, gpu_id)
        self._characters, self._only = 0, None
        if component is not None:
            if component not in self.nlp.pipe_names:
                raise HanError(
                    f"The pipeline has no `component={component!r}`. It has: {', '.join(self.nlp.pipe_names)}."
                )
            self._only = getattr(self.nlp.get_pipe(component), "labels", None)

    def read(self, data: Any, options: ReadOptions, *, labelled: bool, part: str | None = None, role: str = "") -> Data:
        return Data(data, self.as_trained(options), labelled=labelled, part=part, role=role)

    def as_trained(self, options: ReadOptions) -> ReadOptions:
        """With the options that the model was trained with, wherever they fit."""
        return replace(options, **self._expectations()).remembering(self.reading)

    def _expectations(self) -> dict[str, Any]:
        return {}

    @property
    def reading(self) -> dict[str, Any]:
        return {"text_column": self.nlp.meta.get("text_columns")} | self.nlp.meta.get("reading", {})

    def docs(self, records: Sequence[Record]) -> list[Doc]:
        return [make_doc(self.nlp, record.text, record.row.tokens) for record in records]

    def score(self, texts: Sequence[Text], top_sentences: int = 0) -> Scored:
        zone = self.nlp.memory_zone() if self._characters > _WARM_UP_CHARACTERS else nullcontext()
        self._characters += sum(len(text) for text, _ in texts)
        began = time.perf_counter()
        with zone:
            docs, tops = self._annotate([make_doc(self.nlp, *text) for text in texts], top_sentences)
            cats = [{label: doc.cats[label] for label in self._only or doc.cats if label in doc.cats} for doc in docs]
            return Scored(cats, np.array(list(map(self._confidence, docs))), tops, time.perf_counter() - began)

    def _annotate(self, docs: list[Doc], top_sentences: int) -> tuple[list[Doc], list[list[str]]]:
        return list(self.nlp.pipe(docs, batch_size=min(len(docs), self.nlp.batch_size))), []

    def _confidence(self, doc: Doc) -> float:
        return max(doc.cats.values(), default=0.0)


class Scorer(AnyScorer):
    """For a pipeline with one of our classifiers."""

    def __init__(self, model: Model, component: str | None = None, gpu_id: int = -1) -> None:
        super().__init__(model, None, gpu_id)
        self.component = find_classifier(self.nlp, component)
        self.classifier = self.component.classifier  # An untrained model raises here, before any data is read.
        self.exclusive, self.labels = self.classifier.exclusive, self.component.labels
        self._only, self._known = self.labels, set(self.labels)
        self._spellings = {label_key(label): label for label in self.labels}

    def _expectations(self) -> dict[str, Any]:
        has_codes = "reading" not in self.nlp.meta and as_numbers(self.labels) is not None
        return {"multi_label": not self.exclusive, "class_codes": has_codes}

    def spell(self, label: str) -> str:
        """The model's spelling of a label. One that it lacks keeps the first spelling seen."""
        return label if label in self._known else self._spellings.setdefault(label_key(label), label)

    def truth(self, record: Record) -> list[str]:
        return true_labels(merge_labels(record.labels, self.spell))

    def targets(self, record: Record, labels: Sequence[str]) -> dict[str, float]:
        """For those of `labels` that are known. The record's data must have been read through once."""
        named, complete = merge_labels(record.labels, self.spell), record.complete or self.exclusive
        return {label: named.get(label, 0.0) for label in labels if complete or label in named}

    def _annotate(self, docs: list[Doc], top_sentences: int) -> tuple[list[Doc], list[list[str]]]:
        if not top_sentences:
            return list(self.nlp.pipe(docs, batch_size=len(docs))), []
        tops = []
        for found in explain_many(self.nlp, docs, component=self.component.name):
            sentences, order = found.sentences, (-found.sentence_scores).argsort()[:top_sentences]
            tops.append([sentences[i].text.strip() for i in order])
        return docs, tops

    def _confidence(self, doc: Doc) -> float:
        stored = get_confidence(doc, self.classifier.settings.attention_key or "attention")
        return super()._confidence(doc) if stored is None else stored
