"""The update rule, sixteen weights at a time: g += λw; G -= d (G - 1); G += g²; w -= η g / √G + κ g / G.

The decay d is the same for all of an event's weights. With d = κ = 0 this is textbook Adagrad.
"""

from typing import Any, NamedTuple

import numpy as np

from streamfm.compiled.jit import inline
from streamfm.compiled.simd import LANES, fma, load, over_root, prefetch, splat, store
from streamfm.limits import MAX_VALUES
from streamfm.models.shape import Rates
from streamfm.models.weights import ACCUMULATOR, VALUE, Floats, Gains, Rows

F32 = np.float32

# The share of d by which a gain returns to 1. A larger one recovers faster, and costs more loss on steady data.
GAIN_RETURN = 0.5
# The gradient of a factor or a gain is the error times other weights, which are small. G would stay near its start
# of 1 for long, so the gradient is scaled up by this, which is the same as starting G at 1/4.
PRODUCT_SCALE = 2.0
MOST_SCATTERED = 2 * MAX_VALUES  # one event's features, with room to spare for that many pairs
_TINY = 1e-12


class StepSizes(NamedTuple):
    """For one kind of weight in one event."""

    rate: F32
    l2: F32
    kept: F32
    """1 - d. Taking it from 1 gives d with no rounding, so G never falls below 1."""
    newton: F32
    """κ, which only `step_scattered` heeds. G estimates the loss's curvature, so g / G is close to Newton's step."""


class Scattered(NamedTuple):
    """Weights from all over a table, copied side by side to be worked on sixteen at a time."""

    places: Rows
    gradients: Floats
    values: Floats
    accumulators: Floats
    upcoming: Rows
    """Places that are only prefetched, and so need not be valid."""

    @classmethod
    def allocate(cls) -> "Scattered":
        return cls(*(np.zeros(MOST_SCATTERED, kind) for kind in ("u4", "f4", "f4", "f4", "u4")))


class Update(NamedTuple):
    """What every term's step needs to know of one event."""

    error: F32
    """The derivative of its loss by its logit."""
    kept: F32
    factor_l2: F32
    size: F32
    rates: Rates
    scattered: Scattered


@inline
def _slowing(update: Update, usual_size: F32) -> F32:
    return usual_size / update.size if update.size > usual_size else np.float32(1)


@inline
def linear_step(update: Update) -> StepSizes:
    rates, slowing = update.rates, _slowing(update, update.rates.linear_size)
    return StepSizes(slowing * rates.linear, rates.l2, update.kept, slowing * rates.linear_newton)


@inline
def factor_step(update: Update, rate: F32) -> tuple[F32, StepSizes]:
    """With the error, as it is scaled for factors."""
    slowing, scale = _slowing(update, update.rates.cross_size), np.float32(PRODUCT_SCALE)
    return scale * update.error, StepSizes(slowing * rate, scale * update.factor_l2, update.kept, np.float32(0))


@inline
def pair_step(update: Update, rate: F32) -> StepSizes:
    slowing = _slowing(update, update.rates.cross_size)
    return StepSizes(slowing * (slowing * rate), update.rates.l2, update.kept, np.float32(0))


@inline
def _accumulated(accumulator: Any, gradient: Any, sizes: StepSizes) -> Any:
    return fma(gradient, gradient, fma(splat(sizes.kept), accumulator, splat(np.float32(1) - sizes.kept)))


@inline
def step_scattered(weights: Floats, scattered: Scattered, count: int, sizes: StepSizes, ahead: bool) -> None:
    """For the first so many places of `weights`, which is [place, part]. One that is listed twice takes both steps.

    With `ahead`, as many upcoming places are prefetched, half in each of the two loops that would not wait for memory.
    """
    places, gradients, values, accumulators, upcoming = scattered
    for at in range(count):
        if ahead:
            prefetch(weights, 2 * upcoming[at >> 1])
        values[at], accumulators[at] = weights[places[at], VALUE], weights[places[at], ACCUMULATOR]
    for lane in range(0, count, LANES):
        gradient, before = fma(splat(sizes.l2), load(values, lane), load(gradients, lane)), load(accumulators, lane)
        after = _accumulated(before, gradient, sizes)
        inverse_root = over_root(splat(1), after)
        store(values, lane, gradient * inverse_root * fma(splat(-sizes.newton), inverse_root, splat(-sizes.rate)))
        store(accumulators, lane, after - before)
    for at in range(count):
        if ahead:
            prefetch(weights, 2 * upcoming[np.uint64(count + at) >> np.uint64(1)])
        place, moved, gained = places[at], values[at], accumulators[at]
        value, accumulator = weights[place, VALUE], weights[place, ACCUMULATOR]
        weights[place, VALUE], weights[place, ACCUMULATOR] = value + moved, accumulator + gained


@inline
def _accumulate(weights: Floats, at: int, gradient: Any, sizes: StepSizes) -> Any:
    """Updates G and returns g / √G. `weights` is [row, part, lane], and `at` a flat index into it."""
    at += weights.shape[2]
    accumulator = _accumulated(load(weights, at), gradient, sizes)
    store(weights, at, accumulator)
    return over_root(gradient, accumulator)


@inline
def step_lanes(weights: Floats, at: int, gradient: Any, sizes: StepSizes) -> None:
    value = load(weights, at)
    scaled = _accumulate(weights, at, fma(splat(sizes.l2), value, gradient), sizes)
    store(weights, at, fma(splat(-sizes.rate), scaled, value))


@inline
def step_gains(gains: Gains, update: Update) -> None:
    """A gain scales its field's steps, and on steady data learns to shrink them. So it is drawn back to 1 or -1."""
    sizes = StepSizes(update.rates.gain, np.float32(0), update.kept, np.float32(0))
    for at in range(0, len(gains.gradients), LANES):
        gradient = splat(np.float32(PRODUCT_SCALE) * update.error) * load(gains.gradients, at)
        value, scaled = load(gains.weights, at), _accumulate(gains.weights, at, gradient, sizes)
        sign = over_root(value, fma(value, value, splat(_TINY)))
        back = splat(GAIN_RETURN * (np.float32(1) - sizes.kept)) * (sign - value)
        # Summed first, because `back` alone is often too small to move a float32.
        store(gains.weights, at, value + fma(splat(-sizes.rate), scaled, back))
