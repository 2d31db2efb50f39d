"""What the join yields besides labelled impressions."""

from typing import NamedTuple

from streamfm.features.stream import BatchItem, Featurized
from streamfm.times import TimeRange


class ClicksRead(NamedTuple):
    """The join has taken these clicks in. Some may have been rejected."""

    clicks: Featurized


class TimesSkipped(NamedTuple):
    """The clicks of these impressions are lost, so the impressions are to be left out for good."""

    times: TimeRange


JoinItem = BatchItem | ClicksRead | TimesSkipped
