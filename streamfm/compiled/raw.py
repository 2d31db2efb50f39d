"""Bytes by their address, and bits. A `Window` is 16 bytes and a `Wide` one is 32. Nothing here checks an address."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from streamfm.compiled.intrinsics import ANY, ARRAY, I8, I32, I64, Vector, accessors, broadcast, call, define

WINDOW = 16
WIDE = 32

_BYTES = ir.VectorType(I8, WINDOW)
Window, Wide = Vector("Window", _BYTES), Vector("Wide", ir.VectorType(I8, WIDE))


@define(types.int64, ARRAY)
def address(builder: Any, array: Any) -> Any:
    return builder.ptrtoint(array, I64)


@define(types.int64, types.int64)
def peek(builder: Any, at: Any) -> Any:
    return builder.zext(builder.load(builder.inttoptr(at, I8.as_pointer()), typ=I8), I64)


@define(types.void, types.int64)
def warm(builder: Any, at: Any) -> None:
    """Ask for an address to be brought into the first-level cache. It need not be valid."""
    read, first_level, data = I32(0), I32(3), I32(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.inttoptr(at, I8.as_pointer()), read, first_level, data)


@define(types.void, types.int64, types.int64)
def poke(builder: Any, at: Any, byte: Any) -> None:
    builder.store(builder.trunc(byte, I8), builder.inttoptr(at, I8.as_pointer()))


def _bounded_load(builder: Any, vector: Any, at: Any, limit: Any) -> Any:
    source, room = builder.inttoptr(at, vector.as_pointer()), builder.sub(limit, at)
    spare, entry = cgutils.alloca_once(builder, vector), builder.block
    with builder.if_then(builder.icmp_signed("<", room, I64(vector.count)), likely=False):
        builder.store(vector(None), spare)
        cgutils.raw_memcpy(builder, spare, source, room, 1)
        copied = builder.block
    chosen = builder.phi(source.type)
    chosen.add_incoming(source, entry)
    chosen.add_incoming(spare, copied)
    return builder.load(chosen, align=1, typ=vector)


@define(Window, types.int64, types.int64)
def window(builder: Any, at: Any, limit: Any) -> Any:
    """The 16 bytes at an address. Those from `limit` on are not read, and come out as zero."""
    return _bounded_load(builder, _BYTES, at, limit)


@define(Wide, types.int64, types.int64)
def wide_window(builder: Any, at: Any, limit: Any) -> Any:
    return _bounded_load(builder, Wide.llvm, at, limit)


load_wide, store_wide = accessors(Wide, align=1)


def _lane_mask(builder: Any, comparison: str, lanes: Any, other: Any) -> Any:
    if other.type != lanes.type:
        other = broadcast(builder, lanes.type, builder.trunc(other, I8))
    hits = builder.icmp_signed(comparison, lanes, other)
    return builder.zext(builder.bitcast(hits, ir.IntType(lanes.type.count)), I64)


@define(types.int64, ANY, types.int64)
def equal(builder: Any, lanes: Any, byte: Any) -> Any:
    """A bit for each lane that holds `byte`."""
    return _lane_mask(builder, "==", lanes, byte)


@define(types.int64, ANY, ANY)
def below(builder: Any, lanes: Any, bound: Any) -> Any:
    """A bit for each lane that is below a byte, or below its lane of another window, or is not ASCII."""
    return _lane_mask(builder, "<", lanes, bound)


@define(types.int64, Wide, Wide)
def differing(builder: Any, lanes: Any, others: Any) -> Any:
    """A bit for each lane in which they differ."""
    return _lane_mask(builder, "!=", lanes, others)


@define(types.UniTuple(types.uint64, 2), Window, types.int64)
def words(builder: Any, lanes: Any, count: Any) -> Any:
    """The first `count` bytes (0 to 16), padded with zeros, as two little-endian words."""
    wanted = broadcast(builder, _BYTES, builder.trunc(count, I8))
    kept = builder.select(builder.icmp_signed("<", _BYTES(list(range(WINDOW))), wanted), lanes, _BYTES(None))
    pair = builder.bitcast(kept, ir.VectorType(I64, 2))
    return [builder.extract_element(pair, I32(half)) for half in range(2)]


@define(types.int64, types.int64)
def peek_int32(builder: Any, at: Any) -> Any:
    return builder.sext(builder.load(builder.inttoptr(at, I32.as_pointer()), align=1, typ=I32), I64)


@define(types.int64, types.int64)
def peek_int64(builder: Any, at: Any) -> Any:
    return builder.load(builder.inttoptr(at, I64.as_pointer()), align=1, typ=I64)


@define(types.void, types.int64, Window)
def poke_window(builder: Any, at: Any, lanes: Any) -> None:
    builder.store(lanes, builder.inttoptr(at, _BYTES.as_pointer()), align=1)


@define(types.int64, types.int64)
def lowest_bit(builder: Any, mask: Any) -> Any:
    return builder.cttz(mask, ir.IntType(1)(0))


@define(types.int64, types.int64)
def count_bits(builder: Any, mask: Any) -> Any:
    return builder.ctpop(mask)


@define(types.int64, types.float32)
def float_bits(builder: Any, value: Any) -> Any:
    return builder.zext(builder.bitcast(value, I32), I64)
