"""Writes ONNX nodes in NumPy's notation. Any other operator is a method of `Graph`, under its ONNX name."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ..about import __version__

PRODUCER = "spacy-han"
_IR_VERSIONS = {18: 8, 20: 9}
_RESULT_TYPES = {
    **dict.fromkeys(["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN"], np.bool_),
    **dict.fromkeys(["ArgMax", "NonZero", "Shape", "Size"], np.int64),
}
# Some supported releases of ONNX Runtime get these operators wrong for some values of int64.
UNSAFE_FOR_INTEGERS = {"Max", "Min", "Clip", "Sign", "ReduceMax", "ReduceMin", "ArgMax", "ArgMin"}
_LOCAL_BYTES = 1024  # A larger constant is stored once, for all subgraphs.
_END = 2**62


def _operator(name: str, swapped: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: getattr(self.graph, name)(*((other, self) if swapped else (self, other)))


def _type_number(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclass(eq=False)
class Value:
    """A tensor in a graph. Each operation on it writes nodes and returns their result."""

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
        """Index or slice along the first axis. The ends of a slice are numbers, or values of shape [1]."""
        if not isinstance(index, slice):
            return self.take(index, axis=0)
        ends = (0 if index.start is None else index.start, _END if index.stop is None else index.stop)
        return self.graph.Slice(self, *(end if isinstance(end, Value) else np.array([end]) for end in ends))

    def take(self, index: Any, axis: int) -> "Value":
        return self.graph.Gather(self, index if isinstance(index, Value) else np.array(index), axis=axis)

    def pick(self, index: "Value") -> "Value":
        """Return `self[index]` for a flat array and a flat index, several times as fast as indexing does."""
        return self.graph.GatherElements(self, index)

    def to(self, dtype: Any) -> "Value":
        return self if self.dtype == dtype else self.graph.Cast(self, to=_type_number(dtype), dtype=dtype)

    def reshape(self, *shape: int) -> "Value":
        """Return the array in a new shape, in which 0 keeps an axis as it is."""
        return self.graph.Reshape(self, np.array(shape, np.int64))

    def transpose(self, *axes: int) -> "Value":
        return self.graph.Transpose(self, perm=axes)

    def unsqueeze(self, axis: int) -> "Value":
        return self.graph.Unsqueeze(self, np.array([axis]))

    def squeeze(self, axis: int) -> "Value":
        return self.graph.Squeeze(self, np.array([axis]))

    def reduce(self, how: str, axis: int = 0, keep: bool = False) -> "Value":
        """Reduce an axis with the operator `Reduce{how}`. The least or greatest of integers must be below 2 ** 53."""
        operand = self.to(float) if how in ("Min", "Max") and np.dtype(self.dtype).kind != "f" else self
        return getattr(self.graph, f"Reduce{how}")(operand, np.array([axis]), keepdims=int(keep)).to(self.dtype)

    def at_most(self, limit: Any) -> "Value":
        return self.graph.Where(self > limit, limit, self)

    def at_least(self, limit: Any) -> "Value":
        return self.graph.Where(self < limit, limit, self)

    def cumsum(self, axis: int = 0, exclusive: bool = False) -> "Value":
        return self.graph.CumSum(self, np.array(axis), exclusive=int(exclusive))

    def pad(self, before: int, after: int, value: Any = None, axis: int = 0) -> "Value":
        fill = np.array(value or 0, self.dtype)
        return self.graph.Pad(self, np.array([before, after]), fill, np.array([axis]))

    def append(self, *others: Any, axis: int = 0) -> "Value":
        return self.graph.Concat(self, *others, axis=axis)

    def scatter(self, places: "Value", values: "Value", how: str = "none") -> "Value":
        return self.graph.ScatterElements(self, places, values, reduction=how)

    def where(self, mask: "Value") -> "Value":
        """Return, as a flat array, the entries that a mask of the same shape marks."""
        return self.graph.Compress(self, mask.reshape(-1))

    def sort(self, *, descending: bool = False) -> tuple["Value", "Value"]:
        """Return the sorted values and their order. The sort is stable."""
        values, order = self.graph.TopK(self, self.length, largest=int(descending), outputs=2)
        return values, Value(self.graph, order.name, np.int64)

    def filled(self, value: Any, dtype: Any = np.int64) -> "Value":
        """Return an array that is full of `value`, and whose shape is what `self` holds."""
        fill = numpy_helper.from_array(np.array([value], dtype))
        return self.graph.ConstantOfShape(self, value=fill, dtype=dtype)

    @property
    def column(self) -> "Value":
        return self.unsqueeze(-1)

    @property
    def previous(self) -> "Value":
        """Return each entry's neighbour before it, and 0 for the first."""
        return self.graph.Concat(np.zeros(1, self.dtype), self[:-1], axis=0)

    @property
    def length(self) -> "Value":
        """Return the size of the first axis, with the shape [1]."""
        return self.graph.Shape(self, end=1)

    @property
    def indexes(self) -> "Value":
        """Return 0, 1, 2... for the entries of a flat array."""
        return self.graph.Range(0, self.graph.Size(self), 1)

    @property
    def nonzero(self) -> "Value":
        return self.graph.NonZero(self).reshape(-1)


class Turn(NamedTuple):
    """The results of one turn of a loop."""

    goes_on: Value | None
    """The condition for another turn. None leaves that to the number of turns."""
    carried: Sequence[Value]
    joined: Sequence[Value] = ()
    """The arrays that are joined end to end over all turns."""
    stacked: Sequence[Value] = ()
    """The arrays that have one shape in every turn, and are stacked along a new first axis."""


@dataclass
class _Scope:
    """The nodes and constants of one graph or subgraph. `known` finds those that are written already."""

    nodes: list[NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)
    known: dict[Any, Any] = field(default_factory=dict)


class Graph:
    """An ONNX graph that is being written. `graph.Relu(value)` adds a node of that operator."""

    def __init__(self) -> None:
        self.opset = 18
        self._scopes = [_Scope()]
        self._numbers = count()

    def new_value(self, dtype: Any) -> Value:
        return Value(self, f"v{next(self._numbers)}", dtype)

    def constant(self, values: Any, dtype: Any = None) -> Value:
        array = np.asarray(values, dtype)
        key = array.dtype, array.shape, blake2b(array.tobytes()).digest()
        scope = self._scopes[-1 if array.nbytes <= _LOCAL_BYTES else 0]
        if key not in scope.known:
            scope.known[key] = self.new_value(array.dtype)
            scope.constants.append(numpy_helper.from_array(array, scope.known[key].name))
        return scope.known[key]

    def widened(self, values: np.ndarray, dtype: Any = np.float32) -> Value:
        """Return a constant that is stored in its own type, and cast to `dtype` once, when the model is loaded."""
        # The open subgraphs are set aside, so that the cast is written in the outermost graph.
        inner = self._scopes[1:]
        del self._scopes[1:]
        value = self.constant(values).to(dtype)
        self._scopes += inner
        return value

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        def add(*operands: Any, dtype: Any = None, outputs: int = 1, **attributes: Any) -> Any:
            """Write a node unless an equal one exists. A Python number takes the type of the values beside it."""
            # The first operand of Where is its condition, which says nothing about the type of the result.
            like = next(
                (operand.dtype for operand in operands[operator == "Where" :] if hasattr(operand, "dtype")), np.int64
            )
            assert operator not in UNSAFE_FOR_INTEGERS or np.dtype(like).kind == "f", operator
            names = [self._name(operand, like) for operand in operands]
            key = operator, *names, repr(attributes)
            made = next((scope.known[key] for scope in self._scopes if key in scope.known), None)
            if made is None:
                made = [self.new_value(dtype or _RESULT_TYPES.get(operator, like)) for _ in range(outputs)]
                self._scopes[-1].known[key] = made
                self._write(operator, names, made, **attributes)
            return made if outputs > 1 else made[0]

        return add

    def _name(self, operand: Any, like: Any) -> str:
        if operand is None:
            return ""
        return (operand if isinstance(operand, Value) else self.constant(operand, getattr(operand, "dtype", like))).name

    def _write(self, operator: str, inputs: Sequence[str], outputs: Sequence[Value], **attributes: Any) -> None:
        self._scopes[-1].nodes.append(
            helper.make_node(operator, inputs, [output.name for output in outputs], **attributes)
        )

    def arange(self, stop: Value) -> Value:
        """Return the integers from 0 to just below `stop`, which has the shape [1]."""
        return self.Range(0, stop.reshape(), 1)

    @contextmanager
    def _subgraph(self) -> Iterator[_Scope]:
        self._scopes.append(_Scope())
        yield self._scopes[-1]
        self._scopes.pop()

    def _own(self, values: Sequence[Value]) -> list[Value]:
        """Return the values as a subgraph's outputs, copying some: they must all differ, and be made within it."""
        free = {name for node in self._scopes[-1].nodes for name in node.output}
        outputs = []
        for value in values:
            if value.name in free:
                free.remove(value.name)
                outputs.append(value)
            else:
                outputs.append(self.new_value(value.dtype))
                self._write("Identity", [value.name], outputs[-1:])
        return outputs

    def choose(
        self, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> list[Value]:
        """Write an If node, and return its results. Only one of the two branches runs."""
        branches = {}
        for name, branch in ("then_branch", then), ("else_branch", otherwise):
            with self._subgraph() as scope:
                outputs = self._own(branch())
            branches[name] = _make_graph(scope, [], list(map(_declare, outputs)))
        results = [self.new_value(output.dtype) for output in outputs]
        self._write("If", [condition.name], results, **branches)
        return results

    def loop(self, turns: Value | None, carried: Sequence[Value], body: Callable[..., Turn]) -> list[Value]:
        """Write a Loop node, and return what is carried, joined and stacked, in that order.

        `body` gets the turn's number and what is carried.
        """
        with self._subgraph() as scope:
            number = self.new_value(np.int64)
            goes_on = self.new_value(np.bool_)
            inputs = [self.new_value(value.dtype) for value in carried]
            turn = body(number, *inputs)
            # Each joined array grows in an ONNX sequence, which a turn gets as `before` and hands on as `after`.
            before = [self.new_value(value.dtype) for value in turn.joined]
            after = [self.SequenceInsert(*pair) for pair in zip(before, turn.joined)]
            condition = goes_on if turn.goes_on is None else turn.goes_on.reshape()
            condition, *outputs = self._own([condition, *turn.carried, *turn.stacked])
        kept = len(carried)
        subgraph = _make_graph(
            scope,
            [_declare(number, []), _declare(goes_on, []), *map(_declare, inputs), *map(_declare_list, before)],
            [_declare(condition, []), *map(_declare, outputs[:kept]), *map(_declare_list, after)]
            + list(map(_declare, outputs[kept:])),
        )
        empty = [self.new_value(value.dtype) for value in before]
        for sequence in empty:
            self._write("SequenceEmpty", [], [sequence], dtype=_type_number(sequence.dtype))
        results = [self.new_value(value.dtype) for value in (*carried, *turn.joined, *turn.stacked)]
        operands = [turns and turns.reshape(), self.constant(True), *carried, *empty]
        self._write("Loop", [self._name(operand, None) for operand in operands], results, body=subgraph)
        lists = slice(kept, kept + len(before))
        results[lists] = [self.ConcatFromSequence(sequence, axis=0) for sequence in results[lists]]
        return results

    def finish(self, inputs: dict[Value, list[Any]], outputs: dict[str, tuple[Value, list[Any]]]) -> ModelProto:
        """Return the finished model. Each input and output comes with its shape."""
        (scope,) = self._scopes
        names = {value.name: name for name, (value, _) in outputs.items()}
        for node in scope.nodes:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        declared = [_declare(Value(self, name, value.dtype), shape) for name, (value, shape) in outputs.items()]
        graph = _make_graph(scope, [_declare(*pair) for pair in inputs.items()], declared)
        versions = {"ir_version": _IR_VERSIONS[self.opset], "opset_imports": [helper.make_opsetid("", self.opset)]}
        return helper.make_model(graph, producer_name=PRODUCER, producer_version=__version__, **versions)


def _declare(value: Value, shape: list[Any] | None = None) -> ValueInfoProto:
    return helper.make_tensor_value_info(value.name, _type_number(value.dtype), shape)


def _declare_list(value: Value) -> ValueInfoProto:
    return helper.make_tensor_sequence_value_info(value.name, _type_number(value.dtype), None)


def _make_graph(scope: _Scope, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]) -> GraphProto:
    """Return the scope as a graph, without the nodes and constants that no output needs."""
    needed = {output.name for output in outputs}
    nodes = []
    for node in reversed(scope.nodes):
        if needed.intersection(node.output):
            nodes.append(node)
            needed.update(_names_read(node))
    constants = [constant for constant in scope.constants if constant.name in needed]
    return helper.make_graph(nodes[::-1], "classifier", inputs, outputs, constants)


def _names_read(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _names_read(inner)
