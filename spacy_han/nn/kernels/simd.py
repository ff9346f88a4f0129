"""A float32 SIMD vector for Numba, and the arithmetic that the CPU kernels need.

Numba's own loops call libm for `exp` and finish a 50-wide row one number at a time. Explicit vectors
avoid both. LLVM lowers them to whatever the processor has, so this runs anywhere.

Loads and stores address a C-contiguous array by flat offset, and check no bounds.
"""

import operator
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

# Numba files its cache under the features that it compiles for, so nothing else may decide the width.
_FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8

_INT = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(_INT, LANES)
_SUFFIX = f"v{LANES}f32"


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


vector = VectorType()


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _broadcast(builder: Any, scalar: Any) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    return builder.shuffle_vector(builder.insert_element(blank, scalar, _INT(0)), blank, _INTS(None))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _FLOATS.as_pointer())


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _INTS(list(range(LANES))), _broadcast(builder, builder.trunc(count, _INT)))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    return vector(types.float32), lambda context, builder, signature, args: _broadcast(builder, args[0])


@intrinsic
def load(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Return a vector of up to `count` numbers from `offset`. The other lanes are 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        result = cgutils.alloca_once(builder, _FLOATS)
        # Masked access is slow on some processors, so only a row's tail uses it.
        with builder.if_else(builder.icmp_signed(">=", args[2], args[2].type(LANES))) as (whole, tail):
            with whole:
                builder.store(builder.load(address, align=4), result)
            with tail:
                masked = address, _INT(4), _first_lanes(builder, args[2]), _FLOATS(None)
                builder.store(_call(builder, f"llvm.masked.load.{_SUFFIX}.p0", _FLOATS, *masked), result)
        return builder.load(result)

    return vector(array, types.int64, types.int64), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, count: Any, value: Any) -> Any:
    """Write up to `count` lanes at `offset`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        with builder.if_else(builder.icmp_signed(">=", args[2], args[2].type(LANES))) as (whole, tail):
            with whole:
                builder.store(args[3], address, align=4)
            with tail:
                masked = args[3], address, _INT(4), _first_lanes(builder, args[2])
                _call(builder, f"llvm.masked.store.{_SUFFIX}.p0", ir.VoidType(), *masked)
        return context.get_dummy_value()

    return types.none(array, types.int64, types.int64, vector), emit


@intrinsic
def repeat(_: Any, array: Any, offset: Any) -> Any:
    """Return a vector with the array's number at `offset` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args), ir.FloatType().as_pointer())
        return _broadcast(builder, builder.load(address))

    return vector(array, types.int64), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.{_SUFFIX}", _FLOATS, *args)

    return vector(vector, vector, vector), emit


@intrinsic
def total(_: Any, value: Any) -> Any:
    """Return the sum of the lanes. They are added by halving, so that the order is fixed."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        partial = args[0]
        half = LANES // 2
        while half:
            swapped = builder.shuffle_vector(partial, partial, _INTS([i ^ half for i in range(LANES)]))
            partial = builder.fadd(partial, swapped)
            half = half // 2
        return builder.extract_element(partial, _INT(0))

    return types.float32(vector), emit


def _define_operator(python_operator: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return vector(a, b), lambda context, builder, signature, args: getattr(builder, instruction)(*args)

    @overload(python_operator)
    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba compares annotations with the lambda's.
        return (lambda a, b: apply(a, b)) if a == b == vector else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def exp(_: Any, value: Any) -> Any:
    """Return e^x as 2^n * e^r, with n = round(x / ln 2) and a Taylor series for the small rest r."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def constant(number: float) -> Any:
            return _FLOATS([number] * LANES)

        def multiply_add(*operands: Any) -> Any:
            return _call(builder, f"llvm.fmuladd.{_SUFFIX}", _FLOATS, *operands)

        x = args[0]
        for comparison, bound in ((">", 40.0), ("<", -40.0)):  # A NaN fails both, and so stays visible.
            x = builder.select(builder.fcmp_ordered(comparison, x, constant(bound)), constant(bound), x)
        # Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
        shifted = multiply_add(x, constant(1.4426950408889634), constant(12582912.0))
        n = builder.fsub(shifted, constant(12582912.0))
        rest = multiply_add(n, constant(-0.6931471805599453), x)
        series = constant(1 / 720)
        for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
            series = multiply_add(series, rest, constant(coefficient))
        # The bits of 2^n in float32 are n + 127, above 23 bits of zeros.
        exponent = builder.add(builder.bitcast(shifted, _INTS), _INTS([127] * LANES))
        return builder.fmul(series, builder.bitcast(builder.shl(exponent, _INTS([23] * LANES)), _FLOATS))

    return vector(vector), emit


@numba.njit(forceinline=True)
def sigmoid(x: Any) -> Any:
    return splat(1) / (splat(1) + exp(splat(0) - x))


@numba.njit(forceinline=True)
def tanh(x: Any) -> Any:
    return splat(1) - splat(2) / (splat(1) + exp(x + x))


@numba.njit(forceinline=True)
def flush(x: Any) -> Any:
    """Round tiny numbers to 0. A gradient that fades over a long text turns denormal, which is slow."""
    return (x + splat(1e-18)) - splat(1e-18)
