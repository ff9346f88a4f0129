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

from ..decisions.groups import in_dominant_group
from ..decisions.held_out import HeldOut, Trial
from ..errors import HanError, log
from ..io.outputs import Outputs
from ..model.branches.encoder_cache import while_training
from ..pipeline.components import Component, find_classifier
from ..pipeline.devices import use_gpu
from ..report.metrics import Metrics, write_metrics
from ..scoring.scorer import Scorer
from .checkpoints import Progress
from .corpus import Corpus
from .corpus_checks import describe_split
from .cross_validation import cross_validate
from .folder import RunFolder
from .initialization import start_pipeline
from .loop import run_loop
from .plan import Plan, Request, plan_run, settle_start
from .ranks import Ranks, join_ranks
from .recipes import classifier_name
from .rehearsal import add_rehearsal, balance_labels
from .split import Split
from .trials import choose_later_rows, figures_to_expect, run_trial
from .validation import calibrate, measure_held_out


class Run(NamedTuple):
    folder: RunFolder
    ranks: Ranks
    gpu_id: int
    """The id of this rank's GPU, or a negative number for the CPU."""


@contextmanager
def open_run(
    command: str, out: str | PathLike | None, gpu_id: int, *, force: bool = False, resume: bool = False
) -> Iterator[Run]:
    """Choose the device, join the ranks, lock the folder, and yield the run. With no `out`, the folder is temporary."""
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
    """Restore the random generators and cuDNN's flags on exit, because spaCy seeds the whole process."""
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


class Prepared(NamedTuple):
    split: Split
    later: Trial | None


class Trained(NamedTuple):
    plan: Plan
    model: Scorer
    """The run's best model."""
    later: Trial | None
    held_out: HeldOut | None
    """The held-out logits from any cross-validation, unless the run was resumed after that."""
    metrics: Metrics | None
    """The figures from any cross-validation."""
    progress: Progress


def prepare_run(run: Run, request: Request, corpus: Corpus) -> Prepared:
    """Split the corpus, plan the run, write its folder, and test any later rows."""
    request = replace(request, recipe=settle_start(request, corpus))
    split, plan = plan_run(request, corpus)
    if plan.source != "names":  # A start from names has a report of its own.
        describe_split(corpus, split)
    if plan.continues:
        corpus, rehearsal = add_rehearsal(request, corpus, split)
        plan = plan.model_copy(update={"rehearsal": rehearsal})
    later_rows = choose_later_rows(request, corpus) if plan.validation else None
    if corpus.dates is not None and not plan.validation:
        log.info("No row is held out, so the model is not measured on the latest rows.")
    run.folder.prepare(request, corpus, split, plan.model_copy(update={"tests_later_rows": later_rows is not None}))
    if later_rows is None:
        return Prepared(split, None)
    later = run_trial(later_rows, request.recipe, corpus, split, run.folder, run.gpu_id)
    run.folder.save_trial(later)
    return Prepared(split, later)


def train_run(run: Run, prepared: Prepared | None = None) -> Trained:
    """Train by the folder's plan and config. A resumed run, which has nothing `prepared`, finds all else there too."""
    folder = run.folder
    run.ranks.from_writer()  # The other ranks wait here until rank 0 has written the folder.
    plan, config = folder.load()
    later = prepared.later if prepared else folder.load_trial(plan)
    # An `eval_frequency` of 0 means that the user left it to us. It is read now, since initialising fills it in.
    fits_schedule = not config["training"]["eval_frequency"]
    nlp = start_pipeline(config, plan, run.gpu_id)
    if plan.saves_last_step_only and fits_schedule:  # The only evaluation is at the last step.
        nlp.config["training"]["eval_frequency"] = max(0, nlp.config["training"]["max_steps"])
    component = find_classifier(nlp, classifier_name(config))
    cross_validates = plan.validation == "cross-validation" and run.ranks.writes
    held_out = metrics = None
    if folder.checkpoint.exists():  # The checkpoint holds the calibration.
        metrics = folder.load_metrics() if cross_validates else None
    else:
        component.classifier.calibration = component.classifier.calibration.with_target(plan.precision, plan.rules)
        if plan.rehearsal:
            balance_labels(nlp, component, plan.rehearsal)
        if cross_validates:  # With a dev set, the loop calibrates at each evaluation instead.
            held_out, metrics = _calibrate_by_folds(nlp, component, plan, folder, later)
    progress = run_loop(nlp, component, plan, folder, run.ranks, later)
    return Trained(plan, Scorer(folder.best, component.name), later, held_out, metrics, progress)


def _calibrate_by_folds(
    nlp: Language, component: Component, plan: Plan, folder: RunFolder, later: Trial | None
) -> tuple[HeldOut, Metrics]:
    held_out = cross_validate(nlp, component, plan.folds, folder.out_of_scope_docs(nlp))
    held_out = held_out._replace(by_column=plan.group_column is not None)
    assert held_out.groups is not None
    is_dominant = in_dominant_group(held_out.groups)
    if is_dominant.any():
        log.info(
            f"One group has {is_dominant.mean():.0%} of the rows. A model without it would be much weaker, "
            "so the figures come from the other rows."
        )
    judged = held_out.rows(~is_dominant)
    calibrate(component, judged, later)
    metrics = figures_to_expect(component, plan, measure_held_out(component, judged), later)
    write_metrics(folder.outputs, folder.metrics, metrics)  # For a resumed run.
    return held_out, metrics
