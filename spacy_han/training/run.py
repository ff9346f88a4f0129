"""A run from start to end: `open_run`, then `prepare_run` unless it resumes, then `train_run`."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from spacy.language import Language

from ..decisions.held_out import HeldOut
from ..errors import HanError, log
from ..io.outputs import Outputs
from ..model.branches.encoder_cache import while_training
from ..pipeline.components import Component, find_classifier
from ..pipeline.devices import use_gpu
from ..report.metrics import write_metrics
from ..scoring.scorer import Scorer
from .corpus import Corpus
from .corpus_checks import describe_split
from .cross_validation import cross_validate
from .folder import RunFolder
from .initialization import continue_from_base, initialize
from .loop import run_loop
from .plan import Plan, Request, plan_run, settle_start
from .ranks import Ranks, join_ranks
from .recipes import classifier_name
from .rehearsal import add_rehearsal, balance_labels
from .trials import choose_trials, figures_to_expect, run_trial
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
    request = replace(request, recipe=settle_start(request, corpus))
    split, plan = plan_run(request, corpus, left_out)
    if plan.source != "names":  # That report says it in its own terms.
        describe_split(corpus, split)
    if plan.continues:
        plan = plan.model_copy(update={"rehearsal": add_rehearsal(request, corpus, split)})
    trials = choose_trials(request, corpus) if plan.validation else {}
    if corpus.dates is not None and not plan.validation:
        log.info("No row is held out, so the dates are not used.")
    run.folder.prepare(request, corpus, split, plan.model_copy(update={"trials": tuple(trials)}))
    for name, rows in trials.items():
        run_trial(name, rows, request.recipe, corpus, split, run.folder, run.gpu_id)


def train_run(run: Run) -> tuple[Plan, Scorer, HeldOut | None]:
    """Trains by the folder's plan and config alone. Returns the best model, and any scores from cross-validation."""
    folder = run.folder
    run.ranks.from_writer()
    plan, config = folder.load()
    fits_schedule = not config["training"]["eval_frequency"]
    nlp = continue_from_base(config) if plan.continues else initialize(config, run.gpu_id)
    if plan.is_brief and fits_schedule:  # Its only evaluation is the last step.
        nlp.config["training"]["eval_frequency"] = max(0, nlp.config["training"]["max_steps"])
    component = find_classifier(nlp, classifier_name(config))
    held_out = None
    if not folder.checkpoint.exists():  # A checkpoint holds all that this settles.
        held_out = _settle_calibration(nlp, component, plan, run)
    run_loop(nlp, component, plan, folder, run.ranks)
    return plan, Scorer(folder.best, component.name), held_out


def _settle_calibration(nlp: Language, component: Component, plan: Plan, run: Run) -> HeldOut | None:
    """With a dev set, the loop calibrates at each evaluation. Cross-validation does it once, beforehand."""
    classifier = component.classifier
    classifier.calibration = classifier.calibration.asking(plan.precision, plan.rules)
    if plan.rehearsal:
        balance_labels(nlp, component, plan.rehearsal)
    if plan.validation != "cross-validation" or not run.ranks.writes:
        return None
    held_out = cross_validate(nlp, component, plan.folds, run.folder.out_of_scope_docs(nlp))
    held_out = held_out._replace(by_column=plan.group_column is not None)
    trials = run.folder.load_trials(plan)
    calibrate(component, held_out, trials.get("later"))
    metrics = figures_to_expect(component, plan, measure_held_out(component, held_out), trials)
    write_metrics(run.folder.outputs, run.folder.metrics, metrics)
    return held_out
