"""From a run's config and corpus to its best model."""

import spacy
from spacy.language import Language
from spacy.training.initialize import init_nlp
from thinc.api import Config

from ..errors import HanError, warn
from ..model.protocols import Setup
from ..pipeline.callbacks import count_corpus, read_corpus
from ..pipeline.components import Component, find_classifier
from ..report.metrics import abstention_metrics, are_right, compute_metrics, harden, write_metrics
from .calibration import HeldOut, ask_for_precision, calibrate_on
from .folder import RunFolder
from .folds import cross_validate
from .loop import resolve_training, run_loop
from .ranks import Ranks
from .recipes import classifier_name, corpus_callback


def initialize(config: Config, gpu_id: int) -> Language:
    epochs = config["training"]["max_epochs"]
    if epochs == 0 and corpus_callback(config):
        config["training"]["max_epochs"] = -1  # The callback finds the labels, so spaCy need not read it all.
    nlp = init_nlp(config, use_gpu=gpu_id)
    nlp.config["training"]["max_epochs"] = config["training"]["max_epochs"] = epochs
    return nlp


def _go_on_from_base(config: Config) -> Language:
    """The trained pipeline, under this run's config, with the corpus's new labels and words."""
    spacy.util.fix_random_seed(config.interpolate()["training"]["seed"] or 0)
    nlp = spacy.util.load_model_from_config(config, auto_fill=True)
    nlp.from_disk(config["paths"]["base"], exclude=["config"])
    nlp.meta.pop("performance", None)
    callback = {"epochs": 3, "min_steps": 1000} | corpus_callback(config)
    read_corpus(nlp, resolve_training(nlp)["train_corpus"], callback["epochs"], callback["min_steps"], folds=2)
    _, pipe, shim = find_classifier(nlp, classifier_name(config))
    settings = shim.settings
    setup = Setup(nlp.vocab, settings.exclusive_classes, settings.class_weights, shim.corpus, [], [], shim.device)
    shim.module.go_on(setup)
    shim.corpus = None
    return nlp


def start(folder: RunFolder, gpu_id: int) -> tuple[Language, Component]:
    """The pipeline before its first step, and its classifier."""
    config = folder.load_config()
    goes_on, fits_schedule = bool(config["paths"].get("base")), not config["training"]["eval_frequency"]
    nlp = _go_on_from_base(config) if goes_on else initialize(config, gpu_id)
    nlp.meta["text_columns"] = folder.text_columns()
    if fits_schedule and not folder.dev.exists() and (goes_on or count_folds(nlp, folder)):
        nlp.config["training"]["eval_frequency"] = nlp.config["training"]["max_steps"]  # Nothing can pick a step.
    return nlp, find_classifier(nlp, classifier_name(config))


def count_folds(nlp: Language, folder: RunFolder) -> int:
    """0 unless the run cross-validates."""
    folds = corpus_callback(nlp.config).get("folds", 0)
    return folds if folds > 1 and not folder.dev.exists() and not nlp.config["paths"].get("base") else 0


def calibrate_by_folds(nlp: Language, component: Component, folds: int) -> HeldOut:
    """In the order of `counted_docs`."""
    corpus = resolve_training(nlp)["train_corpus"]
    stats = count_corpus(nlp, corpus, component.labels, component.exclusive, small=True)
    return calibrate_on(component, cross_validate(nlp, component, stats, folds), stats.targets)


def train_in(folder: RunFolder, ranks: Ranks, gpu_id: int, precision: float | None = None) -> str:
    """Returns the classifier's name. A checkpoint holds the mix and the precision, so a resumed run keeps them."""
    nlp, component = start(folder, gpu_id)
    folds, exclusive = count_folds(nlp, folder), component.exclusive
    if not folder.checkpoint.exists() and not folds and not folder.dev.exists():
        if precision is not None:
            raise HanError("`precision=` needs rows that the model does not learn from. Give `dev=`, such as 0.2.")
        if component.classifier.vocabulary.facts.pop("abstention", None):
            warn("The earlier model's threshold no longer holds, and is removed. Give `dev=` to fit it again.")
    ask_for_precision(component.classifier, precision)
    if ranks.writes and folds and not folder.checkpoint.exists():
        scores, confidence, targets, _ = calibrate_by_folds(nlp, component, folds)
        truths = harden(targets, exclusive)
        metrics = compute_metrics(component.labels, scores, truths, exclusive)
        metrics |= abstention_metrics(confidence, are_right(scores, truths, exclusive), component.classifier.abstention)
        write_metrics(folder.metrics, metrics | {"unseen_labels": [], "method": "cross-validation"})
    run_loop(nlp, component, folder, ranks)
    return component.name
