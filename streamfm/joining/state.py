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
from streamfm.sources.chunk import Position

COUNTS = ("matched_clicks", "early_clicks", "double_clicks", "late_clicks", "orphan_clicks", "overtaken_clicks")

_ORPHAN, _LATE, _USED = range(3)
CLICK = np.dtype([("id", "u8"), ("time", "f8"), ("arrival", "f8"), ("link", "u4"), ("mark", "u4")])
SEEN = np.dtype([("id", "u8"), ("time", "f8"), ("link", "u8")])
TALLY = np.dtype(
    [(name, "f8") for name in (*COUNTS, "elsewhere", "horizon", "excused_until", "recent_shown", "recent_clicked")]
)
_DELAYS = 256
# The click rate is taken over about this many clicks.
_RECENT_CLICKS = 500


class Timing(NamedTuple):
    window: float
    grace: float

    @property
    def wait(self) -> float:
        return self.window + self.grace


class SavedJoin(msgspec.Struct, frozen=True):
    positions: dict[str, Position]
    """In the clicks."""
    click_clocks: dict[str, float]
    impression_clocks: dict[str, float]
    rejected: dict[str, int]
    """Of the clicks."""


class _Books(NamedTuple):
    clicks: Ring
    seen: Ring
    """The latest impressions."""
    tally: NDArray[Any]
    delays: NDArray[np.float64]
    """From impression to click, for the latest matches."""


class Ledger:
    def __init__(self, saved: SavedJoin | None = None, tensors: dict[str, NDArray[Any]] | None = None) -> None:
        saved, tensors = saved or SavedJoin({}, {}, {}, {}), tensors or {}
        self.positions, self.rejected = dict(saved.positions), Counter(saved.rejected)
        self.click_clocks, self.impression_clocks = dict(saved.click_clocks), dict(saved.impression_clocks)
        self.beats: NDArray[np.float64] = tensors.get("join.beats", np.zeros(0)).copy()
        """The guard's: the moments, rounded, at which there were clicks."""
        self._books = _Books(
            Ring.of(from_columns("join.clicks", tensors, CLICK)),
            Ring.of(from_columns("join.seen", tensors, SEEN)),
            from_columns("join.tally", tensors, TALLY, least=1),
            tensors.get("join.delays", np.full(_DELAYS, math.nan)).copy(),
        )
        if not tensors:
            self._books.tally["horizon"] = self._books.tally["excused_until"] = -math.inf

    def saved(self) -> SavedJoin:
        return SavedJoin(
            dict(self.positions), dict(self.click_clocks), dict(self.impression_clocks), dict(self.rejected)
        )

    def tensors(self) -> dict[str, NDArray[Any]]:
        clicks, seen, tally, delays = self._books
        tensors = {"join.delays": delays, "join.beats": self.beats} | as_columns("join.tally", tally)
        for title, ring in ("join.clicks", clicks), ("join.seen", seen):
            tensors |= as_columns(title, ring.newest(ring.size))
            del tensors[f"{title}.link"]  # a ring makes its links anew
        return tensors

    def count(self, name: str) -> int:
        return int(self._books.tally[name][0])

    def count_from_elsewhere(self, counts: dict[str, int]) -> None:
        """Another worker's. Its clicks look like orphans here, so as many of those go uncounted."""
        for name, count in counts.items():
            self._books.tally[name] += count
            self._books.tally["elsewhere"] += count * (name != "early_clicks")

    @property
    def held_clicks(self) -> int:
        return self._books.clicks.size

    @property
    def has_clicks(self) -> bool:
        """Whether any has ever come."""
        return self.held_clicks > 0 or any(map(self.count, COUNTS))

    @property
    def has_labelled(self) -> bool:
        return self._books.seen.size > 0

    @property
    def nbytes(self) -> int:
        return self._books.clicks.nbytes + self._books.seen.nbytes + self.beats.nbytes

    @property
    def horizon(self) -> float:
        """Impressions before this time cannot be labelled any more, since their clicks may have been dropped."""
        return float(self._books.tally["horizon"][0])

    @property
    def click_rate(self) -> float:
        """Of the latest impressions; a fifth before there are any."""
        tally = self._books.tally[0]
        return float((tally["recent_clicked"] + 1) / (tally["recent_shown"] + 5))

    @property
    def least_click_rate(self) -> float:
        """With no guess in it."""
        tally = self._books.tally[0]
        return float(max(tally["recent_clicked"] - 3, 0) / (tally["recent_shown"] + 1))

    def held_unused(self) -> dict[str, int]:
        """What the clicks in memory count as, if no impression comes for them."""
        marks = np.bincount(self._books.clicks.newest(self.held_clicks)["mark"], minlength=_USED).tolist()
        return {"orphan_clicks": max(marks[_ORPHAN] - self.count("elsewhere"), 0), "late_clicks": marks[_LATE]}

    @property
    def delays(self) -> NDArray[np.float64]:
        """A sample. NaN where there has been no match yet."""
        return self._books.delays

    def labelled_times(self, count: int) -> NDArray[np.float64]:
        return np.asarray(self._books.seen.newest(count)["time"])

    def excuse(self, until: float) -> None:
        """For impressions up to this time, a click counts however late it arrived."""
        self._books.tally["excused_until"] = max(self._books.tally["excused_until"][0], until)

    def advance(self, horizon: float, timing: Timing) -> None:
        self._books.tally["horizon"] = max(self.horizon, horizon)
        _drop_clicks(self._books, self.horizon - timing.window)

    def add_clicks(self, batch: Batch, clocks: NDArray[np.float64], timing: Timing) -> None:
        clicks = self._books.clicks
        self._books = self._books._replace(clicks=clicks.with_room(clicks.size + len(clocks)))
        _add_clicks(self._books, batch, clocks, timing)
        self.rejected = self.rejected + batch.reason_counts()

    def label(self, batch: Batch, clocks: NDArray[np.float64], timing: Timing, remember: int) -> None:
        """Fill in the labels, and the reasons of late and duplicate impressions."""
        seen = self._books.seen
        self._books = self._books._replace(seen=seen.with_room(min(seen.size + len(clocks), remember)))
        _label(self._books, batch, clocks, timing, remember)


@kernel
def _add_clicks(books: _Books, batch: Batch, clocks: NDArray[np.float64], timing: Timing) -> None:
    for event in range(len(clocks)):
        prefetch_ahead(books.seen, batch.id, event)
        prefetch_ahead(books.clicks, batch.id, event)
        if not batch.reason[event]:
            click = push(books.clicks, batch.id[event])
            click.time, click.arrival = batch.time[event], max(clocks[event], batch.time[event])
            click.mark = _LATE if find(books.seen, click.id, 0) else _ORPHAN
            books.tally[0].overtaken_clicks += click.time < click.arrival - timing.window - timing.grace


@kernel
def _drop_clicks(books: _Books, before: float) -> None:
    """Only now is it known that nothing will use a click."""
    for age in range(length(books.clicks), 0, -1):
        click = entry_at(books.clicks, age)
        if click.arrival >= before:
            break
        books.tally[0].late_clicks += click.mark == _LATE
        if click.mark == _ORPHAN and books.tally[0].elsewhere:
            books.tally[0].elsewhere -= 1
        else:
            books.tally[0].orphan_clicks += click.mark == _ORPHAN
        pop(books.clicks)


@inline
def _is_duplicate(seen: Ring, id: np.uint64, time: float, window: float) -> bool:
    age = find(seen, id, 0)
    return bool(age) and abs(time - entry_at(seen, age).time) <= window


@inline
def _claim_clicks(books: _Books, id: np.uint64, time: float, timing: Timing) -> bool:
    """Use up the clicks that belong to an impression, and say whether there are any."""
    tally, claimed, first = books.tally[0], 0, math.inf
    deadline = math.inf if time <= tally.excused_until else time + timing.window + timing.grace
    age = find(books.clicks, id, 0)
    while age:
        click, age = entry_at(books.clicks, age), find(books.clicks, id, age)
        if click.mark != _USED and click.time >= time - timing.window:
            is_in_time = click.time <= time + timing.window and click.arrival <= deadline
            click.mark = _USED if is_in_time else _LATE
            if is_in_time:
                claimed, first = claimed + 1, min(first, click.time)
    if claimed:
        books.delays[int(tally.matched_clicks) % len(books.delays)] = first - time
        tally.matched_clicks += 1
        tally.double_clicks += claimed - 1
        tally.early_clicks += first < time
    return claimed > 0


@kernel
def _label(books: _Books, batch: Batch, clocks: NDArray[np.float64], timing: Timing, remember: int) -> None:
    tally = books.tally[0]
    for event in range(len(clocks)):
        prefetch_ahead(books.seen, batch.id, event)
        prefetch_ahead(books.clicks, batch.id, event)
        id, time = batch.id[event], batch.time[event]
        if batch.reason[event]:
            continue
        if _is_duplicate(books.seen, id, time, timing.window):
            batch.reason[event] = Reason.DUPLICATE_IMPRESSION.value
        elif time < max(tally.horizon, clocks[event] - (timing.window + timing.grace)):
            batch.reason[event] = Reason.LATE_IMPRESSION.value
        else:
            while length(books.seen) >= remember:
                pop(books.seen)
            push(books.seen, id).time = time
            batch.label[event] = is_clicked = _claim_clicks(books, id, time, timing)
            tally.recent_shown, tally.recent_clicked = tally.recent_shown + 1, tally.recent_clicked + is_clicked
            if tally.recent_clicked > _RECENT_CLICKS:
                tally.recent_shown, tally.recent_clicked = tally.recent_shown / 2, tally.recent_clicked / 2
