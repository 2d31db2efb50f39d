"""Makes one join state of several workers', from which any number of workers can go on.

Each worker has read the clicks up to a place of its own. The merged state goes on from the earliest of those
places, and holds every click that any of them holds, so no impression misses its click. Some clicks are then read a
second time, which changes no label.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.columns import as_columns, from_columns
from streamfm.joining.state import CLICK, COUNTERS, SEEN, JoinState, SavedJoin
from streamfm.sources.chunk import Position


class WorkerState(NamedTuple):
    """One worker's join state."""

    saved: SavedJoin
    tensors: dict[str, NDArray[Any]]
    is_idle: bool
    """A worker with no impressions reads no clicks, and must not hold the others' place back for ever."""


def merged_state(workers: Sequence[WorkerState], remember: int) -> JoinState:
    """The counts are the first worker's."""

    def records(worker: WorkerState, name: str, kind: np.dtype[Any]) -> NDArray[Any]:
        return from_columns(f"join.{name}", worker.tensors, kind)

    def horizon(worker: WorkerState) -> float:
        return float(records(worker, "tally", COUNTERS)["horizon"][0])

    busy = [worker for worker in workers if not worker.is_idle] or [max(workers, key=horizon)]
    # Of the copies of a click, the one that has been used is kept.
    clicks = np.concatenate([records(worker, "clicks", CLICK) for worker in busy])
    clicks = _distinct(clicks[np.argsort(-clicks["mark"].astype(int), kind="stable")])
    seen = _distinct(np.concatenate([records(worker, "seen", SEEN) for worker in workers]))[-remember:]
    counters = records(workers[0], "tally", COUNTERS)
    counters["horizon"] = min(map(horizon, busy))
    counters["excused_until"] = max(records(worker, "tally", COUNTERS)["excused_until"][0] for worker in workers)
    click_times = np.unique(np.concatenate([worker.tensors["join.beats"] for worker in busy]))
    tensors = busy[0].tensors | {"join.beats": click_times}
    for name, merged in ("clicks", clicks), ("seen", seen), ("tally", counters):
        tensors |= as_columns(f"join.{name}", merged)

    everywhere = set.intersection(*(set(worker.saved.positions) for worker in busy))
    positions = {name: min((worker.saved.positions[name] for worker in busy), key=_progress) for name in everywhere}
    clocks = set.intersection(*(set(worker.saved.click_clocks) for worker in busy))
    shown: dict[str, float] = {}
    for worker in workers:
        for name, clock in worker.saved.impression_clocks.items():
            # A partition's own worker has its latest clock. Files share one name, and go by the slowest.
            shown[name] = (max if name else min)(clock, shown.get(name, clock))
    click_clocks = {name: min(worker.saved.click_clocks[name] for worker in busy) for name in clocks}
    return JoinState(SavedJoin(positions, click_clocks, shown, workers[0].saved.rejected), tensors)


def _progress(position: Position) -> tuple[int, int, bool]:
    return position.get("offset", 0), position.get("lines", 0), "stamp" in position


def _distinct(records: NDArray[Any]) -> NDArray[Any]:
    """In order of time, and the first of each id and time."""
    records = records[np.lexsort((records["id"], records["time"]))]
    is_new = (np.diff(records["id"]) != 0) | (np.diff(records["time"]) != 0)
    return np.asarray(records[np.append(True, is_new)[: len(records)]])
