"""Stops a join whose settings plainly do not suit its records, before a model of no clicks is kept."""

import math
from collections import Counter

import numpy as np

from streamfm.errors import Reason, StreamfmError
from streamfm.features.batch import Batch
from streamfm.joining.state import JoinState
from streamfm.settings import JoinSettings
from streamfm.sources.opening import Sources
from streamfm.sources.stream import Source
from streamfm.times import duration

_LEAST_RECORDS = 200
_LEAST_UNMATCHED = 5
_CHECKED_CLICKS = 2000
_DISORDER = 0.1
_NEARLY_ALL = 0.95
_SORT = "are too far out of time order: sort them by time, or raise --grace"


class JoinStartupCheck:
    """Judges the first clicks and impressions of a new store."""

    def __init__(self, state: JoinState, sources: Sources, is_needed: bool, workers: int) -> None:
        self._state, self._is_over = state, not is_needed or state.has_labelled
        self._clicks, self._impressions = Counter[int](), Counter[int]()
        self._click_times, self._labelled_until = np.zeros(0), -math.inf
        self._has_failed, self._is_needed = False, is_needed
        # Files can be sorted, so their order is checked. On a stream, disorder may be the backlog of an outage.
        self._are_impressions_files, self._are_clicks_files = (
            each.bytes_total is not None for each in sources.statuses
        )
        # Most of the clicks that one of several workers sees are another's.
        self._least_unmatched = _LEAST_UNMATCHED if workers == 1 else _LEAST_RECORDS * workers

    @property
    def is_failing(self) -> bool:
        """Whether what has been learned so far is not to be kept."""
        return self._has_failed or (not self._is_over and bool(self._fault(least_records=1)))

    def note_clicks(self, batch: Batch, first_impression_time: float) -> None:
        if not self._is_over:
            self._clicks.update(batch.reason.tolist())
            times = batch.time[(batch.reason == 0) & (batch.time >= first_impression_time)]
            self._click_times = np.append(self._click_times, times)[:_CHECKED_CLICKS]

    def note_impressions(self, batch: Batch) -> None:
        self._impressions.update(dict(enumerate(np.bincount(batch.reason).tolist())))
        if not self._is_over:
            self._labelled_until = batch.time.max(initial=self._labelled_until, where=batch.reason == 0)

    def check(self, is_final: bool = False) -> None:
        if self._is_over:
            if self._is_needed and self._are_impressions_files and (fault := self._impressions_disorder()):
                self.fail(f"{fault} (--keep-going goes on regardless)")
            return
        if fault := self._fault(least_records=1 if is_final else _LEAST_RECORDS):
            self.fail(f"{fault} (--keep-going goes on regardless)")
        self._is_over = self._state.count("matched_clicks") >= _CHECKED_CLICKS

    def fail(self, message: str) -> None:
        self._has_failed = True
        raise StreamfmError(message)

    def _impressions_disorder(self) -> str | None:
        impressions = _without_filtered(self._impressions)
        return _disorder("impressions", impressions, impressions[Reason.LATE_IMPRESSION])

    def _fault(self, least_records: int) -> str | None:
        state, clicks = self._state, _without_filtered(self._clicks)
        faults = clicks.total() - clicks[Reason.NONE]
        if clicks.total() >= least_records and faults >= _NEARLY_ALL * clicks.total():
            reason = Reason(clicks.most_common(1)[0][0])
            return f"{faults:,} of the first {clicks.total():,} clicks were rejected, most because {reason.explanation}"

        overtaken = state.count("overtaken_clicks") * self._are_clicks_files
        if fault := _disorder("clicks", clicks, overtaken) or self._impressions_disorder():
            return fault

        # Only clicks from among the impressions that have been labelled could have matched.
        passed = int((self._click_times <= self._labelled_until).sum())
        is_enough = passed >= self._least_unmatched and min(passed, self._impressions[Reason.NONE]) >= least_records
        if is_enough and not state.count("matched_clicks"):
            return (
                f"none of {passed:,} clicks matches an impression within the window: "
                "check the ids (--join-on, --click-on) and the times (--time, --click-time, --window)"
            )
        return None


def _disorder(name: str, counts: Counter[int], late: int) -> str | None:
    misplaced = late + counts[Reason.STRAY_TIME]
    is_many = misplaced > _DISORDER * max(counts.total(), _LEAST_RECORDS)
    return f"{misplaced:,} of the first {counts.total():,} {name} {_SORT}" if is_many else None


def _without_filtered(counts: Counter[int]) -> Counter[int]:
    return Counter({reason: count for reason, count in counts.items() if reason != Reason.FILTERED})


def check_retention(source: Source, settings: JoinSettings) -> None:
    """A source knows its retention once it is being read."""
    if source.status.retention < settings.wait:
        raise StreamfmError(
            f"a topic keeps its records for {duration(source.status.retention)}, and the join has to wait for "
            f"{duration(settings.wait)}: raise the topic's retention.ms, or shorten --window and --grace"
        )
