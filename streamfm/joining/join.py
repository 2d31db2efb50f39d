"""Takes clicks just far enough ahead, and lets through the impressions whose windows have closed."""

import logging
import math
import threading
import time
from collections.abc import Generator, Iterable
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from streamfm.errors import Reason
from streamfm.features.batch import Batch
from streamfm.features.skipping import SkippedTimes, skip_times
from streamfm.features.stream import BatchItem, BatchLimit, Featurized
from streamfm.joining.buffers import PartitionBuffer, idle_timeout_of
from streamfm.joining.clock import Tolerance, advance_clock
from streamfm.joining.feed import Feed, click_watermark, impression_watermark
from streamfm.joining.notices import ClicksRead, JoinItem
from streamfm.joining.outages import CLICKS_AHEAD, Action, Outages
from streamfm.joining.startup_check import JoinStartupCheck, check_retention
from streamfm.joining.state import JoinState, Timing
from streamfm.joining.status import JoinStatus
from streamfm.settings import JoinSettings
from streamfm.sources.opening import Sources
from streamfm.sources.stream import BEHIND, IDLE, PositionUpdate
from streamfm.times import duration, is_among

log = logging.getLogger(__name__)


class Pacing(NamedTuple):
    """What the run asks of the join's output."""

    limit: BatchLimit
    tick_seconds: float
    """The longest time between two items."""
    workers: int


class Join:
    """One run of the join. It changes only its own state: whatever else should happen, it yields."""

    def __init__(
        self,
        settings: JoinSettings,
        state: JoinState,
        status: JoinStatus,
        skipped: SkippedTimes,
        check: JoinStartupCheck,
        pacing: Pacing,
    ) -> None:
        self._settings, self._state, self._status, self._skipped = settings, state, status, skipped
        self._check, self._pacing, self._timing = check, pacing, Timing.of(settings)
        self._labelled, self._warned_of_retention = 0, False

    def run(
        self, sources: Sources, impressions: Iterable[BatchItem], clicks: Iterable[BatchItem], stop: threading.Event
    ) -> Generator[JoinItem, None, None]:
        """Each item must be acted on before the next is asked for. Between items a checkpoint may be written."""
        assert sources.clicks is not None
        arrival, state = threading.Event(), self._state
        self._impressions = Feed(sources.events, impressions, partial(self._buffer, state.impression_clocks), arrival)
        self._clicks = Feed(sources.clicks, clicks, partial(self._buffer, state.click_clocks), arrival)
        feeds = self._impressions, self._clicks
        self._outages = Outages(self._settings, state, self._status, self._skipped, feeds, self._pacing.workers)
        with closing(self._clicks), closing(self._impressions):
            while True:
                arrival.clear()
                self._collect()
                if stop.is_set():  # not before collecting: a source that is stopped looks finished
                    break
                state.seek(self._clicks.take_positions())
                if positions := self._impressions.take_positions():
                    yield PositionUpdate(positions)
                item = self._step()
                self._check.check()
                yield IDLE if isinstance(item, Action) else item
                if item is Action.WAIT and self._is_at_end(sources.until_end):
                    yield from self._finish(arrival, stop)
                    break
                if item is Action.WAIT:
                    arrival.wait(self._pacing.tick_seconds)
            self._check.check(is_final=True)

    def _buffer(self, clocks: dict[str, float], name: str) -> PartitionBuffer:
        tolerance = Tolerance(self._timing.grace / 4, self._timing.wait)
        return PartitionBuffer(name, clocks.get(name, -math.inf), tolerance, idle_timeout_of(self._settings))

    def _collect(self) -> None:
        status, buffers = self._status, list[PartitionBuffer]()
        for feed in self._impressions, self._clicks:
            feed.collect()
            buffers += feed.buffers.values()
            check_retention(feed.source, self._settings)
        shown = self._impressions
        status.is_idle = shown.knows_partitions and all(buffer.is_idle for buffer in shown.buffers.values())
        status.idle_partitions = sum(buffer.is_idle and not buffer.is_finished for buffer in buffers)
        status.lagging_partitions = sum(buffer.idle_seconds == BEHIND and not buffer.entries for buffer in buffers)
        status.click_watermark = click_watermark(self._clicks, self._impressions, self._settings.complete)
        if self._state.has_clicks and not self._outages.is_paused:
            status.paused = None
        self._watch_retention()

    def _watch_retention(self) -> None:
        retention = self._impressions.source.status.retention
        written = min((buffer.written_at for buffer in self._impressions.buffers.values()), default=math.inf)
        self._status.retention_left = left = written + retention - time.time()
        is_urgent = bool(self._status.paused) and left < (retention - self._timing.wait) / 2
        if is_urgent and not self._warned_of_retention:
            soon = duration(max(left, 0))
            log.warning("the impressions that are waiting will pass the topic's retention in %s", soon)
        self._warned_of_retention = is_urgent

    def _step(self) -> JoinItem | Action:
        buffers, timing, watermark = self._impressions.buffers.values(), self._timing, self._status.click_watermark
        # 1. The oldest impressions go first, so a buffer that lags is waited for.
        behind = (buffer for buffer in buffers if not buffer.is_caught_up)
        buffer = min(behind, key=lambda buffer: buffer.next_clock, default=None)
        if buffer is None or not buffer.ready:
            return Action.WAIT
        times = buffer.times[: buffer.ready]
        is_waiting = (buffer.reasons[: len(times)] == 0) & ~is_among(times, self._outages.skipped_times)
        if not is_waiting.any():
            return self._take_impressions(buffer, len(times))
        first, last = times[is_waiting.argmax()], times[is_waiting].max()
        self._outages.note_waiting(first)

        # 2. Clicks are taken until their watermark has passed these impressions' windows.
        self._state.advance(impression_watermark(self._impressions) - timing.wait, timing)
        if watermark <= last + timing.wait and (clicks := self._take_next_clicks(only_slowest=True)):
            return clicks
        if not self._state.has_clicks:
            self._refuse_no_clicks()
            return self._take_next_clicks(only_slowest=False) or Action.WAIT

        # 3. An outage pauses all this.
        action = self._outages.next_action(first, last, watermark)
        if action is Action.READ_CLICKS:
            return self._take_next_clicks(only_slowest=False) or Action.WAIT
        if action is not Action.LABEL:
            return action

        is_open = is_waiting & (times + timing.wait >= watermark)
        count = buffer.whole_records(int(is_open.argmax())) if is_open.any() else len(times)
        return self._take_impressions(buffer, count) if count else Action.WAIT

    def _take_impressions(self, buffer: PartitionBuffer, count: int) -> Featurized:
        impressions, clocks = buffer.take(min(count, self._pacing.limit.after(self._labelled)))
        self._labelled += len(clocks)
        skip_times(impressions.batch, self._outages.skipped_times)
        self._state.label(impressions.batch, clocks, self._timing, self._settings.remember)
        _keep_clock(self._state.impression_clocks, buffer)
        self._check.note_impressions(impressions.batch)
        return impressions

    def _take_next_clicks(self, only_slowest: bool) -> ClicksRead | None:
        buffers = [each for each in self._clicks.buffers.values() if (not each.is_idle if only_slowest else each.ready)]
        buffer = min(buffers, key=lambda buffer: (buffer.clock, not buffer.ready), default=None)
        return self._take_clicks(buffer) if buffer and buffer.ready else None

    def _take_clicks(self, buffer: PartitionBuffer) -> ClicksRead:
        clicks, clocks = buffer.take(buffer.ready)
        self._state.add_clicks(batch := clicks.batch, clocks, self._timing)
        _keep_clock(self._state.click_clocks, buffer)
        self._state.seek(clicks.chunk.positions_after())
        self._outages.note_clicks(batch.time[batch.reason == 0])
        self._check.note_clicks(batch, self._outages.first_time)
        return ClicksRead(clicks)

    def _refuse_no_clicks(self) -> None:
        if self._clicks.is_finished and (self._settings.complete or self._state.rejected):
            self._check.check(is_final=True)
            unmet = " that meets --click-where" if self._settings.click_where else ""
            self._check.fail(f"there is no click in {', '.join(self._settings.clicks)}{unmet}")
        if self._clicks.is_caught_up and not self._status.paused:
            self._status.paused = "there has been no click yet"
            log.info("waiting for the first click")

    def _is_at_end(self, until_end: bool) -> bool:
        impressions, is_finite = self._impressions, until_end or self._clicks.source.status.bytes_total
        has_read_clicks = self._clicks.is_finished or (is_finite and self._outages.holds_too_many_clicks)
        if has_read_clicks and not self._settings.complete and not impressions.is_finished:
            return impressions.has_read_up_to(math.inf) and impressions.has_ready
        return impressions.is_finished

    def _finish(self, arrival: threading.Event, stop: threading.Event) -> Generator[JoinItem, None, None]:
        """Count the impressions that stay pending; or, if the input is complete, the clicks that stay unused."""
        feed = self._clicks if self._settings.complete else self._impressions
        most_clicks = self._state.held_clicks + CLICKS_AHEAD
        while not (feed.is_finished or stop.is_set() or self._state.held_clicks > most_clicks):
            positions = feed.take_positions()
            buffer = next((buffer for buffer in feed.buffers.values() if buffer.ready), None)
            if feed is self._clicks:
                self._state.seek(positions)
            if buffer is None:
                yield IDLE
                arrival.wait(self._pacing.tick_seconds * (not feed.is_finished))
                arrival.clear()
                feed.collect()
            elif feed is self._clicks:
                yield self._take_clicks(buffer)
            else:
                self._status.pending += int((buffer.take(buffer.ready)[0].batch.reason != Reason.FILTERED).sum())
        if self._settings.complete:  # they are kept, since a later run may bring their impressions
            self._status.unused = self._state.held_unused()


def _keep_clock(clocks: dict[str, float], buffer: PartitionBuffer) -> None:
    if buffer.clock > -math.inf:
        clocks[buffer.name] = buffer.clock


def load_join_kernels() -> None:
    state, timing, batch = JoinState(), Timing(1.0, 1.0), Batch.allocate(np.zeros(0, np.uint8), 0)
    advance_clock(batch.time, batch.time, batch.reason, 0.0, Tolerance(1.0, 1.0), 0, 0.0)
    state.add_clicks(batch, batch.time, timing)
    state.label(batch, batch.time, timing, 1)
    state.advance(0.0, timing)
