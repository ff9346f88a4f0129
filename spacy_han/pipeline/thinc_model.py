"""The thinc `Model` that the textcat pipes run."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from spacy.tokens import Doc
from thinc.api import Model, NumpyOps, to_numpy
from thinc.util import convert_recursive, is_xp_array

from ..decisions.held_out import Prediction
from ..errors import DamagedFile, HanError
from ..model.batching import split_docs
from ..model.classifier import Classifier, ClassifierSettings
from ..model.protocols import Attention, Batch, PartSettings
from ..model.saving import DAMAGED
from ..nn.losses import probabilities
from ..nn.mode import Mode
from ..nn.tensors import to_device
from .annotation import annotate_attention, annotate_decisions
from .components import Component, is_our_requirement, set_requirements
from .extensions import register_extensions
from .shim import ClassifierShim
from .stock_pipe import SCORE_MARGIN, calling_pipe, check_exclusive, loading_pipeline, recover_targets, row_weights

NON_FINITE = (
    "The loss is no longer finite, so training has stopped. Start again with a lower training.optimizer.learn_rate, "
    "keep training.optimizer.grad_clip on, and check any vectors for huge values."
)


class ClassifierModel(Model):
    @property
    def text_rules(self) -> int:
        """Return the version of the sentence rule, which `han_sentencizer` follows."""
        return self.shims[0].settings.token_type.text_rules  # type: ignore[attr-defined]

    def to_gpu(self, gpu_id: int) -> None:
        """Move the weights. thinc's own method would also give this node CuPy's ops, and always pick GPU 0."""
        for layer in self.layers:
            layer.to_gpu(gpu_id)
        self.shims[0].to_device("gpu", gpu_id)

    def to_dict(self) -> dict:
        # This node's ops are NumPy's, and cannot fetch a tok2vec layer's weights from a GPU.
        return convert_recursive(is_xp_array, to_numpy, super().to_dict())

    def from_bytes(self, bytes_data: bytes) -> Model:
        nlp = loading_pipeline()
        if nlp and not any(map(is_our_requirement, nlp.meta.get("requirements", []))):
            set_requirements(nlp)  # The pipeline was put together from others, as by `spacy assemble`.
        try:
            return super().from_bytes(bytes_data)
        except HanError:
            raise
        except ValueError as error:
            raise DamagedFile(f"{DAMAGED} If its config was edited, restore that. ({error})") from error


def make_block(settings: PartSettings) -> Model:
    """Return a branch or an embedding as a config block. It only carries settings: the classifier owns the weights."""
    return Model("han_block", _refuse, attrs={"settings": settings})


def _refuse(model: Model, docs: Sequence[Doc], is_train: bool) -> NoReturn:
    raise HanError("spacy-han's branches and embeddings work only inside HAN or BiLSTMAttention.")


def make_model(settings: ClassifierSettings, layers: list[Model]) -> Model:
    register_extensions()
    return ClassifierModel(
        "han_classifier",
        _forward,
        init=_init,
        layers=layers,
        refs={"tok2vec": layers[0]} if layers else {},
        shims=[ClassifierShim(settings)],
        dims={"nO": None},
        attrs={"dropout_rate": 0.0, "resize_output": _resize_output},
        # The pipe reads scores one number at a time, which on a GPU would wait for the device each time.
        ops=NumpyOps(),
    )


def _classifier(model: Any) -> Classifier:
    return model.shims[0].module


def _init(model: Model, X: Sequence[Doc] | None = None, Y: np.ndarray | None = None) -> None:
    shim: Any = model.shims[0]
    corpus = shim.corpus
    shim.corpus = None
    exclusive = shim.settings.exclusive_classes
    if not X or Y is None or not Y.shape[1]:
        raise HanError("The classifier needs sample Docs and at least one label. Use nlp.initialize(get_examples).")
    if exclusive:
        targets = to_numpy(Y)
        check_exclusive(targets[targets.any(1)])  # `nlp.initialize()` makes up an example with no label.
    shim.set_module(shim.settings.create(shim.setup(X[0].vocab, corpus, X, model.layers), Y.shape[1]))
    model.set_dim("nO", Y.shape[1], force=True)


def _resize_output(model: Model, labels: int) -> Model:
    shim: Any = model.shims[0]
    if shim.initialized:
        shim.module.add_labels(labels - shim.module.saved_state.labels)
        model.set_dim("nO", labels, force=True)
    return model


def _forward(model: Model, docs: Sequence[Doc], is_train: bool) -> tuple[np.ndarray, Callable]:
    if not is_train or not any(map(len, docs)) or not _classifier(model).unsolved:
        return _predict(model, docs), lambda d_scores: []
    classifier = _classifier(model)
    tokens = sum(map(len, docs))
    with classifier.running(tokens):
        scores, backward = _learn(model, docs)

    def backprop(d_scores: np.ndarray) -> list[Doc]:
        with classifier.running(tokens):
            return backward(d_scores)

    return scores, backprop


def _predict(model: Model, docs: Sequence[Doc]) -> np.ndarray:
    scores = np.zeros((len(docs), _classifier(model).saved_state.labels), dtype=np.float32)
    pipe = calling_pipe(model)
    component = Component(pipe.name if pipe else "", pipe, model.shims[0])  # type: ignore[arg-type]
    for group, batch, prediction, attention in _predict_groups(model, docs, solved=True):
        scores[group] = annotate_decisions(component, batch.docs, prediction)
        annotate_attention(component, batch, attention)
    return scores


def _learn(model: Model, docs: Sequence[Doc]) -> tuple[np.ndarray, Callable]:
    """Run the forward pass of a training step, and return the scores and the callback for the backward pass."""
    classifier = _classifier(model)
    scores = np.zeros((len(docs), classifier.saved_state.labels), dtype=np.float32)
    filled = [i for i, doc in enumerate(docs) if len(doc)]
    if growing := [branch for branch in classifier.branches if branch.wants_words]:
        classifier.add_words([classifier.settings.token_type.of([docs[i] for i in filled])], growing)
    dropout = classifier.settings.dropout
    mode = Mode(learn=True, dropout=model.attrs["dropout_rate"] if dropout is None else dropout)
    with torch.enable_grad():
        batch = classifier.read_docs(docs, model.layers, classifier.unsolved)
        outputs = classifier(classifier.embed(batch, mode), mode)
    logits = outputs.logits
    mix, offsets = classifier.mix_for(outputs)
    mixed = ((logits.detach() * mix[:, :, None]).sum(1) + offsets).cpu()  # A step's only wait for a GPU.
    if not mixed.isfinite().all():
        raise HanError(NON_FINITE)
    scores[filled] = probabilities(mixed, classifier.exclusive).clamp(SCORE_MARGIN, 1 - SCORE_MARGIN).numpy()

    @torch.enable_grad()
    def backprop(d_scores: np.ndarray) -> list[Doc]:
        arrays = recover_targets(scores[filled], to_numpy(d_scores)[filled], classifier.exclusive)
        targets, known = (to_device(array, logits.device) for array in arrays)
        classifier.loss(logits, targets, known, row_weights(docs)[filled]).backward()
        for pass_on in batch.after_backward:
            pass_on()
        return []

    return scores.copy(), backprop


def _predict_groups(
    model: Model, docs: Sequence[Doc], solved: bool
) -> Iterator[tuple[list[int], Batch, Prediction, Attention | None]]:
    """Predict for groups of Docs that fit the device's memory, and yield each group's indexes with its results.

    Without `solved`, only the branches that learn by gradient steps run, and not those that were fitted exactly.
    """
    classifier = _classifier(model)
    branches = classifier.branches if solved else classifier.unsolved
    for group in split_docs(docs, model.shims[0].device):  # type: ignore[attr-defined]
        batch = classifier.read_docs([docs[i] for i in group], model.layers, branches)
        yield group, batch, *classifier.predict(batch)


def predict_docs(model: Model, docs: Sequence[Doc], *, solved: bool = True) -> Prediction:
    """Return the prediction for the non-empty Docs. Without `solved`, the branches that were solved get logits of 0."""
    return Prediction.join([prediction for _, _, prediction, _ in _predict_groups(model, docs, solved)])
