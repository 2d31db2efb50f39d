"""Cuts a batch into mini-batches."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.features.batch import Batch
from streamfm.models.shape import Shape
from streamfm.models.terms.base import Layout

# In one mini-batch, which bounds the working memory.
MOST_NUMBERS = 1 << 24
# Padding may always take this many numbers, or else double a mini-batch.
_PADDED_NUMBERS = 1 << 21


def accepted(batch: Batch) -> Batch:
    """Without its rejected events."""
    if not batch.reason.any():
        return batch
    is_kept, counts = batch.reason == 0, np.diff(batch.offsets)
    by_feature: list[Any] = [column[np.repeat(is_kept, counts)] for column in batch[1:4]]
    by_event: list[Any] = [column[is_kept] for column in batch[4:]]
    return Batch(np.append(0, counts[is_kept].cumsum()).astype(np.uint32), *by_feature, *by_event)


def costs_of(batch: Batch, shape: Shape) -> NDArray[np.int64]:
    """About how many numbers each event takes in a module. A pair, with its indices, counts as four."""
    n = np.diff(batch.offsets).astype(np.int64)
    row = sum(parameter.size for parameter in shape.parameters(Layout.ROW))
    return np.asarray(n * (row + 2 * n * len(shape.parameters(Layout.SLOT))))


def cuts(batch: Batch, size: Callable[[int], int], shape: Shape) -> Iterator[tuple[int, int]]:
    """Runs of at most `size(start)` events. One ends early rather than pad many events to the length of a long list."""
    start, costs = 0, costs_of(batch, shape)
    while start < len(costs):
        some = costs[start : start + size(start)]
        padded = np.maximum.accumulate(some) * np.arange(1, len(some) + 1)
        fits = padded <= np.clip(2 * some.cumsum(), _PADDED_NUMBERS, MOST_NUMBERS)
        stop = start + 1 + int(np.flatnonzero(fits).max(initial=0))
        yield start, stop
        start = stop
