"""Holds the impressions up while clicks are missing, until those come or are given up."""

import logging
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamfm.joining.feed import Feed
from streamfm.joining.host import Host
from streamfm.joining.outage_detector import Guard, Silence, Times
from streamfm.joining.pauses import Pause
from streamfm.joining.state import Ledger, Timing
from streamfm.joining.status import JoinStatus
from streamfm.settings import Settings
from streamfm.times import TimeRange, is_among, iso

log = logging.getLogger(__name__)

# In a pause and at the end of a complete input, clicks are read on, up to this many.
CLICKS_AHEAD = 4_000_000


class Sides(NamedTuple):
    impressions: Feed
    clicks: Feed
    take_clicks: Callable[[], bool]
    """Takes some more into the ledger, and returns whether there were any."""


class Outages:
    def __init__(
        self, settings: Settings, ledger: Ledger, status: JoinStatus, host: Host, sides: Sides, patience: float
    ) -> None:
        assert settings.window is not None
        self.first_time = math.inf
        """Of the first impression that the store ever labels, if that is in this run."""
        self._settings, self._ledger, self._status, self._host = settings, ledger, status, host
        self._impressions, self._clicks, self._take_clicks = sides
        self._timing, self._patience = Timing(settings.window, settings.grace), patience
        self._guard = Guard(ledger, self._timing, host.workers)
        self._pause: Pause | None = None
        self._abandoned: list[TimeRange] = []
        """What follows the last click of a complete input. It is not stored, since later runs may bring more."""

    @property
    def is_paused(self) -> bool:
        return self._pause is not None

    @property
    def skipped_times(self) -> list[TimeRange]:
        return self._host.skipped_times + self._abandoned

    @property
    def holds_too_many_clicks(self) -> bool:
        return bool(self._pause and self._ledger.held_clicks > self._pause.held_before + CLICKS_AHEAD)

    def note_waiting(self, time: float) -> None:
        """An impression of this time is next."""
        if not self._ledger.has_labelled and self.first_time == math.inf:
            self.first_time = time
            self._guard.hear(np.array([time]))  # so that clicks which start late leave a silence

    def hear(self, click_times: Times) -> None:
        self._guard.hear(click_times)
        if self._pause:
            self._pause.hear(click_times)

    def hold_up(self, first: float, last: float, watermark: float) -> bool | None:
        """None if the impressions between these times may go through. Otherwise whether anything was done."""
        silences = self._guard.silences(first, last, watermark)
        self._impressions.look_ahead = self._guard.impressions_in_view if silences else 0
        if silences and not self._impressions.has_read_up_to(silences[-1].end + self._timing.wait):
            return False
        outage = self._guard.outage_among(silences, self._upcoming_times()) if silences else None
        return self._sit_out(outage) if outage or self._pause else None

    def _upcoming_times(self) -> Times:
        times = np.concatenate([lane.judged_times() for lane in self._impressions.lanes.values()])
        return times.compress(~is_among(times, self.skipped_times))

    def _sit_out(self, outage: Silence | None) -> bool:
        """One step of a pause. Returns whether anything was done."""
        ledger, settings = self._ledger, self._settings
        if outage and not self._pause and not (outage.is_sure or self._clicks.is_caught_up):
            return self._take_clicks()
        if outage:
            self._pause = self._pause or Pause(outage, self._timing.window, ledger.held_clicks)
            self._pause.update(outage)
        assert self._pause is not None
        # Clicks that start later than the impressions are a matter of retention, and will never come.
        starts_late = bool(outage and outage.is_sure and outage.start < self.first_time + 2 < math.inf)
        has_read_all = starts_late or self._clicks.is_finished or self.holds_too_many_clicks
        if not has_read_all and self._take_clicks():
            return True
        if not (has_read_all or self._clicks.is_caught_up):
            return False
        is_settled = has_read_all or self._pause.is_settled(self._patience)
        is_lost = (
            starts_late or (settings.complete and has_read_all) or (settings.skip_outages and outage and outage.is_over)
        )
        if outage and not (is_lost and is_settled):
            self._pause.announce()
            self._status.paused = self._pause.reason
        elif is_settled:
            self._end_pause(self._pause, skip=bool(outage))
        return self._pause is None

    def _end_pause(self, pause: Pause, skip: bool) -> None:
        start, end = pause.affected
        if skip and end == math.inf:
            log.warning("the clicks end at %s, long before the impressions; skipping the rest", iso(pause.start))
            self._abandoned = [(start, end)]
        elif skip:
            log.warning(
                "skipping the impressions from %s to %s, since there is no click from %s on",
                *map(iso, (start, end, pause.silence.start)),
            )
            self._host.skip((start, end))
        elif pause.announced is not None:
            log.info("the missing clicks have arrived, and learning goes on")
        if pause.end < math.inf:
            self._ledger.excuse(pause.end)
        self._pause = self._status.paused = None
