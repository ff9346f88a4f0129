"""The one way in which this package compiles a loop."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that Numba compiles it on first use, runs it without the GIL, and keeps its code on disk."""
    try:
        return numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        return numba.njit(function, nogil=True, error_model="numpy")


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to fetch an array's element at a flat offset into the cache. An offset out of bounds does no harm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        pointer = cgutils.voidptr_t
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        read = int32(0)
        keep = int32(3)
        of_data = int32(1)
        builder.call(function, [builder.bitcast(builder.gep(data, [args[1]]), pointer), read, keep, of_data])
        return context.get_dummy_value()

    return numba.types.none(array, numba.types.int64), emit
