"""The `[initialize]` callbacks of the shipped configs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from spacy.language import Language
from spacy.util import minibatch, registry, resolve_dot_names
from spacy.vectors import Vectors

from ..bridge.pipes import Component, classifiers, thinc_models
from ..corpus.reader import sample_docs, survey
from ..errors import HanError
from ..features.census import Census
from ..features.tokens import Tokens
from .packaging import set_requirements
from .schedule import choose_batch_size, count_batches, fit_steps

# Vocabularies come from a random sample of this many tokens, which bounds the memory of counting.
_CENSUS_TOKENS = 8_000_000


def create_read_corpus_v1(epochs: float = 3.0, min_steps: int = 1000) -> Callable[[Language], Language]:
    """Shows the classifiers the whole training corpus, and fills in the schedule that the config leaves open."""

    def read_corpus(nlp: Language) -> Language:
        components = classifiers(nlp)
        set_requirements(nlp)
        config = nlp.config.interpolate()
        (corpus,) = resolve_dot_names(config, [config["training"]["train_corpus"]])
        if getattr(corpus, "path", True) is None:
            return nlp  # Someone has called `nlp.initialize` with examples of their own.
        labels, lengths = survey(nlp, corpus)
        if not lengths:
            raise HanError("The training corpus has no document with any text. Check paths.train.")
        for component in components:
            if "labels" not in config["initialize"]["components"].get(component.name, {}):
                for label in labels:
                    component.pipe.add_label(label)
            component.shim.take_census = partial(_take_census, nlp, corpus, component)

        training, batcher = nlp.config["training"], config["training"]["batcher"]
        if batcher.get("size", 0) is None:
            batcher["size"] = training["batcher"]["size"] = choose_batch_size(len(lengths))
        batches = count_batches(registry.resolve({"batcher": batcher})["batcher"], lengths)
        training.update(fit_steps(config["training"], batches, epochs, min_steps))
        return nlp

    return read_corpus


def _take_census(nlp: Language, corpus: Any, component: Component) -> Census:
    component.shim.take_census = lambda: None  # Lets go of the corpus.
    labels, batches, truths = component.labels, [], []
    for batch in minibatch(sample_docs(nlp, corpus, _CENSUS_TOKENS), 256):
        batches.append(Tokens([doc for doc, _ in batch]))
        truths.append(np.array([[cats.get(label, 0) for label in labels] for _, cats in batch], dtype=np.float32))
    return Census(batches, truths)


def create_drop_vectors_v1() -> Callable[[Language], Language]:
    """Our embeddings copy the vectors that they need, so the pipeline would otherwise ship them twice."""

    def drop_vectors(nlp: Language) -> Language:
        models = thinc_models(nlp).values()
        if not any(node.name == "static_vectors" for model in models for node in model.walk()):
            nlp.vocab.vectors = Vectors(strings=nlp.vocab.strings)
        return nlp

    return drop_vectors
