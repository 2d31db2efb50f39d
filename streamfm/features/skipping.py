"""Leaves out the events of given times."""

from collections.abc import Sequence

from streamfm.errors import Reason
from streamfm.features.batch import Batch
from streamfm.times import TimeRange, is_among


def skip_times(batch: Batch, times: Sequence[TimeRange]) -> None:
    if times:
        batch.reason[is_among(batch.time, times) & (batch.reason == 0)] = Reason.SKIPPED
