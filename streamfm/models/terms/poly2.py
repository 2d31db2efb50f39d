"""Pair weights (Chang et al. 2010): Σ_{j<i} s_i s_j w_h(i,j), where s_i is x_i times its field's gain.

h is the top bits of the 32-bit product of the two keys, made odd, so it does not depend on their order.
The slots of many pairs are listed first, so that their weights are all on the way from memory at once.
"""

from typing import Any, NamedTuple

import numpy as np

from streamfm.compiled.jit import inline, outline
from streamfm.compiled.raw import lowest_bit
from streamfm.compiled.simd import (
    LANES,
    first_lanes,
    fma,
    load,
    load_integers,
    multiply_shift,
    splat,
    store,
    store_integers,
    total,
)
from streamfm.models.adagrad import F32, MOST_SCATTERED, Scattered, StepSizes, Update, pair_step, step_scattered
from streamfm.models.event import Event, features_of
from streamfm.models.terms.base import Layout, Parameter, Role, Term
from streamfm.models.weights import VALUE, Floats, Gains, Rows, gain_of

DEFAULT_PAIR_BITS = 22
_PAIRS_AT_ONCE = 1024


class Poly2(NamedTuple):
    """The term's weights, some of them fetched, and each feature's odd key, s, and Σ s w over later features."""

    pairs: Floats
    gains: Gains
    fetched: Scattered
    keys: Rows
    scales: Floats
    partners: Floats


class Poly2Term(Term):
    """A table of 2**pair_bits weights."""

    @staticmethod
    def pair_bits(given: int | None, memory: int) -> int:
        within_half_the_budget = max(memory.bit_length() - 6, 4)
        return given or min(DEFAULT_PAIR_BITS, within_half_the_budget)

    def declare(self) -> list[Parameter]:
        fields = self.shape.fields
        pairs = Parameter(
            "pairs",
            Role.PAIR,
            Layout.SLOT,
            slots=1 << self.shape.pair_bits,
            is_halved=True,
            stiffness=lambda rates: rates.cross[self.number] * fields * (0.4 * fields),
        )
        return [self.gain("v_gain"), pairs]

    def bind(self, weights: dict[str, Any]) -> Poly2:
        keys, scales, partners = (np.zeros(MOST_SCATTERED, kind) for kind in ("u4", "f4", "f4"))
        return Poly2(weights["pairs"], weights["v_gain"], Scattered.allocate(), keys, scales, partners)

    def default_rate(self) -> float:
        return 3 / self.shape.fields**2


TERM = Poly2Term


@inline
def _odd_key(event: Event, i: int) -> np.uint32:
    return np.uint32(event.key[i] | np.uint64(1))


@inline
def _scale(term: Poly2, event: Event, i: int) -> F32:
    return np.float32(event.x[i] * gain_of(term.gains, event.field[i]))


@inline
def _list_slots(term: Poly2, key: np.uint32, others: int, slots: Rows, listed: int) -> int:
    """Appends those of a key's pairs with the first so many of `term.keys`."""
    shift = 32 - lowest_bit(len(term.pairs))
    for lane in range(0, others, LANES):
        store_integers(slots, listed + lane, multiply_shift(load_integers(term.keys, lane), key, shift))
    return listed + others


@inline
def _list_block(term: Poly2, first: int, features: int, slots: Rows) -> tuple[int, int]:
    """Lists the pairs of feature `first` and some more with those before them. Returns the next, and the count."""
    i, listed = first, 0
    while i < features and listed < _PAIRS_AT_ONCE:
        listed = _list_slots(term, term.keys[np.uint64(i)], i, slots, listed)
        i += 1
    return i, listed


@inline
def _fold_blocks(term: Poly2, event: Event, visit: Any, state: Any) -> Any:
    first, features = 1, event.stop - event.first
    while first < features:
        stop, listed = _list_block(term, first, features, term.fetched.places)
        first, state = stop, visit(term, event, first, stop, listed, state)
    return state


@inline
def _fetch(term: Poly2, listed: int) -> None:
    for at in range(listed):
        term.fetched.values[at] = term.pairs[term.fetched.places[at], VALUE]


@inline
def _sum_pairs(term: Poly2, scale: F32, others: int, at: int) -> F32:
    """Σ_j s_j w over one feature's fetched pairs. Each of those j gains s_i w as a partner."""
    products = splat(0)
    for lane in range(0, others, LANES):
        w = first_lanes(load(term.fetched.values, at + lane), others - lane)
        products = fma(first_lanes(load(term.scales, lane), others - lane), w, products)
        store(term.partners, lane, fma(splat(scale), w, load(term.partners, lane)))
    return np.float32(total(products))


@inline
def _forward_block(term: Poly2, event: Event, first: int, stop: int, listed: int, logit: F32) -> F32:
    _fetch(term, listed)
    at = 0
    for i in range(first, stop):
        own, scale = np.uint64(event.first + i), term.scales[np.uint64(i)]
        products = _sum_pairs(term, scale, i, at)
        term.gains.gradients[event.field[own]] += event.x[own] * products
        logit, at = logit + scale * products, at + i
    return logit


@outline
def forward_pairs(term: Poly2, event: Event) -> F32:
    for i in features_of(event):
        at = i - np.uint64(event.first)
        term.keys[at], term.scales[at], term.partners[at] = _odd_key(event, i), _scale(term, event, i), 0
    logit: F32 = _fold_blocks(term, event, _forward_block, np.float32(0))
    for i in features_of(event):
        term.gains.gradients[event.field[i]] += event.x[i] * term.partners[i - np.uint64(event.first)]
    return logit


@inline
def pairs_between(term: Poly2, part: Event, other: Event) -> F32:
    logit, count = np.float32(0), part.stop - part.first
    for i in features_of(other):
        _fetch(term, _list_slots(term, _odd_key(other, i), count, term.fetched.places, 0))
        logit += _scale(term, other, i) * _sum_pairs(term, np.float32(0), count, 0)
    return logit


@inline
def _step_block(term: Poly2, event: Event, first: int, stop: int, listed: int, by: tuple[F32, StepSizes]) -> Any:
    (error, sizes), at = by, 0
    for i in range(first, stop):
        scale = splat(error * term.scales[np.uint64(i)])
        for lane in range(0, i, LANES):
            store(term.fetched.gradients, at + lane, scale * load(term.scales, lane))
        at += i
    if first == 1 and stop == event.stop - event.first:  # the keys are then free for the next event's, to prefetch
        features = min(stop, len(event.key) - event.stop)
        for i in range(features):
            term.keys[i] = _odd_key(event, event.stop + i)
        _list_block(term, 1, features, term.fetched.upcoming)
    step_scattered(term.pairs, term.fetched, listed, sizes, True)
    return by


@outline
def step(term: Poly2, rate: F32, event: Event, update: Update) -> None:
    _fold_blocks(term, event, _step_block, (update.error, pair_step(update, rate)))
