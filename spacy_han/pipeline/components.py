"""Functions that find our classifiers in a pipeline, and record the packages that they require."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from spacy.language import Language
from spacy.pipeline import TextCategorizer
from thinc.api import Model

from ..about import __version__
from ..errors import HanError
from ..labels.rules import Rules
from ..labels.space import LabelSpace
from ..model.classifier import Classifier
from .shim import ClassifierShim

_space = lru_cache(maxsize=16)(LabelSpace)  # A space works out its tree only once.


class Component(NamedTuple):
    """One of our classifiers in a pipeline: its pipe's name, the pipe, and the shim that owns its weights."""

    name: str
    pipe: Any
    shim: ClassifierShim

    @property
    def labels(self) -> list[str]:
        return list(self.pipe.labels)

    @property
    def space(self) -> LabelSpace:
        # A model that is called outside its pipe cannot know its labels' names, so they are numbered.
        names = map(str, range(self.classifier.saved_state.labels)) if self.pipe is None else self.pipe.labels
        rules = self.classifier.calibration.rules if self.shim.initialized else Rules()
        threshold = getattr(self.pipe, "cfg", {}).get("threshold")
        return _space(tuple(names), self.exclusive, rules, 0.5 if threshold is None else threshold)

    @property
    def classifier(self) -> Classifier:
        return self.shim.module

    @property
    def exclusive(self) -> bool:
        return self.shim.settings.exclusive_classes

    def needs_only_tokens(self, before: Iterable[str]) -> bool:
        """Return whether the classifier scores the same without the components `before` it, and has no thinc layer."""
        settings = self.shim.settings
        return settings.token_type.from_text or not (settings.needs_docs or set(before) - {"han_sentencizer"})


def thinc_models(nlp: Language) -> dict[str, Model]:
    """Return the thinc model of every component that has one, ours or not, by the component's name."""
    pipes: list[Any] = nlp.components
    return {name: pipe.model for name, pipe in pipes if isinstance(getattr(pipe, "model", None), Model)}


def classifiers(nlp: Language) -> list[Component]:
    """Return our enabled classifiers. Check each against its kind of pipe, which a model cannot see for itself."""
    components = []
    for name, pipe in nlp.pipeline:
        if shim := get_shim(getattr(pipe, "model", None)):
            # spaCy's `textcat_multilabel` supports missing values, and its `textcat` does not.
            multi_label = getattr(pipe, "support_missing_values", False)
            if shim.settings.exclusive_classes == multi_label:
                kind, cure = ("textcat_multilabel", "false") if multi_label else ("textcat", "true")
                raise HanError(f"'{name}' is a {kind} pipe. Set components.{name}.model.exclusive_classes = {cure}.")
            components.append(Component(name, pipe, shim))
    return components


def find_classifier(nlp: Language, name: str | None = None) -> Component:
    components = classifiers(nlp)
    matching = [component for component in components if name in (None, component.name)]
    if len(matching) == 1:
        return matching[0]
    if not components:
        raise HanError(f"The pipeline has no enabled spacy-han classifier. Its components are {nlp.pipe_names}.")
    names = ", ".join(component.name for component in components)
    raise HanError(f"Choose a classifier with `component=`. The pipeline has: {names}.")


def later_classifiers(nlp: Language, name: str) -> list[str]:
    """Return the names of the text classifiers after the pipe `name`, ours or not.

    They would write over the scores of any labels that they share with that pipe.
    """
    later = nlp.pipeline[nlp.pipe_names.index(name) + 1 :]
    return [other for other, pipe in later if isinstance(pipe, TextCategorizer)]


def later_editors(nlp: Language, name: str) -> list[str]:
    """Return the names of the components after the pipe `name` that may change `doc.cats`, apart from classifiers.

    Every component counts unless it is known to leave `doc.cats` alone: it declares that it assigns only other things,
    or it is one of spaCy's and declares nothing.
    """
    editors = []
    for other, pipe in nlp.pipeline[nlp.pipe_names.index(name) + 1 :]:
        assigns = nlp.get_pipe_meta(other).assigns
        is_stock = type(pipe).__module__.partition(".")[0] in ("spacy", "spacy_transformers")
        if not isinstance(pipe, TextCategorizer) and ("doc.cats" in assigns or not (assigns or is_stock)):
            editors.append(other)
    return editors


def get_shim(model: Any) -> ClassifierShim | None:
    """Return the shim of one of our classifiers' models, or None for anything else."""
    return next((shim for shim in getattr(model, "shims", []) if isinstance(shim, ClassifierShim)), None)


def is_our_requirement(requirement: str) -> bool:
    return bool(re.match(r"spacy[-_]han\b", requirement))


def set_requirements(nlp: Language) -> None:
    """Write our version and the needed extras into the pipeline's requirements.

    Left alone, `spacy package` would pin our minor version, and miss the extras.
    """
    needed = {
        extra for component in classifiers(nlp) for part in component.shim.settings.parts() for extra in part.extras
    }
    if nlp.config["nlp"]["tokenizer"].get("segmenter") == "jieba":
        needed.add("jieba")
    extras = ",".join(sorted(needed))
    others = [requirement for requirement in nlp.meta.get("requirements", []) if not is_our_requirement(requirement)]
    # spaCy looks for our bare name in the list, and does not see it before a bracket.
    ours = [f"spacy-han>={__version__}"] + [f"spacy-han[{extras}]"] * bool(extras)
    nlp.meta["requirements"] = [*ours, *others]
