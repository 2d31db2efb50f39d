"""Estimates how often each field is missing or unseen in what is scored, from a few events a second."""

import math
import random
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import entry_point, inline, kernel
from streamfm.features.batch import Batch
from streamfm.features.schema import Schema
from streamfm.limits import MAX_FIELDS, MAX_VALUES
from streamfm.models.model import Model
from streamfm.models.table import Table, look_up

SUMS = ("samples", "events", "values", "missing", "unseen")
_SAMPLES, _EVENTS, _VALUES, _MISSING, _UNSEEN = range(len(SUMS))

_SAMPLES_PER_SECOND = 200
_MEMORY_SECONDS = 60


class _Tally(NamedTuple):
    """The sums so far, and the memory to add an event to them."""

    sums: NDArray[np.float64]
    """[field, one of SUMS]"""
    missing_keys: NDArray[np.uint64]
    is_own: NDArray[np.bool_]
    """Whether the event at hand has the field itself."""
    rows: NDArray[np.uint32]

    @classmethod
    def allocate(cls, missing_keys: list[int]) -> "_Tally":
        fields, rows = len(missing_keys), np.zeros(MAX_VALUES + MAX_FIELDS, np.uint32)
        return cls(np.zeros((fields, len(SUMS))), np.array(missing_keys, np.uint64), np.zeros(fields, bool), rows)


@inline
def _add_features(tally: _Tally, table: Table, batch: Batch, number: int, weight: float, is_own: bool) -> None:
    first, stop = batch.offsets[number], batch.offsets[number + 1]
    fields, keys = batch.field[first:stop], batch.key[first:stop]
    look_up(table, keys, tally.rows, 0, len(keys))
    for i in range(len(keys)):
        field = fields[i]
        tally.is_own[field] |= is_own
        if tally.is_own[field] == is_own:
            tally.sums[field, _VALUES] += weight
            tally.sums[field, _MISSING] += weight * (keys[i] == tally.missing_keys[field])
            tally.sums[field, _UNSEEN] += weight * (tally.rows[i] == 0)


@kernel
def _add_event(tally: _Tally, table: Table, batch: Batch, number: int, context: Batch, weight: float) -> None:
    if batch.reason[number]:
        return
    for field in range(len(tally.sums)):
        tally.is_own[field] = False
        tally.sums[field, _SAMPLES] += 1
        tally.sums[field, _EVENTS] += weight
    _add_features(tally, table, batch, number, weight, True)
    _add_features(tally, table, context, 0, weight, False)


class FieldSampler:
    """Samples what is scored. One thread feeds it, and any other may read it.

    Each event is taken with a chance of 1 in `stride` and counts `stride` times. The stride follows the rate of
    *earlier* events, so neither a request's size nor its place in a burst biases the sums.
    """

    def __init__(self, clock: Callable[[], float] = monotonic, seed: int | None = None) -> None:
        self._clock, self._random = clock, random.Random(seed)
        self._schema: Schema | None = None
        self._tally, self._no_context = _Tally.allocate([]), Batch.allocate(np.zeros(1, np.uint8), 0)
        self._shown = list[str](), self._tally.sums, clock()
        self._period_ends, self._events, self._taken = -math.inf, 0, 0
        self._stride, self._until_next = 1.0, 0
        self._add = entry_point(_add_event, self._tally, Table.allocate(1), self._no_context, 0, self._no_context, 1.0)

    def observe(self, schema: Schema, model: Model, batch: Batch, context: Batch | None = None) -> None:
        """With a `context`, the batch holds sparse candidates."""
        if self._clock() >= self._period_ends or schema is not self._schema:
            self._begin_period(schema)
        count = len(batch.reason)
        self._events += count
        while self._until_next < count:
            self._add(self._tally, model.table, batch, self._until_next, context or self._no_context, self._stride)
            self._taken += 1
            if self._taken >= 2 * _SAMPLES_PER_SECOND:  # a burst
                self._stride *= 1 + 10 / _SAMPLES_PER_SECOND
            self._until_next += 1 + self._gap()
        self._until_next -= count

    def sums(self) -> dict[str, list[float]]:
        """Each field's `SUMS`, in which an event counts for less as it ages."""
        names, sums, as_of = self._shown
        return dict(zip(names, (sums * _fading(self._clock() - as_of)).tolist(), strict=True))

    def _begin_period(self, schema: Schema) -> None:
        (names, sums, as_of), now = self._shown, self._clock()
        if schema == self._schema:
            self._tally = self._tally._replace(sums=sums * _fading(now - as_of))
        else:
            self._tally = _Tally.allocate([field.missing_key for field in schema.fields])
            names = [field.name for field in schema.fields]
        self._schema, self._shown = schema, (names, self._tally.sums, now)
        self._stride = max(self._events / max(now - as_of, 1) / _SAMPLES_PER_SECOND, 1.0)
        self._period_ends, self._events, self._taken, self._until_next = now + 1, 0, 0, self._gap()

    def _gap(self) -> int:
        """How many events to pass over. It is geometric, and so may be drawn afresh at any time."""
        return 0 if self._stride == 1 else int(self._random.expovariate(-math.log1p(-1 / self._stride)))


def _fading(seconds: float) -> float:
    return math.exp(-seconds / _MEMORY_SECONDS)
