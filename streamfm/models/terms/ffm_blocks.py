"""FFM's term for an event with one value in each field, which is nearly every event.

The event's rows form a square matrix M, with M[f][g] = v_{f,g}, and the term is Σ_{f<g} s_f s_g ⟨M[f][g], M[g][f]⟩.
A block of four fields by four meets only its mirror image, so each pair of blocks is worked on in registers, and
the partners t_i are never written out.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from streamfm.compiled.jit import inline, outline
from streamfm.compiled.simd import LANES, QUAD, fma, load, prefetch, splat, spread, store, transpose
from streamfm.models.adagrad import F32, StepSizes, step_lanes
from streamfm.models.event import Event
from streamfm.models.weights import gain_of

if TYPE_CHECKING:
    from streamfm.models.terms.ffm import Ffm

_OFF_DIAGONAL = np.repeat(1 - np.eye(QUAD, dtype=np.float32), QUAD)

Block = tuple[Any, Any, Any, Any]


@inline
def _places(starts: Any, field: int, lane: int) -> Block:
    first = np.uint64(field)
    return (
        starts[first] + lane,
        starts[first + np.uint64(1)] + lane,
        starts[first + np.uint64(2)] + lane,
        starts[first + np.uint64(3)] + lane,
    )


@inline
def _load(term: "Ffm", places: Block) -> Block:
    return load(term.v, places[0]), load(term.v, places[1]), load(term.v, places[2]), load(term.v, places[3])


@inline
def _prefetch(term: "Ffm", places: Block) -> None:
    prefetch(term.v, places[0])
    prefetch(term.v, places[1])
    prefetch(term.v, places[2])
    prefetch(term.v, places[3])


@inline
def _mirrored(term: "Ffm", places: Block, on_diagonal: bool) -> Block:
    a, b, c, d = _load(term, places)
    a, b, c, d = transpose(a, b, c, d)
    if on_diagonal:  # a field is not its own partner
        a, b = a * load(_OFF_DIAGONAL, 0), b * load(_OFF_DIAGONAL, LANES)
        c, d = c * load(_OFF_DIAGONAL, 2 * LANES), d * load(_OFF_DIAGONAL, 3 * LANES)
    return a, b, c, d


@inline
def _scale(term: "Ffm", field: int) -> Any:
    return splat(term.scales[np.uint64(field)])


@outline
def forward_blocks(term: "Ffm", event: Event) -> F32:
    parts, width = term.v.shape[1:]
    fields, last = len(term.starts), len(event.row) - 1
    for f in range(term.fields):
        i = event.first + f
        term.starts[f], term.scales[f] = event.row[i] * parts * width, event.x[i] * gain_of(term.gains, f)
        term.upcoming[f] = event.row[min(event.stop + f, last)] * parts * width
    # Each product counts for both of its fields. A field's contribution is the sum of its four lanes.
    for lane in range(0, fields * QUAD, LANES):
        store(term.sums, lane, splat(0))
    for f in range(0, fields, QUAD):
        a = b = c = d = splat(0)
        for plane in range(0, width, fields * QUAD):
            for g in range(f, fields, QUAD):
                _prefetch(term, _places(term.upcoming, f, plane + g * QUAD))
                _prefetch(term, _places(term.upcoming, g, plane + f * QUAD))
                own = _load(term, _places(term.starts, f, plane + g * QUAD))
                mirror = _mirrored(term, _places(term.starts, g, plane + f * QUAD), f == g)
                p, q, r, s = own[0] * mirror[0], own[1] * mirror[1], own[2] * mirror[2], own[3] * mirror[3]
                scales = spread(term.scales, g)
                a, b, c, d = fma(p, scales, a), fma(q, scales, b), fma(r, scales, c), fma(s, scales, d)
                if f != g:
                    column = fma(q, _scale(term, f + 1), fma(p, _scale(term, f), load(term.sums, g * QUAD)))
                    store(term.sums, g * QUAD, fma(s, _scale(term, f + 3), fma(r, _scale(term, f + 2), column)))
        a, b, c, d = transpose(a, b, c, d)
        store(term.sums, f * QUAD, load(term.sums, f * QUAD) + a + b + c + d)
    logit = np.float32(0)
    for f in range(term.fields):
        at = f * QUAD
        contribution = (term.sums[at] + term.sums[at + 1]) + (term.sums[at + 2] + term.sums[at + 3])
        term.gains.gradients[f] = event.x[event.first + f] * contribution
        logit += term.scales[f] * contribution
    return np.float32(0.5) * logit


@inline
def _step(term: "Ffm", field: int, places: Block, partners: Block, scales: Any, sizes: StepSizes) -> None:
    step_lanes(term.v, places[0], _scale(term, field) * scales * partners[0], sizes)
    step_lanes(term.v, places[1], _scale(term, field + 1) * scales * partners[1], sizes)
    step_lanes(term.v, places[2], _scale(term, field + 2) * scales * partners[2], sizes)
    step_lanes(term.v, places[3], _scale(term, field + 3) * scales * partners[3], sizes)


@outline
def step_blocks(term: "Ffm", error: F32, sizes: StepSizes) -> None:
    fields, width = len(term.starts), term.v.shape[2]
    for f in range(0, fields, QUAD):
        for plane in range(0, width, fields * QUAD):
            for g in range(f, fields, QUAD):
                _prefetch(term, _places(term.upcoming, f, width + plane + g * QUAD))
                _prefetch(term, _places(term.upcoming, g, width + plane + f * QUAD))
                upper, lower = _places(term.starts, f, plane + g * QUAD), _places(term.starts, g, plane + f * QUAD)
                for_upper, for_lower = _mirrored(term, lower, f == g), _mirrored(term, upper, False)
                _step(term, f, upper, for_upper, splat(error) * spread(term.scales, g), sizes)
                if f != g:
                    _step(term, g, lower, for_lower, splat(error) * spread(term.scales, f), sizes)
