"""How far in event time each side of the join has come, given all of its buffers."""

import math

from streamfm.joining.buffers import PartitionBuffer
from streamfm.joining.feed import Feed
from streamfm.sources.stream import (
    FINISHED,
)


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
