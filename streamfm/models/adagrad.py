"""The update rule, for one weight and for sixteen: g += λw; G += g²; w -= η g / √G."""

from typing import Any

import numpy as np

from streamfm.compiled.jit import inline
from streamfm.compiled.simd import fma, load, over_root, splat, store
from streamfm.models.weights import ACCUMULATOR, VALUE, Floats

F32 = np.float32


@inline
def step(weights: Floats, at: np.uint32, gradient: F32, rate: F32, l2: F32) -> None:
    value = weights[at, VALUE]
    gradient += l2 * value
    accumulator = weights[at, ACCUMULATOR] + gradient * gradient
    weights[at, VALUE], weights[at, ACCUMULATOR] = value - rate * gradient / np.sqrt(accumulator), accumulator


@inline
def step_lanes(weights: Floats, at: int, gradient: Any, rate: F32, l2: F32) -> None:
    """`weights` is [row, part, lane], and `at` a flat index into it."""
    value, width = load(weights, at), weights.shape[2]
    gradient = fma(splat(l2), value, gradient)
    accumulator = fma(gradient, gradient, load(weights, at + width))
    store(weights, at + width, accumulator)
    store(weights, at, fma(splat(-rate), over_root(gradient, accumulator), value))
