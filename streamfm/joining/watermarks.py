"""How far in event time each side of the join has come, given all of its lanes."""

import math

from streamfm.joining.buffers import Lane
from streamfm.joining.feed import Feed
from streamfm.sources.chunk import FINISHED


def click_watermark(clicks: Feed, impressions: Feed, is_complete: bool) -> float:
    """Every click that is on time, and is from before this, has been taken."""
    lanes = clicks.lanes.values()
    if (active := [lane.clock for lane in lanes if not lane.is_idle]) or not lanes:
        return min(active, default=-math.inf)
    latest, silent_for = max(lane.clock for lane in lanes), min(lane.quiet for lane in lanes)
    if silent_for == FINISHED:
        return math.inf if is_complete and clicks.is_finished else latest

    # Nobody is clicking. Event time goes on with the impressions, and no faster than the wall clock after them.
    def clock_now(lane: Lane) -> float:
        return lane.latest_clock + min(max(lane.quiet, 0), silent_for)

    return max([latest + silent_for, *map(clock_now, impressions.lanes.values())])


def impression_watermark(impressions: Feed) -> float:
    """The clock of the lane that is furthest behind, idle ones aside."""
    return min((lane.next_clock for lane in impressions.lanes.values() if not lane.is_idle), default=-math.inf)
