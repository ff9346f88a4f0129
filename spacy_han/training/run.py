"""A run from start to end: `open_run`, then `prepare_run` unless it resumes, then `train_run`."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import spacy
import torch
from spacy.language import Language
from spacy.training.initialize import init_nlp
from thinc.api import Config

from ..decisions.held_out import SMALL_CORPUS, HeldOut
from ..errors import HanError
from ..io.outputs import Outputs
from ..model.branches.encoder_cache import while_training
from ..pipeline.callbacks import show_corpus
from ..pipeline.components import Component, find_classifier
from ..pipeline.devices import use_gpu
from ..pipeline.privacy import note_needed_strings
from ..report.metrics import write_metrics
from ..scoring.scorer import Scorer
from .corpus import Corpus
from .corpus_checks import describe_split
from .cross_validation import cross_validate
from .folder import RunFolder
from .loop import resolve_training, run_loop
from .plan import Plan, Request, plan_run
from .ranks import Ranks, join_ranks
from .recipes import classifier_name, corpus_callback
from .rehearsal import add_rehearsal, balance_labels
from .validation import calibrate, measure_held_out


class Run(NamedTuple):
    folder: RunFolder
    ranks: Ranks
    gpu_id: int
    """This rank's."""


@contextmanager
def open_run(
    command: str, out: str | PathLike | None, gpu_id: int, *, force: bool = False, resume: bool = False
) -> Iterator[Run]:
    """With no `out`, in a temporary folder."""
    if resume and force:
        raise HanError("`resume=True` continues a run and `force=True` starts it again. Give only one.")
    if gpu_id >= 0:
        gpu_id += int(os.environ.get("LOCAL_RANK", 0))  # Under torchrun, each rank takes the next GPU.
    use_gpu(gpu_id)
    with _random_state_restored(), while_training(), join_ranks(gpu=gpu_id >= 0) as ranks:
        if out is None and (resume or ranks.world > 1):
            raise HanError("Give `out=`. A run that is resumed, or shared between ranks, needs a folder.")
        with TemporaryDirectory(prefix="spacy-han-") if out is None else nullcontext(out) as path:
            folder = RunFolder(Path(path), Outputs(command, force=force), temporary=out is None)
            with folder.lock() if ranks.writes else nullcontext():
                yield Run(folder, ranks, gpu_id)


@contextmanager
def _random_state_restored() -> Iterator[None]:
    """spaCy seeds the whole process."""
    python = random.getstate()
    numpy = np.random.get_state()
    cudnn = torch.backends.cudnn
    flags = cudnn.deterministic, cudnn.benchmark
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        cudnn.deterministic, cudnn.benchmark = flags


def prepare_run(run: Run, request: Request, corpus: Corpus, left_out: np.ndarray | None = None) -> None:
    """Splits the corpus, plans the run, and writes its folder. `left_out` masks rows that the run must not see."""
    split, plan = plan_run(request, corpus, left_out)
    if plan.source != "names":  # That report says it in its own terms.
        describe_split(corpus, split)
    if plan.continues:
        plan = plan.model_copy(update={"rehearsal": add_rehearsal(request, corpus, split)})
    run.folder.prepare(request, corpus, split, plan)


def train_run(run: Run) -> tuple[Plan, Scorer, HeldOut | None]:
    """Trains by the folder's plan and config alone. Returns the best model, and any scores from cross-validation."""
    folder = run.folder
    run.ranks.from_writer()
    plan, config = folder.load()
    fits_schedule = not config["training"]["eval_frequency"]
    nlp = _continue_from_base(config) if plan.continues else initialize(config, run.gpu_id)
    if plan.is_brief and fits_schedule:  # Its only evaluation is the last step.
        nlp.config["training"]["eval_frequency"] = nlp.config["training"]["max_steps"]
    component = find_classifier(nlp, classifier_name(config))
    held_out = None
    if not folder.checkpoint.exists():  # A checkpoint holds all that this settles.
        held_out = _settle_calibration(nlp, component, plan, run)
    run_loop(nlp, component, plan, folder, run.ranks)
    return plan, Scorer(folder.best, component.name), held_out


def initialize(config: Config, gpu_id: int) -> Language:
    epochs = config["training"]["max_epochs"]
    streaming = config.copy()
    if epochs == 0 and corpus_callback(config):
        streaming["training"]["max_epochs"] = -1  # The callback finds the labels, so spaCy need not read it all.
    nlp = init_nlp(streaming, use_gpu=gpu_id)
    nlp.config["training"]["max_epochs"] = epochs
    return nlp


def _continue_from_base(config: Config) -> Language:
    """The trained pipeline, under this run's config, with the corpus's new labels and words."""
    spacy.util.fix_random_seed(config.interpolate()["training"]["seed"] or 0)
    nlp = spacy.util.load_model_from_config(config, auto_fill=True)
    nlp.from_disk(config["paths"]["base"], exclude=["config"])
    note_needed_strings(nlp)
    nlp.meta.pop("performance", None)
    callback = {"epochs": 3, "min_steps": 1000} | corpus_callback(config)
    show_corpus(nlp, resolve_training(nlp)["train_corpus"], callback["epochs"], callback["min_steps"], SMALL_CORPUS)
    shim = find_classifier(nlp, classifier_name(config)).shim
    shim.module.resume_on(shim.setup(nlp.vocab, shim.corpus))
    shim.corpus = None
    return nlp


def _settle_calibration(nlp: Language, component: Component, plan: Plan, run: Run) -> HeldOut | None:
    """With a dev set, the loop calibrates at each evaluation. Cross-validation does it once, beforehand."""
    classifier = component.classifier
    classifier.calibration = classifier.calibration.asking(plan.precision, plan.rules)
    if plan.rehearsal:
        balance_labels(nlp, component, plan.rehearsal)
    if plan.validation != "cross-validation" or not run.ranks.writes:
        return None
    held_out = cross_validate(nlp, component, plan.folds, run.folder.out_of_scope_docs(nlp))
    calibrate(component, held_out)
    metrics = measure_held_out(component, held_out) | {"method": "cross-validation"}
    write_metrics(run.folder.outputs, run.folder.metrics, metrics)
    return held_out
