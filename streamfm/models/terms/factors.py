"""A feature's row of factors, as FM and FFM share it.

    v_i   feature i's row of factors
    s_i   x_i times the gain of its field f(i)
    t_i   its partners: in FM, Σ_{j≠i} s_j v_j; in FFM, for each field g, Σ_{j≠i, f(j)=g} s_j v_{j,f(i)}

Either term is ½ Σ_i s_i ⟨v_i, t_i⟩, and its derivative by v_i is s_i t_i.
"""

import math
from typing import Any

import numpy as np

from streamfm.compiled.jit import inline
from streamfm.compiled.simd import LANES, fma, load, prefetch, splat, total
from streamfm.models.adagrad import F32
from streamfm.models.event import Event, features_of
from streamfm.models.terms.base import Layout, Parameter, Role, Term
from streamfm.models.weights import Floats, Gains, gain_of, row_start

_START_RANGE = 0.04
_START_NOISE = 0.03  # in log-odds


def factors_of(term: Term, **layout: Any) -> list[Parameter]:
    """New factors are smaller where the pairs are so many that their noise would blur the score."""
    fields = term.shape.fields
    products = max(math.comb(fields, 2) * term.shape.k, 1)
    v = Parameter(
        "v",
        Role.FACTOR,
        Layout.ROW,
        start_range=min(_START_RANGE, math.sqrt(3 * _START_NOISE / math.sqrt(products))),
        is_halved=True,
        stiffness=lambda rates: rates.cross[term.number] * fields * 1.2,
        **layout,
    )
    return [term.gain("v_gain"), v]


@inline
def next_events_row(v: Floats, event: Event, i: int) -> int:
    return row_start(v, event.row[np.uint64(min(i + event.stop - event.first, len(event.row) - 1))])


@inline
def contribution_of(v: Floats, event: Event, i: int, partners: Floats, start: int) -> F32:
    """x_i ⟨v_i, t_i⟩"""
    row, upcoming, product = row_start(v, event.row[i]), next_events_row(v, event, i), splat(0)
    for lane in range(0, v.shape[2], LANES):
        prefetch(v, upcoming + lane)
        product = fma(load(v, row + lane), load(partners, start + lane), product)
    return np.float32(event.x[i] * total(product))


@inline
def factors_between(v: Floats, gains: Gains, event: Event, partners: Floats, stride: int) -> F32:
    """The pairs between these features and others, whose t for field f starts at `partners[f * stride]`."""
    logit = np.float32(0)
    for i in features_of(event):
        logit += gain_of(gains, event.field[i]) * contribution_of(v, event, i, partners, event.field[i] * stride)
    return logit


@inline
def prefetch_factors(term: Any, event: Event) -> None:
    for i in features_of(event):
        for lane in range(0, term.v.shape[2], LANES):
            prefetch(term.v, row_start(term.v, event.row[i]) + lane)
