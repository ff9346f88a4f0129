"""A loaded pipeline that scores batches of texts in constant memory."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import spacy
from spacy.tokens import Doc

from ..bridge.devices import use_gpu
from ..bridge.pipes import find_classifier
from ..corpus.labels import label_key
from ..corpus.records import Record, Source, make_doc, open_source
from ..corpus.tables import GivenTokens, ReadOptions
from ..errors import HanError
from ..explanation.api import explain_many

Text = tuple[str, GivenTokens | None]

# The first texts run outside a memory zone, so that the tokenizer's cache can learn the common words.
_WARM_UP_CHARACTERS = 3_000_000


def texts_of(records: Sequence[Record]) -> list[Text]:
    return [(record.text, record.row.tokens) for record in records]


class Scored(NamedTuple):
    scores: np.ndarray
    """[texts, labels]"""
    top_sentences: list[list[str]]


class Scorer:
    def __init__(self, model: str, component: str | None = None, gpu_id: int = -1) -> None:
        use_gpu(gpu_id)
        if not (Path(model) / "meta.json").exists() and not spacy.util.is_package(model):
            hint = f" Try {Path(model) / 'model-best'}." if (Path(model) / "model-best").exists() else ""
            raise HanError(f"{model} is neither a pipeline's folder nor an installed pipeline.{hint}")
        try:
            self.nlp = spacy.load(model)
        except HanError as error:
            raise HanError(f"{model}: {error}") from error
        except (ValueError, OSError, EOFError) as error:
            raise HanError(f"{model} cannot be loaded. If it is damaged, copy or train it again. {error}") from error
        self.component = find_classifier(self.nlp, component)
        self.component.shim.module  # noqa: B018  An untrained model raises here, before any file is read.
        self.labels = self.component.labels
        self._spellings = {label_key(label): label for label in self.labels}
        self._characters = 0

    def read(self, path: Path, options: ReadOptions, *, labelled: bool) -> Source:
        return open_source(path, options, self.nlp.meta.get("text_columns", ()), labelled=labelled)

    def spell(self, label: str) -> str:
        """The model's spelling of a label. One that it lacks keeps the first spelling seen."""
        return label if label in self.labels else self._spellings.setdefault(label_key(label), label)

    def truth(self, record: Record) -> list[str]:
        return [self.spell(label) for label, value in record.labels.items() if value]

    def true_cats(self, record: Record, source: Source, labels: Sequence[str]) -> dict[str, float]:
        """For those of `labels` that are known. `source` must have been read through once."""
        complete = record.complete or self.component.exclusive or source.blanks_are_false
        named = set(map(self.spell, record.labels))
        truth = self.truth(record)
        return {label: float(label in truth) for label in labels if complete or label in named}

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
