"""Batch sizes and numbers of steps that fit the corpus."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, TypeVar

from spacy.language import Language
from spacy.util import registry
from thinc.api import Adam, Optimizer

from ..errors import HanError
from .components import classifiers

Document = TypeVar("Document", bound=Sized)

_NO_STEPS = -1
"""The `max_steps` that makes spaCy evaluate and save once, and stop. In a config used again, it counts as unset."""
TUNING_EPOCHS = 3.0
_MIN_TUNING_STEPS = 40
_TUNING_BATCH = 16
_LARGEST_GPU_BATCH = 512
_FEWEST_STEPS_IN_A_GPU_EPOCH = 200
_MAX_EPOCHS = 40
EVALUATIONS = 12
_MAX_STEPS_BETWEEN_EVALUATIONS = 1500


class Duration(NamedTuple):
    """The length of training where the config leaves it open. `spacy-han.ReadCorpus.v1` describes each field."""

    epochs: float = 3.0
    min_steps: int = 1000
    tuning_epochs: float = TUNING_EPOCHS
    evaluations: int = EVALUATIONS


@dataclass(frozen=True)
class Batcher:
    size: int | None
    max_tokens: int

    def __call__(self, items: Iterable[Document]) -> Iterator[list[Document]]:
        """Yield batches of up to `size` documents and `max_tokens` tokens. A longer document is a batch of its own."""
        batch: list[Document] = []
        tokens = 0
        for document in items:
            if batch and (len(batch) >= (self.size or 64) or tokens + len(document) > self.max_tokens):
                yield batch
                batch = []
                tokens = 0
            batch.append(document)
            tokens += len(document)
        if batch:
            yield batch


def create_batcher_v1(size: int | None = None, max_tokens: int = 100_000) -> Batcher:
    """Create a batcher whose batches are bounded in documents and in tokens.

    size: The most documents. None lets `spacy-han.ReadCorpus.v1` fit it to the corpus.
    max_tokens: The most tokens. A longer document is a batch of its own.
    """
    if max_tokens < 1 or size is not None and size < 1:
        raise HanError("training.batcher.size and max_tokens must be at least 1.")
    return Batcher(size, max_tokens)


def fit_schedule(nlp: Language, lengths: Sequence[int], duration: Duration) -> None:
    """Fill in the batch size and the steps of an initialised pipeline, for documents of these lengths."""
    given = nlp.config.interpolate()["training"]
    training = nlp.config["training"]
    ours = {component.name: component.classifier for component in classifiers(nlp)}
    trainable = {name for name, pipe in nlp.pipeline if getattr(pipe, "is_trainable", False)}
    learners = trainable - set(given["frozen_components"])
    only_ours = bool(learners) and learners <= ours.keys()
    unsolved = [branch for name in learners & ours.keys() for branch in ours[name].unsolved]
    only_tunes = only_ours and all(branch.is_pretrained for branch in unsolved)
    # Only a size of null is ours to fill in. Some batchers have no such setting.
    if given["batcher"].get("size", 0) is None:
        on_gpu = only_ours and all(classifier.device.type == "cuda" for classifier in ours.values())
        size = _TUNING_BATCH if only_tunes else choose_batch_size(len(lengths), on_gpu=on_gpu)
        given["batcher"]["size"] = training["batcher"]["size"] = size
    batches = count_batches(registry.resolve({"batcher": given["batcher"]})["batcher"], lengths)
    epochs = duration.tuning_epochs if only_tunes else duration.epochs
    min_steps = min(duration.min_steps, _MIN_TUNING_STEPS) if only_tunes else duration.min_steps
    training.update(fit_steps(given, batches, epochs, min_steps, duration.evaluations))
    set_decay(training, training["max_steps"] + 1)
    if only_ours and not unsolved:
        training["max_steps"] = _NO_STEPS


def create_warmup_adam_v1(
    learn_rate: float = 0.001, warmup: float = 0.1, steps: int = 0, L2: float = 0.01, grad_clip: float = 1.0
) -> Optimizer:
    """Create AdamW with a rate that rises from 0 and then falls back to 0 in a straight line, as a transformer needs.

    learn_rate: The highest rate.
    warmup: The share of the steps in which the rate rises.
    steps: The number of steps. `spacy-han.ReadCorpus.v1` sets this. With 0, the rate stays at its highest.
    L2: The weight decay.
    grad_clip: The greatest length of each tensor's gradient.
    """
    rising = max(1, round(warmup * steps))
    rates = (learn_rate * min((step + 1) / rising, max(1, steps - step) / max(1, steps - rising)) for step in count())
    return Adam(rates if steps else learn_rate, L2=L2, grad_clip=grad_clip, use_averages=False)  # type: ignore[arg-type]


def set_decay(training: dict[str, Any], steps: int) -> None:
    """Tell the optimiser of a `[training]` block how many steps there are, if it is `spacy-han.WarmupAdam.v1`."""
    if training["optimizer"].get("@optimizers") == "spacy-han.WarmupAdam.v1":
        training["optimizer"]["steps"] = steps


def choose_batch_size(documents: int, *, on_gpu: bool = False) -> int:
    """Return a batch size that leaves an epoch enough steps. A GPU takes a large batch about as fast as a small one."""
    size = 64 if documents >= 4000 else 32 if documents >= 1000 else 16
    while on_gpu and size < _LARGEST_GPU_BATCH and documents >= 2 * size * _FEWEST_STEPS_IN_A_GPU_EPOCH:
        size *= 2
    return size


def count_batches(batcher: Any, lengths: Sequence[int]) -> int:
    """Return the number of batches in an epoch. A `range` stands in for each Doc, since only its length matters."""
    return sum(1 for _ in batcher(map(range, lengths)))


def last_step(epochs: int, batches: int) -> int:
    """Return the number of the last step of these epochs. spaCy counts steps from 0."""
    return epochs * batches - 1


def fit_steps(
    training: dict[str, Any], batches: int, epochs: float, min_steps: int, evaluations: int = EVALUATIONS
) -> dict[str, int]:
    """Return `max_steps` and `eval_frequency` for a `[training]` block, keeping those that it sets.

    spaCy saves only at an evaluation, so the last step is made to be one where it can be. `batches` is for one epoch.
    """
    steps: Any = max(0, training["max_steps"])
    frequency = training["eval_frequency"]
    if training["max_epochs"] > 0:
        steps = max(1, min(steps or float("inf"), last_step(training["max_epochs"], batches)))
    elif not steps:
        steps = max(round(epochs * batches), min(min_steps, _MAX_EPOCHS * batches), 1)
    if not frequency:
        frequency = min(_MAX_STEPS_BETWEEN_EVALUATIONS, max(1, steps // evaluations))
        # The config's own number of steps stays, so the frequency moves to a divisor, if one is near: 1,000 steps
        # are evaluated every 100 and not every 83. Our own number is cut to a multiple of the frequency instead.
        if training["max_steps"] > 0 or training["max_epochs"] > 0:
            divisors = (divisor for divisor in range(frequency, steps + 1) if steps % divisor == 0)
            frequency = next((divisor for divisor in divisors if divisor <= 2 * frequency), frequency)
        else:
            steps -= steps % frequency
    return {"max_steps": steps, "eval_frequency": frequency}
