"""The factorization machine's term (Rendle 2010): Σ_{i<j} s_i s_j ⟨v_i, v_j⟩, in the symbols of `factors`.

With S = Σ_j s_j v_j, the partners are t_i = S - s_i v_i.
"""

from typing import Any, NamedTuple

import numpy as np

from streamfm.compiled.jit import inline
from streamfm.compiled.simd import LANES, fma, load, prefetch, splat, store, total
from streamfm.models.adagrad import F32, Update, factor_step, step_lanes
from streamfm.models.event import Event, features_of
from streamfm.models.memory import reserve
from streamfm.models.terms.base import Parameter, Term, round_up
from streamfm.models.terms.factors import factors_between, factors_of, next_events_row, prefetch_factors
from streamfm.models.weights import Floats, Gains, gain_of, row_start


class Fm(NamedTuple):
    """The term's weights, and S."""

    v: Floats
    gains: Gains
    sums: Floats


class FmTerm(Term):
    """k factors for each feature."""

    default_k = 16
    merge_sightings = 2  # few, because all of a feature's pairs share its row

    def declare(self) -> list[Parameter]:
        return factors_of(self, shape=(self.shape.k,), width=round_up(self.shape.k, LANES))

    def bind(self, weights: dict[str, Any]) -> Fm:
        return Fm(weights["v"], weights["v_gain"], reserve(weights["v"].shape[2:], np.float32))

    def default_rate(self) -> float:
        return 1.2 / self.shape.fields


TERM, prefetch_first = FmTerm, prefetch_factors


@inline
def forward_pairs(term: Fm, event: Event) -> F32:
    v, logit = term.v, np.float32(0)
    for lane in range(0, v.shape[2], LANES):
        sums = splat(0)
        for i in features_of(event):
            own = load(v, row_start(v, event.row[i]) + lane)
            sums = fma(splat(event.x[i] * gain_of(term.gains, event.field[i])), own, sums)
        store(term.sums, lane, sums)
        for i in features_of(event):
            prefetch(v, next_events_row(v, event, i) + lane)
            own, gain = load(v, row_start(v, event.row[i]) + lane), gain_of(term.gains, event.field[i])
            contribution = event.x[i] * total(own * (sums - splat(event.x[i] * gain) * own))
            term.gains.gradients[event.field[i]] += contribution
            logit += gain * contribution
    return np.float32(0.5) * logit


@inline
def pairs_between(term: Fm, _part: Event, other: Event) -> F32:
    return factors_between(term.v, term.gains, other, term.sums, 0)


@inline
def step(term: Fm, rate: F32, event: Event, update: Update) -> None:
    v, (error, sizes) = term.v, factor_step(update, rate)
    for lane in range(0, v.shape[2], LANES):
        sums = load(term.sums, lane)
        for i in features_of(event):
            prefetch(v, next_events_row(v, event, i) + v.shape[2] + lane)
            at, scale = row_start(v, event.row[i]) + lane, splat(event.x[i] * gain_of(term.gains, event.field[i]))
            step_lanes(v, at, splat(error) * scale * (sums - scale * load(v, at)), sizes)
