"""Two processor instructions that Numba does not emit, each with a plain fallback.

Filling histograms waits for memory, and an ensemble would be much slower without them.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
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
        pointer, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        address = builder.bitcast(builder.gep(data, [args[1]]), pointer)
        kind = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        module, name = builder.module, "llvm.prefetch.p0"
        function = module.globals.get(name) or ir.Function(module, kind, name)
        builder.call(function, [address, *map(int32, (0, 3, 1))])  # read, keep, data

    return types.void(array, types.int64), generate


@overload(prefetch)
def _compile_prefetch(array, at):  # type: ignore[no-untyped-def]
    return lambda array, at: _prefetch(array, at)
