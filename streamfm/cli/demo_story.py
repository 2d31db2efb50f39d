"""What goes wrong in the demo and when, and what the terminal says about it."""

import math
from collections import deque
from typing import NamedTuple

from streamfm.simulation.incidents import DRIFT_FIELD, DRIFT_VALUE, NEW_NAME, RENAMED_FIELD, ClickFeed, IncidentTraffic

SLICES = (DRIFT_FIELD, "ad.format")

_SHORTEST_SECONDS, _LONGEST_SECONDS = 30, 120
_WAITING_SECONDS = 10  # about what the join takes to pause and to resume


class _Act(NamedTuple):
    """One phase of the demo."""

    start: float
    """As a share of the story."""
    news: str
    is_renamed: bool = False
    is_shifted: bool = True
    is_down: bool = False


_ACTS = (
    _Act(0, "All is well. Watch the served log loss fall below the shadow LR's, with no findings.", is_shifted=False),
    _Act(
        0.32,
        f"Drift: an app release renames {RENAMED_FIELD} to {NEW_NAME}, and users in {DRIFT_VALUE} click far "
        "less. Look for findings that name both, and at the chart of missing values. Served loss rises above "
        "progressive loss until a snapshot that has learned the change is published.",
        is_renamed=True,
    ),
    _Act(
        0.52,
        f"{RENAMED_FIELD} is back. Users in {DRIFT_VALUE} still click less, but the model learns that. "
        "Watch the findings clear.",
    ),
    _Act(
        0.76,
        "Outage: the click feed stops. Watch learning pause, so that the model is not taught that nobody clicks. "
        "The scorer keeps answering.",
        is_down=True,
    ),
    _Act(0.88, "The click feed is back, with its backlog. Watch learning resume by itself and catch up."),
    _Act(0.99, "That was the last incident. The charts show the drift, and the pause is shaded."),
)


class Story:
    """Fits itself to a run of this many seconds, where 0 is endless. A run that is too short has no incidents."""

    def __init__(self, run_seconds: float) -> None:
        self.traffic, self.feed, self.news = IncidentTraffic(drift=0.05), ClickFeed(), deque[str]()
        self._run_seconds, self._clock = run_seconds or math.inf, 0.0
        self._seconds = min(self._run_seconds, _LONGEST_SECONDS) - _WAITING_SECONDS
        self._acts = deque(_ACTS if self._run_seconds >= _SHORTEST_SECONDS else ())

    def is_over(self, seconds_run: float) -> bool:
        return seconds_run > self._run_seconds and not self._acts

    def advance(self, seconds: float) -> None:
        self._clock += seconds
        if self._acts and self._acts[0].start * self._seconds <= self._clock:
            act = self._acts.popleft()
            self.traffic.is_renamed, self.traffic.is_shifted = act.is_renamed, act.is_shifted
            self.feed.is_down = act.is_down
            self.news.append(act.news)
