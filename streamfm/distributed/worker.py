"""A learner that is one of several."""

import dataclasses
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from streamfm.distributed.group import LEADER, Group
from streamfm.distributed.reports import Array, Report, Reporter, packed, unpacked
from streamfm.distributed.rows import Merger, slack_of
from streamfm.errors import StreamfmError
from streamfm.features.batch import BATCH_EVENTS, Batch
from streamfm.features.schema import Schema
from streamfm.joining.pooling import Stake, pooled
from streamfm.joining.state import SavedJoin
from streamfm.learner import Learner
from streamfm.learning.resuming import inheritable, inheriting
from streamfm.learning.trainer import State
from streamfm.models.logistic import Predictions
from streamfm.models.model import check_budget
from streamfm.monitoring.dead_letters import dead_letter_path
from streamfm.monitoring.quality import Quality
from streamfm.settings import Settings
from streamfm.snapshots.store import Store
from streamfm.sources.chunk import Position

log = logging.getLogger(__name__)

_ROUND_EVENTS, _LONGEST_ROUND_SECONDS = 40_000, 0.5
# A young model changes quickly, so at first a round is this share of all that has been learned.
_YOUNG_SHARE = 0.05
_OWN_SETTINGS = {"store": None, "carry_from": None, "report": None}


class _Start(msgspec.Struct):
    """What a follower needs to make the leader's model: a checkpoint, or else the fields."""

    checkpoint: str | None = None
    schema: Schema | None = None
    positions: dict[str, Position] = {}
    settings: dict[str, Any] = {}
    is_stopping: bool = False
    is_final: bool = False


class _Holdings(msgspec.Struct):
    """What only a checkpoint needs of a worker."""

    quality: dict[str, Array]
    join: SavedJoin | None
    ledger: dict[str, Array]
    is_idle: bool


class Worker(Learner):
    """Only the leader's counts and positions cover all workers, and only it has the store."""

    tick_seconds = 0.005

    def __init__(self, settings: Settings, group: Group, stop: threading.Event) -> None:
        if settings.engine != "kernels" or settings.compare:
            raise StreamfmError("several workers learn one model with the kernels: leave out --engine and --compare")
        self.group, self._stop, self._given = group, stop, settings
        if settings.carry_from and (settings.no_store or not settings.store):
            raise StreamfmError("with several workers, --from needs a --store")
        self.workers, self.is_leader, self._has_ended = group.size, group.is_leader, False
        self._merges, self._merging_seconds, self._checkpoint_bytes = 0, 0.0, 0
        if not group.is_leader:
            letters = dead_letter_path(settings.model_copy(update={"store": None}) if settings.no_store else settings)
            own = {"dead_letters": letters and letters.with_name(f"{letters.stem}-{group.rank}{letters.suffix}")}
            settings = settings.model_copy(update=_OWN_SETTINGS | own)
        super().__init__(settings)

    def agree_on_start(self, choose_fields: Callable[[Callable[[], None]], None]) -> None:
        """The leader calls `choose_fields` if it has to, which must keep calling its argument while it waits."""
        if self.is_leader:
            if self.needs_sample:
                choose_fields(self._keep_waiting)
            if self.state and self.settings.carry_from and not self.snapshot:
                self.checkpoint()
            start = _Start(is_final=True, settings=inheritable(self.settings), positions=self.positions)
            start.checkpoint = self.snapshot.name if self.snapshot else None
            start.schema = self.state.schema if self.state else None
            self._exchange(start)
        else:
            self._follow_start()
        if self.state:
            check_budget(2 * self.settings.memory)
            self._merger = Merger(self.state.model, self.state.rates, self.group)
            self.state.on_learned = self._merger.note
            self._reporter = Reporter(self.state, self.join_status)
            self._round_ends, self._round_events, self._learned_by_all = 0.0, BATCH_EVENTS, self.state.learned
            self._round_started = time.monotonic()
            if self.checkpoints:
                self.checkpoints.prepare = self._prepare_checkpoint

    def between_batches(self, may_save: bool, is_whole: bool) -> bool:
        self.keep_watch()
        is_due = time.monotonic() >= self._round_ends or self._reporter.learned >= self._round_events
        before = self.snapshot
        if is_due and is_whole:
            self._end_round(may_save, is_done=False)
        return self.snapshot is not before

    def summary(self) -> dict[str, Any]:
        per_merge = (self.group.bytes_sent - self._checkpoint_bytes) // max(self._merges, 1)
        merging = {"merges": self._merges, "bytes_per_merge": per_merge, "checkpoint_bytes": self._checkpoint_bytes}
        return super().summary() | {
            "workers": self.group.size,
            "merging": merging | {"seconds": self._merging_seconds},
        }

    def finish(self) -> None:
        while not self._has_ended:
            self._end_round(may_save=True, is_done=True)

    def close(self, save: bool = True) -> None:
        """Whatever has not been merged cannot be saved, as the others' positions would be wrong."""
        super().close(save and self._has_ended)

    def _exchange(self, own: _Start) -> _Start:
        """Returns the leader's."""
        own.is_stopping = self._stop.is_set()
        starts = self.group.gather(own, _Start)
        if any(start.is_stopping for start in starts):
            self._stop.set()
        return starts[LEADER]

    def _keep_waiting(self) -> None:
        self._exchange(_Start())

    def _follow_start(self) -> None:
        while not (start := self._exchange(_Start())).is_final:
            pass
        agreed = Settings.of(start.settings)
        self.settings = self.settings.model_copy(update={name: getattr(agreed, name) for name in start.settings})
        if start.checkpoint:
            assert self._given.store is not None
            store = Store(self._given.store)
            if start.checkpoint not in store.names():
                raise StreamfmError(f"every worker must see the same store, and {store} lacks {start.checkpoint} here")
            manifest = store.manifest(start.checkpoint)
            self.settings = inheriting(self.settings, manifest)
            self.state = self._adopt(State.load(self.settings, store, manifest))
            self.state.quality = Quality()
        elif start.schema:
            self.state = self._adopt(State.new(self.settings, start.schema))
            self.state.positions = start.positions

    def _end_round(self, may_save: bool, is_done: bool) -> None:
        assert self.state is not None
        started, own = time.monotonic(), self._reporter.report()
        own.seconds, own.may_save = started - self._round_started, may_save
        own.is_done, own.is_stopping = is_done, self._stop.is_set()
        reports = self.group.gather(own, Report)
        learned = [report.learned for report in reports]
        if any(learned):
            self._merger.merge(learned, everything=False)
            self._lend_events(learned)
            self._merges += 1
        self.state.skipped_times = sorted({times for report in reports for times in report.skipped_times})
        if any(report.is_stopping for report in reports):
            self._stop.set()
        is_last = all(report.is_done for report in reports)
        self._merging_seconds += time.monotonic() - started

        if self.is_leader:
            self._reporter.take_in(reports[1:])
            if any(report.learned or report.rejected or report.positions for report in reports):
                self._changed()
            if is_last:
                started = time.monotonic()
                self._merge_everything()
                if self.checkpoints:
                    self.checkpoints.seconds_spent += time.monotonic() - started
            elif all(report.may_save for report in reports):
                self.checkpoint_if_due()
            self.group.from_leader(False)
        else:
            while self.group.from_leader(False):
                self._merge_everything()
        self._has_ended = is_last
        self._start_round(reports)

    def _start_round(self, reports: list[Report]) -> None:
        """Rounds end by the clock, so that the workers arrive together however their speeds differ."""
        self._reporter.mark()
        self._learned_by_all += sum(report.learned for report in reports)
        slack = slack_of(self.group)
        young = slack * _YOUNG_SHARE * self._learned_by_all / self.group.size
        events = min(max(young, 1), self.settings.merge_every or slack * _ROUND_EVENTS)
        fastest = max(report.learned / report.seconds for report in reports)
        self._round_started, self._round_events = time.monotonic(), int(1.5 * events) + 1
        self._round_ends = self._round_started + min(events / (fastest or 1e-9), _LONGEST_ROUND_SECONDS)

    def _lend_events(self, learned: list[int]) -> None:
        """The leader's gate and monitor judge by its own events. While it has none, it borrows some."""
        assert self.state is not None
        if learned[LEADER]:
            return
        lender, lent = int(np.argmax(learned)), {}
        if lender == self.group.rank:
            events, logits = self.state.gate.recent.last(min(learned[lender], BATCH_EVENTS))
            lent = packed(events._asdict() | {"logits": logits})
        tensors = unpacked(self.group.gather(lent, dict[str, Array])[lender])
        if self.is_leader:
            logits = tensors.pop("logits")
            events = Batch(**tensors)
            self.state.gate.observe(events, Predictions.of(events, logits), int(np.isfinite(logits).sum()))

    def _prepare_checkpoint(self, state: State) -> State:
        if not self._has_ended:
            self._merge_everything()
        return dataclasses.replace(state, ledger=self._pooled_ledger) if self.join_status else state

    def _merge_everything(self) -> None:
        state, group, sent = self.state, self.group, self.group.bytes_sent
        assert state is not None
        if group.is_leader:
            group.from_leader(True)
        if self._given.store and not self._given.no_store:
            self._merger.merge([1] * group.size, everything=True)
        ledger = state.ledger if self.join_status else None
        own = _Holdings(
            packed(state.quality.tensors()),
            ledger.saved() if ledger else None,
            packed(ledger.tensors() if ledger else {}),
            bool(self.join_status and self.join_status.is_idle),
        )
        holdings = group.to_leader(own, _Holdings)
        self._checkpoint_bytes += group.bytes_sent - sent
        if not group.is_leader:
            state.quality = Quality()
            return
        for each in holdings[1:]:
            state.quality.take_in(unpacked(each.quality))
        stakes = [Stake(each.join, unpacked(each.ledger), each.is_idle) for each in holdings if each.join]
        self._pooled_ledger = pooled(stakes, self.settings.remember) if stakes else None
