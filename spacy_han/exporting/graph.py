"""Writes ONNX nodes in NumPy's notation. Any other operator is a method of `Graph`, under its ONNX name."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from ..about import __version__

OPSET, _IR_VERSION = 18, 8
PRODUCER = "spacy-han"
_RESULT_TYPES = {
    **dict.fromkeys(["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"], np.bool_),
    **dict.fromkeys(["ArgMax", "NonZero", "Shape", "Size"], np.int64),
}


def _operator(name: str, swapped: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: getattr(self.graph, name)(*((other, self) if swapped else (self, other)))


@dataclass(eq=False)
class Value:
    graph: "Graph"
    name: str
    dtype: Any

    __add__, __sub__, __mul__, __matmul__ = map(_operator, ["Add", "Sub", "Mul", "MatMul"])
    __radd__, __rsub__, __rmul__ = (_operator(name, swapped=True) for name in ("Add", "Sub", "Mul"))
    __truediv__ = __floordiv__ = _operator("Div")
    __mod__, __xor__, __or__, equals = map(_operator, ["Mod", "BitwiseXor", "Or", "Equal"])
    __lt__, __le__, __gt__, __ge__ = map(_operator, ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
    __array_ufunc__ = None  # So that NumPy leaves `array + value` to us.

    def __and__(self, other: Any) -> "Value":
        return (self.graph.And if self.dtype == np.bool_ else self.graph.BitwiseAnd)(self, other)

    def __invert__(self) -> "Value":
        return self.graph.Not(self)

    def __getitem__(self, index: Any) -> "Value":
        """Along the first axis."""
        if isinstance(index, slice):
            return self.graph.Slice(self, np.array([index.start or 0]), np.array([index.stop or 2**62]))
        return self.graph.Gather(self, index if isinstance(index, Value) else np.array(index))

    def to(self, dtype: Any) -> "Value":
        if self.dtype == dtype:
            return self
        return self.graph.Cast(self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), dtype=dtype)

    def reshape(self, *shape: Any) -> "Value":
        return self.graph.Reshape(self, self.graph.vector(*shape), allowzero=int(-1 not in shape))

    def reduce(self, how: str, axis: int = 0, keep: bool = False) -> "Value":
        return getattr(self.graph, f"Reduce{how}")(self, np.array([axis]), keepdims=int(keep))

    def cumsum(self, axis: int = 0, exclusive: bool = False) -> "Value":
        return self.graph.CumSum(self, np.array(axis), exclusive=int(exclusive))

    def pad(self, before: int, after: int, value: Any = None, axis: int = 0) -> "Value":
        """A negative count cuts."""
        fill = np.array(value or 0, self.dtype)
        return self.graph.Pad(self, np.array([before, after]), fill, np.array([axis]))

    def scatter(self, places: "Value", values: "Value", how: str) -> "Value":
        return self.graph.ScatterElements(self, places, values, reduction=how)

    @property
    def column(self) -> "Value":
        return self.graph.Unsqueeze(self, np.array([-1]))

    @property
    def previous(self) -> "Value":
        """Each entry's neighbour before it, and 0 for the first."""
        return self.pad(1, 0)[:-1]

    @property
    def size(self) -> "Value":
        return self.graph.Size(self)

    @property
    def nonzero(self) -> "Value":
        return self.graph.NonZero(self).reshape(-1)


class Graph:
    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._known: dict[Any, Any] = {}

    def constant(self, values: Any, dtype: Any = None) -> Value:
        array = np.asarray(values, dtype)
        key = array.dtype, array.shape, blake2b(array.tobytes()).digest()
        if key not in self._known:
            self._known[key] = Value(self, f"c{len(self._constants)}", array.dtype)
            self._constants.append(numpy_helper.from_array(array, self._known[key].name))
        return self._known[key]

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        def add(*operands: Any, dtype: Any = None, outputs: int = 1, **attributes: Any) -> Any:
            """A Python number takes the type of the values beside it. A node is written only once."""
            like = next((one.dtype for one in operands[operator == "Where" :] if hasattr(one, "dtype")), np.int64)
            names = [
                (one if isinstance(one, Value) else self.constant(one, getattr(one, "dtype", like))).name
                for one in operands
            ]
            if (key := (operator, *names, repr(attributes))) not in self._known:
                made = [f"v{len(self._nodes)}_{i}" for i in range(outputs)]
                self._nodes.append(helper.make_node(operator, names, made, **attributes))
                self._known[key] = [Value(self, name, dtype or _RESULT_TYPES.get(operator, like)) for name in made]
            return self._known[key] if outputs > 1 else self._known[key][0]

        return add

    def vector(self, *numbers: Any) -> Value:
        if not any(isinstance(one, Value) for one in numbers):
            return self.constant(numbers, np.int64)
        return self.Concat(*(one.column if isinstance(one, Value) else np.array([one]) for one in numbers), axis=0)

    def full(self, count: Value, value: Any, dtype: Any = np.int64) -> Value:
        return self.Expand(value if isinstance(value, Value) else np.array(value, dtype), count.column)

    def arange(self, count: Value) -> Value:
        return self.Range(0, count, 1)

    def finish(self, inputs: dict[Value, list[Any]], outputs: dict[str, tuple[Value, list[Any]]]) -> ModelProto:
        """Each input and output comes with its shape."""

        def declare(name: str, value: Value, shape: list[Any]) -> Any:
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype)), shape)

        nodes = self._nodes + [
            helper.make_node("Identity", [value.name], [name]) for name, (value, _) in outputs.items()
        ]
        given = [declare(value.name, value, shape) for value, shape in inputs.items()]
        graph = helper.make_graph(
            nodes, "classifier", given, [declare(n, *own) for n, own in outputs.items()], self._constants
        )
        versions = {"ir_version": _IR_VERSION, "opset_imports": [helper.make_opsetid("", OPSET)]}
        return helper.make_model(graph, producer_name=PRODUCER, producer_version=__version__, **versions)


class Runs:
    """`Segments`, in a graph. A run can be empty, but the last one never is."""

    def __init__(self, lengths: Value) -> None:
        self.graph = lengths.graph
        self.lengths = lengths
        self.ends = lengths.cumsum()

    @classmethod
    def starting_at(cls, starts: Value, total: Value) -> "Runs":
        return cls(starts.graph.Concat(starts[1:], total.column, axis=0) - starts)

    @property
    def starts(self) -> Value:
        return self.ends - self.lengths

    @property
    def total(self) -> Value:
        return self.ends[-1]

    @property
    def firsts(self) -> Value:
        """[positions] How many runs start at each."""
        return self.graph.full(self.total, 0).scatter(self.starts, self.graph.full(self.lengths.size, 1), "add")

    @property
    def owners(self) -> Value:
        return self.firsts.cumsum() - 1

    @property
    def places(self) -> Value:
        """[positions] From 0 in each run."""
        return self.graph.arange(self.total) - self.starts[self.owners]

    def sum(self, values: Value) -> Value:
        """As differences of a running sum, which in double precision loses nothing that a float would keep."""
        is_float = np.dtype(values.dtype).kind == "f"
        running = values.to(np.float64 if is_float else np.int64).cumsum().pad(1, 0)
        return (running[self.ends] - running[self.starts]).to(values.dtype if is_float else np.int64)

    def softmax(self, scores: Value) -> Value:
        highest = self.graph.full(self.lengths.size, -np.inf, np.float32).scatter(self.owners, scores, "max")
        masses = self.graph.Exp(scores - highest[self.owners])
        return masses / self.sum(masses)[self.owners]
