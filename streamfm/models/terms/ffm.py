"""The field-aware term (Juan et al. 2016): Σ_{i<j} s_i s_j ⟨v_{i,f(j)}, v_{j,f(i)}⟩, in the symbols of `factors`.

A row is k/4 planes, each with four lanes for every field; a plane is an FFM with k = 4. `ffm_blocks` takes events
with one value in each field. For others each field's rows are summed first, so the cost is linear in a list's length.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, outline
from streamfm.compiled.simd import (
    LANES,
    QUAD,
    fma,
    fma_quad,
    load,
    load_quad,
    prefetch,
    splat,
    splat_quad,
    spread,
    store,
    store_quad,
    total_quad,
    transpose,
)
from streamfm.models.adagrad import F32, StepSizes, Update, factor_step, step_lanes
from streamfm.models.event import Event, features_of
from streamfm.models.memory import reserve
from streamfm.models.terms.base import Parameter, Term, round_up
from streamfm.models.terms.factors import (
    contribution_of,
    factors_between,
    factors_of,
    next_events_row,
    prefetch_factors,
)
from streamfm.models.terms.ffm_blocks import forward_blocks, step_blocks
from streamfm.models.weights import VALUE, Floats, Gains, gain_of, row_start


class Ffm(NamedTuple):
    """The term's weights, and what its forward pass leaves for the step."""

    v: Floats
    gains: Gains
    fields: int
    sums: Floats
    """Σ x v over each field. `ffm_blocks` sums its products here."""
    partners: Floats
    """t, in one row for each field."""
    starts: NDArray[np.int64]
    """For `ffm_blocks`: where each field's row starts in this event and in the next, and its s."""
    upcoming: NDArray[np.int64]
    scales: Floats


class FfmTerm(Term):
    """k factors for each feature and each field that it can meet."""

    default_k = 4

    def declare(self) -> list[Parameter]:
        shape = self.shape.fields, self.shape.k
        fields, k = (round_up(count, QUAD) for count in shape)
        self.merge_sightings = min(max(fields * k / 8, 6), 20)  # a wide row costs more to send

        def from_lanes(lanes: Any) -> Any:
            padded = lanes.reshape(len(lanes), k // QUAD, fields, QUAD).swapaxes(1, 2).reshape(len(lanes), fields, k)
            return padded[:, : shape[0], : shape[1]]

        return factors_of(self, shape=shape, field_axes=1, width=fields * k, from_lanes=from_lanes)

    def bind(self, weights: dict[str, Any]) -> Ffm:
        v, fields = weights["v"], round_up(self.shape.fields, QUAD)
        sums, partners = reserve((2, fields * v.shape[2]), np.float32)
        starts, upcoming = np.zeros((2, fields), np.int64)
        return Ffm(v, weights["v_gain"], self.shape.fields, sums, partners, starts, upcoming, np.zeros(fields, "f4"))

    def default_rate(self) -> float:
        return 3.5 / self.shape.fields


TERM, prefetch_first = FfmTerm, prefetch_factors


@inline
def forward_pairs(term: Ffm, event: Event) -> F32:
    return forward_blocks(term, event) if event.stop - event.first == term.fields else pairs_within(term, event)


@inline
def step(term: Ffm, rate: F32, event: Event, update: Update) -> None:
    error, sizes = factor_step(update, rate)
    if event.stop - event.first == term.fields:
        step_blocks(term, error, sizes)
    else:
        _step_lists(term, event, error, sizes)


@inline
def pairs_between(term: Ffm, _part: Event, other: Event) -> F32:
    return factors_between(term.v, term.gains, other, term.partners, term.v.shape[2])


@inline
def _sum_rows(term: Ffm, event: Event) -> None:
    for lane in range(0, len(term.sums), LANES):
        store(term.sums, lane, splat(0))
    for i in features_of(event):
        row, out = row_start(term.v, event.row[i]), event.field[i] * term.v.shape[2]
        for lane in range(0, term.v.shape[2], LANES):
            added = fma(splat(event.x[i]), load(term.v, row + lane), load(term.sums, out + lane))
            store(term.sums, out + lane, added)


@inline
def _transpose_sums(term: Ffm) -> None:
    """partners[g][f] = c_f sums[f][g], four fields by four at a time."""
    fields, width = len(term.starts), term.v.shape[2]
    for f in range(0, fields, QUAD):
        gains = spread(term.gains.weights, f)
        for plane in range(0, width, fields * QUAD):
            for g in range(0, fields, QUAD):
                at, out = f * width + plane + g * QUAD, g * width + plane + f * QUAD
                a, b = load(term.sums, at), load(term.sums, at + width)
                c, d = load(term.sums, at + 2 * width), load(term.sums, at + 3 * width)
                for row in transpose(a, b, c, d):
                    store(term.partners, out, gains * row)
                    out += width


@inline
def _partners_of(term: Ffm, event: Event, i: int) -> int:
    """Where t_i starts in `term.partners`, once feature i's own part is taken out of the sums."""
    field, width = event.field[i], term.v.shape[2]
    for quad in range(field * QUAD, width, len(term.starts) * QUAD):
        for lane in range(quad, quad + QUAD):
            others = term.sums[field * width + lane] - event.x[i] * term.v[event.row[i], VALUE, lane]
            term.partners[field * width + lane] = gain_of(term.gains, event.field[i]) * others
    return int(field * width)


@outline
def pairs_within(term: Ffm, event: Event) -> F32:
    _sum_rows(term, event)
    _transpose_sums(term)
    logit = np.float32(0)
    for i in features_of(event):
        contribution = contribution_of(term.v, event, i, term.partners, _partners_of(term, event, i))
        term.gains.gradients[event.field[i]] += contribution
        logit += gain_of(term.gains, event.field[i]) * contribution
    return np.float32(0.5) * logit


@inline
def _single_values(term: Ffm, event: Event, fields: NDArray[np.int64]) -> F32:
    """With one value in each field, the rows need not be summed first."""
    logit = splat_quad(0)
    for plane in range(0, term.v.shape[2], len(term.starts) * QUAD):
        for a in range(len(fields)):
            i, products = np.uint64(event.first + a), splat_quad(0)
            row, column = row_start(term.v, event.row[i]) + plane, fields[a] * QUAD
            for b in range(a):
                mirror = load_quad(term.v, term.starts[b] + column)
                scaled = fma_quad(splat_quad(term.scales[b]), mirror, splat_quad(-0.0))
                products = fma_quad(load_quad(term.v, row + fields[b] * QUAD), scaled, products)
            term.starts[a], term.scales[a] = row, event.x[i] * gain_of(term.gains, event.field[i])
            logit = fma_quad(splat_quad(term.scales[a]), products, logit)
    return np.float32(total_quad(logit))


@inline
def candidate_pairs(term: Ffm, event: Event, fields: NDArray[np.int64]) -> F32:
    """At a cost that does not depend on the other fields."""
    if event.stop - event.first == len(fields):
        return _single_values(term, event, fields)
    # Each feature meets the sums of those before it, and then joins them: sums[a][b] is Σ s_j v_{j,b} over field a.
    sums, count, logit = term.sums, len(fields), splat_quad(0)
    for plane in range(0, term.v.shape[2], len(term.starts) * QUAD):
        a = -1
        for i in range(event.first, event.stop):
            is_first = i == event.first or event.field[i] != event.field[i - 1]
            a += is_first
            row, products = row_start(term.v, event.row[i]) + plane, splat_quad(0)
            scale = splat_quad(event.x[i] * gain_of(term.gains, event.field[i]))
            for b in range(a + 1 - is_first):
                own = load_quad(term.v, row + fields[b] * QUAD)
                products = fma_quad(own, load_quad(sums, (b * count + a) * QUAD), products)
            logit = fma_quad(scale, products, logit)
            for b in range(a, count):
                own, at = load_quad(term.v, row + fields[np.uint64(b)] * QUAD), (a * count + b) * QUAD
                store_quad(sums, at, fma_quad(scale, own, splat_quad(0) if is_first else load_quad(sums, at)))
    return np.float32(total_quad(logit))


@outline
def _step_lists(term: Ffm, event: Event, error: F32, sizes: StepSizes) -> None:
    for i in features_of(event):
        row, partners = row_start(term.v, event.row[i]), _partners_of(term, event, i)
        upcoming = next_events_row(term.v, event, i) + term.v.shape[2]
        scale = splat(error * event.x[i] * gain_of(term.gains, event.field[i]))
        for lane in range(0, term.v.shape[2], LANES):
            prefetch(term.v, upcoming + lane)
            step_lanes(term.v, row + lane, scale * load(term.partners, partners + lane), sizes)
