"""Turns a record into one event for each element of a list in it.

An event is its record with the list cut down to one element, so `imp.id` and `imp.0.id` both reach that element.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from streamfm.errors import Reason
from streamfm.features.json.lists import ListFinder
from streamfm.limits import MAX_ELEMENTS
from streamfm.sources.chunk import Chunk, Position

MAX_EXPLODED_BYTES = 16 << 20  # all the events of one record

_CHUNK_BYTES = 2 << 20
_BYTES_FOR_AN_EVENT = 64  # besides its text


class _Lists(Protocol):
    """What lies at the path in each record of a chunk."""

    counts: NDArray[np.int64]
    """A list's length, 0 for nothing or null, and 1 for any other value."""
    sizes: NDArray[np.int64]
    """The bytes that all of a record's events would take."""

    def cut(self, events: Chunk, records: NDArray[np.int64], elements: NDArray[np.int64]) -> Chunk:
        """Fill in the events: these records, each with only this element, or whole where it is -1."""


class Exploder:
    """Explodes the list at a path in each record. Each thread needs its own."""

    def __init__(self, path: str | None, *, learning: bool) -> None:
        self._path, self._learning = path, learning
        self._find_in_json = None if path is None else ListFinder(path)

    def __call__(self, chunk: Chunk) -> Iterator[Chunk]:
        """The events in order. Those of one record share its place, and are never in two chunks."""
        if self._path is None or not len(chunk):
            yield chunk
            return
        lists = self._lists(chunk, self._path)
        is_valid, is_several = chunk.flaws == 0, lists.counts > 1
        is_excessive = (lists.counts > MAX_ELEMENTS) | is_several & (lists.sizes > MAX_EXPLODED_BYTES)
        flaws = chunk.flaws.copy()
        flaws[is_valid & is_excessive] = Reason.TOO_MANY_ELEMENTS
        if self._learning:
            flaws[is_valid & (lists.counts == 0)] = Reason.FILTERED
        chunk, is_cut = replace(chunk, flaws=flaws), is_several & (flaws == 0)
        if not is_cut.any():
            yield chunk
            return

        counts = np.where(is_cut, lists.counts, 1)
        # A record that stays whole is no larger than it was, whatever its list would have made.
        ends = np.cumsum(np.where(is_excessive, _CHUNK_BYTES, lists.sizes) + _BYTES_FOR_AN_EVENT * counts)
        start = 0
        while start < len(chunk):
            stop = max(start + 1, int(ends.searchsorted((ends[start - 1] if start else 0) + _CHUNK_BYTES, "right")))
            if is_cut[start:stop].any():
                records = np.repeat(np.arange(start, stop), counts[start:stop])
                elements = np.where(is_cut[records], np.arange(len(records)) - records.searchsorted(records), -1)
                yield lists.cut(_events_of(chunk, records), records, elements)
            else:
                yield chunk.slice(start, stop)
            start = stop

    def _lists(self, chunk: Chunk, path: str) -> _Lists:
        if chunk.table is not None:
            from streamfm.features.tables.lists import TableLists  # slow to import

            return TableLists(chunk.table, path)
        assert chunk.raw is not None
        assert self._find_in_json is not None
        return self._find_in_json(chunk.raw, chunk.flaws)


def _events_of(chunk: Chunk, records: NDArray[np.int64]) -> Chunk:
    """One event for each of these consecutive, repeated records, so far with its record's bytes and no table."""
    after_records, stop = chunk.position_after, int(records[-1]) + 1

    def position_after(count: int) -> Position | None:
        return after_records(int(records[count]) if count < len(records) else stop)

    return chunk.take(records, position_after, table=None)
