"""A pipeline that scores batches of texts in constant memory."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from spacy.tokens import Doc

from .._util.ragged import Ragged, Segments
from ..errors import HanError
from ..explanation.results import explain_many
from ..io.data import Data
from ..io.options import ReadOptions
from ..io.records import Record, make_doc
from ..io.tables import GivenTokens
from ..labels.spelling import as_numbers, label_key, merge_labels, true_labels
from ..pipeline.components import find_classifier
from ..pipeline.decisions import get_confidence
from ..pipeline.loading import Model, load_pipeline
from ..text.piece_cache import PieceCache
from ..text.tokens import Tokens

Text = tuple[str, GivenTokens | None]

# Docs leave their words in the pipeline's vocabulary. Past this many they are made in a memory zone.
_MAX_WORDS = 100_000
_taking_turns: WeakKeyDictionary[Any, threading.RLock] = WeakKeyDictionary()


def texts_of(records: Sequence[Record]) -> list[Text]:
    return [(record.text, record.row.tokens) for record in records]


class Scored(NamedTuple):
    labels: Sequence[str]
    scores: np.ndarray
    """[texts, labels] NaN where the pipeline gave none."""
    confidence: np.ndarray
    top_sentences: list[list[str]]
    seconds: float

    @property
    def cats(self) -> list[dict[str, float]]:
        return [{k: v for k, v in zip(self.labels, row) if not math.isnan(v)} for row in self.scores.tolist()]

    def matrix(self, labels: Sequence[str]) -> np.ndarray:
        """[texts, labels] 0 where there is no score."""
        own = {label: i for i, label in enumerate(self.labels)}
        padded = np.zeros((len(self.scores), len(own) + 1), dtype=np.float32)
        np.copyto(padded[:, :-1], self.scores, where=~np.isnan(self.scores))
        return padded[:, [own.get(label, -1) for label in labels]]


class AnyScorer:
    """For any pipeline that sets `doc.cats`. `component` keeps that pipe's labels only."""

    def __init__(self, model: Model, component: str | None = None, gpu_id: int = -1) -> None:
        self.model, self.nlp = model, load_pipeline(model, gpu_id)
        self._only = None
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
        """Safe in threads, which take turns because of the memory zone."""
        vocab: Any = self.nlp.vocab
        with _taking_turns.setdefault(self.nlp, threading.RLock()):
            began = time.perf_counter()
            with self.nlp.memory_zone() if len(vocab) > _MAX_WORDS and not vocab.in_memory_zone else nullcontext():
                docs, tops = self._annotate([make_doc(self.nlp, *text) for text in texts], top_sentences)
                labels = self._only or list(dict.fromkeys(label for doc in docs for label in doc.cats))
                scores = np.array([[doc.cats.get(label, np.nan) for label in labels] for doc in docs], dtype=float)
                confidence = np.array(list(map(self._confidence, docs)))
            return Scored(labels, scores, confidence, tops, time.perf_counter() - began)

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

    def score(self, texts: Sequence[Text], top_sentences: int = 0) -> Scored:
        """Where it can, it makes no Docs. That is faster, and threads then share nothing that changes."""
        *before, last = self.nlp.pipe_names
        pieces = getattr(self.nlp.tokenizer, "pieces", None)
        alone = last == self.component.name and self.component.needs_only_tokens(before)
        if top_sentences or not alone or not isinstance(pieces, PieceCache) or any(given for _, given in texts):
            return super().score(texts, top_sentences)
        began, plain = time.perf_counter(), [text for text, _ in texts]
        (table, documents), strings = pieces.tokens(plain)
        scores, confidence = np.zeros((len(texts), len(self.labels)), dtype=np.float32), np.zeros(len(texts))
        for group in self.classifier.groups_by_size(zip(documents.lengths.tolist(), map(len, plain))):
            rows = table[documents.starts[group[0]] : documents.ends[group[-1]]]
            tokens = Tokens(Ragged(rows, Segments(documents.lengths[group])), strings)
            scores[group], confidence[group] = self.classifier.score(tokens)
        return Scored(self.labels, scores, confidence, [], time.perf_counter() - began)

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
