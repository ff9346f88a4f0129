"""What a pipeline leaves behind when it is saved: the words of its training texts, and the paths of its machine.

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
    """Saves the pipeline without the words of its corpus, and without the paths of the machine that trained it."""
    return forget_corpus


def note_needed_strings(nlp: Language) -> None:
    """Before any text is read. A component from another pipeline may need what is in the vocabulary already."""
    _needed_strings.setdefault(nlp, _strings_for_others(nlp))


def _strings_for_others(nlp: Language) -> list[str]:
    ours = {one.name for one in classifiers(nlp)} | {"han_sentencizer", "han_explainer"}
    return list(nlp.vocab.strings) if set(nlp.component_names) - ours else []


def forget_corpus(nlp: Language) -> Language:
    """A shallow copy, fit only for saving."""
    strings = nlp.vocab.strings
    needed = _needed_strings[nlp] if nlp in _needed_strings else _strings_for_others(nlp)
    labels = (label for own in nlp.pipe_labels.values() for label in own)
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
    """Only training reads them. Other people's components may read theirs on loading, so those stay."""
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
    if isinstance(value, dict):
        return {name: _shortened(own) for name, own in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
