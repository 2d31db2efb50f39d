"""Traffic as it is logged: impressions with no label, and clicks that follow after a delay."""

import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamfm.simulation.events import LABEL, Sample, join_lines
from streamfm.simulation.traffic import Traffic

# Most clicks come soon, and a few take long: delays are log-normal, cut off at the longest.
_MEDIAN_SHARE = 0.05
_DELAY_SPREAD = 1.0
_INTERVAL_SECONDS = 0.1


class Interval(NamedTuple):
    """What is logged during one interval of event time."""

    impressions: bytes
    """JSON lines, each with an `id` and a `time` in epoch milliseconds."""
    clicks: bytes
    """JSON lines with only those two: the clicks that happen meanwhile, in order."""
    sample: Sample
    """The impressions with their labels."""


class Funnel:
    """Logs `per_second` impressions in each second of event time from `start` on, and their clicks."""

    def __init__(
        self, traffic: Traffic, *, start: float, per_second: float, longest_delay: float, seed: int = 0
    ) -> None:
        self.traffic, self.now = traffic, start
        self._per_second, self._longest_delay = per_second, longest_delay
        self._random = np.random.default_rng(seed)
        # Counting from the start time keeps ids apart when a simulation is started again.
        self._next_id = int(start) * 1_000_000
        self._click_ids, self._click_times = np.zeros(0, np.int64), np.zeros(0)

    def take(self, count: int) -> Interval:
        sample = self.traffic.take(count)
        ids, times = self._next_id + np.arange(count), self.now + np.arange(count) / self._per_second
        self._next_id, self.now = self._next_id + count, self.now + count / self._per_second
        clicked = sample.table[LABEL].to_numpy() == 1
        shares = self._random.lognormal(np.log(_MEDIAN_SHARE), _DELAY_SPREAD, clicked.sum()).clip(max=1)
        self._click_ids = np.append(self._click_ids, ids[clicked])
        self._click_times = np.append(self._click_times, times[clicked] + shares * self._longest_delay)
        return Interval(sample.json_lines(_ids_and_times(ids, times)), self.clicks_until(self.now), sample)

    def clicks_until(self, moment: float) -> bytes:
        """Those that have not been given out yet."""
        order = np.argsort(self._click_times, kind="stable")
        due, later = np.split(order, [self._click_times[order].searchsorted(moment)])
        texts = _ids_and_times(self._click_ids[due], self._click_times[due])
        self._click_ids, self._click_times = self._click_ids[later], self._click_times[later]
        return join_lines(['{"id":', texts["id"], ',"time":', texts["time"], "}"])


def _ids_and_times(ids: NDArray[np.int64], times: NDArray[np.float64]) -> dict[str, pa.ChunkedArray]:
    columns = {"id": ids, "time": (times * 1000).astype(np.int64)}
    return {name: pc.cast(pa.chunked_array([column]), pa.string()) for name, column in columns.items()}


def live_intervals(
    traffic: Traffic, per_second: float, longest_delay: float, stop: threading.Event
) -> Iterator[Interval]:
    """Each comes once it has happened. On a machine that cannot keep up, event time falls behind."""
    funnel = Funnel(traffic, start=time.time(), per_second=per_second, longest_delay=longest_delay)
    while True:
        interval = funnel.take(max(round(per_second * _INTERVAL_SECONDS), 1))
        if stop.wait(funnel.now - time.time()):
            return
        yield interval
