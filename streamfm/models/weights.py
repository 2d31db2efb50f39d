"""How a model's numbers lie in memory.

Every array is [place, part] or [place, part, lane]. The parts are the `VALUE` of a weight and, in a learner, its
`ACCUMULATOR`, so that the two are adjacent.
"""

import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, kernel
from streamfm.compiled.simd import LANES, fma, load, splat, store
from streamfm.models.memory import reserve
from streamfm.models.shape import Shape
from streamfm.models.terms.base import BIAS, Layout, Parameter, Role

Floats = NDArray[np.float32]
Rows = NDArray[np.uint32]
Terms = tuple[Any, ...]

VALUE, ACCUMULATOR = 0, 1
NOISE_OFFSETS = 1 << 14

# Numba has no float16, so each of its bit patterns is looked up.
_HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


class Gains(NamedTuple):
    """A term's scale for each field, and the derivative of the logit by each."""

    weights: Floats
    gradients: Floats


class Bound(NamedTuple):
    """A model's weights with one thread's workspace, as kernels take them."""

    fields: int
    bias: Floats
    gains: tuple[Gains, ...]
    terms: Terms


class RowArray(NamedTuple):
    """Weights by row. A new row is a stretch of `noise`, chosen by its key, times `mask`, which keeps padding zero."""

    weights: Floats
    noise: Floats
    mask: Floats

    @classmethod
    def of(cls, parameter: Parameter, weights: Floats, seed: int) -> "RowArray":
        limit, width = parameter.start_range, parameter.width
        noise = np.random.default_rng(seed).uniform(-limit, limit, NOISE_OFFSETS + width if width else 0)
        mask = np.zeros(width, np.float32)
        mask[parameter.lanes if width else []] = 1
        return cls(np.atleast_3d(weights), noise.astype(np.float32), mask)


class Weights(dict[str, Floats]):
    """The array of each of a model's parameters, by name. Without a seed it only scores."""

    def __init__(self, shape: Shape, capacity: int, seed: int | None) -> None:
        self.shape, self.seed, self._threads = shape, seed, threading.local()
        for parameter in shape.parameters():
            places = {Layout.DENSE: 1, Layout.ROW: capacity + 1, Layout.SLOT: parameter.slots}[parameter.layout]
            size = places, 1 + (seed is not None), *([parameter.width] if parameter.width else [])
            is_dense = parameter.layout is Layout.DENSE
            array = np.full(size, parameter.start, np.float32) if is_dense else reserve(size, np.float32)
            array[: 1 if parameter.layout is Layout.ROW else None, ACCUMULATOR:] = 1
            self[parameter.name] = array
        by_row = shape.parameters(Layout.ROW)
        self.row_arrays = tuple(
            RowArray.of(parameter, self[parameter.name], seed + sum(other.width > 0 for other in by_row[:at]))
            for at, parameter in enumerate(by_row)
            if seed is not None
        )

    def bound(self, workspace: str = "first") -> Bound:
        """For this thread. Each name has a workspace of its own."""
        known: dict[str, Bound] = self._threads.__dict__
        if workspace not in known:
            gains = {
                gain.name: Gains(self[gain.name], np.zeros(gain.width, np.float32))
                for gain in self.shape.parameters()
                if gain.role is Role.GAIN
            }
            terms = tuple(
                term.bind({own: gains.get(each.name, self[each.name]) for own, each in term.parameters.items()})
                for term in self.shape.terms
            )
            known[workspace] = Bound(self.shape.fields, self[BIAS.name], tuple(gains.values()), terms)
        return known[workspace]

    def read(self, parameter: Parameter, places: slice | NDArray[Any], part: int) -> Floats:
        """In the stored shape. It may be a view."""
        values = self[parameter.name][places, part]
        return np.ascontiguousarray(parameter.unpack(values) if parameter.width else values)

    def write(self, parameter: Parameter, places: Any, part: int, values: NDArray[Any]) -> None:
        array = self[parameter.name]
        if not parameter.width:
            array[places, part] = values
        elif parameter.layout is Layout.DENSE:
            array[0, part, parameter.lanes] = values.ravel()
        else:  # by a kernel, with no copy in between and without holding the GIL
            if part == ACCUMULATOR:
                array[places, part] = 1  # in the padding too, where a step would else be 0/0
            flat = np.ascontiguousarray(values).reshape(len(places), parameter.size)
            flat.flags.writeable = False  # so that each kernel is compiled once
            if flat.dtype == np.float16:
                _write_halves(array, part, places, parameter.lanes, flat.view(np.uint16), _HALVES)
            else:
                _write(array, part, places, parameter.lanes, flat)


@kernel
def _write(array: Floats, part: int, rows: Rows, lanes: Rows, values: Floats) -> None:
    for at in range(len(rows)):
        row, source = array[rows[at], part], values[at]
        for number in range(len(lanes)):
            row[lanes[number]] = source[number]


@kernel
def _write_halves(array: Floats, part: int, rows: Rows, lanes: Rows, bits: NDArray[np.uint16], halves: Floats) -> None:
    for at in range(len(rows)):
        row, source = array[rows[at], part], bits[at]
        for number in range(len(lanes)):
            row[lanes[number]] = halves[source[number]]


@inline
def gain_of(gains: Gains, field: int) -> np.float32:
    return np.float32(gains.weights[0, VALUE, field])


@inline
def row_start(weights: Floats, row: np.uint32) -> int:
    """As a flat index."""
    return int(row * weights.shape[1] * weights.shape[2])


@inline
def clear_row(arrays: tuple[RowArray, ...], row: np.uint32) -> None:
    """Its weights become zero, with fresh accumulators."""
    for weights, _, mask in arrays:
        at = row_start(weights, row)
        weights[row, VALUE, 0], weights[row, ACCUMULATOR, 0] = 0, 1
        for lane in range(at, at + len(mask), LANES):
            store(weights, lane, splat(0))
            store(weights, lane + len(mask), splat(1))


@inline
def add_noise(arrays: tuple[RowArray, ...], row: np.uint32, key: np.uint64) -> None:
    for weights, noise, mask in arrays:
        at, offset = row_start(weights, row), np.int64(key % np.uint64(NOISE_OFFSETS))
        for lane in range(0, len(mask), LANES):
            store(weights, at + lane, fma(load(noise, offset + lane), load(mask, lane), load(weights, at + lane)))


@kernel
def start_rows(arrays: tuple[RowArray, ...], rows: Rows, keys: NDArray[np.uint64]) -> None:
    """Make them as they are when these keys are first seen."""
    for at in range(len(rows)):
        clear_row(arrays, rows[at])
        add_noise(arrays, rows[at], keys[at])
