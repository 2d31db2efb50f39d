"""Reads one side of the join on a thread of its own, and keeps each lane filled to a limit."""

import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from streamfm.features.batch import BATCH_EVENTS, Batch
from streamfm.joining.buffers import Lane, Piece
from streamfm.sources.chunk import BEHIND, FINISHED, Chunk, Source

Deliveries = Iterable[tuple[Chunk, Batch] | None]

FILES = ""  # the one lane of a source that has no partitions

_LEAST_RECORDS = 3 * BATCH_EVENTS
_MOST_BYTES = 48 << 20


class _News(NamedTuple):
    pieces: list[tuple[str, Piece]]
    quiet: Mapping[str, float]
    is_last: bool = False


class Feed:
    """Everything but `_read` belongs to the thread that joins."""

    def __init__(
        self, source: Source, deliveries: Deliveries, new_lane: Callable[[str], Lane], arrival: threading.Event
    ) -> None:
        self.source, self.lanes = source, dict[str, Lane]()
        self.look_ahead = 0
        """How many records to hold over all lanes, if that is more than usual."""
        self._full = frozenset[str]()
        self._new_lane, self._arrival = new_lane, arrival
        self._news = queue.SimpleQueue[_News | BaseException]()
        self._may_read, self._closed, self._has_ended = threading.Event(), False, False
        self._is_without_partitions = False
        self._in_transit = threading.Semaphore(2)
        self._may_read.set()
        self._thread = threading.Thread(target=self._read, args=[deliveries], name="streamfm-reader", daemon=True)
        self._thread.start()

    @property
    def is_finished(self) -> bool:
        return self._has_ended and all(lane.is_finished for lane in self.lanes.values())

    @property
    def has_news(self) -> bool:
        """Whether it is known which lanes there are. A worker may have none."""
        return bool(self.lanes) or self._has_ended or (self.source.is_partitioned and self._is_without_partitions)

    @property
    def is_caught_up(self) -> bool:
        return bool(self.lanes) and all(lane.is_caught_up for lane in self.lanes.values())

    def has_read_up_to(self, time: float) -> bool:
        """Or as far as it can."""
        lanes = self.lanes.values()
        return all(lane.quiet != BEHIND or lane.latest_clock > time or self._is_full(lane) for lane in lanes)

    @property
    def has_takeable(self) -> bool:
        return any(lane.takeable for lane in self.lanes.values())

    def collect(self) -> None:
        """Take in what has been read, and raise what reading has raised."""
        arrived = defaultdict[str, list[Piece]](list)
        for _ in range(self._news.qsize()):
            if isinstance(news := self._news.get(), BaseException):
                raise news
            self._in_transit.release()
            self._has_ended = news.is_last
            # Not before there is news: a source that has not been read yet also looks like this.
            self._is_without_partitions = self.source.status.connected and not self.source.status.quiet
            for name, quiet in news.quiet.items():
                self._lane(name).quiet = quiet
            for name, piece in news.pieces:
                arrived[name].append(piece)
        for name, pieces in arrived.items():
            self._lane(name).extend(pieces)
        for lane in self.lanes.values():
            lane.judge()
        self._throttle()

    def close(self) -> None:
        self._closed = True
        self._may_read.set()
        self._in_transit.release(2)
        self._thread.join()

    def _lane(self, name: str) -> Lane:
        if name not in self.lanes:
            self.lanes[name] = self._new_lane(name)
        return self.lanes[name]

    def _is_full(self, lane: Lane) -> bool:
        """A lane that cannot judge its first time needs more witnesses, however much it holds."""
        enough = max(self.look_ahead // len(self.lanes), _LEAST_RECORDS)
        return (len(lane.times) >= enough or lane.size > _MOST_BYTES // len(self.lanes)) and lane.takeable > 0

    def _throttle(self) -> None:
        full = frozenset(name for name, lane in self.lanes.items() if self._is_full(lane))
        if full != self._full:
            self._full = full
            self.source.pause(full)
            self._may_read.clear() if FILES in full else self._may_read.set()

    def _read(self, deliveries: Deliveries) -> None:
        status, pieces, busy_at = self.source.status, list[tuple[str, Piece]](), time.monotonic()
        # Chunks that were read for a sample come first, and until they are through, the status is ahead of them.
        early = status.quiet
        try:
            for delivery in deliveries:
                if delivery:
                    name = delivery[0].origin if self.source.is_partitioned else FILES
                    pieces.append((name, Piece.of(*delivery)))
                    busy_at = time.monotonic()
                    if not len(delivery[0]):
                        continue  # empty chunks come in sets, which must be taken whole
                if self.source.is_partitioned:
                    quiet = dict.fromkeys(early, BEHIND) if status.quiet is early else dict(status.quiet)
                else:
                    is_waiting = not delivery and status.bytes_total is None
                    quiet = {FILES: time.monotonic() - busy_at if is_waiting else BEHIND}
                self._send(_News(pieces, quiet))
                pieces = []
                if self._closed:
                    return
            self._news.put(_News(pieces, dict.fromkeys(status.quiet or [FILES], FINISHED), is_last=True))
        except BaseException as error:
            self._news.put(error)
        self._arrival.set()

    def _send(self, news: _News) -> None:
        self._in_transit.acquire()
        self._news.put(news)
        self._arrival.set()
        self._may_read.wait()
