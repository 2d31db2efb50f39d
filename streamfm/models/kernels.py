"""Scoring and learning, which share one forward pass."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.dispatch import for_each
from streamfm.compiled.jit import inline, kernel
from streamfm.compiled.simd import LANES, splat, store
from streamfm.features.batch import Batch
from streamfm.models.adagrad import F32, Scattered, StepSizes, Update, step_gains, step_scattered
from streamfm.models.event import Event, event_of, features_of, part_of
from streamfm.models.logistic import clipped
from streamfm.models.shape import Rates
from streamfm.models.table import Table, admit, look_up, use
from streamfm.models.weights import VALUE, Bound, Floats, RowArray, Rows, Terms, Weights, add_noise, clear_row

# Each goes over a model's terms, as `Term` describes. So a kernel is compiled for each model, with only its terms.
forward_linear, forward_pairs, _step = for_each("forward_linear"), for_each("forward_pairs"), for_each("step")
pairs_within, pairs_between = for_each("pairs_within", "forward_pairs"), for_each("pairs_between")
candidate_pairs = for_each("candidate_pairs", "pairs_within", "forward_pairs")
prefetch_next, _prefetch_first = for_each("prefetch_next"), for_each("prefetch_first")

_FEATURES_AHEAD = 64


class Trace(NamedTuple):
    """What learning a batch leaves behind."""

    logits: Floats
    """Each event's, from before its update; NaN for a rejected one."""
    rows: Rows
    unseen: NDArray[np.bool_]
    """For each feature, whether the model did not hold it."""

    @classmethod
    def allocate(cls, batch: Batch) -> "Trace":
        features = len(batch.key)
        return cls(np.full(len(batch.reason), np.nan, "f4"), np.zeros(features, np.uint32), np.zeros(features, bool))


class Optimizer(NamedTuple):
    """What learning needs besides the weights."""

    rates: Rates
    row_arrays: tuple[RowArray, ...]
    scattered: Scattered


@inline
def _find_rows(table: Table, terms: Terms, event: Event, to_use: bool) -> None:
    look_up(table, event.key, event.row, event.first, event.stop, to_use)
    prefetch_next(terms, event)


@inline
def _logit(bias: Floats, terms: Terms, event: Event) -> F32:
    return clipped(bias[0, VALUE] + forward_linear(terms, event) + forward_pairs(terms, event))


@inline
def _size(event: Event, fields: int) -> F32:
    """Σ min(x², 1), in which a category counts once however long its list. No event counts as less than the fields."""
    size, one, least = np.float32(0), np.float32(1), np.float32(fields)
    if event.stop - event.first > fields:
        for i in features_of(event):
            square = event.x[i] * event.x[i]
            size += square if square < one else one
    return size if size > least else least


@inline
def _learn_event(model: Bound, optimizer: Optimizer, event: Event, label: F32, weight: F32) -> F32:
    for gains in model.gains:
        for lane in range(0, len(gains.gradients), LANES):
            store(gains.gradients, lane, splat(0))
    logit, one, (rates, _, scattered) = _logit(model.bias, model.terms, event), np.float32(1), optimizer
    residual = one / (one + np.exp(-logit - rates.offset)) - label
    # G gains in proportion to residual², so it loses likewise, and settles at one level at any click rate.
    # A heavy event is still only one observation, and an event of no weight is none.
    kept = one - rates.forgetting * residual * residual * (weight if weight < one else one)
    factor_l2 = rates.l2 + rates.shrink * weight * residual * residual
    update = Update(weight * residual, kept, factor_l2, _size(event, model.fields), rates, scattered)
    scattered.places[0], scattered.gradients[0] = 0, update.error
    step_scattered(model.bias, scattered, 1, StepSizes(rates.bias, np.float32(0), kept, rates.bias_newton), False)
    _step(model.terms, rates.cross, event, update)
    for gains in model.gains:  # last, because the other gradients are taken at the gains that gave the score
        step_gains(gains, update)
    return logit


@inline
def _admit_new(table: Table, event: Event, unseen: NDArray[np.bool_], new: Rows) -> int:
    """Give each unseen feature a row. Lists those features in `new`, and returns their count."""
    count = 0
    for i in features_of(event):
        use(table, event.row[i])
        new[np.uint64(count)] = i
        count += event.row[i] == 0
    for i in new[:count]:
        event.row[i], unseen[i] = admit(table, event.key[i], event.row[event.first : event.stop]), True
    return count


@kernel
def score(table: Table, bias: Floats, terms: Terms, batch: Batch, rows: Rows, logits: Floats) -> None:
    for number in range(-1, len(logits)):
        if number + 1 < len(logits):
            _find_rows(table, terms, event_of(batch, rows, number + 1), False)
            if number < 0:  # each later event's rows are fetched during the one before
                _prefetch_first(terms, event_of(batch, rows, 0))
        if number >= 0:
            logits[number] = np.nan if batch.reason[number] else _logit(bias, terms, event_of(batch, rows, number))


def logits_of(table: Table, weights: Weights, batch: Batch) -> Floats:
    rows, logits, bound = np.zeros(len(batch.key), np.uint32), np.empty(len(batch.reason), np.float32), weights.bound()
    score(table, bound.bias, bound.terms, batch, rows, logits)
    return logits


@kernel
def learn(table: Table, model: Bound, optimizer: Optimizer, batch: Batch, trace: Trace, new: Rows) -> None:
    """`new` has room to list any one event's features."""
    logits, rows = trace.logits, trace.rows
    _find_rows(table, model.terms, event_of(batch, rows, 0), True)
    for number in range(len(logits)):
        event = event_of(batch, rows, number)
        admitted = new[: _admit_new(table, event, trace.unseen, new)]
        for i in admitted:
            clear_row(optimizer.row_arrays, rows[i])
        # The table is now as the next event will find it, so its rows can be fetched while this one is learned.
        if number + 1 < len(logits):
            _find_rows(table, model.terms, event_of(batch, rows, number + 1), True)
        if not batch.reason[number]:
            logits[number] = _learn_event(model, optimizer, event, batch.label[number], batch.weight[number])
        # Only now, so that a new feature adds nothing to the score, just as in a snapshot that lacks it.
        for i in admitted:
            add_noise(optimizer.row_arrays, rows[i], batch.key[i])


@kernel
def learn_alongside(model: Bound, optimizer: Optimizer, batch: Batch, trace: Trace) -> None:
    """In the rows that another model has just found."""
    for number in range(len(trace.logits)):
        if not batch.reason[number]:
            event, last = event_of(batch, trace.rows, number), len(trace.rows)
            ahead = part_of(event, event.first + _FEATURES_AHEAD, min(event.stop + _FEATURES_AHEAD, last))
            prefetch_next(model.terms, ahead)
            for i in features_of(event):
                if trace.unseen[i]:
                    clear_row(optimizer.row_arrays, event.row[i])
            trace.logits[number] = _learn_event(model, optimizer, event, batch.label[number], batch.weight[number])


@kernel
def admit_events(table: Table, batch: Batch, trace: Trace, new: Rows) -> None:
    """Leaves the table, `trace.rows` and `trace.unseen` as learning the batch would. No weight is touched."""
    for number in range(len(batch.reason)):
        event = event_of(batch, trace.rows, number)
        look_up(table, event.key, event.row, event.first, event.stop)
        _admit_new(table, event, trace.unseen, new)
