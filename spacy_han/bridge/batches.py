"""Docs to the network's batches, and its weights back to the Docs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from spacy.tokens import Doc
from thinc.api import Model, get_array_module, torch2xp, xp2torch
from torch import Tensor

from ..attention import store_attention
from ..errors import HanError
from ..features.sentences import sentence_lengths
from ..features.tokens import Column, Tokens
from ..nn.classifier import Batch, Inputs, Output
from ..nn.segments import Segments
from ..settings import HANSettings
from .shim import ClassifierShim

_TOKENS_AT_ONCE = {"cpu": 1 << 15, "cuda": 1 << 18}


class Prepared(NamedTuple):
    docs: list[Doc]
    """Those that are not empty."""
    batch: Batch
    lengths: Segments
    ngram_owners: np.ndarray | None
    """The token of each n-gram unit."""
    backprop: Callable[[], None]
    """Passes the gradient of `batch.vectors` on to the tok2vec layer."""


def groups(docs: Sequence[Doc], device: torch.device) -> Iterator[list[int]]:
    """The places of the non-empty Docs, in runs that bound the memory of one pass."""
    group: list[int] = []
    size = 0
    for i, doc in enumerate(docs):
        if not len(doc):
            continue
        # One token can hold a million characters, and some models read them all.
        cost = max(len(doc), (doc[-1].idx + len(doc[-1])) // 6)
        if group and size + cost > _TOKENS_AT_ONCE.get(device.type, 1 << 15):
            yield group
            group, size = [], 0
        group.append(i)
        size += cost
    if group:
        yield group


def prepare(model: Model, docs: Sequence[Doc], *, train: bool = False) -> Prepared:
    shim: Any = model.shims[0]
    filled = [doc for doc in docs if len(doc)]
    columns: dict[str, Column] = shim.featurizer(filled, remember=train)
    lengths = Segments(np.array([len(doc) for doc in filled]))

    def in_batch(owners: Column) -> np.ndarray:
        return np.where(owners.values < 0, -1, owners.values + np.repeat(lengths.starts, owners.counts))

    if isinstance(shim.settings.network, HANSettings):
        batch = Batch(Segments(columns["sentences"].values), Segments(columns["sentences"].counts))
    else:
        batch = Batch(lengths, Segments(np.ones(len(filled))))
    batch.ids = columns["ids"].values if "ids" in columns else None
    batch.owners = in_batch(columns["owners"]) if "owners" in columns else None
    batch.windows = Segments(columns["windows"].values) if "windows" in columns else None
    ngram_owners = None
    if rows := columns.get("ngram_rows"):
        batch.ngrams = rows.values, columns["ngram_values"].values, Segments(rows.counts)
        ngram_owners = in_batch(columns["ngram_owners"])
    backprop = _run_tok2vec(model.layers[0], docs, batch, shim.device, train) if model.layers else lambda: None
    return Prepared(filled, batch, lengths, ngram_owners, backprop)


def _run_tok2vec(layer: Model, docs: Sequence[Doc], batch: Batch, device: torch.device, train: bool) -> Callable:
    if not train:
        _check_listeners(layer, docs)
    # A listener answers for the whole batch that its component saw, so empty Docs go in too.
    arrays, backprop = layer(docs, train)
    filled = [array for array in arrays if len(array)]
    vectors = xp2torch(get_array_module(filled[0]).concatenate(filled)).to(device).requires_grad_(train)
    batch.vectors = vectors

    def pass_on() -> None:
        assert vectors.grad is not None
        backprop([layer.ops.asarray(torch2xp(part)) for part in vectors.grad.split([len(doc) for doc in docs])])

    return pass_on


def _check_listeners(layer: Model, docs: Sequence[Doc]) -> None:
    """A listener whose component did not run gives zeros, and the scores would be nonsense."""
    kinds = {node.name for node in layer.walk()}
    if "transformer-listener" in kinds and any(doc._.trf_data is None for doc in docs):
        missing = "transformer"
    elif "tok2vec-listener" in kinds and any(not doc.tensor.size for doc in docs):
        missing = "tok2vec"
    else:
        return
    raise HanError(
        f"The classifier listens to a {missing} component that has not run on this text. "
        "Enable that component, and keep it before the classifier."
    )


def annotate(shim: ClassifierShim, prepared: Prepared, inputs: Inputs, output: Output) -> np.ndarray:
    """Leave attention on the Docs, and return the token weights. Nothing stored refers to a device."""
    batch, key = prepared.batch, shim.settings.attention_key
    weights = torch.cat([output.position_weights, output.sentence_weights]).detach().cpu().numpy()
    words, sentences = (np.bincount(inputs.tokens, weights[: len(inputs.tokens)]), weights[len(inputs.tokens) :])
    if key is not None:
        per_doc = (
            Column(words, prepared.lengths.lengths).split(),
            Column(sentences, batch.documents.lengths).split(),
            Column(batch.sentences.lengths, batch.documents.lengths).split(),
        )
        for doc, *arrays in zip(prepared.docs, *per_doc):
            store_attention(doc, key, *arrays)
    return (words * sentences[batch.sentences.owners]).astype(np.float32)


def sentence_sizes(shim: ClassifierShim, docs: Sequence[Doc]) -> list[np.ndarray]:
    """Tokens in each Doc's sentences: those that HAN reads, or for the flat network the usual ones."""
    filled, featurizer = [doc for doc in docs if len(doc)], shim.featurizer
    rule = featurizer.sentences or "auto", featurizer.longest_sentence
    sizes = iter(sentence_lengths(Tokens(filled), *rule).split() if filled else [])
    return [next(sizes) if len(doc) else np.zeros(0, dtype=np.int64) for doc in docs]


def probabilities(logits: Tensor, exclusive: bool) -> Tensor:
    return logits.softmax(-1) if exclusive else logits.sigmoid()
