"""Vectors of numbers: `Floats` is 16 float32 lanes, `Quad` is 4, and `Integers` is 16 uint32 lanes.

Nothing here checks an index.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import overload

from streamfm.compiled.intrinsics import (
    ARRAY,
    F32,
    I8,
    I32,
    Vector,
    accessors,
    broadcast,
    call,
    define,
    element,
    shuffle,
)

LANES = 16
QUAD = 4

_FLOATS, _QUAD, _INTEGERS = ir.VectorType(F32, LANES), ir.VectorType(F32, QUAD), ir.VectorType(I32, LANES)
Floats, Quad, Integers = Vector("Floats", _FLOATS), Vector("Quad", _QUAD), Vector("Integers", _INTEGERS)


@define(types.void, ARRAY, types.int64)
def prefetch(builder: Any, array: Any, index: Any) -> None:
    read, second_level, data = I32(0), I32(2), I32(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), element(builder, array, index, I8), read, second_level, data)


load, store = accessors(Floats, align=4)
load_quad, store_quad = accessors(Quad, align=4)
load_integers, store_integers = accessors(Integers, align=4)


@define(Floats, ARRAY, types.int64)
def spread(builder: Any, array: Any, index: Any) -> Any:
    """Four consecutive floats, each filling four lanes."""
    four = builder.load(element(builder, array, index, _QUAD), align=4, typ=_QUAD)
    return shuffle(builder, four, four, [lane // QUAD for lane in range(LANES)])


@define(Floats, types.float32)
def splat(builder: Any, value: Any) -> Any:
    return broadcast(builder, _FLOATS, value)


@define(Floats, Floats, Floats, Floats)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""
    return call(builder, "llvm.fmuladd.v16f32", _FLOATS, a, b, c)


@define(Floats, Floats, Floats)
def over_root(builder: Any, a: Any, b: Any) -> Any:
    """a / √b, to within a few units in the last place. b must be positive and finite."""
    return builder.fdiv(a, call(builder, "llvm.sqrt.v16f32", _FLOATS, b, fastmath=["fast"]), flags=["fast"])


@define(Floats, Floats, types.int64)
def first_lanes(builder: Any, value: Any, count: Any) -> Any:
    """Zero from lane `count` on."""
    wanted = broadcast(builder, _INTEGERS, builder.trunc(count, I32))
    return builder.select(builder.icmp_signed("<", _INTEGERS(list(range(LANES))), wanted), value, _FLOATS(None))


@define(types.float32, Floats)
def total(builder: Any, value: Any) -> Any:
    return call(builder, "llvm.vector.reduce.fadd.v16f32", F32, F32(-0.0), value, fastmath=["reassoc"])


@define(types.UniTuple(Floats, QUAD), Floats, Floats, Floats, Floats)
def transpose(builder: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Transpose a 4 by 4 matrix whose elements are groups of four lanes."""

    def pick(left: Any, right: Any, *quads: int) -> Any:
        return shuffle(builder, left, right, [QUAD * quad + lane for quad in quads for lane in range(QUAD)])

    low = pick(a, b, 0, 1, 4, 5), pick(c, d, 0, 1, 4, 5)
    high = pick(a, b, 2, 3, 6, 7), pick(c, d, 2, 3, 6, 7)
    return [pick(*low, 0, 2, 4, 6), pick(*low, 1, 3, 5, 7), pick(*high, 0, 2, 4, 6), pick(*high, 1, 3, 5, 7)]


@define(Integers, Integers, types.uint32, types.uint32)
def multiply_shift(builder: Any, lanes: Any, factor: Any, shift: Any) -> Any:
    product = builder.mul(lanes, broadcast(builder, _INTEGERS, factor))
    return builder.lshr(product, broadcast(builder, _INTEGERS, shift))


@define(Quad, types.float32)
def splat_quad(builder: Any, value: Any) -> Any:
    return broadcast(builder, _QUAD, value)


@define(Quad, Quad, Quad, Quad)
def fma_quad(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call(builder, "llvm.fmuladd.v4f32", _QUAD, a, b, c)


@define(types.float32, Quad)
def total_quad(builder: Any, value: Any) -> Any:
    return call(builder, "llvm.vector.reduce.fadd.v4f32", F32, F32(-0.0), value, fastmath=["reassoc"])


def _arithmetic(symbol: Callable[..., Any], instruction: str) -> None:
    apply = define(Floats, Floats, Floats)(lambda builder, a, b: getattr(builder, instruction)(a, b))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == Floats else None)


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
