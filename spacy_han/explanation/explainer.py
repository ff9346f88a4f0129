"""The `han_explainer` component, which leaves the evidence for the top label on each Doc."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.util import minibatch

from ..errors import HanError
from ..pipeline.extensions import store_evidence


@Language.factory("han_explainer", assigns=["doc.spans"])
def make_explainer(
    nlp: Language,
    name: str,
    component: str | None = None,
    method: str = "gradient",
    phrases: int = 5,
    spans_key: str = "evidence",
) -> "Explainer":
    """Make a component that explains the classifier before it.

    component: The classifier's name, if the pipeline has several.
    method: "gradient" or "integrated".
    phrases: The most phrases to put in `doc.spans`.
    spans_key: The key of those phrases in `doc.spans`.
    """
    # spaCy imports this module in every process, so the modules that load PyTorch are imported late.
    from .explanations import check_method

    check_method(method)
    return Explainer(nlp, name, component, method, phrases, spans_key)


@dataclass(eq=False)
class Explainer:
    """A component that stores the evidence for each Doc's top label, and puts its strongest phrases in `doc.spans`."""

    nlp: Language
    name: str
    component: str | None
    method: str
    phrases: int
    spans_key: str

    def __call__(self, doc: Doc) -> Doc:
        self._explain([doc])
        return doc

    def pipe(self, stream: Iterable[Doc], *, batch_size: int = 64, **_: Any) -> Iterator[Doc]:
        for batch in minibatch(stream, batch_size):
            self._explain(batch)
            yield from batch

    def _explain(self, docs: list[Doc]) -> None:
        from ..pipeline.components import find_classifier
        from ..report.phrases import ReadableWords
        from .attribution import attribute

        classifier = find_classifier(self.nlp, self.component)
        if not all(doc.cats for doc in docs if len(doc)):
            raise HanError(f"'{self.name}' explains '{classifier.name}', which has not run. Put it after that pipe.")
        labels = classifier.labels
        for doc, result in zip(docs, attribute(classifier, docs, None, self.method)):
            label = labels[result.label]
            store_evidence(doc, label, result.baseline_logit, result.token_scores)
            phrases = ReadableWords(doc).phrases(result.token_scores, self.phrases)
            doc.spans[self.spans_key] = [Span(doc, span.start, span.end, label) for span, _ in phrases]
