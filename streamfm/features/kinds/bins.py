"""The bin of a `number` field's value, and the x of a `value` field's."""

import math

import numpy as np

from streamfm.compiled.jit import inline
from streamfm.compiled.raw import float_bits

BIN_MANTISSA_BITS = 2
BIN_BYTES = 4
# Past this, x grows with the logarithm of a value, so that one wild value cannot swamp the accumulators.
LINEAR_RANGE = 10.0

_BIN_MASK = -1 << (23 - BIN_MANTISSA_BITS)


@inline
def bin_of(number: float) -> int:
    """Its sign, exponent and leading mantissa bits, as 32 bits."""
    bits: int = float_bits(np.float32(number) + np.float32(0))  # the sum turns -0 into 0
    return bits & _BIN_MASK


@inline
def log_tail(x: float) -> float:
    return math.copysign(LINEAR_RANGE + math.log1p(abs(x) - LINEAR_RANGE), x) if abs(x) > LINEAR_RANGE else x
