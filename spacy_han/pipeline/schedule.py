"""Batch sizes and numbers of steps that fit the corpus."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, TypeVar

from ..errors import HanError

Document = TypeVar("Document", bound=Sized)

_MAX_EPOCHS = 40
_EVALUATIONS = 12
_MAX_STEPS_BETWEEN_EVALUATIONS = 1500


@dataclass(frozen=True)
class Batcher:
    size: int | None
    max_tokens: int

    def __call__(self, items: Iterable[Document]) -> Iterator[list[Document]]:
        """Up to `size` documents and `max_tokens` tokens. A longer document is a batch of its own."""
        batch: list[Document] = []
        tokens = 0
        for item in items:
            if batch and (len(batch) >= (self.size or 64) or tokens + len(item) > self.max_tokens):
                yield batch
                batch = []
                tokens = 0
            batch.append(item)
            tokens += len(item)
        if batch:
            yield batch


def create_batcher_v1(size: int | None = None, max_tokens: int = 100_000) -> Batcher:
    """Batches that are bounded in documents and in tokens.

    size: The most documents. None lets `spacy-han.ReadCorpus.v1` fit it to the corpus.
    max_tokens: The most tokens. A longer document is a batch of its own.
    """
    if max_tokens < 1 or size is not None and size < 1:
        raise HanError("training.batcher.size and max_tokens must be at least 1.")
    return Batcher(size, max_tokens)


def choose_batch_size(documents: int) -> int:
    return 64 if documents >= 4000 else 32 if documents >= 1000 else 16


def count_batches(batcher: Any, lengths: Sequence[int]) -> int:
    return sum(1 for _ in batcher(map(range, lengths)))


def last_step(epochs: int, batches: int) -> int:
    return epochs * batches - 1


def fit_steps(training: dict[str, Any], batches: int, epochs: float, min_steps: int) -> dict[str, int]:
    """`max_steps` and `eval_frequency` for a `[training]` block, keeping those that it sets.

    spaCy saves only at an evaluation, so the last step is made to be one.
    """
    steps, frequency = training["max_steps"], training["eval_frequency"]
    if training["max_epochs"] > 0:
        steps = max(1, min(steps or float("inf"), last_step(training["max_epochs"], batches)))
    elif not steps:
        steps = max(round(epochs * batches), min(min_steps, _MAX_EPOCHS * batches), 1)
    if not frequency:
        frequency = min(_MAX_STEPS_BETWEEN_EVALUATIONS, max(1, steps // _EVALUATIONS))
        if training["max_steps"] or training["max_epochs"] > 0:
            divisors = (n for n in range(frequency, steps + 1) if steps % n == 0)
            frequency = next((n for n in divisors if n <= 2 * frequency), frequency)
        else:
            steps -= steps % frequency
    return {"max_steps": steps, "eval_frequency": frequency}
