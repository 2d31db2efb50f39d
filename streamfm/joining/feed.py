"""Reads one side of the join on a thread of its own, keeps each buffer filled to a limit, and gives its watermark."""

import math
import queue
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from threading import Event, Semaphore, Thread
from typing import NamedTuple

from streamfm.features.batch import BATCH_EVENTS
from streamfm.features.stream import BatchItem, Featurized
from streamfm.joining.buffers import PartitionBuffer
from streamfm.sources.chunk import Position
from streamfm.sources.stream import BEHIND, FINISHED, IDLE, Idle, PositionUpdate, Source

FILES = ""  # the one buffer of a source that has no partitions
NewBuffer = Callable[[str], PartitionBuffer]

_LEAST_RECORDS = 3 * BATCH_EVENTS
_MOST_BYTES = 48 << 20


class _Delivery(NamedTuple):
    """What the reading thread hands over: entries and idle times, by buffer."""

    entries: Mapping[str, Featurized | PositionUpdate]
    idle_seconds: Mapping[str, float]
    is_last: bool = False


class Feed:
    """One side of the join. Everything but `_read` belongs to the thread that joins."""

    def __init__(self, source: Source, items: Iterable[BatchItem], new_buffer: NewBuffer, arrival: Event) -> None:
        self.source, self.buffers = source, dict[str, PartitionBuffer]()
        self.look_ahead = 0
        """How many records to hold over all buffers, if that is more than usual."""
        self._full = frozenset[str]()
        self._new_buffer, self._arrival = new_buffer, arrival
        self._deliveries = queue.SimpleQueue[_Delivery | BaseException]()
        self._may_read, self._closed, self._has_ended = Event(), False, False
        self._is_without_partitions = False
        self._in_transit = Semaphore(2)
        self._may_read.set()
        self._thread = Thread(target=self._read, args=[items], name="streamfm-reader", daemon=True)
        self._thread.start()

    @property
    def is_finished(self) -> bool:
        return self._has_ended and all(buffer.is_finished for buffer in self.buffers.values())

    @property
    def knows_partitions(self) -> bool:
        """Whether it is known which buffers there are. A worker may have none."""
        return bool(self.buffers) or self._has_ended or (self.source.is_partitioned and self._is_without_partitions)

    @property
    def is_caught_up(self) -> bool:
        return bool(self.buffers) and all(buffer.is_caught_up for buffer in self.buffers.values())

    def has_read_up_to(self, time: float) -> bool:
        """Or as far as it can."""
        behind = (buffer for buffer in self.buffers.values() if buffer.idle_seconds == BEHIND)
        return all(buffer.latest_clock > time or self._is_full(buffer) for buffer in behind)

    @property
    def has_ready(self) -> bool:
        return any(buffer.ready for buffer in self.buffers.values())

    def collect(self) -> None:
        """Take in what has been read, and raise what reading has raised."""
        arrived = defaultdict[str, list[Featurized | PositionUpdate]](list)
        for _ in range(self._deliveries.qsize()):
            if isinstance(delivery := self._deliveries.get(), BaseException):
                raise delivery
            self._in_transit.release()
            self._has_ended = delivery.is_last
            # Not before a delivery: a source that has not been read yet also looks like this.
            self._is_without_partitions = self.source.status.connected and not self.source.status.idle_seconds
            for name, idle_seconds in delivery.idle_seconds.items():
                self._buffer(name).idle_seconds = idle_seconds
            for name, entry in delivery.entries.items():
                arrived[name].append(entry)
        for name, entries in arrived.items():
            self._buffer(name).extend(entries)
        for buffer in self.buffers.values():
            buffer.check_times()
        self._throttle()

    def take_positions(self) -> dict[str, Position]:
        updates = [buffer.take_positions() for buffer in self.buffers.values()]
        return {origin: position for update in updates for origin, position in update.items()}

    def close(self) -> None:
        self._closed = True
        self._may_read.set()
        self._in_transit.release(2)
        self._thread.join()

    def _buffer(self, name: str) -> PartitionBuffer:
        if name not in self.buffers:
            self.buffers[name] = self._new_buffer(name)
        return self.buffers[name]

    def _is_full(self, buffer: PartitionBuffer) -> bool:
        """A buffer that cannot check its first time needs more records, however much it holds."""
        enough = max(self.look_ahead // len(self.buffers), _LEAST_RECORDS)
        return (len(buffer.times) >= enough or buffer.size > _MOST_BYTES // len(self.buffers)) and buffer.ready > 0

    def _throttle(self) -> None:
        full = frozenset(name for name, buffer in self.buffers.items() if self._is_full(buffer))
        if full != self._full:
            self._full = full
            self.source.pause(full)
            self._may_read.clear() if FILES in full else self._may_read.set()

    def _read(self, items: Iterable[BatchItem]) -> None:
        status, busy_at = self.source.status, time.monotonic()
        # Chunks that were read for a sample come first, and until they are through, the status is ahead of them.
        early = status.idle_seconds
        try:
            for item in items:
                if item is not IDLE:
                    busy_at = time.monotonic()
                if self.source.is_partitioned:
                    latest = status.idle_seconds
                    idle_seconds = dict.fromkeys(early, BEHIND) if latest is early else dict(latest)
                else:
                    is_waiting = item is IDLE and status.bytes_total is None
                    idle_seconds = {FILES: time.monotonic() - busy_at if is_waiting else BEHIND}
                self._send(_Delivery(self._by_buffer(item), idle_seconds))
                if self._closed:
                    return
            self._deliveries.put(_Delivery({}, dict.fromkeys(status.idle_seconds or [FILES], FINISHED), is_last=True))
        except BaseException as error:
            self._deliveries.put(error)
        self._arrival.set()

    def _by_buffer(self, item: BatchItem) -> dict[str, Featurized | PositionUpdate]:
        if isinstance(item, Idle):
            return {}
        if not self.source.is_partitioned:
            return {FILES: item}
        if isinstance(item, Featurized):
            return {item.chunk.origin: item}
        return {origin: PositionUpdate({origin: position}) for origin, position in item.positions.items()}

    def _send(self, delivery: _Delivery) -> None:
        self._in_transit.acquire()
        self._deliveries.put(delivery)
        self._arrival.set()
        self._may_read.wait()


def click_watermark(clicks: Feed, impressions: Feed, is_complete: bool) -> float:
    """Every click that is on time, and is from before this, has been taken."""
    buffers = clicks.buffers.values()
    if (active := [buffer.clock for buffer in buffers if not buffer.is_idle]) or not buffers:
        return min(active, default=-math.inf)
    latest, silent_for = max(buffer.clock for buffer in buffers), min(buffer.idle_seconds for buffer in buffers)
    if silent_for == FINISHED:
        return math.inf if is_complete and clicks.is_finished else latest

    # Nobody is clicking. Event time goes on with the impressions, and no faster than the wall clock after them.
    def clock_now(buffer: PartitionBuffer) -> float:
        return buffer.latest_clock + min(max(buffer.idle_seconds, 0), silent_for)

    return max([latest + silent_for, *map(clock_now, impressions.buffers.values())])


def impression_watermark(impressions: Feed) -> float:
    """The clock of the buffer that is furthest behind, idle ones aside."""
    return min((buffer.next_clock for buffer in impressions.buffers.values() if not buffer.is_idle), default=-math.inf)
