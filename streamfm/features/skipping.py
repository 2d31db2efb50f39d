"""Leaves out the events of given times."""

from collections.abc import Iterable, Sequence

from streamfm.errors import Reason
from streamfm.features.batch import Batch
from streamfm.times import TimeRange, is_among


class SkippedTimes:
    """The ranges of time that a store leaves out. The trainer adds to them, and the join reads them too."""

    def __init__(self) -> None:
        self.ranges: list[TimeRange] = []

    def add(self, ranges: Iterable[TimeRange]) -> None:
        self.ranges = sorted({*self.ranges, *ranges})


def skip_times(batch: Batch, times: Sequence[TimeRange]) -> None:
    if times:
        batch.reason[is_among(batch.time, times) & (batch.reason == 0)] = Reason.SKIPPED
