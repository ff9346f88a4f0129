"""Trains without some rows, and then scores them. Folds, trials and `audit` all get their held-out scores here."""

import math
from collections.abc import Iterable
from itertools import islice

from spacy.language import Language

from .._util.progress import progress_bar
from ..decisions.held_out import HeldOut
from ..pipeline.components import Component
from ..pipeline.reader import DocBinCorpus, LabelledDoc
from .loop import count_steps, resolve_training, stream_batches, take_steps
from .ranks import Ranks
from .validation import predict_held_out


def fit_and_score(
    nlp: Language,
    component: Component,
    learn_from: DocBinCorpus,
    share_of_steps: float,
    rows: Iterable[LabelledDoc],
    *,
    solved: bool = True,
) -> HeldOut:
    """Take a share of the run's steps on `learn_from` with a new optimiser, and return the model's logits for `rows`.

    Without `solved`, the branches that take no steps get logits of 0.
    """
    steps = math.ceil(count_steps(nlp, resolve_training(nlp)) * share_of_steps)
    training = resolve_training(nlp, steps)
    batches = stream_batches(nlp, learn_from, training["batcher"], training["seed"] or 0, Ranks(), 0)
    for _ in progress_bar(
        "Measuring", "steps", islice(take_steps(nlp, training, batches, Ranks()), steps), total=steps
    ):
        pass
    with nlp.use_params(training["optimizer"].averages):
        return predict_held_out(nlp, component, rows, solved=solved)
