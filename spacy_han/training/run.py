"""The steps from a user's data to a trained pipeline in a run's folder."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import spacy
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training.initialize import init_nlp
from thinc.api import Config

from ..bridge.pipes import find_classifier
from ..classifier import ClassifierSettings
from ..corpus.convert import open_converter
from ..corpus.options import ReadOptions
from ..errors import HanError
from .folder import RunFolder
from .loop import run_loop
from .ranks import Ranks
from .recipes import blank_pipeline, bound_memory, classifier_name, corpus_callback, make_multi_label, reads_vectors
from .vectors import import_vectors, read_docs, train_vectors


@dataclass
class Plan:
    """A config that is known to build. Making one reports a wrong setting or a missing extra before any long step."""

    config: Config
    tokenizer: Language
    settings: ClassifierSettings
    seed: int

    @classmethod
    def of(cls, config: Config) -> "Plan":
        tokenizer, training = blank_pipeline(config), config.interpolate()["training"]
        if not corpus_callback(config) and training["max_epochs"] <= 0 and not training["max_steps"]:
            raise HanError("The config sets no end to training. Set training.max_steps or training.max_epochs.")
        built = spacy.util.load_model_from_config(config, auto_fill=True)
        settings = find_classifier(built, classifier_name(config)).shim.settings
        return cls(config, tokenizer, settings, training["seed"] or 0)


def write_corpus(plan: Plan, folder: RunFolder, data: Any, dev: Any, options: ReadOptions, multi_label: bool) -> None:
    """An earlier run in the folder stays whole until the data is known to be good."""
    with open_converter(folder.corpus, options, plan.seed) as converter:
        converter.read(data, {"dev": dev, "test": 0}, multi_label=multi_label or not plan.settings.exclusive_classes)
        folder.start_over(options.text_column)
        converter.write(plan.tokenizer)
    if converter.multi_label:
        make_multi_label(plan.config)
    bound_memory(plan.config, sharded=folder.train.is_dir())


def use_given_vectors(plan: Plan, folder: RunFolder, name: str) -> None:
    _set_vectors(plan.config, import_vectors(str(plan.tokenizer.lang), name, folder.vectors))


def read_unlabelled(plan: Plan, data: Any, options: ReadOptions) -> Iterable[Doc]:
    if plan.settings.word2vec_width() is None:
        raise HanError("This config's embedding takes no word2vec vectors. Leave out `unlabelled=`.")
    return read_docs(plan.tokenizer, data, ReadOptions(encoding=options.encoding).remembering(options.keywords()))


def add_word2vec(plan: Plan, folder: RunFolder, unlabelled: Iterable[Doc] | None) -> None:
    """Trains vectors, if the model starts from vectors and has none yet."""
    config, width = plan.config, plan.settings.word2vec_width()
    if width and (unlabelled is not None or reads_vectors(config) and not config["paths"]["vectors"]):
        docs = chain(read_docs(plan.tokenizer, folder.train, ReadOptions()), unlabelled or ())
        train_vectors(plan.tokenizer, docs, folder.vectors, width=width, seed=plan.seed)
        _set_vectors(config, str(folder.vectors.resolve()))


def _set_vectors(config: Config, name: str) -> None:
    config["paths"]["vectors"], config["initialize"]["vectors"] = name, "${paths.vectors}"


def initialize(config: Config, gpu_id: int) -> Language:
    epochs = config["training"]["max_epochs"]
    if epochs == 0 and corpus_callback(config):
        config["training"]["max_epochs"] = -1  # The callback finds the labels, so spaCy need not read it all.
    nlp = init_nlp(config, use_gpu=gpu_id)
    nlp.config["training"]["max_epochs"] = config["training"]["max_epochs"] = epochs
    return nlp


def train_in(folder: RunFolder, ranks: Ranks, gpu_id: int) -> str:
    """From the folder's config and corpus to its best model. Returns the classifier's name."""
    config = folder.load_config()
    nlp, name = initialize(config, gpu_id), classifier_name(config)
    nlp.meta["text_columns"] = folder.text_columns()
    run_loop(nlp, find_classifier(nlp, name), folder, ranks)
    return name
