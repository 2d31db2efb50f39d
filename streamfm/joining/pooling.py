"""Makes one ledger of several workers', from which any number of workers can go on.

Each worker has read the clicks up to a place of its own. The pooled ledger goes on from the earliest of those
places, and holds every click that any of them holds, so no impression misses its click. Some clicks are then read a
second time, which changes no label.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamfm.columns import as_columns, from_columns
from streamfm.joining.state import CLICK, SEEN, TALLY, Ledger, SavedJoin
from streamfm.sources.chunk import Position


class Stake(NamedTuple):
    saved: SavedJoin
    tensors: dict[str, NDArray[Any]]
    is_idle: bool
    """A worker with no impressions reads no clicks, and must not hold the others' place back for ever."""


def pooled(stakes: Sequence[Stake], remember: int) -> Ledger:
    """The counts are the first stake's."""

    def records(stake: Stake, name: str, kind: np.dtype[Any]) -> NDArray[Any]:
        return from_columns(f"join.{name}", stake.tensors, kind)

    def horizon(stake: Stake) -> float:
        return float(records(stake, "tally", TALLY)["horizon"][0])

    busy = [stake for stake in stakes if not stake.is_idle] or [max(stakes, key=horizon)]
    # Of the copies of a click, the one that has been used is kept.
    clicks = np.concatenate([records(stake, "clicks", CLICK) for stake in busy])
    clicks = _distinct(clicks[np.argsort(-clicks["mark"].astype(int), kind="stable")])
    seen = _distinct(np.concatenate([records(stake, "seen", SEEN) for stake in stakes]))[-remember:]
    tally = records(stakes[0], "tally", TALLY)
    tally["horizon"] = min(map(horizon, busy))
    tally["excused_until"] = max(records(stake, "tally", TALLY)["excused_until"][0] for stake in stakes)
    beats = np.unique(np.concatenate([stake.tensors["join.beats"] for stake in busy]))
    tensors = busy[0].tensors | {"join.beats": beats}
    for name, merged in ("clicks", clicks), ("seen", seen), ("tally", tally):
        tensors |= as_columns(f"join.{name}", merged)

    everywhere = set.intersection(*(set(stake.saved.positions) for stake in busy))
    positions = {name: min((stake.saved.positions[name] for stake in busy), key=_progress) for name in everywhere}
    clocks = set.intersection(*(set(stake.saved.click_clocks) for stake in busy))
    shown: dict[str, float] = {}
    for stake in stakes:
        for name, clock in stake.saved.impression_clocks.items():
            # A partition's own worker has its latest clock. Files share one name, and go by the slowest.
            shown[name] = (max if name else min)(clock, shown.get(name, clock))
    click_clocks = {name: min(stake.saved.click_clocks[name] for stake in busy) for name in clocks}
    saved = msgspec.structs.replace(
        stakes[0].saved, positions=positions, click_clocks=click_clocks, impression_clocks=shown
    )
    return Ledger(saved, tensors)


def _progress(position: Position) -> tuple[int, int, bool]:
    return position.get("offset", 0), position.get("lines", 0), "stamp" in position


def _distinct(records: NDArray[Any]) -> NDArray[Any]:
    """In order of time, and the first of each id and time."""
    records = records[np.lexsort((records["id"], records["time"]))]
    is_new = (np.diff(records["id"]) != 0) | (np.diff(records["time"]) != 0)
    return np.asarray(records[np.append(True, is_new)[: len(records)]])
