"""What the join shows of itself."""

import math
from dataclasses import dataclass


@dataclass
class JoinStatus:
    """The join's progress, for monitoring. Written by the thread that joins, and read by any other."""

    pending: int = 0
    """At the end of input, the impressions whose windows are still open."""
    unused: dict[str, int] | None = None
    """At the end of a complete input, the counts that the clicks still in memory add to."""
    paused: str | None = None
    pending_elsewhere: int = 0
    paused_elsewhere: str | None = None
    """These two are of other workers."""
    is_idle: bool = False
    """Whether there are no impressions to wait for."""
    idle_partitions: int = 0
    lagging_partitions: int = 0
    click_watermark: float = -math.inf
    retention_left: float = math.inf
    """Seconds until the oldest impression that is waiting may be deleted."""

    @property
    def pause(self) -> str | None:
        """Why any worker is paused."""
        return self.paused or self.paused_elsewhere
