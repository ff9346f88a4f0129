"""A held-out score for every document of a small corpus, so that the final model can learn from all of them."""

from collections.abc import Callable, Sequence
from itertools import compress, islice
from typing import Any

import numpy as np
from spacy.language import Language
from spacy.util import minibatch

from .._util.progress import progress_bar
from ..decisions.groups import uneven
from ..decisions.held_out import HeldOut, Prediction
from ..labels.space import OUT_OF_SCOPE
from ..pipeline.callbacks import count_corpus, counted_docs
from ..pipeline.components import Component, thinc_models
from ..pipeline.reader import LabelledDoc, Subset
from .loop import count_steps, resolve_training, stream_batches, take_steps
from .ranks import Ranks
from .validation import group_docs, predict_branches


def cross_validate(
    nlp: Language, component: Component, folds: int, out_of_scope: Sequence[LabelledDoc] = ()
) -> HeldOut:
    """In the order of `counted_docs`, and then the texts that are out of scope.

    A solved branch has its own held-out logits. The others train once for each fold, for as many epochs as the
    final model will. The pipeline ends with the weights that it had.
    """
    training = resolve_training(nlp)
    corpus = training["train_corpus"]
    stats = count_corpus(nlp, corpus, component, small=True)
    entries = list(corpus.entries(nlp, 0))
    labelled = [*counted_docs(nlp, corpus), *out_of_scope]
    docs = [row.doc for row in labelled]
    branches = component.classifier.branches
    logits = np.zeros((len(docs), len(branches), len(component.labels)), dtype=np.float32)
    familiarity = np.zeros(logits.shape[:2])
    masks = [mask for mask in stats.folds(folds) if not mask.all()] if component.classifier.unsolved else []
    if not masks:
        for rows in minibatch(range(len(entries), len(docs)), 256):
            logits[rows], familiarity[rows] = predict_branches(nlp, component, [docs[i] for i in rows])
    steps = [round(count_steps(nlp, training) * (~mask).mean()) for mask in masks]
    restore = _snapshot(nlp)
    with progress_bar("Cross-validating", "steps", total=sum(steps)) as bar:
        for fold, (mask, count) in enumerate(zip(masks, steps)):
            training = resolve_training(nlp)  # With a new optimiser.
            for branch in component.classifier.unsolved:
                branch.leave_out(mask)
            rest = Subset(list(compress(entries, ~mask)))
            batches = stream_batches(nlp, rest, training["batcher"], training["seed"] or 0, Ranks(), 0)
            for _ in islice(take_steps(nlp, training, batches, Ranks()), count):
                bar.update()
            with nlp.use_params(training["optimizer"].averages):
                for rows in minibatch(np.flatnonzero(mask), 256):
                    found = predict_branches(nlp, component, [docs[i] for i in rows], solved=False)
                    logits[rows], familiarity[rows] = found
                for rows in minibatch(range(len(entries) + fold, len(docs), len(masks)), 256):
                    logits[rows], familiarity[rows] = predict_branches(nlp, component, [docs[i] for i in rows])
            restore()
    for i, branch in enumerate(branches):
        if branch.held_out:
            logits[: len(entries), i], familiarity[: len(entries), i] = branch.held_out()
    targets = np.pad(stats.targets, [(0, len(out_of_scope)), (0, 0)], constant_values=OUT_OF_SCOPE)
    groups = np.append(stats.groups, len(entries) + group_docs(out_of_scope))
    return HeldOut(Prediction(logits, familiarity), targets, groups, weights=uneven(row.weight for row in labelled))


def _snapshot(nlp: Language) -> Callable[[], None]:
    """A function that puts back whatever gradient steps can change."""
    nodes = [node for model in thinc_models(nlp).values() for node in model.walk()]
    arrays = [(node, n, node.get_param(n).copy()) for node in nodes for n in node.param_names if node.has_param(n)]
    modules: list[Any] = [shim._model for node in nodes for shim in node.shims if hasattr(shim._model, "parameters")]
    live = [p for module in modules for p in module.parameters() if p.requires_grad]
    live += [buffer for module in modules for buffer in module.buffers(recurse=False)]
    tensors = [(tensor.detach(), tensor.detach().clone()) for tensor in live]

    def restore() -> None:
        for node, name, array in arrays:
            node.set_param(name, array.copy())
        for tensor, values in tensors:
            tensor.copy_(values)

    return restore
