"""The records of one partition, or of all files, that have been read and not yet taken."""

import math
import time
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.features.batch import Batch
from streamfm.joining.clock import Leeway, keep_time
from streamfm.sources.chunk import BEHIND, FINISHED, Chunk

_BYTES_PER_PIECE = 4096  # Python's share


class Piece(NamedTuple):
    chunk: Chunk
    batch: Batch
    size: int
    """Roughly its bytes."""

    @classmethod
    def of(cls, chunk: Chunk, batch: Batch) -> "Piece":
        return cls(chunk, batch, _BYTES_PER_PIECE + chunk.size + sum(column.nbytes for column in batch))


class Lane:
    def __init__(self, name: str, clock: float, leeway: Leeway, patience: float) -> None:
        """`patience` is the seconds for which to wait for more records, before going on without them."""
        self.name, self.clock = name, clock
        """The clock is as of the last record taken."""
        self.quiet = BEHIND
        self.pieces, self.size = deque[Piece](), 0
        # One for each record in the pieces.
        self.times, self.reasons = np.zeros(0), np.zeros(0, np.uint8)
        self.clocks = np.zeros(0)
        """Only for the first records, whose times have been judged."""
        self._taken = 0
        """Of the first piece."""
        self._leeway, self._patience = leeway, patience
        self._wait_ends, self._waiting = math.inf, 0

    @property
    def is_finished(self) -> bool:
        return self.quiet == FINISHED and not self.pieces

    @property
    def is_idle(self) -> bool:
        """Or finished."""
        return self.quiet >= self._patience and not self.pieces

    @property
    def is_caught_up(self) -> bool:
        """Whether nothing more can be taken just now, for want of records at the source."""
        return self.quiet != BEHIND and not self.takeable

    @property
    def latest_clock(self) -> float:
        return float(self.clocks[-1]) if len(self.clocks) else self.clock

    @property
    def next_clock(self) -> float:
        return float(self.clocks[0]) if len(self.clocks) else self.clock

    @property
    def written_at(self) -> float:
        """The source's own timestamp of the next record; infinite if there is none."""
        stamps = self.pieces[0].chunk.times if self.pieces else None
        return float(np.fmin(stamps[self._taken], math.inf)) if stamps is not None and len(stamps) else math.inf

    @property
    def takeable(self) -> int:
        """How many events of the first piece have been judged."""
        return self.whole_records(len(self.clocks)) if self.pieces else 0

    def whole_records(self, count: int) -> int:
        """Up to this many events of the first piece, such that no exploded record is cut in two."""
        places, stop = self.pieces[0].chunk.places, self._taken + count
        return (int(places.searchsorted(places[stop])) if stop < len(places) else len(places)) - self._taken

    def judged_times(self) -> NDArray[np.float64]:
        """Of the usable records."""
        return self.times[: len(self.clocks)].compress(self.reasons[: len(self.clocks)] == 0)

    def extend(self, pieces: list[Piece]) -> None:
        self.pieces += pieces
        self.size += sum(piece.size for piece in pieces)
        self.times = np.concatenate([self.times, *(piece.batch.time for piece in pieces)])
        self.reasons = np.concatenate([self.reasons, *(piece.batch.reason for piece in pieces)])

    def judge(self) -> None:
        first = len(self.clocks)
        if first == len(self.times):
            return
        is_overdue = self.quiet != BEHIND and time.monotonic() >= self._wait_ends
        overdue = len(self.times) if self.quiet == FINISHED else self._waiting * is_overdue
        times, clocks = self.times[first:], np.empty(len(self.times) - first)
        count = keep_time(times, clocks, self.reasons[first:], self.latest_clock, self._leeway, overdue, time.time())
        self.clocks = np.concatenate([self.clocks, clocks[:count]])
        if count >= self._waiting:
            self._wait_ends, self._waiting = time.monotonic() + self._patience, len(times) - count
        else:
            self._waiting -= count

    def take(self, count: int) -> tuple[Chunk, Batch, NDArray[np.float64]]:
        """From the first piece, up to the end of a record; with the clock after each event."""
        chunk, batch, size = self.pieces[0]
        start, stop = self._taken, chunk.record_end(self._taken + count)
        self._taken, count = stop, stop - start
        if stop == len(chunk):
            self.pieces.popleft()
            self._taken, self.size = 0, self.size - size
        chunk, batch, clocks = chunk.slice(start, stop), batch.slice(start, stop), self.clocks[:count]
        batch.reason[:] = self.reasons[:count]
        self.times, self.reasons, self.clocks = self.times[count:], self.reasons[count:], self.clocks[count:]
        self.clock = float(clocks[-1]) if count else self.clock
        return chunk, batch, clocks
