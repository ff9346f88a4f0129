"""The thinc `Model` that the textcat pipes run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from spacy.tokens import Doc
from thinc.api import Model, NumpyOps, to_numpy
from thinc.util import convert_recursive, is_xp_array

from ..attention import register_extensions
from ..errors import HanError
from ..nn.mode import Mode
from ..settings import BiLSTMSettings, HANSettings, NGramSettings, Settings
from .batches import annotate, groups, prepare, probabilities
from .initialize import initialize
from .loss import EDGE, branch_gradients, check_one_hot
from .shim import DAMAGED, ClassifierShim

NON_FINITE = (
    "The loss is no longer finite, so training has stopped. Start again with a lower training.optimizer.learn_rate, "
    "keep training.optimizer.grad_clip on, and check any vectors for huge values."
)


class ClassifierModel(Model):
    def to_dict(self) -> dict:
        # This node's ops are NumPy's, and cannot fetch a tok2vec layer's weights from a GPU.
        return convert_recursive(is_xp_array, to_numpy, super().to_dict())

    def from_bytes(self, bytes_data: bytes) -> Model:
        try:
            return super().from_bytes(bytes_data)
        except HanError:
            raise
        except ValueError as error:
            raise HanError(f"{DAMAGED} If its config was edited, restore that. ({error})") from error


def make_block(settings: object) -> Model:
    """An `embed` or `ngrams` block. It only carries settings: the classifier's module owns the weights."""
    return Model("han_block", _refuse, attrs={"settings": settings})


def _refuse(model: Model, docs: Any, is_train: bool) -> Any:
    raise HanError("spacy-han's embed and ngrams blocks work only inside HAN or BiLSTMAttention.")


def make_classifier(
    network: HANSettings | BiLSTMSettings,
    embed: Model,
    ngrams: Model | None,
    exclusive_classes: bool,
    dropout: float | None,
    class_weights: bool,
    attention_key: str | None,
) -> Model:
    embed_settings = embed.attrs["settings"] if embed.name == "han_block" else None
    ngram_settings = None if ngrams is None else ngrams.attrs.get("settings")
    if isinstance(embed_settings, NGramSettings) or (ngrams and not isinstance(ngram_settings, NGramSettings)):
        raise HanError("spacy-han.NGrams.v1 belongs in the model's ngrams block, and an embedding in embed.")
    register_extensions()
    settings = Settings(
        network, embed_settings, ngram_settings, exclusive_classes, dropout, class_weights, attention_key
    )
    return ClassifierModel(
        "han_classifier",
        _forward,
        init=_init,
        layers=[] if embed_settings else [embed],
        shims=[ClassifierShim(settings)],
        dims={"nO": None},
        attrs={"dropout_rate": 0.0, "resize_output": _resize_output},
        # The pipe reads scores one number at a time, which on a GPU would wait for the device each time.
        ops=NumpyOps(),
    )


def get_shim(model: Any) -> ClassifierShim | None:
    """The shim of one of our classifiers, or None for anything else."""
    return next((shim for shim in getattr(model, "shims", []) if isinstance(shim, ClassifierShim)), None)


def _init(model: Model, X: Sequence[Doc] | None = None, Y: Any = None) -> None:
    shim: Any = model.shims[0]
    if not X or Y is None or not Y.shape[1]:
        raise HanError("The classifier needs sample Docs and at least one label. Use nlp.initialize(get_examples).")
    if shim.settings.exclusive_classes:
        truths = to_numpy(Y)
        check_one_hot(truths[truths.any(1)])  # `nlp.initialize()` makes up an example with no label.
    width = None
    for layer in model.layers:
        sample = [Doc(X[0].vocab, words=["a", "sample"])]
        layer.initialize(X=[doc for doc in X if len(doc)] or sample)
        width = layer.predict(sample)[0].shape[1]
    shim.set_parts(*initialize(shim.settings, X[0].vocab, Y.shape[1], shim.take_census(), width))
    model.set_dim("nO", Y.shape[1], force=True)


def _resize_output(model: Model, labels: int) -> Model:
    shim: Any = model.shims[0]
    if shim.initialized:
        shim.add_labels(labels)
        model.set_dim("nO", labels, force=True)
    return model


def _forward(model: Model, docs: Sequence[Doc], is_train: bool) -> tuple[Any, Callable]:
    shim: Any = model.shims[0]
    module, settings = shim.module, shim.settings
    scores: Any = np.zeros((len(docs), len(module.offsets)), dtype=np.float32)
    places = [i for i, doc in enumerate(docs) if len(doc)]
    if not is_train or not places:
        if places:
            logits = module.logits(branch_logits(model, docs, attention=True))
            scores[places] = probabilities(logits, settings.exclusive_classes).cpu().numpy()
        return model.ops.asarray(scores), lambda d_scores: []

    mode = Mode(learn=True, dropout=model.attrs["dropout_rate"] if settings.dropout is None else settings.dropout)
    prepared = prepare(model, docs, train=True)
    with torch.enable_grad():
        branches = module(prepared.batch, module.embed(prepared.batch, mode), mode).branches
    logits = module.logits(branches.detach()).cpu()
    if not logits.isfinite().all():
        raise HanError(NON_FINITE)
    scores[places] = probabilities(logits, settings.exclusive_classes).clamp(EDGE, 1 - EDGE).numpy()

    def backprop(d_scores: Any) -> list[Doc]:
        branches.backward(branch_gradients(module, settings, branches, scores[places], to_numpy(d_scores)[places]))
        prepared.backprop()
        return []

    return model.ops.asarray(scores.copy()), backprop


@torch.no_grad()
def branch_logits(model: Model, docs: Sequence[Doc], *, attention: bool = False) -> torch.Tensor:
    """[non-empty Docs, branches, labels], before calibration."""
    shim: Any = model.shims[0]
    module, parts = shim.module, []
    for group in groups(docs, shim.device):
        prepared = prepare(model, [docs[i] for i in group])
        inputs = module.embed(prepared.batch, Mode())
        output = module(prepared.batch, inputs, Mode())
        if attention and shim.settings.attention_key is not None:
            annotate(shim, prepared, inputs, output)
        parts.append(output.branches)
    return torch.cat(parts)
