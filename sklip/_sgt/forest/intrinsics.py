"""Two processor instructions that Numba does not emit, each with a plain fallback.

Filling histograms waits for memory, and an ensemble would be much slower without them.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload


def add_at(array: np.ndarray, at: Any, terms: tuple[float, ...]) -> None:
    """Add `terms` to `array` from position `at` on; compiled as one vector sum."""
    array[int(at) : int(at) + len(terms)] += terms


@intrinsic
def _add_vector(_: Any, array: Any, at: Any, terms: Any) -> Any:
    # Numba leaves adjacent scalar sums unvectorised.
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        kind = ir.VectorType(ir.DoubleType(), len(terms))
        vector = ir.Constant(kind, ir.Undefined)
        for k in range(len(terms)):
            term = builder.extract_value(args[2], k)
            vector = builder.insert_element(vector, term, ir.IntType(32)(k))
        target = builder.bitcast(builder.gep(data, [args[1]]), kind.as_pointer())
        total = builder.fadd(builder.load(target, align=8), vector)
        builder.store(total, target, align=8)

    return types.void(array, types.int64, terms), generate


@overload(add_at)
def _compile_add_at(array, at, terms):  # type: ignore[no-untyped-def]
    return lambda array, at, terms: _add_vector(array, at, terms)


def prefetch(array: np.ndarray, at: Any) -> None:
    """Start to load `array[at]` into the cache, and do not wait for it."""


@intrinsic
def _prefetch(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]  # read, keep, data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(
            builder.module, kind, "llvm.prefetch.p0"
        )
        builder.call(function, [address, *hints])

    return types.void(array, types.int64), generate


@overload(prefetch)
def _compile_prefetch(array, at):  # type: ignore[no-untyped-def]
    return lambda array, at: _prefetch(array, at)
