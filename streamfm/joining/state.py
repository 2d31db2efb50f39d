"""What the join remembers, and the rule by which it labels. All of it goes into each checkpoint."""

import math
from collections import Counter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamfm.columns import as_columns, from_columns
from streamfm.compiled.jit import inline, kernel
from streamfm.errors import Reason
from streamfm.features.batch import Batch
from streamfm.joining.ring import Ring, entry_at, find, length, pop, prefetch_ahead, push
from streamfm.settings import JoinSettings
from streamfm.sources.chunk import Position

COUNTS = ("matched_clicks", "early_clicks", "double_clicks", "late_clicks", "orphan_clicks", "overtaken_clicks")

_ORPHAN, _LATE, _USED = range(3)
CLICK = np.dtype([("id", "u8"), ("time", "f8"), ("arrival", "f8"), ("link", "u4"), ("mark", "u4")])
SEEN = np.dtype([("id", "u8"), ("time", "f8"), ("link", "u8")])
_COUNTER_NAMES = (*COUNTS, "elsewhere", "horizon", "excused_until", "recent_shown", "recent_clicked")
COUNTERS = np.dtype([(name, "f8") for name in _COUNTER_NAMES])
_DELAYS = 256
# The click rate is taken over about this many clicks.
_RECENT_CLICKS = 500


class Timing(NamedTuple):
    """The window and the grace period in seconds, as kernels take them."""

    window: float
    grace: float

    @classmethod
    def of(cls, settings: JoinSettings) -> "Timing":
        assert settings.window is not None
        return cls(settings.window, settings.grace)

    @property
    def wait(self) -> float:
        return self.window + self.grace


class SavedJoin(msgspec.Struct, frozen=True):
    """The part of the join's state that a manifest holds."""

    positions: dict[str, Position]
    """In the clicks."""
    click_clocks: dict[str, float]
    impression_clocks: dict[str, float]
    rejected: dict[str, int]
    """Of the clicks."""


class _Tables(NamedTuple):
    """The part of the join's state that kernels work on."""

    clicks: Ring
    seen: Ring
    """The latest impressions."""
    counters: NDArray[Any]
    delays: NDArray[np.float64]
    """From impression to click, for the latest matches."""


class JoinState:
    """The clicks that wait for an impression, the impressions seen, and how far the clicks have been read."""

    def __init__(self, saved: SavedJoin | None = None, tensors: dict[str, NDArray[Any]] | None = None) -> None:
        saved, tensors = saved or SavedJoin({}, {}, {}, {}), tensors or {}
        self.positions, self.rejected = dict(saved.positions), Counter(saved.rejected)
        self.click_clocks, self.impression_clocks = dict(saved.click_clocks), dict(saved.impression_clocks)
        self.revision = 0
        """Goes up when clicks are read. Labelling changes the trainer too, so that is not counted here."""
        self.click_times: NDArray[np.float64] = tensors.get("join.beats", np.zeros(0)).copy()
        """For the outage detector: the moments, rounded, at which there were clicks."""
        self._tables = _Tables(
            Ring.of(from_columns("join.clicks", tensors, CLICK)),
            Ring.of(from_columns("join.seen", tensors, SEEN)),
            from_columns("join.tally", tensors, COUNTERS, least=1),
            tensors.get("join.delays", np.full(_DELAYS, math.nan)).copy(),
        )
        if not tensors:
            self._tables.counters["horizon"] = self._tables.counters["excused_until"] = -math.inf

    @classmethod
    def of(cls, saved: SavedJoin | None, tensors: dict[str, NDArray[Any]]) -> "JoinState | None":
        """None for a checkpoint that has never had a join."""
        return cls(saved, tensors) if saved else None

    def saved(self) -> SavedJoin:
        return SavedJoin(
            dict(self.positions), dict(self.click_clocks), dict(self.impression_clocks), dict(self.rejected)
        )

    def tensors(self) -> dict[str, NDArray[Any]]:
        clicks, seen, counters, delays = self._tables
        tensors = {"join.delays": delays, "join.beats": self.click_times} | as_columns("join.tally", counters)
        for title, ring in ("join.clicks", clicks), ("join.seen", seen):
            tensors |= as_columns(title, ring.newest(ring.size))
            del tensors[f"{title}.link"]  # a ring makes its links anew
        return tensors

    def count(self, name: str) -> int:
        return int(self._tables.counters[name][0])

    def count_from_elsewhere(self, counts: dict[str, int]) -> None:
        """Another worker's. Its clicks look like orphans here, so as many of those go uncounted."""
        for name, count in counts.items():
            self._tables.counters[name] += count
            self._tables.counters["elsewhere"] += count * (name != "early_clicks")

    @property
    def held_clicks(self) -> int:
        return self._tables.clicks.size

    @property
    def has_clicks(self) -> bool:
        """Whether any has ever come."""
        return self.held_clicks > 0 or any(map(self.count, COUNTS))

    @property
    def has_labelled(self) -> bool:
        return self._tables.seen.size > 0

    @property
    def nbytes(self) -> int:
        return self._tables.clicks.nbytes + self._tables.seen.nbytes + self.click_times.nbytes

    @property
    def horizon(self) -> float:
        """Impressions before this time cannot be labelled any more, since their clicks may have been dropped."""
        return float(self._tables.counters["horizon"][0])

    @property
    def click_rate(self) -> float:
        """Of the latest impressions; a fifth before there are any."""
        counters = self._tables.counters[0]
        return float((counters["recent_clicked"] + 1) / (counters["recent_shown"] + 5))

    @property
    def least_click_rate(self) -> float:
        """With no guess in it."""
        counters = self._tables.counters[0]
        return float(max(counters["recent_clicked"] - 3, 0) / (counters["recent_shown"] + 1))

    def held_unused(self) -> dict[str, int]:
        """What the clicks in memory count as, if no impression comes for them."""
        marks = np.bincount(self._tables.clicks.newest(self.held_clicks)["mark"], minlength=_USED).tolist()
        return {"orphan_clicks": max(marks[_ORPHAN] - self.count("elsewhere"), 0), "late_clicks": marks[_LATE]}

    @property
    def delays(self) -> NDArray[np.float64]:
        """A sample. NaN where there has been no match yet."""
        return self._tables.delays

    def labelled_times(self, count: int) -> NDArray[np.float64]:
        return np.asarray(self._tables.seen.newest(count)["time"])

    def seek(self, positions: dict[str, Position]) -> None:
        if self.positions != (moved := self.positions | positions):
            self.positions, self.revision = moved, self.revision + 1

    def waive_deadline(self, until: float) -> None:
        """For impressions up to this time, a click counts however late it arrived."""
        self._tables.counters["excused_until"] = max(self._tables.counters["excused_until"][0], until)

    def advance(self, horizon: float, timing: Timing) -> None:
        self._tables.counters["horizon"] = max(self.horizon, horizon)
        _drop_clicks(self._tables, self.horizon - timing.window)

    def add_clicks(self, batch: Batch, clocks: NDArray[np.float64], timing: Timing) -> None:
        clicks = self._tables.clicks
        self._tables = self._tables._replace(clicks=clicks.with_room(clicks.size + len(clocks)))
        _add_clicks(self._tables, batch, clocks, timing)
        self.rejected, self.revision = self.rejected + batch.reason_counts(), self.revision + 1

    def label(self, batch: Batch, clocks: NDArray[np.float64], timing: Timing, remember: int) -> None:
        """Fill in the labels, and the reasons of late and duplicate impressions."""
        seen = self._tables.seen
        self._tables = self._tables._replace(seen=seen.with_room(min(seen.size + len(clocks), remember)))
        _label(self._tables, batch, clocks, timing, remember)


@kernel
def _add_clicks(tables: _Tables, batch: Batch, clocks: NDArray[np.float64], timing: Timing) -> None:
    for event in range(len(clocks)):
        prefetch_ahead(tables.seen, batch.id, event)
        prefetch_ahead(tables.clicks, batch.id, event)
        if not batch.reason[event]:
            click = push(tables.clicks, batch.id[event])
            click.time, click.arrival = batch.time[event], max(clocks[event], batch.time[event])
            click.mark = _LATE if find(tables.seen, click.id, 0) else _ORPHAN
            tables.counters[0].overtaken_clicks += click.time < click.arrival - timing.window - timing.grace


@kernel
def _drop_clicks(tables: _Tables, before: float) -> None:
    """Only now is it known that nothing will use a click."""
    for age in range(length(tables.clicks), 0, -1):
        click = entry_at(tables.clicks, age)
        if click.arrival >= before:
            break
        tables.counters[0].late_clicks += click.mark == _LATE
        if click.mark == _ORPHAN and tables.counters[0].elsewhere:
            tables.counters[0].elsewhere -= 1
        else:
            tables.counters[0].orphan_clicks += click.mark == _ORPHAN
        pop(tables.clicks)


@inline
def _is_duplicate(seen: Ring, id: np.uint64, time: float, window: float) -> bool:
    age = find(seen, id, 0)
    return bool(age) and abs(time - entry_at(seen, age).time) <= window


@inline
def _claim_clicks(tables: _Tables, id: np.uint64, time: float, timing: Timing) -> bool:
    """Use up the clicks that belong to an impression, and say whether there are any."""
    counters, claimed, first = tables.counters[0], 0, math.inf
    deadline = math.inf if time <= counters.excused_until else time + timing.window + timing.grace
    age = find(tables.clicks, id, 0)
    while age:
        click, age = entry_at(tables.clicks, age), find(tables.clicks, id, age)
        if click.mark != _USED and click.time >= time - timing.window:
            is_in_time = click.time <= time + timing.window and click.arrival <= deadline
            click.mark = _USED if is_in_time else _LATE
            if is_in_time:
                claimed, first = claimed + 1, min(first, click.time)
    if claimed:
        tables.delays[int(counters.matched_clicks) % len(tables.delays)] = first - time
        counters.matched_clicks += 1
        counters.double_clicks += claimed - 1
        counters.early_clicks += first < time
    return claimed > 0


@kernel
def _label(tables: _Tables, batch: Batch, clocks: NDArray[np.float64], timing: Timing, remember: int) -> None:
    counters = tables.counters[0]
    for event in range(len(clocks)):
        prefetch_ahead(tables.seen, batch.id, event)
        prefetch_ahead(tables.clicks, batch.id, event)
        id, time = batch.id[event], batch.time[event]
        if batch.reason[event]:
            continue
        if _is_duplicate(tables.seen, id, time, timing.window):
            batch.reason[event] = Reason.DUPLICATE_IMPRESSION.value
        elif time < max(counters.horizon, clocks[event] - (timing.window + timing.grace)):
            batch.reason[event] = Reason.LATE_IMPRESSION.value
        else:
            while length(tables.seen) >= remember:
                pop(tables.seen)
            push(tables.seen, id).time = time
            batch.label[event] = is_clicked = _claim_clicks(tables, id, time, timing)
            counters.recent_shown += 1
            counters.recent_clicked += is_clicked
            if counters.recent_clicked > _RECENT_CLICKS:
                counters.recent_shown, counters.recent_clicked = counters.recent_shown / 2, counters.recent_clicked / 2
