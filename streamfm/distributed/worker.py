"""A run that is one of several."""

import threading
import time
from contextlib import closing
from typing import Any

import msgspec
import numpy as np
from safetensors.numpy import load as unpacked
from safetensors.numpy import save as packed

from streamfm.distributed.group import LEADER, Group
from streamfm.distributed.reports import Report, Reporter
from streamfm.distributed.rows import Merger, slack_of
from streamfm.distributed.sources import NoSource, listed, share_of
from streamfm.errors import StreamfmError
from streamfm.evaluation.evaluator import Evaluator
from streamfm.features.batch import BATCH_EVENTS, Batch
from streamfm.features.schema import Schema
from streamfm.features.stream import Featurized
from streamfm.joining.merging import WorkerState, merged_state
from streamfm.joining.state import JoinState, SavedJoin
from streamfm.learning.recent import RecentEvents
from streamfm.learning.trainer import Step
from streamfm.models.logistic import Predictions
from streamfm.models.model import check_budget
from streamfm.monitoring.rejects import dead_letter_path
from streamfm.pipeline import choose_fields, read
from streamfm.pipeline.engines import new_trainer
from streamfm.pipeline.resolving import open_sources
from streamfm.pipeline.run import Run
from streamfm.publishing.checkpoint import RunState
from streamfm.publishing.gate import Gate
from streamfm.settings import EvaluationSettings, Settings, names_in
from streamfm.snapshots.store import Store
from streamfm.sources.chunk import Position
from streamfm.sources.opening import Sources
from streamfm.sources.stream import Item, PositionUpdate

_ROUND_EVENTS, _LONGEST_ROUND_SECONDS = 40_000, 0.5
# A young model changes quickly, so at first a round is this share of all that has been learned.
_YOUNG_SHARE = 0.05


class _Start(msgspec.Struct):
    """What a follower needs to make the leader's model: a checkpoint, or else the fields."""

    checkpoint: str | None = None
    schema: Schema | None = None
    positions: dict[str, Position] = {}
    settings: dict[str, Any] = {}
    is_stopping: bool = False
    is_final: bool = False


class _CheckpointState(msgspec.Struct):
    """What only a checkpoint needs of a worker."""

    quality: bytes
    join: SavedJoin | None
    join_tensors: bytes
    is_idle: bool


class Worker(Run):
    """Only the leader's counts and positions cover all workers, and only it has the store."""

    tick_seconds = 0.005

    def __init__(self, given: Settings, is_shown: bool, group: Group, stop: threading.Event) -> None:
        """A follower waits here until the leader has called `open_sources`."""
        if given.model.engine != "kernels" or given.evaluation.compare:
            raise StreamfmError("several workers learn one model with the kernels: leave out --engine and --compare")
        for name in sorted(given.changed & names_in(EvaluationSettings)):
            raise StreamfmError(f"--{name.replace('_', '-')} needs all the events in one process, so use one worker")
        if given.store.carry_from and not given.store.target:
            raise StreamfmError("with several workers, --from needs a --store")
        self._group, self._stop, self._store = group, stop, given.store.target
        self.workers, self.is_leader = group.size, group.is_leader
        self._is_agreed, self._has_ended, self._recent = False, False, RecentEvents()
        self._merged_join: JoinState | None = None
        self._merges, self._merging_seconds, self._checkpoint_bytes, self._last_merge_seconds = 0, 0.0, 0, 0.0
        if not group.is_leader:
            letters = dead_letter_path(given.monitoring, given.store)
            letters = letters and letters.with_name(f"{letters.stem}-{group.rank}{letters.suffix}")
            given = given.replacing(store=None, carry_from=None, report=None, dead_letters=letters)
        super().__init__(given, is_shown)

    @property
    def saving_seconds(self) -> float:
        return super().saving_seconds + self._last_merge_seconds * bool(self.publisher)

    def open_sources(self) -> Sources:
        """This worker's sources, once all have agreed on the model to start from."""
        settings = self._lead_start() if self.is_leader else self.settings
        if self.trainer is None:  # there are no events, or the group was stopped before the first
            return Sources(NoSource())
        check_budget(2 * settings.model.memory)
        self._merger = Merger(self.trainer.model, self.trainer.rates, self._group)
        self._reporter = Reporter(self.trainer, self.join_state, self.join_status)
        self._round_ends, self._round_events, self._learned_by_all = 0.0, BATCH_EVENTS, self.trainer.learned
        self._round_started = time.monotonic()
        return share_of(settings, self._group)

    def start_evaluating(self, sources: Sources) -> Evaluator | None:
        """Served figures are of the leader's share."""
        return super().start_evaluating(sources) if self.is_leader else None

    def summary(self, is_final: bool = False) -> dict[str, Any]:
        per_merge = (self._group.bytes_sent - self._checkpoint_bytes) // max(self._merges, 1)
        merging = {"merges": self._merges, "bytes_per_merge": per_merge, "checkpoint_bytes": self._checkpoint_bytes}
        return super().summary(is_final) | {
            "workers": self.workers,
            "merging": merging | {"seconds": self._merging_seconds},
        }

    def finish(self) -> None:
        while not self._has_ended:
            self._end_round(may_save=True, is_done=True)

    def close(self, save: bool = True) -> None:
        """Whatever has not been merged cannot be saved, as the others' positions would be wrong."""
        super().close(save and self._has_ended)

    def _learn(self, events: Featurized) -> Step:
        step = super()._learn(events)
        self._merger.note(step.batch, step.trace)
        if step.learned and not self.is_leader:
            self._recent.add(step.weighted, step.scores.logits)
        return step

    def _write_if_due(self, may_save: bool) -> None:
        if time.monotonic() >= self._round_ends or self._reporter.learned >= self._round_events:
            self._end_round(may_save, is_done=False)

    def _exchange(self, own: _Start) -> _Start:
        """Returns the leader's."""
        own.is_stopping = self._stop.is_set()
        starts = self._group.gather(own, _Start)
        if any(start.is_stopping for start in starts):
            self._stop.set()
        return starts[LEADER]

    def _lead_start(self) -> Settings:
        settings = self.settings.replacing(sources=listed(self.settings.sources.names))
        if self.needs_sample:
            self._choose_fields(open_sources(settings))
        start = _Start(is_final=True, positions=self.positions, settings=settings.as_json(["sources", "clicks"]))
        if trainer := self.trainer:
            self._stored_settings |= start.settings
            if self.publisher and settings.store.carry_from and not self.last_checkpoint:
                self.publisher.checkpoint()
            shape = trainer.model.shape
            model = {"model": shape.model, "k": shape.k or None, "pair_bits": shape.pair_bits or None}
            start.settings, start.schema = self._stored_settings | model, trainer.schema
            start.checkpoint = self.last_checkpoint.name if self.last_checkpoint else None
        self._exchange(start)
        self._is_agreed = True
        return settings

    def _choose_fields(self, whole: Sources) -> None:
        """From a reading of its own, which also fixes where each partition starts. The others wait meanwhile."""
        self.monitor.watch(whole._replace(clicks=None))
        starts = dict[str, Position]()

        def note_start(item: Item) -> Item:
            if isinstance(item, PositionUpdate):
                starts.update(item.positions | starts)
            return item

        with closing(read(self, whole.events, self._stop)) as records:
            choose_fields(self, whole.events, map(note_start, records), self._keep_waiting)
        if self.trainer and whole.events.is_partitioned:
            self.trainer.seek(starts | self.trainer.positions)

    def _keep_waiting(self) -> None:
        self._exchange(_Start())

    def _open(self, given: Settings) -> None:
        if self.is_leader:
            super()._open(given)
            return
        while not (start := self._exchange(_Start())).is_final:
            pass
        agreed = Settings.of(start.settings)
        self.settings = settings = given.replacing(**{name: agreed[name] for name in start.settings})
        if start.schema is None:
            return
        trainer = new_trainer(settings, start.schema)
        if start.checkpoint:
            assert self._store is not None
            store = Store(self._store)
            if start.checkpoint not in store.names():
                raise StreamfmError(f"every worker must see the same store, and {store} lacks {start.checkpoint} here")
            trainer.restore(store, manifest := store.manifest(start.checkpoint))
            self.join_state = JoinState.of(manifest.saved.join, store.read(manifest.saved.counters))
        trainer.seek(start.positions)
        self._begin(settings, trainer, Gate(), {})

    def _end_round(self, may_save: bool, is_done: bool) -> None:
        started, own = time.monotonic(), self._reporter.report()
        own.seconds, own.may_save = started - self._round_started, may_save
        own.is_done, own.is_stopping = is_done, self._stop.is_set()
        reports = self._group.gather(own, Report)
        learned = [report.learned for report in reports]
        if any(learned):
            self._merger.merge(learned, everything=False)
            self._share_events(learned)
            self._merges += 1
        self.started.skip(times for report in reports for times in report.skipped_times)
        if any(report.is_stopping for report in reports):
            self._stop.set()
        is_last = all(report.is_done for report in reports)
        self._merging_seconds += time.monotonic() - started

        if self.is_leader:
            self._reporter.add(reports[1:])
            if is_last:
                started = time.monotonic()
                self._merge_everything()
                self._last_merge_seconds = time.monotonic() - started
            else:
                super()._write_if_due(all(report.may_save for report in reports))
            self._group.from_leader(False)
        else:
            while self._group.from_leader(False):
                self._merge_everything()
        self._has_ended = is_last
        self._start_round(reports)

    def _start_round(self, reports: list[Report]) -> None:
        """Rounds end by the clock, so that the workers arrive together however their speeds differ."""
        self._reporter.mark()
        self._learned_by_all += sum(report.learned for report in reports)
        slack = slack_of(self._group)
        young = slack * _YOUNG_SHARE * self._learned_by_all / self._group.size
        events = min(max(young, 1), self.settings.model.merge_every or slack * _ROUND_EVENTS)
        fastest = max(report.learned / report.seconds for report in reports)
        self._round_started, self._round_events = time.monotonic(), int(1.5 * events) + 1
        self._round_ends = self._round_started + min(events / (fastest or 1e-9), _LONGEST_ROUND_SECONDS)

    def _share_events(self, learned: list[int]) -> None:
        """The leader's gate and monitor judge by its own events. While it has none, it gets some of another's."""
        if learned[LEADER]:
            return
        sender, sent = int(np.argmax(learned)), b""
        if sender == self._group.rank:
            events, logits = self._recent.last(min(learned[sender], BATCH_EVENTS))
            sent = packed(events._asdict() | {"logits": logits})
        tensors = unpacked(self._group.gather(sent, bytes)[sender])
        logits, events = tensors.pop("logits"), Batch(**tensors)
        self.monitor.keep_for_pairs(events, logits)
        if self.publisher:
            self.publisher.gate.observe(events, Predictions.of(events, logits), int(np.isfinite(logits).sum()))

    def _state(self) -> RunState:
        if self._is_agreed and not self._has_ended:
            self._merge_everything()
        return self._state_with(self._merged_join or self.join_state)

    def _merge_everything(self) -> None:
        group, sent, quality = self._group, self._group.bytes_sent, self.monitor.quality
        if group.is_leader:
            group.from_leader(True)
        if self._store:
            self._merger.merge([1] * group.size, everything=True)
        join = self.join_state if self.join_status else None
        own = _CheckpointState(
            packed(quality.tensors()),
            join.saved() if join else None,
            packed(join.tensors() if join else {}),
            bool(self.join_status and self.join_status.is_idle),
        )
        states = group.to_leader(own, _CheckpointState)
        self._checkpoint_bytes += group.bytes_sent - sent
        if not group.is_leader:
            quality.clear()
            return
        for each in states[1:]:
            quality.add_tensors(unpacked(each.quality))
        joins = [WorkerState(each.join, unpacked(each.join_tensors), each.is_idle) for each in states if each.join]
        self._merged_join = merged_state(joins, self.settings.join.remember) if joins else None
