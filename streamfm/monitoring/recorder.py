"""Records the history of what is learned."""

import math
import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.columns import as_columns, from_columns
from streamfm.features.schema import Schema
from streamfm.learning.outcomes import OUTCOMES
from streamfm.learning.trainer import Step
from streamfm.models.model import Tensors
from streamfm.monitoring.history import Points, extended, point_type
from streamfm.monitoring.quality import auc_of
from streamfm.monitoring.recent import Recent, Stretch
from streamfm.monitoring.served import SERVED_SUMS, ServedGap
from streamfm.monitoring.slices import Slices, slice_fields
from streamfm.monitoring.tallies import FIELD_COUNTS, Tallies, tally
from streamfm.monitoring.unused_paths import UnusedPaths
from streamfm.settings import EventSettings, MonitoringSettings

# "Recent" is at least this many points and clicks, and at most this many points.
_RECENT_POINTS, _RECENT_CLICKS, _MOST_RECENT_POINTS = 12, 1000, 720
# A file's points grow with it.
_FEWEST_EVENTS, _POINTS_PER_FILE = 1000, 100
# Records are opened, for their paths and for the values of slices, only this often.
_LOOK_SECONDS = 0.5


class Levels(NamedTuple):
    """What the rest of the learner has to say, as of now."""

    rejected: int = 0
    matched: int = 0
    unmatched: int = 0
    """These three are running totals."""
    lag: int = 0
    paused: bool = False
    held: bool = False
    fill: float = 0


class Recorder:
    """Sums up each stretch of events as a point. The learner's thread feeds it, and any other may read it."""

    def __init__(
        self,
        settings: MonitoringSettings,
        events: EventSettings,
        schema: Schema,
        capacity: int,
        saved: Tensors,
        is_frozen: bool,
    ) -> None:
        """For a model that `is_frozen`, all of the run counts as recent."""
        self.served, self._is_frozen = ServedGap(), is_frozen
        kind = point_type(len(schema.fields))
        self.history: Points = from_columns("history", saved, kind)
        self.started_at = time.time()
        self.learned_at: float | None = None
        self.is_finite = False
        """Whether the source has an end. Points then go by events, and not by time."""
        missing_keys = [field.missing_key for field in schema.fields]
        self._tallies = Tallies.allocate(missing_keys, slice_fields(schema, settings.slices), capacity)
        self._slices = Slices(schema, self._tallies)
        self._unused = UnusedPaths([*schema.slot_paths, events.label, *events.ignore])
        self._period, self._stretches = settings.chart_every, tuple[Stretch, ...]()
        self._before_restart = self.history[self.history["events"] > 0][-_RECENT_POINTS:]
        self._opened_at, self._looked_at = time.monotonic(), -math.inf
        self._delay, self._before, self._events = math.nan, Levels(), 0

    @property
    def unused_paths(self) -> dict[str, float]:
        """With when each was first listed."""
        return self._unused.first_seen

    def tensors(self) -> Tensors:
        return as_columns(
            "history", self.history[[name for name in self.history.dtype.names or () if name not in SERVED_SUMS]]
        )

    def start(self, levels: Levels) -> None:
        self._before, self._opened_at = levels, time.monotonic()

    def observe(self, step: Step) -> None:
        chunk, _, batch, trace, scores, shadow, _ = step
        self.learned_at = time.time()
        if time.monotonic() > self._looked_at + _LOOK_SECONDS:
            self._looked_at = time.monotonic()
            self._unused.look_at(chunk, batch)
            self._slices.look_at(chunk, batch)
        elif self.is_finite and not self._tallies.outcome["events"][0]:
            self._slices.look_at(chunk, batch)
        tally(self._tallies, batch, trace, scores, shadow)
        if not math.isnan(trace.logits[-1]):
            self._delay = self.learned_at - batch.time[-1]

    @property
    def is_point_due(self) -> bool:
        if self.is_finite:
            return bool(self._tallies.outcome["events"][0] >= max(_FEWEST_EVENTS, self._events / _POINTS_PER_FILE))
        return time.monotonic() - self._opened_at >= self._period

    def close_point(self, levels: Levels) -> None:
        stretch, before = self._open_stretch(), self._before
        point, seconds = stretch.point, stretch.point["seconds"]
        for name in "rejected", "matched", "unmatched":
            point[name] = getattr(levels, name) - getattr(before, name)
        for name in "lag", "paused", "held", "fill":
            point[name] = getattr(levels, name) * seconds
        self._tallies.clear()
        self._slices.clear()
        self.served = ServedGap() if point["sample_weight"][0] else self.served
        self._events += int(point["events"][0])
        self._stretches = (*self._stretches[0 if self._is_frozen else -_MOST_RECENT_POINTS :], stretch)
        self.history = extended(self.history, point, keep_even=self.is_finite)
        self.start(levels)

    def recent(self) -> Recent:
        chosen, clicks, events = [self._open_stretch()], 0.0, 0.0
        for stretch in reversed(self._stretches):
            is_enough = len(chosen) > _RECENT_POINTS and clicks >= _RECENT_CLICKS
            if not self._is_frozen and (is_enough or (self.is_finite and events > self._events / 2)):
                break
            chosen.append(stretch)
            clicks, events = clicks + stretch.point["clicks"][0], events + stretch.point["events"][0]
        if not (events or chosen[0].point["events"][0]):
            chosen += [Stretch(self._before_restart, chosen[0].scores, {})]
        return Recent.of(chosen)

    def _open_stretch(self) -> Stretch:
        tallies, point = self._tallies, np.zeros(1, self.history.dtype)
        point["end"], point["seconds"] = time.time(), time.monotonic() - self._opened_at
        for sums, names in (tallies.outcome, OUTCOMES), (tallies.extra, ("shadow_loss", "returned")):
            for name in names:
                point[name] = sums[name]
        for name, counts in zip(FIELD_COUNTS, tallies.fields, strict=True):
            point[name] = counts
        for name, value in self.served.sums().items():
            point[name] = value
        point["returned"] *= not self._is_frozen  # a feature that stays unseen has not been evicted
        scores: NDArray[np.float64] = tallies.scores.copy()
        if (auc := auc_of(scores)) is not None:
            point["auc"], point["ranked"] = auc * point["weight"], point["weight"]
        if point["events"][0] and not math.isnan(self._delay):
            point["delay"], point["timed"] = self._delay * point["seconds"], point["seconds"]
        return Stretch(point, scores, self._slices.sums())
