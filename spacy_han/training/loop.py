"""The update loop: spaCy's steps, on a stream of batches that can be resumed and shared between ranks."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice, repeat
from typing import Any

from spacy.language import Language
from spacy.schemas import ConfigSchemaTraining
from spacy.training import Example
from spacy.training.loop import create_before_to_disk_callback, subdivide_batch
from spacy.util import registry, resolve_dot_names

from .._util.progress import progress_bar, showing_progress
from ..errors import HanError, log
from ..pipeline.components import Component, classifiers, thinc_models
from ..pipeline.reader import sample_docs, survey
from ..pipeline.schedule import count_batches
from ..pipeline.thinc_model import NON_FINITE
from .calibrating import DEV_TOKENS, calibrate, group_docs
from .checkpoints import Progress, load_checkpoint, save_checkpoint
from .folder import RunFolder
from .packaging import strings_to_keep
from .ranks import Ranks
from .stream import stream_batches


def resolve_training(nlp: Language) -> dict[str, Any]:
    """The `[training]` block, with its corpora and a new optimiser."""
    config = nlp.config.interpolate()
    training = registry.resolve(config["training"], schema=ConfigSchemaTraining)
    corpora = resolve_dot_names(config, [training["train_corpus"], training["dev_corpus"]])
    return training | dict(zip(("train_corpus", "dev_corpus"), corpora))


def count_steps(nlp: Language, training: dict[str, Any]) -> int:
    """Every rank must agree on the end, so it is a number of steps. spaCy counts `max_steps` from 0."""
    if training["max_steps"]:
        return training["max_steps"] + 1
    return training["max_epochs"] * count_batches(training["batcher"], survey(nlp, training["train_corpus"]).lengths)


def take_steps(
    nlp: Language, training: dict[str, Any], batches: Iterable[tuple[int, list[Example]]], ranks: Ranks, done: int = 0
) -> Iterator[int]:
    """One update for each batch, as `spacy train` makes it, after `done` earlier ones. Yields each one's epoch."""
    optimizer, dropout = training["optimizer"], training["dropout"]
    frozen, annotating = training["frozen_components"], training["annotating_components"]
    pipes: list[Any] = [pipe for name, pipe in nlp.pipeline if name not in frozen and hasattr(pipe, "update")]
    models = [model for name, model in thinc_models(nlp).items() if name not in frozen]
    dropouts = repeat(float(dropout)) if isinstance(dropout, int | float) else islice(dropout, done, None)
    for _ in range(done):
        optimizer.step_schedules()
    for step, ((epoch, batch), drop) in enumerate(zip(batches, dropouts), done):
        if training["before_update"]:
            training["before_update"](nlp, {"step": step, "epoch": epoch})
        for part in subdivide_batch(batch, training["accumulate_gradient"]):
            if annotating:
                nlp.update(part, drop=drop, sgd=False, exclude=frozen, annotates=annotating)  # type: ignore[arg-type]
            else:  # `nlp.update` copies every example, at a fifth of a step's time.
                for pipe in pipes:
                    pipe.update(part, drop=drop, sgd=None, losses={})
        if ranks.world > 1:
            ranks.sum_gradients(models)
        for pipe in pipes:
            if getattr(pipe, "is_trainable", False) and pipe.model not in (True, False, None):
                pipe.finish_update(optimizer)
        optimizer.step_schedules()
        yield epoch


def run_loop(nlp: Language, component: Component, folder: RunFolder, ranks: Ranks) -> None:
    """Goes on from the folder's checkpoint if there is one. The best model has the lowest calibrated dev loss."""
    training = resolve_training(nlp)
    optimizer, corpus = training["optimizer"], training["train_corpus"]
    progress = _restore(nlp, training, folder)
    if progress.finished:
        log.info("The run had already finished. To train again, use `force=True`.")
        return

    def checkpoint() -> None:
        if ranks.writes and not folder.temporary:
            save_checkpoint(folder.checkpoint, nlp, optimizer, progress)

    if not progress.steps:  # So that no model of this run is ever without a checkpoint.
        checkpoint()
    reads_dev = ranks.writes and folder.validation(nlp.config) == "dev"
    dev = [*sample_docs(nlp, training["dev_corpus"], DEV_TOKENS), *folder.outside_docs(nlp)] if reads_dev else []
    groups = group_docs(doc for doc, _ in dev) if dev else None
    strings = strings_to_keep(nlp, corpus) if ranks.writes else None
    last = count_steps(nlp, training) - 1
    batches = stream_batches(nlp, corpus, training["batcher"], training["seed"] or 0, ranks, progress.steps)
    began = time.monotonic()
    with (
        showing_progress(ranks.writes),
        progress_bar("Training", "steps", total=last + 1, initial=progress.steps) as bar,
    ):
        for step, epoch in enumerate(take_steps(nlp, training, batches, ranks, progress.steps), progress.steps):
            bar.update()
            progress.steps, progress.finished = step + 1, step >= last
            if not progress.finished and (not step or step % (training["eval_frequency"] or 200)):
                continue
            if ranks.writes:
                with nlp.use_params(optimizer.averages):
                    fit = calibrate(nlp, component, dev, groups) if dev else None
                    best = fit is None or progress.best_loss is None or fit.loss < progress.best_loss
                    if best:
                        progress.best_loss, progress.best_steps = fit.loss if fit else None, progress.steps
                        _check_finite(component)
                        folder.save_best(create_before_to_disk_callback(training["before_to_disk"])(nlp), strings)
                progress.finished |= 0 < training["patience"] <= progress.steps - progress.best_steps
                checkpoint()
                seconds = time.monotonic() - began
                log.info(f"step {step:>6}  epoch {epoch + 1:>2}  {seconds:5.0f} s  {fit or ''}{'  saved' * best}")
            if ranks.from_writer(progress.finished):
                break


def _restore(nlp: Language, training: dict[str, Any], folder: RunFolder) -> Progress:
    if not folder.checkpoint.exists():
        return Progress()
    # Loading builds new branches, and one that was solved must still take no steps.
    solved = [branch.solved for branch in _branches(nlp)]
    progress = load_checkpoint(folder.checkpoint, nlp, training["optimizer"])
    for branch, was_solved in zip(_branches(nlp), solved):
        branch.solved = was_solved
    if not folder.best.exists():
        if progress.finished:
            raise HanError(f"The run has finished, but {folder.best} is gone. Put it back, or use `force=True`.")
        progress.best_loss = None  # So that the next evaluation saves a model.
    return progress


def _branches(nlp: Language) -> list[Any]:
    return [branch for one in classifiers(nlp) for branch in one.classifier.branches]


def _check_finite(component: Component) -> None:
    if not all(parameter.isfinite().all() for parameter in component.classifier.parameters()):
        raise HanError(NON_FINITE)
