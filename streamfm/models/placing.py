"""Writes factors from a snapshot into their rows, with no copy in between and without holding the GIL."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import kernel
from streamfm.models.weights import Floats

# Numba has no float16, so each of its bit patterns is looked up.
_HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def place_factors(
    factors: Floats, part: int, rows: NDArray[np.uint32], lanes: NDArray[np.uint32], v: NDArray[Any]
) -> None:
    """`lanes` says where in a row each of a feature's factors lies."""
    flat = np.ascontiguousarray(v).reshape(len(rows), len(lanes))
    flat.flags.writeable = False  # so that each kernel is compiled once
    if flat.dtype == np.float16:
        _place_halves(factors, part, rows, lanes, flat.view(np.uint16), _HALVES)
    else:
        _place(factors, part, rows, lanes, flat)


@kernel
def _place(factors: Floats, part: int, rows: NDArray[np.uint32], lanes: NDArray[np.uint32], v: Floats) -> None:
    for at in range(len(rows)):
        row, source = factors[rows[at], part], v[at]
        for number in range(len(lanes)):
            row[lanes[number]] = source[number]


@kernel
def _place_halves(
    factors: Floats,
    part: int,
    rows: NDArray[np.uint32],
    lanes: NDArray[np.uint32],
    v: NDArray[np.uint16],
    halves: Floats,
) -> None:
    for at in range(len(rows)):
        row, source = factors[rows[at], part], v[at]
        for number in range(len(lanes)):
            row[lanes[number]] = halves[source[number]]
