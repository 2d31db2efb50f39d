"""What each worker tells the others after a round. The leader adds the counts and positions to its own."""

from collections import Counter

import msgspec

from streamfm.joining.state import JoinState
from streamfm.joining.status import JoinStatus
from streamfm.learning.trainer import Trainer
from streamfm.sources.chunk import Position
from streamfm.times import TimeRange

_CLICK_COUNTS = ("matched_clicks", "early_clicks", "double_clicks", "late_clicks")


class Report(msgspec.Struct):
    """One worker's round. Counts are since the last report."""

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
    """Tells what one worker has done since the last `mark`."""

    def __init__(self, trainer: Trainer, join: JoinState | None, status: JoinStatus | None) -> None:
        self._trainer, self._join, self._status = trainer, join, status or JoinStatus()
        self.mark()

    def mark(self) -> None:
        trainer = self._trainer
        self._learned, self._rejected, self._non_finite = trainer.learned, trainer.rejected, trainer.non_finite
        self._positions, self._clicks = trainer.positions, self._click_counts()

    @property
    def learned(self) -> int:
        return self._trainer.learned - self._learned

    def report(self) -> Report:
        trainer = self._trainer
        return Report(
            self.learned,
            dict(trainer.rejected - self._rejected),
            trainer.non_finite - self._non_finite,
            dict(self._click_counts() - self._clicks),
            {origin: now for origin, now in trainer.positions.items() if now != self._positions.get(origin)},
            trainer.skipped.ranges,
            self._status.pending,
            self._status.paused,
        )

    def add(self, reports: list[Report]) -> None:
        """The other workers'."""
        for report in reports:
            self._trainer.count(report.learned, report.rejected, report.non_finite)
            self._trainer.seek(report.positions)
            if self._join:
                self._join.count_from_elsewhere(report.clicks)
        self._status.pending_elsewhere = sum(report.pending for report in reports)
        self._status.paused_elsewhere = next((report.paused for report in reports if report.paused), None)

    def _click_counts(self) -> Counter[str]:
        return Counter({name: self._join.count(name) for name in _CLICK_COUNTS} if self._join else {})
