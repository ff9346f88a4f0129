"""The `han_sentencizer` component, which makes `doc.sents` follow the classifier's sentence rule."""

from collections.abc import Iterable, Iterator
from functools import cache
from types import ModuleType
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch


class Sentencizer:
    """A component that sets every sentence boundary that is still open. Those from a file or an earlier pipe stay."""

    nlp: Language | None = None

    def __init__(self, nlp: Language) -> None:
        self.nlp = nlp

    def __call__(self, doc: Doc) -> Doc:
        self._set_boundaries([doc])
        return doc

    def pipe(self, stream: Iterable[Doc], *, batch_size: int = 128, **_: Any) -> Iterator[Doc]:
        for batch in minibatch(stream, batch_size):
            self._set_boundaries(batch)
            yield from batch

    def _set_boundaries(self, docs: list[Doc]) -> None:
        if filled := [doc for doc in docs if len(doc)]:
            _rule().set_boundaries(filled, self._text_rules)

    @property
    def _text_rules(self) -> int:
        """Return the version of the rule that the pipeline's classifiers learned with."""
        if self.nlp is None:  # This component was pickled when the rule had only one version.
            return 1
        models = (getattr(pipe, "model", None) for _, pipe in self.nlp.components)
        # Only our models have `text_rules`. The None gives the latest version to a pipeline with no components.
        return min(getattr(model, "text_rules", 2) for model in (None, *models))


@cache
def _rule() -> ModuleType:
    """Import the sentence rule on first use, since it loads Numba and spaCy imports this module in every process."""
    from ..text import sentences

    return sentences


@Language.factory("han_sentencizer", assigns=["token.is_sent_start", "doc.sents"])
def make_sentencizer(nlp: Language, name: str) -> Sentencizer:
    return Sentencizer(nlp)
