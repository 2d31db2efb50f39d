"""A pause for an outage. It lasts until the silence is filled, and clicks from within it have stopped arriving."""

import logging
import math
import time

import numpy as np

from streamfm.joining.outage_detector import Silence, Times
from streamfm.times import TimeRange, iso

log = logging.getLogger(__name__)

_SETTLING_SECONDS = 5.0


class Pause:
    """One outage, from when it is found until learning goes on."""

    def __init__(self, silence: Silence, window: float, held_clicks: int) -> None:
        self.silence = silence
        """What is left of it."""
        self.start, self.end = silence.start, silence.end
        """All that it has been."""
        self.held_before, self._window = held_clicks, window
        self.announced: bool | None = None
        """Whether the silence was over when the pause was last logged."""
        self._last_click_at = time.monotonic()

    @property
    def affected(self) -> TimeRange:
        """The impressions whose windows reach into the silence."""
        return float(math.floor(self.silence.start - self._window)), float(np.ceil(self.silence.end))

    @property
    def reason(self) -> str:
        start, end = iso(self.silence.start), iso(self.silence.end)
        if not self.silence.is_over:
            return f"there has been no click since {start}, though the impressions should have drawn many"
        return (
            f"there is no click from {start} to {end}, though the impressions should have drawn many; "
            f"if those clicks are lost, pass --skip {'..'.join(map(iso, self.affected))}"
        )

    def update(self, silence: Silence) -> None:
        self.silence, self.end = silence, max(self.end, silence.end)

    def announce(self) -> None:
        if self.announced != self.silence.is_over:
            self.announced = self.silence.is_over
            log.warning("learning is paused: %s", self.reason)

    def note_clicks(self, times: Times) -> None:
        if ((times >= self.start) & (times < self.end)).any():
            self._last_click_at = time.monotonic()

    def is_settled(self, idle_timeout: float) -> bool:
        return time.monotonic() - self._last_click_at >= min(idle_timeout, _SETTLING_SECONDS)
