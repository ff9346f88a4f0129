"""spaCy's update loop, fed by a resumable stream of batches, with our own evaluation and saving."""

import sys
import time
from itertools import islice
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.schemas import ConfigSchemaTraining
from spacy.training.loop import create_before_to_disk_callback, train_while_improving
from spacy.util import registry, resolve_dot_names

from ..bridge.model import NON_FINITE
from ..bridge.pipes import Component
from ..corpus.reader import sample_docs, survey
from ..errors import HanError
from ..files import replacing
from ..progress import progress_bar
from .calibration import DEV_TOKENS, calibrate
from .checkpoints import Progress, load_checkpoint, save_checkpoint
from .ranks import Ranks
from .schedule import count_batches, last_step
from .stream import stream_batches
from .view import PipelineView

BEST, CHECKPOINT = "model-best", "checkpoint.safetensors"


def train(nlp: Language, component: Component, out: Path, ranks: Ranks, *, has_dev: bool) -> Progress:
    """Goes on from `out`'s checkpoint if there is one. The best model has the lowest calibrated dev loss."""
    config = nlp.config.interpolate()
    T = registry.resolve(config["training"], schema=ConfigSchemaTraining)
    corpus, dev_corpus = resolve_dot_names(config, [T["train_corpus"], T["dev_corpus"]])
    optimizer, before_to_disk = T["optimizer"], create_before_to_disk_callback(T["before_to_disk"])
    progress = load_checkpoint(out / CHECKPOINT, nlp, optimizer) if (out / CHECKPOINT).exists() else Progress()
    if not (out / BEST).exists():
        if progress.finished:
            raise HanError(f"The run has finished, but {out / BEST} is gone. Put it back, or train again with --force.")
        progress.best_loss = None  # So that the next evaluation saves a model.
    if progress.finished:
        if ranks.writes:
            print("The run had already finished. To train again, use --force.")
        return progress
    if ranks.writes and not progress.steps:  # So that no model of this run is ever without a checkpoint.
        save_checkpoint(out / CHECKPOINT, nlp, optimizer, progress)
    for _ in range(progress.steps):
        optimizer.step_schedules()
    dev = list(sample_docs(nlp, dev_corpus, DEV_TOKENS)) if has_dev and ranks.writes else []
    # Every rank must agree on the end, so it is a number of steps. spaCy counts them from 0.
    total = 1 + (T["max_steps"] or last_step(T["max_epochs"], count_batches(T["batcher"], survey(nlp, corpus).lengths)))
    frequency = T["eval_frequency"] or 200
    dropout: Any = T["dropout"] if isinstance(T["dropout"], float) else islice(T["dropout"], progress.steps, None)
    steps = train_while_improving(
        PipelineView(nlp, ranks, T["frozen_components"]),  # type: ignore[arg-type]
        optimizer,
        stream_batches(nlp, corpus, T["batcher"], T["seed"] or 0, ranks, progress.steps),
        lambda: (0.0, {}),
        dropout=dropout,
        accumulate_gradient=T["accumulate_gradient"],
        exclude=T["frozen_components"],
        annotating_components=T["annotating_components"],
        before_update=T["before_update"],
        # These count from the start of a run, so they are applied below, where a resumed run's count is known.
        eval_frequency=sys.maxsize,
        patience=0,
        max_steps=0,
    )
    began = time.monotonic()
    with progress_bar("Training", "steps", total=total, initial=progress.steps, disable=not ranks.writes) as bar:
        for _, info, _ in steps:
            progress.steps += 1
            bar.update()
            progress.finished = progress.steps >= total
            if not progress.finished and (progress.steps == 1 or (progress.steps - 1) % frequency):
                continue
            if ranks.writes:
                with nlp.use_params(optimizer.averages):
                    fit = calibrate(nlp, component, dev) if dev else None
                    best = fit is None or progress.best_loss is None or fit.loss < progress.best_loss
                    if best:
                        progress.best_loss, progress.best_steps = fit and fit.loss, progress.steps  # type: ignore
                        _save_best(before_to_disk(nlp), component, out / BEST)
                progress.finished |= 0 < T["patience"] <= progress.steps - progress.best_steps
                save_checkpoint(out / CHECKPOINT, nlp, optimizer, progress)
                place = f"step {progress.steps - 1:>6}  epoch {info['epoch'] + 1:>2}  {time.monotonic() - began:5.0f} s"
                bar.write(f"{place}  {fit or ''}{'  saved' * best}")
                sys.stdout.flush()
            if ranks.from_writer(progress.finished):
                break
    return progress


def _save_best(nlp: Language, component: Component, path: Path) -> None:
    if not all(parameter.isfinite().all() for parameter in component.shim.module.parameters()):
        raise HanError(NON_FINITE)
    with replacing(path, folder=True) as draft:
        nlp.to_disk(draft)
