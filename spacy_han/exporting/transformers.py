"""An encoder of BERT's shape, written with standard ONNX operators."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from .graph import Value
from .networks import array
from .tables import take_small

# Where each type of model keeps a layer's parts, in the order of `_Layer`.
_BERT = (
    "attention.self.query attention.self.key attention.self.value attention.output.dense attention.output.LayerNorm "
    "intermediate.dense output.dense output.LayerNorm"
)
_PARTS = {
    **dict.fromkeys(["bert", "electra", "roberta", "xlm-roberta", "camembert"], _BERT),
    "mpnet": "attention.attn.q attention.attn.k attention.attn.v attention.attn.o attention.LayerNorm "
    "intermediate.dense output.dense output.LayerNorm",
    "distilbert": "attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm "
    "ffn.lin1 ffn.lin2 output_layer_norm",
}
_COUNTS_FROM_PADDING = {"roberta", "xlm-roberta", "camembert", "mpnet"}
_ACTIVATIONS = {"gelu", "gelu_new", "gelu_pytorch_tanh", "relu"}
_WEIGHT_LEVELS = 63  # With 8 bits, AVX2's sums of pairs would saturate.


class _Layer(NamedTuple):
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    attended: nn.Linear
    first_norm: nn.LayerNorm
    wider: nn.Linear
    narrower: nn.Linear
    second_norm: nn.LayerNorm


def _activation(config: Any) -> str:
    return config.activation if config.model_type == "distilbert" else config.hidden_act


def why_not(config: Any) -> str | None:
    """Name the part of a transformer that the graph cannot hold, or return None."""
    if config.model_type not in _PARTS or getattr(config, "is_decoder", False):
        return f"its encoder, a {config.model_type} model, which is not of BERT's shape"
    if _activation(config) not in _ACTIVATIONS:
        return f"its encoder's {_activation(config)} activation"
    return None


class TransformerGraph:
    """Writes a transformer's layers in a graph.

    With `small`, products take 8 bits. Each piece has its own scale, so that no score depends on its batch.
    """

    def __init__(self, model: Any, small: bool) -> None:
        self.model = model
        self.config = model.config
        self.small = small

    def layers(self, ids: Value, real: Value) -> Iterator[Value]:
        """Yield each layer's states [windows, pieces, width]. `real` [windows, pieces] is false for padding."""
        graph = ids.graph
        states = self._embed(ids)
        bias = graph.Where(real, np.float32(0), np.float32(-np.inf)).unsqueeze(1).unsqueeze(1)
        if self.config.model_type == "mpnet":
            bias = bias + self._distance_bias(ids)
        stack = self.model.transformer if self.config.model_type == "distilbert" else self.model.encoder
        for module in stack.layer:
            layer = _Layer._make(map(module.get_submodule, _PARTS[self.config.model_type].split()))
            states = _normalised(
                layer.first_norm, states + self._linear(layer.attended, self._attend(layer, states, bias))
            )
            wide = self._activate(self._linear(layer.wider, states))
            states = _normalised(layer.second_norm, states + self._linear(layer.narrower, wide))
            yield states

    def _embed(self, ids: Value) -> Value:
        graph = ids.graph
        module = self.model.embeddings
        places = ids[0].indexes
        if self.config.model_type in _COUNTS_FROM_PADDING:
            # These models number the pieces from `padding_idx` + 1, and give padding the position `padding_idx`.
            counts = (~ids.equals(module.padding_idx)).to(np.int64)
            places = counts.cumsum(1) * counts + module.padding_idx
        vectors = self._rows(module.word_embeddings, ids) + self._rows(module.position_embeddings, places)
        if hasattr(module, "token_type_embeddings"):
            vectors = vectors + graph.constant(array(module.token_type_embeddings.weight[0]))
        vectors = _normalised(module.LayerNorm, vectors)
        return (
            self._linear(self.model.embeddings_project, vectors)
            if hasattr(self.model, "embeddings_project")
            else vectors
        )

    def _rows(self, table: nn.Embedding, ids: Value) -> Value:
        if self.small:
            return take_small(array(table.weight), ids)
        return ids.graph.constant(array(table.weight), np.float16)[ids].to(np.float32)

    def _distance_bias(self, ids: Value) -> Value:
        """Return MPNet's bias of attention for relative positions, as [heads, pieces, pieces]."""
        encoder = self.model.encoder
        most = self.config.max_position_embeddings
        buckets = encoder.relative_position_bucket(torch.arange(-most, most + 1))
        places = ids[0].indexes
        table = array(encoder.relative_attention_bias.weight)[buckets.numpy()].T
        return ids.graph.constant(table).take(places + most - places.column, axis=1)

    def _attend(self, layer: _Layer, states: Value, bias: Value) -> Value:
        heads = self.config.num_attention_heads
        query, key, value = (self._linear(part, states).reshape(0, 0, heads, -1) for part in layer[:3])
        scores = query.transpose(0, 2, 1, 3) @ key.transpose(0, 2, 3, 1) * (layer.key.out_features // heads) ** -0.5
        mixed = states.graph.Softmax(scores + bias, axis=-1) @ value.transpose(0, 2, 1, 3)
        return mixed.transpose(0, 2, 1, 3).reshape(0, 0, -1)

    def _activate(self, values: Value) -> Value:
        graph = values.graph
        if _activation(self.config) == "relu":
            return graph.Relu(values)
        if _activation(self.config) == "gelu":  # In the form that runtimes fuse.
            return values * (graph.Erf(values / 2**0.5) + 1) * 0.5
        return values * (graph.Tanh((values + values * values * values * 0.044715) * (2 / np.pi) ** 0.5) + 1) * 0.5

    def _linear(self, layer: Any, inputs: Value) -> Value:
        weight = array(layer.weight).T
        product = (
            small_product(inputs, weight) if self.small else inputs @ inputs.graph.widened(weight.astype(np.float16))
        )
        return product + array(layer.bias)


def small_product(inputs: Value, weight: np.ndarray) -> Value:
    """Return `inputs @ weight`, computed in 8-bit integers with a step for each input row and each weight column."""
    graph = inputs.graph
    steps = np.abs(weight).max(0).clip(min=1e-12) / _WEIGHT_LEVELS
    input_steps = graph.Abs(inputs).reduce("Max", -1, keep=True) / 127 + 1e-12
    levels = graph.QuantizeLinear(inputs / input_steps, np.float32(1), np.uint8(128), dtype=np.uint8)
    sums = graph.MatMulInteger(levels, (weight / steps).round().astype(np.int8), np.uint8(128), dtype=np.int32)
    return sums.to(np.float32) * steps * input_steps


def _normalised(norm: nn.LayerNorm, values: Value) -> Value:
    return values.graph.LayerNormalization(values, array(norm.weight), array(norm.bias), epsilon=norm.eps)
