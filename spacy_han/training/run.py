"""From a run's config and corpus to its best model."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import spacy
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training.initialize import init_nlp
from thinc.api import Config

from ..decisions.calibration import Decisions
from ..decisions.held_out import SMALL_CORPUS
from ..errors import HanError, warn
from ..model.protocols import Setup
from ..pipeline.callbacks import read_corpus
from ..pipeline.components import Component, find_classifier
from ..report.metrics import all_metrics, write_metrics
from .calibrating import calibrate_on
from .folder import RunFolder
from .folds import cross_validate
from .loop import resolve_training, run_loop
from .ranks import Ranks
from .recipes import classifier_name, corpus_callback
from .rehearsal import Rehearsal, balance_labels


def initialize(config: Config, gpu_id: int) -> Language:
    epochs = config["training"]["max_epochs"]
    if epochs == 0 and corpus_callback(config):
        config["training"]["max_epochs"] = -1  # The callback finds the labels, so spaCy need not read it all.
    nlp = init_nlp(config, use_gpu=gpu_id)
    nlp.config["training"]["max_epochs"] = config["training"]["max_epochs"] = epochs
    return nlp


def _continue_from_base(config: Config) -> Language:
    """The trained pipeline, under this run's config, with the corpus's new labels and words."""
    spacy.util.fix_random_seed(config.interpolate()["training"]["seed"] or 0)
    nlp = spacy.util.load_model_from_config(config, auto_fill=True)
    nlp.from_disk(config["paths"]["base"], exclude=["config"])
    nlp.meta.pop("performance", None)
    callback = {"epochs": 3, "min_steps": 1000} | corpus_callback(config)
    read_corpus(nlp, resolve_training(nlp)["train_corpus"], callback["epochs"], callback["min_steps"], SMALL_CORPUS)
    *_, shim = find_classifier(nlp, classifier_name(config))
    settings = shim.settings
    setup = Setup(
        nlp.vocab,
        settings.exclusive_classes,
        settings.class_weights,
        shim.corpus,
        [],
        [],
        shim.device,
        settings.token_type,
    )
    shim.module.resume_on(setup)
    shim.corpus = None
    return nlp


def start(folder: RunFolder, gpu_id: int) -> tuple[Language, Component]:
    """The pipeline before its first step, and its classifier."""
    config = folder.load_config()
    continues, fits_schedule = bool(config["paths"].get("base")), not config["training"]["eval_frequency"]
    nlp = _continue_from_base(config) if continues else initialize(config, gpu_id)
    nlp.meta["text_columns"] = folder.text_columns()
    validation = folder.validation(config)
    if fits_schedule and (
        validation == "cross-validation" or not validation and (continues or folder.has_only_guesses(config))
    ):
        nlp.config["training"]["eval_frequency"] = nlp.config["training"]["max_steps"]  # Nothing can pick a step.
    return nlp, find_classifier(nlp, classifier_name(config))


def calibrate_by_folds(
    nlp: Language, component: Component, outside: Sequence[Doc] = ()
) -> tuple[Decisions, np.ndarray]:
    """Each row's held-out decision and its targets, in the order of `counted_docs`."""
    held_out = cross_validate(nlp, component, corpus_callback(nlp.config)["folds"], outside)
    calibrate_on(component, held_out)
    return component.classifier.calibration.decide(component.space, held_out.prediction), held_out.targets


def train_in(folder: RunFolder, ranks: Ranks, gpu_id: int, precision: float | None = None) -> str:
    """Returns the classifier's name. A checkpoint holds the mix and the precision, so a resumed run keeps them."""
    nlp, component = start(folder, gpu_id)
    validation, classifier = folder.validation(nlp.config), component.classifier
    if not folder.checkpoint.exists() and not validation:
        if precision is not None:
            raise HanError("`precision=` needs rows that the model does not learn from. Give `dev=`, such as 0.2.")
        if classifier.calibration.abstention:
            classifier.calibration = replace(classifier.calibration, abstention=None)
            warn("The earlier model's threshold no longer holds, and is removed. Give `dev=` to fit it again.")
    classifier.calibration = classifier.calibration.asking(precision, folder.rules())
    if ranks.writes and validation == "cross-validation" and not folder.checkpoint.exists():
        found, targets = calibrate_by_folds(nlp, component, [doc for doc, _ in folder.outside_docs(nlp)])
        space = component.space
        metrics = all_metrics(space, found, space.to_hard_labels(targets), classifier.calibration.abstention)
        write_metrics(folder.metrics, metrics | {"unseen_labels": [], "method": "cross-validation"})
    if folder.rehearsal.exists() and not folder.checkpoint.exists():
        balance_labels(nlp, component, Rehearsal(**json.loads(folder.rehearsal.read_text("utf-8"))))
    run_loop(nlp, component, folder, ranks)
    return component.name
