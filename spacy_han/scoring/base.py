"""The base classes of scorers, which run a pipeline or an exported file on batches of texts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..decisions.calibration import Decisions
from ..decisions.confidence import Abstention
from ..errors import HanError, warn
from ..io.cells import Columns
from ..io.data import Data
from ..io.options import ReadOptions
from ..io.records import Record, Source
from ..io.schema import Schema
from ..io.tables import GivenTokens
from ..labels.space import LabelSpace
from ..labels.spelling import merge_labels, true_labels
from ..model.branches.column_encoding import Column
from ..model.provenance import Provenance
from ..pipeline.loading import ModelSource


class Text(NamedTuple):
    text: str
    tokens: GivenTokens | None = None
    columns: Columns | None = None


def texts_of(rows: Sequence[Record | Text]) -> list[Text]:
    """Return what a model reads of each row."""
    return [
        row if isinstance(row, Text) else Text(row.text or row.as_written, row.row.tokens, row.columns) for row in rows
    ]


class Sentence(NamedTuple):
    """A sentence with its evidence. `start` and `end` count the characters of its text."""

    score: float
    start: int
    end: int


class Scored(NamedTuple):
    labels: Sequence[str]
    decisions: Decisions
    """The batch's scores and decisions. A score is NaN if the pipeline gave none, and infinite if it is no number."""
    top_sentences: list[list[Sentence]]
    seconds: float

    @property
    def cats(self) -> list[dict[str, float]]:
        return [
            {label: score for label, score in zip(self.labels, row) if not math.isnan(score)}
            for row in self.decisions.scores.tolist()
        ]

    def over(self, labels: Sequence[str]) -> Decisions:
        """Return the decisions with `labels` as their columns, and 0 where there is no score."""
        decisions = self.decisions
        if labels is self.labels and decisions.scores.dtype == np.float32:  # Our own classifiers leave no gaps.
            return decisions
        column_of = {label: i for i, label in enumerate(self.labels)}
        # A label with no column gets -1, which picks the column of zeros that is padded on at the end.
        columns = [column_of.get(label, -1) for label in labels]
        scores, chosen = (np.pad(array, [(0, 0), (0, 1)])[:, columns] for array in (decisions.scores, decisions.chosen))
        return decisions._replace(scores=np.nan_to_num(scores).astype(np.float32), chosen=chosen)


class BaseScorer(ABC):
    model: ModelSource
    """The model, as the user gave it."""

    @property
    def schema(self) -> Schema | None:
        """Return the schema of the model's training data, if it is known."""
        return None

    @property
    @abstractmethod
    def features(self) -> Sequence[str]:
        """Return the names of the columns that the model reads besides the text."""

    @property
    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Return the model's name, and what it learned from if that is known."""

    @abstractmethod
    def score(self, texts: Sequence[Text], top_sentences: int = 0, fast: bool = False) -> Scored: ...

    def read(
        self, data: object, options: ReadOptions, *, labelled: bool, part: str | None = None, role: str = ""
    ) -> Data:
        return Data(data, self.for_task(options), self.schema, labelled=labelled, part=part, role=role)

    def for_task(self, options: ReadOptions) -> ReadOptions:
        """Return `options`, completed with the settings that this model implies, such as its feature columns."""
        return replace(options, feature_column=options.feature_column or tuple(self.features))


class OwnScorer(BaseScorer):
    """A scorer for a spacy-han classifier, in a pipeline or an exported file."""

    name: str | None = None
    """The name of the classifier's pipe, or None for an exported file."""
    labels: list[str]
    exclusive: bool

    @property
    @abstractmethod
    def space(self) -> LabelSpace: ...

    @property
    @abstractmethod
    def abstention(self) -> Abstention | None: ...

    @property
    @abstractmethod
    def provenance(self) -> Provenance: ...

    @property
    @abstractmethod
    def columns(self) -> Sequence[Column]:
        """Return how the model encodes the columns that it reads besides the text."""

    @property
    def features(self) -> Sequence[str]:
        return [column.name for column in self.columns]

    @cached_property
    def _known(self) -> set[str]:
        return set(self.labels)

    @cached_property
    def _spellings(self) -> dict[tuple[str, ...], str]:
        return {self.space.rules.path(label): label for label in self.labels}

    def for_task(self, options: ReadOptions) -> ReadOptions:
        return replace(
            super().for_task(options), multi_label=not self.exclusive, level_separator=self.space.rules.level_separator
        )

    def read(
        self, data: object, options: ReadOptions, *, labelled: bool, part: str | None = None, role: str = ""
    ) -> Data:
        records = super().read(data, options, labelled=labelled, part=part, role=role)
        if not labelled and not options.text_column:
            self._check_pairs(records.sources[0])
        return records

    def _check_pairs(self, source: Source) -> None:
        """Keep a pair of texts, such as a subject and a body, from passing for a text and its label."""
        second_items = [item for item in source.second_items() if isinstance(item, str) and item.strip()]
        if not second_items or any(self.space.leaves_of(item) for item in second_items):
            return
        problem = f"The rows of {source.name} are pairs, but {second_items[0][:40]!r} is no label of the model."
        if self.schema and len(self.schema.text) > 1:
            columns = " and ".join(map(repr, self.schema.text))
            raise HanError(f"{problem} It reads {columns}, so give a table or dicts with those names.")
        warn(f"{problem} Only the first of each pair is read. If both are text, join them.")

    def spell(self, label: str) -> str:
        """Return the model's spelling of a label. A label that the model lacks keeps the first spelling seen."""
        return label if label in self._known else self._spellings.setdefault(self.space.rules.path(label), label)

    def truth(self, record: Record) -> list[str]:
        return true_labels(merge_labels(record.labels, self.spell))

    def targets(self, record: Record, labels: Sequence[str]) -> dict[str, float]:
        """Return the values of the labels that the row names, and 0 for the rest of `labels` unless they are unknown.

        The record's data must have been read through once.
        """
        named = merge_labels(record.labels, self.spell)
        return dict.fromkeys(labels if record.complete or self.exclusive else (), 0.0) | named
