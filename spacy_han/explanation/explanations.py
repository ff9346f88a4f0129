"""`explain` and `explain_many`, which score a text's tokens for or against a label, and their `Explanation`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from spacy.tokens import Doc, Span
from spacy.util import minibatch

from ..errors import HanError
from ..io.cells import cells_by_name, columns_of_doc
from ..pipeline.components import Component, find_classifier
from ..pipeline.extensions import get_decision
from ..pipeline.loading import ModelSource, load_pipeline
from ..report.pages import inline_frame, render_heatmaps
from ..report.reasons import ColumnEvidence, LabelEvidence, View
from ..report.terminal_reasons import format_explanation
from ..text.tokens import doc_tokens
from .attribution import METHODS, attribute

_MAX_LABELS_PER_PAGE = 12


@dataclass(eq=False)
class Explanation:
    """The reasons for a text's score for `label`. A positive score speaks for the label, a negative one against."""

    doc: Doc
    label: str
    cats: dict[str, float]
    token_scores: np.ndarray
    attention: np.ndarray
    """Each token's attention weight, which shows where the network looked. It has no sign, and serves every label."""
    method: str
    logit: float
    """The log odds, log(p / (1 - p)), of the label's probability p."""
    baseline_logit: float
    """The logit before the model has read anything. With the tokens' and columns' scores, it adds up to `logit`."""
    column_scores: dict[str, float]
    """The score of each column in `doc._.columns`, in the tokens' unit: its value's effect against a usual value's."""
    abstains: bool
    """True if the model is too unsure of this text to keep its promised precision."""
    _component: Component = field(repr=False)
    _sizes: np.ndarray = field(repr=False)
    """The number of tokens in each sentence."""

    @property
    def sentences(self) -> list[Span]:
        ends = self._sizes.cumsum().tolist()
        return [self.doc[start:end] for start, end in zip([0, *ends], ends)]

    @property
    def sentence_scores(self) -> np.ndarray:
        return self._by_sentence(self.token_scores)

    def _by_sentence(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self._sizes.cumsum() - self._sizes)

    def _columns(self) -> list[ColumnEvidence]:
        """Return each column's evidence, strongest first.

        A column's share is its absolute score, over the sum of the columns' absolute scores and the absolute total of
        the tokens' scores.
        """
        total = abs(float(self.token_scores.sum())) + sum(map(abs, self.column_scores.values())) or 1
        cells = cells_by_name(columns_of_doc(self.doc) or {}, list(self.column_scores)) if self.column_scores else {}
        rows = (
            ColumnEvidence(name, cells.get(name), score, abs(score) / total)
            for name, score in self.column_scores.items()
        )
        return sorted(rows, key=lambda row: -row.share)

    def to_dict(self) -> dict[str, Any]:
        """Return the explanation as plain values, ready for JSON. `start` and `end` count characters."""
        tokens = zip(self.doc, self.token_scores.tolist(), self.attention.tolist())
        sentences = zip(self.sentences, self.sentence_scores.tolist(), self._by_sentence(self.attention).tolist())
        return {
            "text": self.doc.text,
            **{
                name: getattr(self, name) for name in ("label", "cats", "method", "logit", "baseline_logit", "abstains")
            },
            "columns": [row._asdict() for row in self._columns()],
            "tokens": [
                {
                    "text": token.text,
                    "start": token.idx,
                    "end": token.idx + len(token),
                    "score": score,
                    "attention": weight,
                }
                for token, score, weight in tokens
            ],
            "sentences": [
                {"text": span.text, "start": span.start_char, "end": span.end_char, "score": score, "attention": weight}
                for span, score, weight in sentences
            ],
        }

    def to_html(self) -> str:
        """Return the explanation as one self-contained HTML page."""
        return render_heatmaps([view_of(self)])

    def __str__(self) -> str:
        return format_explanation(view_of(self, labels=1), colour=False)

    def _repr_html_(self) -> str:
        return inline_frame("Explanation", self.to_html(), min(720, 300 + 34 * len(self._sizes) + len(self.doc) // 2))


def view_of(explanation: Explanation, truth: list[str] | None = None, labels: int = _MAX_LABELS_PER_PAGE) -> View:
    """Return what a page shows: the evidence for the explained label, the true ones and the most probable others."""
    component, cats = explanation._component, explanation.cats
    ranked = [explanation.label, *(truth or []), *sorted(cats, key=cats.__getitem__, reverse=True)]
    evidence = {
        explanation.label: LabelEvidence(explanation.token_scores, explanation.baseline_logit, explanation.logit)
    }
    for label in [label for label in dict.fromkeys(ranked) if label in cats][1:labels]:
        (attribution,) = attribute(component, [explanation.doc], component.labels.index(label), explanation.method)
        evidence[label] = LabelEvidence(attribution.token_scores, attribution.baseline_logit, attribution.logit)
    (is_chosen,) = component.space.predict(np.array([list(cats.values())]))
    return View(
        explanation.doc,
        explanation.sentences,
        cats,
        explanation.attention,
        evidence,
        chosen=list(compress(cats, is_chosen)),
        exclusive=component.exclusive,
        abstains=explanation.abstains,
        truth=truth,
        columns=explanation._columns(),
    )


def check_method(method: str) -> None:
    if method not in METHODS:
        raise HanError(f"There is no method {method!r}. Use one of: {', '.join(METHODS)}.")


def explain(
    nlp: ModelSource,
    text: str | Doc,
    label: str | None = None,
    *,
    component: str | None = None,
    method: str = "gradient",
) -> Explanation:
    """Score every token and sentence for or against `label`, by default the most probable one.

    A Doc is annotated in place, as `nlp(doc)` would. `component` names the classifier if there are several.
    `method` is "gradient" (input x gradient, one backward pass) or "integrated" (integrated gradients).
    """
    return explain_many(nlp, [text], label, component=component, method=method)[0]


def explain_many(
    nlp: ModelSource,
    texts: Iterable[str | Doc],
    label: str | None = None,
    *,
    component: str | None = None,
    method: str = "gradient",
    batch_size: int = 64,
) -> list[Explanation]:
    """Explain each of `texts` as `explain` does, in batches."""
    nlp = load_pipeline(nlp)
    classifier = find_classifier(nlp, component)
    labels = classifier.labels
    if isinstance(texts, str | Doc):
        raise HanError("explain_many takes a list of texts. For a single one, use explain.")
    check_method(method)
    if label is not None and label not in labels:
        raise HanError(f"The model has no label {label!r}. Its labels are: {', '.join(labels)}.")
    place = nlp.pipe_names.index(classifier.name)
    has_promise = classifier.classifier.calibration.abstention is not None
    explanations = []
    for batch in minibatch(texts, batch_size):
        # The pass that explains also predicts, so the classifier itself is not run again.
        docs = list(nlp.pipe(batch, disable=nlp.pipe_names[place:], batch_size=batch_size))
        attributions = attribute(classifier, docs, None if label is None else labels.index(label), method)
        for doc, result, sizes in zip(docs, attributions, _sentence_sizes(classifier, docs)):
            cats = dict(zip(labels, result.probabilities.tolist()))
            doc.cats.update(cats)
            explanation = Explanation(
                doc,
                labels[result.label],
                cats,
                result.token_scores,
                result.attention,
                method,
                result.logit,
                result.baseline_logit,
                result.column_scores,
                abstains=has_promise and get_decision(doc, classifier.name) is None,
                _component=classifier,
                _sizes=sizes,
            )
            explanations.append(explanation)
        # The components after the classifier run last, now that the Docs have their scores.
        list(nlp.pipe(docs, disable=nlp.pipe_names[: place + 1], batch_size=batch_size))
    return explanations


def _sentence_sizes(component: Component, docs: list[Doc]) -> list[np.ndarray]:
    """Return, for each Doc, the number of tokens in each sentence as the classifier divides it."""
    filled = [doc for doc in docs if len(doc)]
    settings = component.shim.settings
    sizes = iter(settings.find_sentences(doc_tokens(filled, settings.text_rules)).split() if filled else [])
    return [next(sizes) if len(doc) else np.zeros(0, dtype=np.int64) for doc in docs]
