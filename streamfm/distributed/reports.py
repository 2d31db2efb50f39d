"""What each worker tells the others after a round. The leader adds the counts and positions to its own."""

from collections import Counter

import msgspec
import numpy as np

from streamfm.joining.status import JoinStatus
from streamfm.learning.trainer import State
from streamfm.models.model import Tensors
from streamfm.sources.chunk import Position
from streamfm.times import TimeRange

_CLICK_COUNTS = ("matched_clicks", "early_clicks", "double_clicks", "late_clicks")


class Report(msgspec.Struct):
    """Counts are since the last one."""

    learned: int
    rejected: dict[str, int]
    non_finite: int
    clicks: dict[str, int]
    positions: dict[str, Position]
    skipped_times: list[TimeRange]
    pending: int
    paused: str | None
    seconds: float = 0
    may_save: bool = True
    is_done: bool = False
    is_stopping: bool = False


class Reporter:
    def __init__(self, state: State, join: JoinStatus | None) -> None:
        self._state, self._join = state, join
        self.mark()

    def mark(self) -> None:
        state = self._state
        self._learned, self._rejected, self._non_finite = state.learned, state.rejected, state.non_finite
        self._positions, self._clicks = state.positions, self._click_counts()

    @property
    def learned(self) -> int:
        return self._state.learned - self._learned

    def report(self) -> Report:
        state, join = self._state, self._join or JoinStatus()
        return Report(
            self.learned,
            dict(state.rejected - self._rejected),
            state.non_finite - self._non_finite,
            dict(self._click_counts() - self._clicks),
            {origin: now for origin, now in state.positions.items() if now != self._positions.get(origin)},
            state.skipped_times,
            join.pending,
            join.paused,
        )

    def take_in(self, reports: list[Report]) -> None:
        """The other workers'."""
        state = self._state
        for report in reports:
            state.learned, state.non_finite = state.learned + report.learned, state.non_finite + report.non_finite
            state.rejected, state.positions = (
                state.rejected + Counter(report.rejected),
                state.positions | report.positions,
            )
            if state.ledger:
                state.ledger.count_from_elsewhere(report.clicks)
        if self._join:
            self._join.pending_elsewhere = sum(report.pending for report in reports)
            self._join.paused_elsewhere = next((report.paused for report in reports if report.paused), None)

    def _click_counts(self) -> Counter[str]:
        ledger = self._state.ledger
        return Counter({name: ledger.count(name) for name in _CLICK_COUNTS} if ledger else {})


class Array(msgspec.Struct, array_like=True):
    kind: str
    shape: tuple[int, ...]
    data: bytes


def packed(tensors: Tensors) -> dict[str, Array]:
    return {name: Array(array.dtype.str, array.shape, array.tobytes()) for name, array in tensors.items()}


def unpacked(arrays: dict[str, Array]) -> Tensors:
    return {name: np.frombuffer(each.data, each.kind).reshape(each.shape).copy() for name, each in arrays.items()}
