"""A held-out score for every document of a small corpus, so that the final model can learn from all of them."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

from .._util.progress import progress_bar
from ..decisions.held_out import HeldOut, Prediction
from ..labels.space import OUT_OF_SCOPE
from ..pipeline.callbacks import count_corpus, counted_docs
from ..pipeline.components import Component, thinc_models
from ..pipeline.reader import Subset
from .calibrating import group_docs, predict_branches
from .loop import count_steps, resolve_training, take_steps
from .ranks import Ranks
from .stream import stream_batches


def cross_validate(nlp: Language, component: Component, folds: int, outside: Sequence[Doc] = ()) -> HeldOut:
    """In the order of `counted_docs`, and then the texts that are `outside` the scope.

    A solved branch has its own held-out logits. The others train once for each fold, for as many epochs as the
    final model will. The pipeline ends with the weights that it had.
    """
    training, branches = resolve_training(nlp), component.classifier.branches
    corpus, restore = training["train_corpus"], _snapshot(nlp)
    stats = count_corpus(nlp, corpus, component, small=True)
    entries, docs = list(corpus.entries(nlp, 0)), [doc for doc, _ in counted_docs(nlp, corpus)]
    logits = np.zeros((len(docs) + len(outside), len(branches), len(component.labels)), dtype=np.float32)
    familiarity = np.zeros(logits.shape[:2])
    steps = [(out, round(count_steps(nlp, training) * (~out).mean())) for out in stats.folds(folds) if not out.all()]
    with progress_bar("Cross-validating", "steps", total=sum(count for _, count in steps)) as bar:
        for fold, (out, count) in enumerate(steps):
            training, rest = resolve_training(nlp), Subset([entry for entry, left in zip(entries, out) if not left])
            batches = stream_batches(nlp, rest, training["batcher"], training["seed"] or 0, Ranks(), 0)
            for _ in islice(take_steps(nlp, training, batches, Ranks()), count):
                bar.update()
            with nlp.use_params(training["optimizer"].averages):
                for rows in minibatch(np.flatnonzero(out), 256):
                    found = predict_branches(nlp, component, [docs[i] for i in rows], solved=False)
                    logits[rows], familiarity[rows] = found
                for rows in minibatch(range(fold, len(outside), len(steps)), 256):
                    found = predict_branches(nlp, component, [outside[i] for i in rows])
                    logits[len(docs) :][rows], familiarity[len(docs) :][rows] = found
            restore()
    for i, branch in enumerate(branches):
        if branch.held_out is not None:
            logits[: len(docs), i], familiarity[: len(docs), i] = branch.held_out
    targets = np.pad(stats.targets, [(0, len(outside)), (0, 0)], constant_values=OUT_OF_SCOPE)
    groups = np.append(stats.groups, len(docs) + group_docs(outside)) if outside else stats.groups
    return HeldOut(Prediction(logits, familiarity), targets, groups)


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
