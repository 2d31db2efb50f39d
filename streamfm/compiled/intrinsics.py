"""How `simd` and `raw` write LLVM's IR. It names no instruction set: LLVM lowers it for AVX-512, AVX2 or NEON."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import models
from numba.extending import intrinsic, register_model

I8, I32, I64, F32 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
ARRAY = None  # in a signature: any contiguous array, passed to the IR as a pointer to its first element
ANY = types.Any  # in a signature: whichever type is given


class Vector(types.Type):
    """An LLVM vector as a Numba type."""

    def __init__(self, name: str, llvm: Any) -> None:
        self.llvm = llvm
        super().__init__(name)


register_model(Vector)(lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm))


def define(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make an intrinsic of a function that takes an IR builder and IR values."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = [
                context.make_array(kind)(context, builder, value).data if wanted is ARRAY else value
                for wanted, kind, value in zip(parameters, signature.args, values, strict=True)
            ]
            value = emit(builder, *arguments)
            return context.make_tuple(builder, result, value) if isinstance(value, list) else value

        def typed(*given: Any) -> Any:
            return result(*(g if p in (ARRAY, ANY) else p for p, g in zip(parameters, given, strict=True))), generate

        by_arity: list[Any] = [
            lambda _, a: typed(a),
            lambda _, a, b: typed(a, b),
            lambda _, a, b, c: typed(a, b, c),
            lambda _, a, b, c, d: typed(a, b, c, d),
        ]
        return intrinsic(by_arity[len(parameters) - 1])

    return decorate


def call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **options)


def shuffle(builder: Any, left: Any, right: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(I32, len(lanes))(lanes))


def broadcast(builder: Any, vector: Any, value: Any) -> Any:
    first = builder.insert_element(vector(ir.Undefined), value, I32(0))
    return shuffle(builder, first, first, [0] * vector.count)


def element(builder: Any, array: Any, index: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(array, [index]), kind.as_pointer())


def accessors(vector: Vector, align: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`load(array, index)` and `store(array, index, value)`, where the index is flat."""

    @define(vector, ARRAY, types.int64)
    def load(builder: Any, array: Any, index: Any) -> Any:
        return builder.load(element(builder, array, index, vector.llvm), align=align, typ=vector.llvm)

    @define(types.void, ARRAY, types.int64, vector)
    def store(builder: Any, array: Any, index: Any, value: Any) -> None:
        builder.store(value, element(builder, array, index, vector.llvm), align=align)

    return load, store
