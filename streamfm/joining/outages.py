"""Holds the impressions up while clicks are missing, until those come or are given up."""

import logging
import math
import time
from enum import Enum, auto

import numpy as np

from streamfm.features.skipping import SkippedTimes
from streamfm.joining.buffers import idle_timeout_of
from streamfm.joining.feed import Feed
from streamfm.joining.notices import TimesSkipped
from streamfm.joining.outage_detector import OutageDetector, Silence, Times
from streamfm.joining.state import JoinState, Timing
from streamfm.joining.status import JoinStatus
from streamfm.settings import JoinSettings
from streamfm.times import TimeRange, is_among, iso

log = logging.getLogger(__name__)

# In a pause and at the end of a complete input, clicks are read on, up to this many.
CLICKS_AHEAD = 4_000_000
_SETTLING_SECONDS = 5.0


class Action(Enum):
    """What the join is to do next."""

    LABEL = auto()
    READ_CLICKS = auto()
    WAIT = auto()
    RESUME = auto()


class Pause:
    """One outage, until the silence is filled and clicks from within it have stopped arriving."""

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


class Outages:
    """Decides whether the next impressions may be labelled, and keeps the pause when they may not."""

    def __init__(
        self,
        settings: JoinSettings,
        state: JoinState,
        status: JoinStatus,
        skipped: SkippedTimes,
        feeds: tuple[Feed, Feed],
        workers: int,
    ) -> None:
        self.first_time = math.inf
        """Of the first impression that the store ever labels, if that is in this run."""
        self._settings, self._state, self._status, self._skipped = settings, state, status, skipped
        self._impressions, self._clicks = feeds
        self._timing, self._idle_timeout = Timing.of(settings), idle_timeout_of(settings)
        self._detector = OutageDetector(state, self._timing, workers)
        self._pause: Pause | None = None
        self._abandoned: list[TimeRange] = []
        """What follows the last click of a complete input. It is not stored, since later runs may bring more."""

    @property
    def is_paused(self) -> bool:
        return self._pause is not None

    @property
    def skipped_times(self) -> list[TimeRange]:
        return self._skipped.ranges + self._abandoned

    @property
    def holds_too_many_clicks(self) -> bool:
        return bool(self._pause and self._state.held_clicks > self._pause.held_before + CLICKS_AHEAD)

    def note_waiting(self, moment: float) -> None:
        """An impression of this time is next."""
        if not self._state.has_labelled and self.first_time == math.inf:
            self.first_time = moment
            self._detector.note_clicks(np.array([moment]))  # so that clicks which start late leave a silence

    def note_clicks(self, click_times: Times) -> None:
        self._detector.note_clicks(click_times)
        if self._pause:
            self._pause.note_clicks(click_times)

    def next_action(self, first: float, last: float, watermark: float) -> Action | TimesSkipped:
        """For the impressions between these times."""
        silences = self._detector.silences(first, last, watermark)
        self._impressions.look_ahead = self._detector.impressions_to_inspect if silences else 0
        if silences and not self._impressions.has_read_up_to(silences[-1].end + self._timing.wait):
            return Action.WAIT
        outage = self._detector.outage_among(silences, self._upcoming_times()) if silences else None
        return self._continue_pause(outage) if outage or self._pause else Action.LABEL

    def _upcoming_times(self) -> Times:
        times = np.concatenate([buffer.checked_times() for buffer in self._impressions.buffers.values()])
        return times.compress(~is_among(times, self.skipped_times))

    def _continue_pause(self, outage: Silence | None) -> Action | TimesSkipped:
        state, settings = self._state, self._settings
        if outage and not self._pause and not (outage.is_sure or self._clicks.is_caught_up):
            return Action.READ_CLICKS if self._clicks.has_ready else Action.WAIT
        if outage:
            self._pause = self._pause or Pause(outage, self._timing.window, state.held_clicks)
            self._pause.update(outage)
        assert self._pause is not None
        # Clicks that start later than the impressions are a matter of retention, and will never come.
        starts_late = bool(outage and outage.is_sure and outage.start < self.first_time + 2 < math.inf)
        has_read_all = starts_late or self._clicks.is_finished or self.holds_too_many_clicks
        if not has_read_all and self._clicks.has_ready:
            return Action.READ_CLICKS
        if not (has_read_all or self._clicks.is_caught_up):
            return Action.WAIT
        is_settled = has_read_all or self._pause.is_settled(self._idle_timeout)
        may_skip = settings.skip_outages and outage and outage.is_over
        is_lost = starts_late or (settings.complete and has_read_all) or may_skip
        if outage and not (is_lost and is_settled):
            self._pause.announce()
            self._status.paused = self._pause.reason
        elif is_settled:
            return self._end_pause(self._pause, skip=bool(outage))
        return Action.WAIT

    def _end_pause(self, pause: Pause, skip: bool) -> Action | TimesSkipped:
        start, end = pause.affected
        self._pause = self._status.paused = None
        if pause.end < math.inf:
            self._state.waive_deadline(pause.end)
        if skip and end == math.inf:
            log.warning("the clicks end at %s, long before the impressions; skipping the rest", iso(pause.start))
            self._abandoned = [(start, end)]
        elif skip:
            times = map(iso, (start, end, pause.silence.start))
            log.warning("skipping the impressions from %s to %s, since there is no click from %s on", *times)
            return TimesSkipped((start, end))
        elif pause.announced is not None:
            log.info("the missing clicks have arrived, and learning goes on")
        return Action.RESUME
