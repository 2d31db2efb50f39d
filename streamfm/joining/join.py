"""Takes clicks just far enough ahead, and lets through the impressions whose windows have closed."""

import logging
import math
import threading
import time
from collections.abc import Generator
from functools import partial

import numpy as np

from streamfm.errors import Reason
from streamfm.features.batch import Batch
from streamfm.features.skipping import skip_times
from streamfm.joining.buffers import Lane
from streamfm.joining.clock import Leeway, keep_time
from streamfm.joining.feed import Deliveries, Feed
from streamfm.joining.host import Host
from streamfm.joining.outages import CLICKS_AHEAD, Outages, Sides
from streamfm.joining.settings import check_retention
from streamfm.joining.startup_check import JoinTrial
from streamfm.joining.state import Ledger, Timing
from streamfm.joining.status import JoinStatus
from streamfm.joining.watermarks import click_watermark, impression_watermark
from streamfm.settings import Settings
from streamfm.sources.chunk import BEHIND, Chunk, Source
from streamfm.times import duration, is_among

log = logging.getLogger(__name__)

# A partition with nothing new for the grace period, within these bounds, is idle and holds nothing back.
_LEAST_PATIENCE, _MOST_PATIENCE = 1.0, 30.0


class Join:
    def __init__(self, settings: Settings, ledger: Ledger, status: JoinStatus, host: Host, is_on_trial: bool) -> None:
        assert settings.window is not None
        self.trial = JoinTrial(ledger, is_on_trial, host.workers)
        self._settings, self._ledger, self._status, self._host = settings, ledger, status, host
        self._timing = Timing(settings.window, settings.grace)
        self._patience = min(max(settings.grace, _LEAST_PATIENCE), _MOST_PATIENCE)
        if settings.complete:  # the input has an end, so there is no need to guess
            self._patience = math.inf
        self._warned_of_retention = False

    def run(
        self, impressions: tuple[Source, Deliveries], clicks: tuple[Source, Deliveries], stop: threading.Event
    ) -> Generator[tuple[Chunk, Batch] | None, None, None]:
        """Labelled impressions, each of which must be learned before the next step; and None between them."""
        arrival, ledger = threading.Event(), self._ledger
        self.trial.are_impressions_files = impressions[0].status.bytes_total is not None
        self.trial.are_clicks_files = clicks[0].status.bytes_total is not None
        self._impressions = Feed(*impressions, partial(self._new_lane, ledger.impression_clocks), arrival)
        self._clicks = Feed(*clicks, partial(self._new_lane, ledger.click_clocks), arrival)
        sides = Sides(self._impressions, self._clicks, partial(self._take_next_clicks, only_slowest=False))
        self._outages = Outages(self._settings, ledger, self._status, self._host, sides, self._patience)
        try:
            while True:
                arrival.clear()
                self._collect()
                if stop.is_set():  # not before collecting: a source that is stopped looks finished
                    self.trial.check(is_final=True)
                    return
                yield from self._take_empty_chunks()
                step = self._step()
                self.trial.check()
                yield step if isinstance(step, tuple) else None
                if not step and self._is_at_end():
                    break
                if not step:
                    arrival.wait(self._host.tick_seconds)
            yield from self._finish(arrival, stop)
        finally:
            self._impressions.close()
            self._clicks.close()

    def _new_lane(self, clocks: dict[str, float], name: str) -> Lane:
        leeway = Leeway(self._timing.grace / 4, self._timing.wait)
        return Lane(name, clocks.get(name, -math.inf), leeway, self._patience)

    def _collect(self) -> None:
        status, lanes = self._status, list[Lane]()
        for feed in self._impressions, self._clicks:
            feed.collect()
            lanes += feed.lanes.values()
            check_retention(feed.source, self._settings)
        shown = self._impressions
        status.is_idle = shown.has_news and all(lane.is_idle for lane in shown.lanes.values())
        status.idle_partitions = sum(lane.is_idle and not lane.is_finished for lane in lanes)
        status.lagging_partitions = sum(lane.quiet == BEHIND and not lane.pieces for lane in lanes)
        status.click_watermark = click_watermark(self._clicks, self._impressions, self._settings.complete)
        if self._ledger.has_clicks and not self._outages.is_paused:
            status.paused = None
        self._watch_retention()

    def _watch_retention(self) -> None:
        retention = self._impressions.source.status.retention
        written = min((lane.written_at for lane in self._impressions.lanes.values()), default=math.inf)
        self._status.retention_left = left = written + retention - time.time()
        is_urgent = bool(self._status.paused) and left < (retention - self._timing.wait) / 2
        if is_urgent and not self._warned_of_retention:
            log.warning(
                "the impressions that are waiting will pass the topic's retention in %s", duration(max(left, 0))
            )
        self._warned_of_retention = is_urgent

    def _take_empty_chunks(self) -> Generator[tuple[Chunk, Batch], None, None]:
        for lane in self._clicks.lanes.values():
            while lane.pieces and not len(lane.pieces[0].chunk):
                self._take_clicks(lane)
        for lane in self._impressions.lanes.values():
            while lane.pieces and not len(lane.pieces[0].chunk):
                yield lane.take(0)[:2]

    def _step(self) -> tuple[Chunk, Batch] | bool:
        """Labelled impressions; or else whether anything was done."""
        lanes, timing, watermark = self._impressions.lanes.values(), self._timing, self._status.click_watermark
        # 1. The oldest impressions go first, so a lane that lags is waited for.
        lane = min((lane for lane in lanes if not lane.is_caught_up), key=lambda lane: lane.next_clock, default=None)
        if lane is None or not lane.takeable:
            return False
        times = lane.times[: lane.takeable]
        is_waiting = (lane.reasons[: len(times)] == 0) & ~is_among(times, self._outages.skipped_times)
        if not is_waiting.any():
            return self._take_impressions(lane, len(times))
        first, last = times[is_waiting.argmax()], times[is_waiting].max()
        self._outages.note_waiting(first)

        # 2. Clicks are taken until their watermark has passed these impressions' windows.
        self._ledger.advance(impression_watermark(self._impressions) - timing.wait, timing)
        if watermark <= last + timing.wait and self._take_next_clicks(only_slowest=True):
            return True
        if not self._ledger.has_clicks:
            self._refuse_no_clicks()
            return self._take_next_clicks(only_slowest=False)

        # 3. An outage pauses all this.
        if (went_on := self._outages.hold_up(first, last, watermark)) is not None:
            return went_on

        is_open = is_waiting & (times + timing.wait >= watermark)
        count = lane.whole_records(int(is_open.argmax())) if is_open.any() else len(times)
        return self._take_impressions(lane, count) if count else False

    def _take_impressions(self, lane: Lane, count: int) -> tuple[Chunk, Batch]:
        chunk, batch, clocks = lane.take(min(count, self._host.records_until_checkpoint()))
        skip_times(batch, self._outages.skipped_times)
        self._ledger.label(batch, clocks, self._timing, self._settings.remember)
        _keep_clock(self._ledger.impression_clocks, lane)
        self.trial.note_impressions(batch)
        return chunk, batch

    def _take_next_clicks(self, only_slowest: bool) -> bool:
        lanes = [lane for lane in self._clicks.lanes.values() if (not lane.is_idle if only_slowest else lane.takeable)]
        lane = min(lanes, key=lambda lane: (lane.clock, not lane.takeable), default=None)
        if lane is None or not lane.takeable:
            return False
        self._take_clicks(lane)
        return True

    def _take_clicks(self, lane: Lane) -> None:
        chunk, batch, clocks = lane.take(lane.takeable)
        self._ledger.add_clicks(batch, clocks, self._timing)
        _keep_clock(self._ledger.click_clocks, lane)
        position = chunk.position_after(len(chunk))
        if position not in (None, self._ledger.positions.get(chunk.origin)) or len(chunk):
            self._ledger.positions |= {chunk.origin: position} if position else {}
            self._host.note_clicks(chunk, batch)
        self._outages.hear(batch.time[batch.reason == 0])
        self.trial.note_clicks(batch, self._outages.first_time)

    def _refuse_no_clicks(self) -> None:
        if self._clicks.is_finished and (self._settings.complete or self._ledger.rejected):
            self.trial.check(is_final=True)
            unmet = " that meets --click-where" if self._settings.click_where else ""
            self.trial.fail(f"there is no click in {', '.join(self._settings.clicks)}{unmet}")
        if self._clicks.is_caught_up and not self._status.paused:
            self._status.paused = "there has been no click yet"
            log.info("waiting for the first click")

    def _is_at_end(self) -> bool:
        impressions, is_finite = self._impressions, self._settings.until_end or self._clicks.source.status.bytes_total
        is_stuck = (
            self._clicks.is_finished or (is_finite and self._outages.holds_too_many_clicks)
        ) and not self._settings.complete
        return impressions.is_finished or bool(
            is_stuck and impressions.has_read_up_to(math.inf) and impressions.has_takeable
        )

    def _finish(self, arrival: threading.Event, stop: threading.Event) -> Generator[None, None, None]:
        """Count the impressions that stay pending; or, if the input is complete, the clicks that stay unused."""
        feed = self._clicks if self._settings.complete else self._impressions
        most_clicks = self._ledger.held_clicks + CLICKS_AHEAD
        while not (feed.is_finished or stop.is_set() or self._ledger.held_clicks > most_clicks):
            arrival.wait(self._host.tick_seconds)
            arrival.clear()
            feed.collect()
            for lane in feed.lanes.values():
                while lane.takeable or (lane.pieces and not len(lane.pieces[0].chunk)):
                    if feed is self._clicks:
                        self._take_clicks(lane)
                    else:
                        self._status.pending += int((lane.take(lane.takeable)[1].reason != Reason.FILTERED).sum())
            yield None
        if self._settings.complete:  # they are kept, since a later run may bring their impressions
            self._status.unused = self._ledger.held_unused()
        self.trial.check(is_final=True)


def _keep_clock(clocks: dict[str, float], lane: Lane) -> None:
    if lane.clock > -math.inf:
        clocks[lane.name] = lane.clock


def load_join_kernels() -> None:
    ledger, timing, batch = Ledger(), Timing(1.0, 1.0), Batch.allocate(np.zeros(0, np.uint8), 0)
    keep_time(batch.time, batch.time, batch.reason, 0.0, Leeway(1.0, 1.0), 0, 0.0)
    ledger.add_clicks(batch, batch.time, timing)
    ledger.label(batch, batch.time, timing, 1)
    ledger.advance(0.0, timing)
