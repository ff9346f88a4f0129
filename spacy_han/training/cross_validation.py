"""Gives every document of a small corpus a held-out score, so that the final model can learn from all of them."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from spacy.language import Language

from ..decisions.groups import uneven
from ..decisions.held_out import HeldOut, Prediction
from ..decisions.splitter import folds_of
from ..labels.space import OUT_OF_SCOPE
from ..pipeline.callbacks import counted_docs
from ..pipeline.components import Component, thinc_models
from ..pipeline.reader import LabelledDoc, Subset
from .holding_out import fit_and_score
from .loop import resolve_training
from .validation import group_docs, predict_held_out


def cross_validate(
    nlp: Language, component: Component, folds: int, out_of_scope: Sequence[LabelledDoc] = ()
) -> HeldOut:
    """Return held-out logits for the rows of `counted_docs`, in order, and then for the texts that are out of scope.

    A solved branch has its own held-out logits. The others train once for each fold, for as many epochs as the final
    model will. The pipeline ends with the weights that it had.
    """
    corpus = resolve_training(nlp)["train_corpus"]
    entries = list(corpus.entries(nlp, 0))
    rows = [*counted_docs(nlp, corpus), *out_of_scope]
    branches = component.classifier.branches
    logits = np.zeros((len(rows), len(branches), len(component.labels)), dtype=np.float32)
    familiarity = np.zeros(logits.shape[:2])
    # Each row's `Gap` says how far it lacks its feature columns, and is 0 if it lacks none.
    gaps = np.zeros(len(rows), np.int64)
    if out_of_scope:
        outside = slice(len(entries), None)
        logits[outside], familiarity[outside], outside_gaps = predict_held_out(nlp, component, out_of_scope).prediction
        gaps[outside] = 0 if outside_gaps is None else outside_gaps
    for i, branch in enumerate(branches):
        if branch.held_out:
            logits[: len(entries), i], familiarity[: len(entries), i], branch_gaps = branch.held_out()
            gaps[: len(entries)] += 0 if branch_gaps is None else branch_gaps
    targets = component.space.targets(row.cats for row in rows[: len(entries)])
    groups = group_docs(rows[: len(entries)])
    if unsolved := [i for i, branch in enumerate(branches) if not branch.solved]:
        masks = [mask for mask in folds_of(groups, targets, folds) if not mask.all()]
        restore = _snapshot(nlp)
        for fold, mask in enumerate(masks):
            for i in unsolved:
                branches[i].leave_out(mask)
            # A fold scores the rows that its mask holds out, and an even share of the out-of-scope rows after them.
            scored = [*np.flatnonzero(mask), *range(len(entries) + fold, len(rows), len(masks))]
            rest = Subset(list(compress(entries, ~mask)))
            fold_held_out = fit_and_score(nlp, component, rest, (~mask).mean(), (rows[i] for i in scored), solved=False)
            logits[np.ix_(scored, unsolved)] = fold_held_out.prediction.logits[:, unsolved]
            familiarity[np.ix_(scored, unsolved)] = fold_held_out.prediction.familiarity[:, unsolved]
            restore()
    return HeldOut(
        Prediction(logits, familiarity, gaps if gaps.any() else None),
        np.pad(targets, [(0, len(out_of_scope)), (0, 0)], constant_values=OUT_OF_SCOPE),
        np.append(groups, len(entries) + group_docs(out_of_scope)),
        weights=uneven(row.weight for row in rows),
        emphasis=uneven(row.emphasis for row in rows),
    )


def _snapshot(nlp: Language) -> Callable[[], None]:
    """Copy whatever gradient steps can change, and return a function that puts it back."""
    nodes = [node for model in thinc_models(nlp).values() for node in model.walk()]
    arrays = [
        (node, name, node.get_param(name).copy()) for node in nodes for name in node.param_names if node.has_param(name)
    ]
    modules: list[Any] = [shim._model for node in nodes for shim in node.shims if hasattr(shim._model, "parameters")]
    live = [parameter for module in modules for parameter in module.parameters() if parameter.requires_grad]
    live += [buffer for module in modules for buffer in module.buffers(recurse=False)]
    tensors = [(tensor.detach(), tensor.detach().clone()) for tensor in live]

    def restore() -> None:
        for node, name, array in arrays:
            node.set_param(name, array.copy())
        for tensor, values in tensors:
            tensor.copy_(values)

    return restore
