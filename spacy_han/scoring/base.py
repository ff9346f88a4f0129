"""What scores batches of texts: a pipeline, or an exported file."""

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
    """A score is NaN where the pipeline gave none, and infinite where it gave something that is no number."""
    top_sentences: list[list[Sentence]]
    seconds: float

    @property
    def cats(self) -> list[dict[str, float]]:
        return [{k: v for k, v in zip(self.labels, row) if not math.isnan(v)} for row in self.decisions.scores.tolist()]

    def over(self, labels: Sequence[str]) -> Decisions:
        """With these labels as the columns, and 0 where there is no score."""
        found = self.decisions
        if labels is self.labels and found.scores.dtype == np.float32:  # As one of our classifiers gave them.
            return found
        own = {label: i for i, label in enumerate(self.labels)}
        columns = [own.get(label, -1) for label in labels]
        scores, chosen = (np.pad(array, [(0, 0), (0, 1)])[:, columns] for array in (found.scores, found.chosen))
        return found._replace(scores=np.nan_to_num(scores).astype(np.float32), chosen=chosen)


class BaseScorer(ABC):
    model: ModelSource
    """As the user gave it."""

    @property
    def schema(self) -> Schema | None:
        """That of the model's training data."""
        return None

    @property
    @abstractmethod
    def features(self) -> Sequence[str]:
        """The columns that it reads besides the text."""

    @property
    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Its name, and what it learned from if that is known."""

    @abstractmethod
    def score(self, texts: Sequence[Text], top_sentences: int = 0, fast: bool = False) -> Scored: ...

    def read(
        self, data: object, options: ReadOptions, *, labelled: bool, part: str | None = None, role: str = ""
    ) -> Data:
        return Data(data, self.for_task(options), self.schema, labelled=labelled, part=part, role=role)

    def for_task(self, options: ReadOptions) -> ReadOptions:
        return replace(options, feature_column=options.feature_column or tuple(self.features))


class OwnScorer(BaseScorer):
    """For one of our classifiers."""

    name: str | None = None
    """Its pipe's."""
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
        """Return how it encodes the columns that it reads besides the text."""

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
        seconds = [item for item in source.second_items() if isinstance(item, str) and item.strip()]
        if not seconds or any(self.space.leaves_of(item) for item in seconds):
            return
        problem = f"The rows of {source.name} are pairs, but {seconds[0][:40]!r} is no label of the model."
        if self.schema and len(self.schema.text) > 1:
            columns = " and ".join(map(repr, self.schema.text))
            raise HanError(f"{problem} It reads {columns}, so give a table or dicts with those names.")
        warn(f"{problem} Only the first of each pair is read. If both are text, join them.")

    def spell(self, label: str) -> str:
        """The model's spelling of a label. One that it lacks keeps the first spelling seen."""
        return label if label in self._known else self._spellings.setdefault(self.space.rules.path(label), label)

    def truth(self, record: Record) -> list[str]:
        return true_labels(merge_labels(record.labels, self.spell))

    def targets(self, record: Record, labels: Sequence[str]) -> dict[str, float]:
        """The labels that the row names, and 0 for the others of `labels` unless those are unknown.

        The record's data must have been read through once.
        """
        named = merge_labels(record.labels, self.spell)
        return dict.fromkeys(labels if record.complete or self.exclusive else (), 0.0) | named
