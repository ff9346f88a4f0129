"""The update loop: spaCy's steps, on a stream of batches that can be resumed and shared between ranks."""

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count, islice, repeat
from typing import Any

import numpy as np
import torch
from spacy.language import Language
from spacy.schemas import ConfigSchemaTraining
from spacy.training import Example
from spacy.training.loop import create_before_to_disk_callback, subdivide_batch
from spacy.util import registry, resolve_dot_names
from thinc.api import Optimizer

from .._util.progress import progress_bar, showing_progress
from ..decisions.held_out import Trial
from ..decisions.mixing import Fit
from ..errors import HanError, log
from ..model.protocols import Branch
from ..pipeline.components import Component, classifiers, thinc_models
from ..pipeline.reader import DocBinCorpus, LabelledDoc, make_example, sample_docs, survey
from ..pipeline.schedule import Batcher, count_batches, set_decay
from ..pipeline.thinc_model import NON_FINITE
from ..text.tokenizer import tokenizer_name
from .checkpoints import Progress, load_checkpoint, save_checkpoint
from .folder import RunFolder
from .plan import Plan
from .ranks import Ranks
from .validation import DEV_TOKENS, accuracies_alone, calibrate, group_docs, predict_held_out

Training = dict[str, Any]
"""The resolved `[training]` block, with its corpora and a new optimiser."""


def resolve_training(nlp: Language, steps: int | None = None) -> Training:
    """Resolve the config's `[training]` block. Give `steps` for a run of another length than the config's."""
    config = nlp.config.interpolate()
    if steps is not None:
        set_decay(config["training"], steps)
    training = registry.resolve(config["training"], schema=ConfigSchemaTraining)
    corpora = resolve_dot_names(config, [training["train_corpus"], training["dev_corpus"]])
    return training | dict(zip(("train_corpus", "dev_corpus"), corpora))


def count_steps(nlp: Language, training: Training) -> int:
    """Return the run's length in steps, so that every rank agrees on its end. spaCy counts `max_steps` from 0."""
    if training["max_steps"]:  # 0 means unset, and -1 asks for the shortest run.
        return max(0, training["max_steps"]) + 1
    return training["max_epochs"] * count_batches(training["batcher"], survey(nlp, training["train_corpus"]).lengths)


def stream_batches(
    nlp: Language, corpus: Any, batcher: Callable[..., Iterable[list]], seed: int, ranks: Ranks, skip: int
) -> Iterator[tuple[int, list[Example]]]:
    """Yield each batch with its epoch, after the first `skip` batches. Each batch depends only on the seed.

    The stream is endless, so that ranks with fewer documents stay in step.
    """
    is_docbin_corpus = isinstance(corpus, DocBinCorpus)
    # Ranks read their own shards if there are enough. Otherwise each takes its part of every batch.
    own_files = (
        corpus.files[ranks.rank :: ranks.world] if is_docbin_corpus and len(corpus.files) >= ranks.world else None
    )
    if own_files and isinstance(batcher, Batcher):
        batcher = replace(batcher, size=-(-(batcher.size or 64) // ranks.world))
    examples = [] if is_docbin_corpus else list(corpus(nlp))
    step = 0
    tokenizer = tokenizer_name(nlp)
    # If the classifier is the only pipe that learns, the examples' references need labels but no tokens.
    cats_only = sum(hasattr(pipe, "update") for _, pipe in nlp.pipeline) == 1
    for epoch in count():
        key = f"{seed} {epoch}"
        first = step
        items = (
            corpus.entries(nlp, key, own_files)
            if is_docbin_corpus
            else random.Random(key).sample(examples, len(examples))
        )
        for batch in batcher(items):
            step += 1
            if step > skip:
                _seed_step(seed, step, ranks.rank)
                batch = batch if own_files else batch[ranks.rank :: ranks.world]
                yield (
                    epoch,
                    [make_example(nlp, entry, tokenizer, cats_only) for entry in batch] if is_docbin_corpus else batch,
                )
        if step == first:
            raise HanError(f"Rank {ranks.rank} has no training document with any text. Check paths.train.")


def _seed_step(*keys: int) -> None:
    """Seed NumPy and PyTorch for one step, so that dropout resumes exactly with no saved random state."""
    seed = int(np.random.SeedSequence([abs(key) for key in keys]).generate_state(1)[0])
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


def take_steps(
    nlp: Language, training: Training, batches: Iterable[tuple[int, list[Example]]], ranks: Ranks, done: int = 0
) -> Iterator[int]:
    """Make one update for each batch as `spacy train` does, after `done` earlier ones, and yield its epoch."""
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
            # True, False and None are spaCy's placeholders in a pipe that has no model.
            if getattr(pipe, "is_trainable", False) and pipe.model not in (True, False, None):
                pipe.finish_update(optimizer)
        optimizer.step_schedules()
        yield epoch


def run_loop(
    nlp: Language, component: Component, plan: Plan, folder: RunFolder, ranks: Ranks, later: Trial | None
) -> Progress:
    """Train to the end, from the folder's checkpoint if there is one, and return the progress.

    The model that is saved as the best has the lowest calibrated dev loss.
    """
    training = resolve_training(nlp)
    optimizer = training["optimizer"]
    progress = _restore(nlp, optimizer, folder)
    if progress.finished:
        log.info("The run had already finished. To train again, use `force=True`.")
        return progress
    component.classifier.will_be_calibrated = True
    keeper = _Keeper(nlp, component, plan, folder, training, later) if ranks.writes else None
    if keeper and not progress.steps:  # So that no model of this run is ever without a checkpoint.
        keeper.save_checkpoint(progress)
    total = count_steps(nlp, training)
    batches = stream_batches(
        nlp, training["train_corpus"], training["batcher"], training["seed"] or 0, ranks, progress.steps
    )
    with showing_progress(ranks.writes), progress_bar("Training", "steps", total=total, initial=progress.steps) as bar:
        for step, epoch in enumerate(take_steps(nlp, training, batches, ranks, progress.steps), progress.steps):
            bar.update()
            progress.steps = step + 1
            progress.finished = progress.steps >= total
            if progress.finished or step and step % (training["eval_frequency"] or 200) == 0:
                if keeper and (fit := keeper.evaluate(progress, epoch)):
                    bar.set_postfix_str(f"dev {fit.measure} {fit.score:.1%}")
                if ranks.from_writer(progress.finished):
                    break
    return progress


class _Keeper:
    """Saves the best model and the checkpoint. Only the rank that writes has one."""

    def __init__(
        self,
        nlp: Language,
        component: Component,
        plan: Plan,
        folder: RunFolder,
        training: Training,
        later: Trial | None,
    ) -> None:
        self.nlp = nlp
        self.component = component
        self.folder = folder
        self.training = training
        self.dev: list[LabelledDoc] = []
        if plan.validation == "dev":
            self.dev = [*sample_docs(nlp, training["dev_corpus"], DEV_TOKENS), *folder.out_of_scope_docs(nlp)]
            self.groups = group_docs(self.dev)
        self.by_column = plan.group_column is not None
        self.later = later
        self.has_true_labels = plan.source == "labels"

    def evaluate(self, progress: Progress, epoch: int) -> Fit | None:
        """Calibrate on any dev set, save the model if it is the best so far, and save the checkpoint."""
        with self.nlp.use_params(self.training["optimizer"].averages):
            fit = None
            alone = None
            if self.dev:
                held_out = predict_held_out(self.nlp, self.component, self.dev)
                fit = calibrate(
                    self.component, held_out._replace(groups=self.groups, by_column=self.by_column), self.later
                )
                alone = accuracies_alone(self.component, held_out)
                if not self.has_true_labels:  # Agreeing with a teacher proves no precision.
                    classifier = self.component.classifier
                    classifier.calibration = classifier.calibration.forgetting_scores()
            is_best = fit is None or progress.best_loss is None or fit.loss < progress.best_loss
            if is_best:
                progress.best_loss = fit.loss if fit else None
                progress.best_steps = progress.steps
                progress.best_alone = alone
                self._save_model()
        # The run stops early after `patience` steps with no better model. A patience of 0 turns that off.
        progress.finished |= 0 < self.training["patience"] <= progress.steps - progress.best_steps
        self.save_checkpoint(progress)
        log.debug(f"step {progress.steps - 1:>6}  epoch {epoch + 1:>2}  {fit or ''}{'  saved' * is_best}")
        return fit

    def _save_model(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.component.classifier.parameters()):
            raise HanError(NON_FINITE)
        before_to_disk = create_before_to_disk_callback(self.training["before_to_disk"])
        self.folder.save_best(before_to_disk(self.nlp))

    def save_checkpoint(self, progress: Progress) -> None:
        if not self.folder.temporary:
            save_checkpoint(self.folder.outputs, self.folder.checkpoint, self.nlp, self.training["optimizer"], progress)


def _restore(nlp: Language, optimizer: Optimizer, folder: RunFolder) -> Progress:
    if not folder.checkpoint.exists():
        return Progress()
    # Loading builds new branches, and one that was solved must still take no steps.
    solved = [branch.solved for branch in _branches(nlp)]
    progress = load_checkpoint(folder.checkpoint, nlp, optimizer)
    for branch, was_solved in zip(_branches(nlp), solved):
        branch.solved = was_solved
    if not folder.best.exists():
        if progress.finished:
            raise HanError(f"The run has finished, but {folder.best} is gone. Put it back, or use `force=True`.")
        progress.best_loss = None  # So that the next evaluation saves a model.
    return progress


def _branches(nlp: Language) -> list[Branch]:
    return [branch for component in classifiers(nlp) for branch in component.classifier.branches]
