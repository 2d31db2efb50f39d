"""An event, or some of its fields, as kernels see it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline
from streamfm.features.batch import Batch
from streamfm.models.weights import Floats, Rows


class Event(NamedTuple):
    """The features `first:stop` of a batch, with their rows."""

    field: NDArray[np.uint16]
    key: NDArray[np.uint64]
    x: Floats
    row: Rows
    first: int
    stop: int


@inline
def event_of(batch: Batch, rows: Rows, number: int) -> Event:
    first, stop = np.int64(batch.offsets[number]), np.int64(batch.offsets[number + 1])
    return Event(batch.field, batch.key, batch.value, rows, int(first), int(first if batch.reason[number] else stop))


@inline
def part_of(features: Event, first: int, stop: int) -> Event:
    return Event(features.field, features.key, features.x, features.row, first, stop)


@inline
def features_of(event: Event) -> range:
    """Unsigned, which spares every index a check for being negative."""
    return range(np.uint64(event.first), np.uint64(event.stop))
