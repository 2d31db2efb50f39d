"""Scores many candidates in one context.

The fields that candidates have are *varying*, and the rest are *fixed*. The terms of the fixed fields are worked out
once. A candidate adds those of the varying fields, in which it takes the context's values wherever it has none.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import entry_point, inline, kernel
from streamfm.errors import Reason
from streamfm.features.batch import Batch
from streamfm.limits import MAX_VALUES
from streamfm.models.event import Event, event_of, part_of
from streamfm.models.kernels import candidate_pairs, forward_linear, pairs_between, pairs_within, prefetch_next
from streamfm.models.logistic import clipped
from streamfm.models.model import Model
from streamfm.models.table import Table, look_up
from streamfm.models.weights import VALUE, Bound, Floats, Rows, Terms

# A field is rare if it has at most one value for this many candidates.
_RARE = 8


class _Buffers(NamedTuple):
    """Where a candidate is merged with the context."""

    merged: Event
    """The fixed features, and then one candidate's varying features."""
    context_rows: Rows
    context_starts: NDArray[np.int64]
    """Where each field's features start in the context."""
    value_counts: NDArray[np.int64]
    """How many values the candidates have in each field."""
    varying: NDArray[np.int64]


class Ranker:
    """Ranks with models of one shape. It holds working memory, so each thread needs its own."""

    def __init__(self, fields: int) -> None:
        field, key, x, row = (np.zeros(2 * MAX_VALUES, kind) for kind in ("u2", "u8", "f4", "u4"))
        self._work = _Buffers(
            Event(field, key, x, row, 0, 0), np.zeros(MAX_VALUES, np.uint32), *np.zeros((3, fields + 1), np.int64)
        )
        self._rank = _rank

    def __call__(self, model: Model, context: Batch, candidates: Batch) -> Floats:
        """Each sparse candidate's logit. NaN for a rejected one, which includes one that is too large once merged."""
        rows, logits = np.empty(len(candidates.key), np.uint32), np.full(len(candidates.reason), np.nan, np.float32)
        own_terms = model.weights.bound("candidates").terms
        arguments = model.table, model.weights.bound(), own_terms, self._work, context, candidates, rows, logits
        if self._rank is _rank:
            self._rank = entry_point(_rank, *arguments)
        self._rank(*arguments)
        return logits


@inline
def _copy(source: Event, i: int, merged: Event, end: int) -> int:
    at, to = np.uint64(i), np.uint64(end)
    merged.field[to], merged.key[to] = source.field[at], source.key[at]
    merged.x[to], merged.row[to] = source.x[at], source.row[at]
    return end + 1


@inline
def _copy_field(work: _Buffers, context: Event, field: int, end: int) -> int:
    for i in range(work.context_starts[field], work.context_starts[field + 1]):
        end = _copy(context, i, work.merged, end)
    return end


@inline
def _survey(work: _Buffers, context: Event, candidates: Event) -> None:
    for i in range(context.stop):
        work.context_starts[context.field[i] + 1] = i + 1
    for field in range(len(work.value_counts)):
        work.value_counts[field] = 0
    for i in range(candidates.stop):
        work.value_counts[candidates.field[i]] += 1


@inline
def _divide(work: _Buffers, context: Event, fields: int, few: int) -> tuple[Event, NDArray[np.int64]]:
    """The fixed features, and the varying fields: those in which candidates have more than a `few` values."""
    end = count = 0
    for field in range(fields):
        if work.value_counts[field] > few:
            work.varying[count] = field
            count += 1
        else:
            end = _copy_field(work, context, field, end)
    return part_of(work.merged, 0, end), work.varying[:count]


@inline
def _merge(work: _Buffers, context: Event, candidate: Event, varying: NDArray[np.int64], end: int) -> tuple[bool, int]:
    """Append the varying features. Returns whether they include all of the candidate's, and where they end."""
    i = candidate.first
    for field in varying:
        first = i
        while i < candidate.stop and candidate.field[np.uint64(i)] == field:
            end = _copy(candidate, i, work.merged, end)
            i += 1
        if i == first:
            end = _copy_field(work, context, field, end)
    return i == candidate.stop, end


@inline
def _has_just(candidate: Event, varying: NDArray[np.int64]) -> bool:
    """Whether it has one value in each varying field and no other, and so needs nothing from the context."""
    if candidate.stop - candidate.first != len(varying):
        return False
    at = 0
    while at < len(varying) and candidate.field[np.uint64(candidate.first + at)] == varying[np.uint64(at)]:
        at += 1
    return at == len(varying)


@kernel
def _rank(
    table: Table,
    model: Bound,
    own_terms: Terms,
    work: _Buffers,
    shared: Batch,
    batch: Batch,
    rows: Rows,
    logits: Floats,
) -> None:
    """The workspace of `model` keeps the sums of the fixed fields, and that of `own_terms` is for each candidate."""
    context = event_of(shared, work.context_rows, 0)
    look_up(table, context.key, context.row, context.first, context.stop)
    look_up(table, batch.key, rows, 0, len(rows))
    candidates = Event(batch.field, batch.key, batch.value, rows, 0, len(rows))
    prefetch_next(model.terms, candidates)
    _survey(work, context, candidates)
    # Candidates with a rare field wait for a second round, so that the others do not pay for it.
    for few in (len(logits) // _RARE, 0):
        fixed, varying = _divide(work, context, model.fields, few)
        base = model.bias[0, VALUE] + forward_linear(model.terms, fixed) + pairs_within(model.terms, fixed)
        waiting = False
        for number in range(len(logits)):
            if batch.reason[number] or not np.isnan(logits[number]):
                continue
            own, fits = event_of(batch, rows, number), True
            if not _has_just(own, varying):
                fits, end = _merge(work, context, own, varying, fixed.stop)
                own = part_of(work.merged, fixed.stop, end)
            if not fits:
                waiting = True
            elif fixed.stop + own.stop - own.first > MAX_VALUES:
                batch.reason[number] = Reason.TOO_MANY_VALUES.value
            else:
                added = forward_linear(own_terms, own) + pairs_between(model.terms, fixed, own)
                logits[number] = clipped(base + (added + candidate_pairs(own_terms, own, varying)))
        if not waiting:
            break
