"""Functions that keep the words of the training texts, and the machine's paths, out of a saved pipeline.

spaCy saves every token that a pipeline has met, down to a customer's address. Our classifiers need none of them.
"""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from spacy.language import Language
from spacy.strings import StringStore
from spacy.vocab import Vocab
from thinc.api import Config

from .components import classifiers

_needed_strings: WeakKeyDictionary[Language, list[str]] = WeakKeyDictionary()


def create_forget_corpus_v1() -> Callable[[Language], Language]:
    """Create a callback that keeps the corpus's words and the training machine's paths out of the saved pipeline."""
    return forget_corpus


def note_needed_strings(nlp: Language) -> None:
    """Record the strings that must be saved. Call this before any text is read.

    A component from another pipeline may need what is in the vocabulary already.
    """
    _needed_strings.setdefault(nlp, _strings_for_others(nlp))


def _strings_for_others(nlp: Language) -> list[str]:
    ours = {component.name for component in classifiers(nlp)} | {"han_sentencizer", "han_explainer"}
    return list(nlp.vocab.strings) if set(nlp.component_names) - ours else []


def forget_corpus(nlp: Language) -> Language:
    """Return a shallow copy of the pipeline without its corpus's words or its paths. It is fit only for saving."""
    strings = nlp.vocab.strings
    needed = _needed_strings[nlp] if nlp in _needed_strings else _strings_for_others(nlp)
    labels = (label for pipe_labels in nlp.pipe_labels.values() for label in pipe_labels)
    vector_words = (strings[key] for key in nlp.vocab.vectors.key2row if key in strings)
    vectors = copy.copy(nlp.vocab.vectors)
    vectors.strings = StringStore([*needed, *labels, *vector_words])
    saved = copy.copy(nlp)
    saved.vocab = Vocab(lookups=nlp.vocab.lookups)
    saved.vocab.vectors = vectors  # The vocabulary takes their strings.
    saved.config = without_paths(nlp.config)
    saved._pipe_configs = saved._config["components"]
    return saved


def without_paths(config: Config) -> Config:
    """Return a copy of the config without the paths that only training reads.

    Other people's components may read their paths on loading, so those stay.
    """
    config = config.copy()
    ours = [block for block in config["components"].values() if "spacy-han." in str(block.get("model"))]
    others = str([block for block in config["components"].values() if block not in ours])
    for name in config["paths"]:
        if f"${{paths.{name}}}" not in others:
            config["paths"][name] = None
    for block in *ours, config["corpora"], config["initialize"]:
        block.update(_shortened(block))
    return config


def _shortened(value: Any) -> Any:
    """Return a config value with every absolute path in it cut to its last part."""
    if isinstance(value, dict):
        return {name: _shortened(child) for name, child in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
