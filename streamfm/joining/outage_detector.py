"""Finds outages: silences of the click feed in which many clicks should have arrived.

How many follows from the impressions around the silence, the recent click rate, and the recent delays from
impression to click. So a quiet night is no outage, and neither is a live feed with fewer clicks.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.joining.state import JoinState, Timing

Times = NDArray[np.float64]

_MISSING_CLICKS = 50
# One of several workers sees only its share of them; but fewer than this could be chance.
_FEWEST_MISSING_CLICKS = 20
# Looking over this many clicks' worth of impressions notices an outage while 2% of their clicks are missing.
_CLICKS_TO_INSPECT = 2500
_MOST_TO_INSPECT = 1_000_000
_SHORTEST_SILENCE = 60.0
_STEPS_PER_WINDOW = 600
# If the pauses that follow a silence are nearly as long, it is only that clicks have become rare.
_FOLLOWING_PAUSES = 10
_PAUSES_PER_SILENCE = 25


class Silence(NamedTuple):
    """A stretch of event time with no click."""

    start: float
    end: float
    is_over: bool
    is_sure: bool
    """Whether enough clicks have followed to show that it stands out."""


class OutageDetector:
    """Keeps the times of clicks, and tells which silences are outages."""

    def __init__(self, state: JoinState, timing: Timing, workers: int) -> None:
        self._missing_clicks = max(_MISSING_CLICKS / workers, _FEWEST_MISSING_CLICKS)
        self._state, self._window = state, timing.window
        self._resolution = min(timing.window / _STEPS_PER_WINDOW, 1.0)
        self._shortest = min(timing.window, _SHORTEST_SILENCE)
        self._silences = self._find_silences()

    @property
    def impressions_to_inspect(self) -> int:
        return min(int(_CLICKS_TO_INSPECT / self._state.click_rate), _MOST_TO_INSPECT)

    def note_clicks(self, times: Times) -> None:
        if len(times):
            click_times, new = self._state.click_times, np.floor(times / self._resolution) * self._resolution
            settled = click_times.searchsorted(new.min())
            click_times = np.concatenate([click_times[:settled], np.union1d(click_times[settled:], new)])
            oldest = max(click_times.searchsorted(self._state.horizon - self._window) - 1, 0)
            self._state.click_times = click_times[oldest:]
            self._silences = self._find_silences()

    def silences(self, first: float, last: float, watermark: float) -> list[Silence]:
        """Those that may hide clicks of impressions between these times."""
        found, click_times = [each for each in self._silences if each.end <= watermark], self._state.click_times
        latest = click_times[: click_times.searchsorted(watermark, "right")][-_FOLLOWING_PAUSES:]
        if len(latest) and watermark - latest[-1] >= self._shortest:
            usual = np.median(np.diff(latest)) if len(latest) == _FOLLOWING_PAUSES else 0
            if watermark - latest[-1] >= _PAUSES_PER_SILENCE * usual:
                found.append(Silence(float(latest[-1]) + self._resolution, watermark, is_over=False, is_sure=False))
        return [each for each in found if each.end > first and each.start < last + self._window]

    def outage_among(self, silences: list[Silence], upcoming: Times) -> Silence | None:
        """`upcoming` holds the times of the impressions that come next."""
        earlier = self._state.labelled_times(max(self.impressions_to_inspect - len(upcoming), 0))
        times = np.sort(np.concatenate([earlier, upcoming]))
        for silence in silences:
            # While delays are unknown, only impressions whose whole window is silent count.
            delays = self._state.delays
            first, last = silence.start - np.nan_to_num(delays), silence.end - np.fmin(delays, self._window)
            if silence.end == math.inf:  # in a complete input, clicks may well stop together with the impressions
                first[:] = silence.start + self._shortest
            due = np.maximum(times.searchsorted(last) - times.searchsorted(first), 0)
            # A few delays of the sample may fall into any silence by chance.
            rate = self._state.click_rate if silence.is_sure else self._state.least_click_rate
            if np.sort(due)[:-3].sum() / len(due) * rate >= self._missing_clicks:
                return silence
        return None

    def _find_silences(self) -> list[Silence]:
        click_times = self._state.click_times
        pauses = np.diff(click_times)
        long = np.flatnonzero(pauses >= self._shortest)
        is_sure = long + _FOLLOWING_PAUSES < len(pauses)
        firsts = np.minimum(long + 1, len(pauses) - _FOLLOWING_PAUSES)  # where few follow, the latest stand in
        following = np.append(0, pauses).take(firsts[:, None] + 1 + np.arange(_FOLLOWING_PAUSES), mode="clip")
        stands_out = pauses[long] >= _PAUSES_PER_SILENCE * np.sort(following)[:, _FOLLOWING_PAUSES // 2]
        starts, ends = (click_times[long] + self._resolution).tolist(), click_times[long + 1].tolist()
        found = np.flatnonzero(stands_out)
        return [Silence(starts[at], ends[at], is_over=True, is_sure=bool(is_sure[at])) for at in found]
