"""Scores that wait for their events to be learned. They are found again by their records' places."""

import tempfile
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cached_property
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from streamfm.sources.chunk import Chunk

_MOST_BYTES = 4 << 20


class Scores:
    """Those of some consecutive records."""

    def __init__(self, chunk: Chunk, scorers: int, factor: float) -> None:
        self.unit, self.first, self.last = chunk.unit, int(chunk.places[0]), int(chunk.places[-1])
        self.events: NDArray[Any] = np.empty(
            len(chunk), [("place", "i8"), ("factor", "f4"), ("logits", "f4", (scorers,))]
        )
        """The factor says how many events each stands for. A logit is NaN until it is filled in."""
        self.events["place"], self.events["factor"], self.events["logits"] = chunk.places, factor, np.nan
        self.is_ready = True
        """False while another thread has yet to fill some in."""
        self.offset: int | None = None
        """Where the events are, while they are in the file."""


class PendingScores:
    """A queue for each file or partition. What does not fit in memory goes to a temporary file."""

    def __init__(self) -> None:
        self._queues, self._bytes = defaultdict[str, deque[Scores]](deque), 0
        self.count = 0

    def add(self, scores: Scores) -> None:
        self._queues[scores.unit].append(scores)
        self._bytes, self.count = self._bytes + scores.events.nbytes, self.count + 1

    def set_aside(self, scores: Scores) -> None:
        """The newest scores are complete, and need not stay in memory."""
        if self._bytes > _MOST_BYTES and (queue := self._queues[scores.unit]) and queue[-1] is scores:
            scores.offset = self._file.seek(0, 2)
            np.save(self._file, scores.events)
            self._bytes, scores.events = self._bytes - scores.events.nbytes, scores.events[:0].copy()

    def take(self, chunk: Chunk) -> Iterator[tuple[Scores, NDArray[np.int64], NDArray[np.int64]]]:
        """Those that have any of these events, with the events' indices in them and in the chunk."""
        queue, places = self._queues.get(chunk.unit), chunk.places
        while queue and (scores := queue[0]).first <= places[-1]:
            if scores.offset is not None:
                self._file.seek(scores.offset)
                scores.events, scores.offset = np.load(self._file), None
                self._bytes += scores.events.nbytes
            held = scores.events["place"]
            # The events of an exploded record share its place.
            at = held.searchsorted(places) + np.arange(len(places)) - places.searchsorted(places)
            found = np.flatnonzero(held.take(at, mode="clip") == places)
            yield scores, at[found], found
            if scores.last > places[-1]:
                return
            self._bytes, self.count = self._bytes - queue.popleft().events.nbytes, self.count - 1

    def close(self) -> None:
        if "_file" in vars(self):
            self._file.close()

    @cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()
