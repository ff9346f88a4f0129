"""Finding our classifiers in a pipeline."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from spacy.language import Language
from thinc.api import Model

from ..errors import HanError
from ..model.classifier import Classifier
from .shim import ClassifierShim
from .thinc_model import get_shim


class Component(NamedTuple):
    name: str
    pipe: Any
    shim: ClassifierShim

    @property
    def labels(self) -> list[str]:
        return list(self.pipe.labels)

    @property
    def classifier(self) -> Classifier:
        return self.shim.module

    @property
    def exclusive(self) -> bool:
        return self.shim.settings.exclusive_classes

    def needs_only_tokens(self, before: Iterable[str]) -> bool:
        """Whether its scores are the same without the components `before` it, and it has no thinc layer."""
        needs_boundaries = getattr(self.shim.settings.branches[0], "sentences", None) == "doc"
        return not (self.pipe.model.layers or set(before) - {"han_sentencizer"} or needs_boundaries)


def thinc_models(nlp: Language) -> dict[str, Model]:
    """Of every component that has one, ours or not."""
    pipes: list[Any] = nlp.components
    return {name: pipe.model for name, pipe in pipes if isinstance(getattr(pipe, "model", None), Model)}


def classifiers(nlp: Language) -> list[Component]:
    """Ours, each checked against its pipe: a model cannot see for itself which pipe it is in."""
    found = []
    for name, pipe in nlp.pipeline:
        if shim := get_shim(getattr(pipe, "model", None)):
            multi_label = getattr(pipe, "support_missing_values", False)
            if shim.settings.exclusive_classes == multi_label:
                kind, cure = ("textcat_multilabel", "false") if multi_label else ("textcat", "true")
                raise HanError(f"'{name}' is a {kind} pipe. Set components.{name}.model.exclusive_classes = {cure}.")
            found.append(Component(name, pipe, shim))
    return found


def find_classifier(nlp: Language, name: str | None = None) -> Component:
    found = classifiers(nlp)
    matching = [component for component in found if name in (None, component.name)]
    if len(matching) == 1:
        return matching[0]
    if not found:
        raise HanError(f"The pipeline has no enabled spacy-han classifier. Its components are {nlp.pipe_names}.")
    names = ", ".join(component.name for component in found)
    raise HanError(f"Choose a classifier with `component=`. The pipeline has: {names}.")
