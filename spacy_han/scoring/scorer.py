"""Scorers that run a spaCy pipeline on batches of texts, in constant memory."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc, Span

from .. import migrations
from ..decisions.calibration import Decisions
from ..decisions.confidence import Abstention
from ..decisions.held_out import Prediction
from ..errors import HanError
from ..io.records import Record, make_doc
from ..io.schema import Schema
from ..labels.space import LabelSpace
from ..model.batching import split_by_size
from ..model.branches.column_encoding import Column
from ..model.branches.columns import columns_of
from ..model.protocols import Branch
from ..model.provenance import Provenance
from ..pipeline.components import classifiers, find_classifier, later_classifiers, later_editors
from ..pipeline.extensions import get_confidence, get_decision
from ..pipeline.loading import ModelSource, load_pipeline
from .base import BaseScorer, OwnScorer, Scored, Sentence, Text

_MAX_WORDS = 100_000
_taking_turns: WeakKeyDictionary[Any, threading.RLock] = WeakKeyDictionary()


def _score(doc: Doc, label: str) -> float:
    """Return the Doc's score for a label: NaN if it has none, and infinity if the value is no number."""
    if (value := doc.cats.get(label)) is None:
        return math.nan
    return float(value) if isinstance(value, float | Real) and value == value else math.inf


def _trimmed(score: float, span: Span) -> Sentence:
    """Return a sentence's score and offsets, without the whitespace at its ends."""
    start = span.end_char - len(span.text.lstrip())
    return Sentence(round(score, 4), start, start + len(span.text.strip()))


class RunsPipeline:
    """A mixin that scores texts by running a pipeline on their Docs. `component` keeps only that pipe's labels."""

    def __init__(self, model: ModelSource, component: str | None = None, gpu_id: int = -1) -> None:
        self.model: ModelSource = model
        self.nlp = load_pipeline(model, gpu_id)
        # These are the labels to report, where None means all, and the later classifiers to disable.
        self._only = None
        self._rivals: list[str] = []
        if component is not None:
            if component not in self.nlp.pipe_names:
                raise HanError(
                    f"The pipeline has no `component={component!r}`. It has: {', '.join(self.nlp.pipe_names)}."
                )
            self._only = getattr(self.nlp.get_pipe(component), "labels", None)
            self._rivals = later_classifiers(self.nlp, component)

    @property
    def identity(self) -> dict[str, Any]:
        name = f"{self.nlp.lang}_{self.nlp.meta['name']}" if isinstance(self.model, Language) else str(self.model)
        return {"name": name, "trained": self.nlp.meta.get("trained")}

    def docs(self, records: Sequence[Record]) -> list[Doc]:
        return [make_doc(self.nlp, record.text, record.row.tokens, record.columns) for record in records]

    def annotate(self, docs: list[Doc]) -> list[Doc]:
        """Run the pipeline on the Docs. `cats` gets this classifier's scores, even if a later one has its labels."""
        return list(self.nlp.pipe(docs, batch_size=max(1, min(len(docs), self.nlp.batch_size)), disable=self._rivals))

    @contextmanager
    def passing_docs(self) -> Iterator[None]:
        """Free the words of the Docs made within, where they would fill memory or be saved with the user's model.

        Threads take turns here, since they cannot share a memory zone.
        """
        vocab: Any = self.nlp.vocab
        with _taking_turns.setdefault(self.nlp, threading.RLock()):
            may_be_saved = isinstance(self.model, Language) and bool(classifiers(self.nlp))
            if vocab.in_memory_zone or not (may_be_saved or len(vocab) > _MAX_WORDS):
                yield
                return
            self.nlp.make_doc("a")  # Our tokenizer prepares its special cases on first use, and they are to last.
            with self.nlp.memory_zone():
                yield

    def score(self, texts: Sequence[Text], top_sentences: int = 0, fast: bool = False) -> Scored:
        with self.passing_docs():
            began = time.perf_counter()
            docs, tops = self._annotate([make_doc(self.nlp, *text) for text in texts], top_sentences)
            labels = self._only or list(dict.fromkeys(label for doc in docs for label in doc.cats))
            scores = np.array([[_score(doc, label) for label in labels] for doc in docs], dtype=float)
            return Scored(labels, self._decisions(docs, scores), tops, time.perf_counter() - began)

    def _annotate(self, docs: list[Doc], top_sentences: int) -> tuple[list[Doc], list[list[Sentence]]]:
        return self.annotate(docs), []

    def _decisions(self, docs: list[Doc], scores: np.ndarray) -> Decisions:
        return Decisions(scores, np.nan_to_num(scores).max(1, initial=0), np.ones(len(docs), bool), scores >= 0.5)


class AnyScorer(RunsPipeline, BaseScorer):
    """A scorer for any pipeline that sets `doc.cats`."""

    @property
    def features(self) -> Sequence[str]:
        initialised = (component for component in classifiers(self.nlp) if component.shim.initialized)
        return list(dict.fromkeys(name for component in initialised for name in component.classifier.feature_columns))


class Scorer(RunsPipeline, OwnScorer):
    """A scorer for a pipeline that has a spacy-han classifier."""

    def __init__(self, model: ModelSource, component: str | None = None, gpu_id: int = -1) -> None:
        super().__init__(model, None, gpu_id)
        self.component = find_classifier(self.nlp, component)
        self.classifier = self.component.classifier  # An untrained model raises here, before any data is read.
        self.name = self.component.name
        self.exclusive = self.classifier.exclusive
        self.labels = self.component.labels
        self._rivals = later_classifiers(self.nlp, self.component.name)
        # A classifier is final if no later pipe, apart from other classifiers, can change `doc.cats`.
        # If it also finds its own tokens in the text, scoring needs no Docs.
        self.is_final = not later_editors(self.nlp, self.component.name)
        self.reads_text = self.is_final and self.classifier.token_type.from_text
        self._only = self.labels

    @property
    def features(self) -> Sequence[str]:
        return self.classifier.feature_columns

    @property
    def columns(self) -> Sequence[Column]:
        branch = columns_of(self.classifier.branches)
        return branch.encoding.columns if branch else []

    @property
    def abstention(self) -> Abstention | None:
        return self.classifier.calibration.abstention

    @property
    def provenance(self) -> Provenance:
        return self.classifier.provenance

    @property
    def space(self) -> LabelSpace:
        return self.component.space

    @property
    def schema(self) -> Schema | None:
        # A pipeline's meta belongs to its first classifier.
        meta = self.nlp.meta if classifiers(self.nlp)[0] == self.component else {}
        stored = migrations.schema_of_model(self.classifier.saved_state.states, meta, self.labels)
        return Schema(**stored) if stored else None

    @property
    def identity(self) -> dict[str, Any]:
        """Return the model's name, and what this classifier learned from.

        Only the pipeline's meta has the date, but it may describe another classifier, so it is used only if it matches.
        """
        trained = self.classifier.provenance.trained
        identity = super().identity
        meta_matches = trained and trained["data_digest"] == (identity["trained"] or {}).get("data_digest")
        return identity if meta_matches else identity | {"trained": trained}

    def score(self, texts: Sequence[Text], top_sentences: int = 0, fast: bool = False) -> Scored:
        """Score the texts, with no Docs where possible. That is faster, and threads then share no changing state."""
        if top_sentences or not self.reads_text:
            return super().score(texts, top_sentences)
        began = time.perf_counter()
        decide = self._decide_cheaply if fast and self.classifier.calibration.shortcut else self._decide
        if texts and all(row.text for row in texts):
            decisions = decide(texts)
        else:
            decisions = Decisions.none(len(texts), len(self.labels))
            if rows := [i for i, row in enumerate(texts) if row.text]:
                decisions.put(rows, decide([texts[i] for i in rows]))
        return Scored(self.labels, decisions, [], time.perf_counter() - began)

    def _decide(self, texts: Sequence[Text]) -> Decisions:
        return self.classifier.calibration.decide(self.space, self._predict(texts, self.classifier.branches))

    def _decide_cheaply(self, texts: Sequence[Text]) -> Decisions:
        """Decide with the cheap branch, and run the other branches only on the texts that it is unsure of."""
        calibration = self.classifier.calibration
        assert calibration.shortcut and calibration.cheap is not None
        others = list(self.classifier.branches)
        first = self._predict(texts, [others.pop(calibration.cheap)])
        decisions, margins = calibration.decide_cheaply(self.space, first)
        # A margin here is the probability of the cheap branch's decision.
        unsure = np.flatnonzero(margins < calibration.shortcut.margin)
        if len(unsure):
            rest = self._predict([texts[i] for i in unsure.tolist()], others)
            decisions.put(unsure, calibration.decide(self.space, first.rows(unsure).plus(rest)))
        return decisions

    def _predict(self, texts: Sequence[Text], branches: list[Branch]) -> Prediction:
        classifier = self.classifier
        strings = [row.text for row in texts]
        columns = [row.columns for row in texts]
        sizes = [len(text) // (4 if text.isascii() else 2) + 1 for text in strings]  # Rough token counts.
        parts = []
        for group in split_by_size(sizes, classifier.device):
            batch = classifier.read_texts(strings[group], branches, columns[group])
            parts.append(classifier.predict(batch)[0])
        return Prediction.join(parts)

    def _annotate(self, docs: list[Doc], top_sentences: int) -> tuple[list[Doc], list[list[Sentence]]]:
        if not top_sentences:
            return self.annotate(docs), []
        from ..explanation.explanations import explain_many

        tops = []
        for explanation in explain_many(self.nlp, docs, component=self.component.name):
            ranked = sorted(zip(explanation.sentence_scores.tolist(), explanation.sentences), key=lambda pair: -pair[0])
            tops.append([_trimmed(score, span) for score, span in ranked[:top_sentences]])
        return self.annotate(docs) if self._rivals else docs, tops

    def _decisions(self, docs: list[Doc], scores: np.ndarray) -> Decisions:
        name, space = self.component.name, self.space
        stored = [get_decision(doc, name) for doc in docs]
        confidence = np.array([get_confidence(doc, name) for doc in docs])
        decided = np.array([decision is not None for decision in stored])  # None is an abstention.
        return Decisions(scores, confidence, decided, space.to_chosen(stored))
