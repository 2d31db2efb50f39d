"""The records of one partition, or of all files, that have been read and not yet taken."""

import math
import time
from collections import deque
from typing import cast

import numpy as np
from numpy.typing import NDArray

from streamfm.features.stream import Featurized
from streamfm.joining.clock import Tolerance, advance_clock
from streamfm.settings import JoinSettings
from streamfm.sources.chunk import Position
from streamfm.sources.stream import BEHIND, FINISHED, PositionUpdate

_LEAST_IDLE_SECONDS, _MOST_IDLE_SECONDS = 1.0, 30.0


def idle_timeout_of(settings: JoinSettings) -> float:
    """A partition with nothing new for this long is idle, and holds nothing back. A complete input has an end."""
    return math.inf if settings.complete else min(max(settings.grace, _LEAST_IDLE_SECONDS), _MOST_IDLE_SECONDS)


class PartitionBuffer:
    """One partition's batches and position updates, in order, with its clock."""

    def __init__(self, name: str, clock: float, tolerance: Tolerance, idle_timeout: float) -> None:
        """`idle_timeout` is the seconds for which to wait for more records, before going on without them."""
        self.name, self.clock = name, clock
        """The clock is as of the last record taken."""
        self.idle_seconds = BEHIND
        self.entries, self.size = deque[tuple[Featurized | PositionUpdate, int]](), 0
        """Each with its size."""
        # One for each record in the entries.
        self.times, self.reasons = np.zeros(0), np.zeros(0, np.uint8)
        self.clocks = np.zeros(0)
        """Only for the first records, whose times have been checked."""
        self._taken = 0
        """Of the first entry."""
        self._tolerance, self._idle_timeout = tolerance, idle_timeout
        self._wait_ends, self._waiting = math.inf, 0

    @property
    def is_finished(self) -> bool:
        return self.idle_seconds == FINISHED and not self.entries

    @property
    def is_idle(self) -> bool:
        """Or finished."""
        return self.idle_seconds >= self._idle_timeout and not self.entries

    @property
    def is_caught_up(self) -> bool:
        """Whether nothing more can be taken just now, for want of records at the source."""
        return self.idle_seconds != BEHIND and not self.ready

    @property
    def latest_clock(self) -> float:
        return float(self.clocks[-1]) if len(self.clocks) else self.clock

    @property
    def next_clock(self) -> float:
        return float(self.clocks[0]) if len(self.clocks) else self.clock

    @property
    def written_at(self) -> float:
        """The source's own timestamp of the next record; infinite if there is none."""
        stamps = self._first.chunk.times if self._starts_with_records else None
        return float(np.fmin(stamps[self._taken], math.inf)) if stamps is not None else math.inf

    @property
    def ready(self) -> int:
        """How many events of the first entry have been checked."""
        return self.whole_records(len(self.clocks)) if self._starts_with_records else 0

    def whole_records(self, count: int) -> int:
        """Up to this many events of the first entry, such that no exploded record is cut in two."""
        places, stop = self._first.chunk.places, self._taken + count
        return (int(places.searchsorted(places[stop])) if stop < len(places) else len(places)) - self._taken

    def checked_times(self) -> NDArray[np.float64]:
        """Of the usable records."""
        return self.times[: len(self.clocks)].compress(self.reasons[: len(self.clocks)] == 0)

    def extend(self, entries: list[Featurized | PositionUpdate]) -> None:
        sizes = [entry.size if isinstance(entry, Featurized) else 0 for entry in entries]
        self.entries += zip(entries, sizes, strict=True)
        self.size += sum(sizes)
        batches = [entry.batch for entry in entries if isinstance(entry, Featurized)]
        self.times = np.concatenate([self.times, *(batch.time for batch in batches)])
        self.reasons = np.concatenate([self.reasons, *(batch.reason for batch in batches)])

    def check_times(self) -> None:
        first = len(self.clocks)
        if first == len(self.times):
            return
        is_overdue = self.idle_seconds != BEHIND and time.monotonic() >= self._wait_ends
        overdue = len(self.times) if self.idle_seconds == FINISHED else self._waiting * is_overdue
        times, clocks = self.times[first:], np.empty(len(self.times) - first)
        count = advance_clock(
            times, clocks, self.reasons[first:], self.latest_clock, self._tolerance, overdue, time.time()
        )
        self.clocks = np.concatenate([self.clocks, clocks[:count]])
        if count >= self._waiting:
            self._wait_ends, self._waiting = time.monotonic() + self._idle_timeout, len(times) - count
        else:
            self._waiting -= count

    def take(self, count: int) -> tuple[Featurized, NDArray[np.float64]]:
        """From the first entry, up to the end of a record; with the clock after each event."""
        chunk, batch = self._first
        start, stop = self._taken, chunk.record_end(self._taken + count)
        self._taken, count = stop, stop - start
        if stop == len(chunk):
            self._pop()
        chunk, batch, clocks = chunk.slice(start, stop), batch.slice(start, stop), self.clocks[:count]
        batch.reason[:] = self.reasons[:count]
        self.times, self.reasons, self.clocks = self.times[count:], self.reasons[count:], self.clocks[count:]
        self.clock = float(clocks[-1])
        return Featurized(chunk, batch), clocks

    def take_positions(self) -> dict[str, Position]:
        """The updates that come before the next record."""
        positions: dict[str, Position] = {}
        while self.entries and isinstance(update := self.entries[0][0], PositionUpdate):
            positions |= update.positions
            self._pop()
        return positions

    @property
    def _starts_with_records(self) -> bool:
        return bool(self.entries) and isinstance(self.entries[0][0], Featurized)

    @property
    def _first(self) -> Featurized:
        return cast(Featurized, self.entries[0][0])

    def _pop(self) -> None:
        self._taken, self.size = 0, self.size - self.entries.popleft()[1]
