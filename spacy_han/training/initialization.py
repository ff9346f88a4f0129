"""Builds the pipeline that a run's first step updates, from scratch or from a trained model."""

import spacy
from spacy.language import Language
from spacy.training.initialize import init_nlp
from thinc.api import Config

from ..decisions.held_out import SMALL_CORPUS
from ..pipeline.callbacks import show_corpus
from ..pipeline.components import find_classifier
from ..pipeline.privacy import note_needed_strings
from ..pipeline.schedule import Duration, fit_schedule
from .loop import resolve_training
from .plan import Plan
from .recipes import classifier_name, corpus_callback

_OF_PARENT = "name", "version", "date", "rows", "data_digest"


def start_pipeline(config: Config, plan: Plan, gpu_id: int) -> Language:
    return continue_from_base(config) if plan.continues else initialize(config, gpu_id)


def initialize(config: Config, gpu_id: int) -> Language:
    epochs = config["training"]["max_epochs"]
    streaming = config.copy()
    if epochs == 0 and corpus_callback(config):
        streaming["training"]["max_epochs"] = -1  # The callback finds the labels, so spaCy need not read it all.
    nlp = init_nlp(streaming, use_gpu=gpu_id)
    nlp.config["training"]["max_epochs"] = epochs
    return nlp


def continue_from_base(config: Config) -> Language:
    """Load the trained pipeline under this run's config, and add the corpus's new labels and words."""
    spacy.util.fix_random_seed(config.interpolate()["training"]["seed"] or 0)
    nlp = spacy.util.load_model_from_config(config, auto_fill=True)
    nlp.from_disk(config["paths"]["base"], exclude=["config"])
    note_needed_strings(nlp)
    nlp.meta.pop("performance", None)
    duration = Duration(**{name: value for name, value in corpus_callback(config).items() if name in Duration._fields})
    shim = find_classifier(nlp, classifier_name(config)).shim
    corpus = resolve_training(nlp)["train_corpus"]
    parent = nlp.meta.get("trained", {}) | {"name": f"{nlp.lang}_{nlp.meta['name']}", "version": nlp.meta["version"]}
    lengths = show_corpus(nlp, corpus, SMALL_CORPUS, shim.module.provenance)
    nlp.meta["trained"]["parent"] = {name: parent.get(name) for name in _OF_PARENT}
    shim.module.resume_on(shim.setup(nlp.vocab, shim.corpus))
    shim.corpus = None
    fit_schedule(nlp, lengths, duration)
    return nlp
