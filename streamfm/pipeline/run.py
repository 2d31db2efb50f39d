"""The parts of one run, and how each item reaches them."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from streamfm.errors import StreamfmError
from streamfm.evaluation.columns import Columns
from streamfm.evaluation.contenders import Contender
from streamfm.evaluation.evaluator import Evaluator, ServedEvaluator
from streamfm.features.featurizer import Featurizer
from streamfm.features.inference import choose_schema
from streamfm.features.inference.choosing import check_present
from streamfm.features.inference.implied import with_implied_settings
from streamfm.features.inference.sample import Sample
from streamfm.features.schema import Schema
from streamfm.features.stream import BatchLimit, Featurized
from streamfm.joining.notices import ClicksRead, JoinItem, TimesSkipped
from streamfm.joining.state import JoinState
from streamfm.joining.status import JoinStatus
from streamfm.learning.resuming import check_paths, refuse_changes, stored_settings
from streamfm.learning.trainer import Step, Trainer
from streamfm.learning.warm_start import WarmStartSource, warm_start_schema
from streamfm.models.model import Tensors, check_budget
from streamfm.monitoring.monitor import Monitor
from streamfm.monitoring.recorder import Levels
from streamfm.monitoring.rejects import dead_letter_path
from streamfm.pipeline.engines import check_engine, new_trainer
from streamfm.pipeline.evaluating import compared_models, contenders_of, for_comparison, sampler_of, without_baseline
from streamfm.pipeline.resolving import open_sources, resolved
from streamfm.pipeline.summary import levels_of, served_summary, summary_of
from streamfm.publishing.checkpoint import RunState
from streamfm.publishing.gate import Gate
from streamfm.publishing.publisher import Contents, Publisher
from streamfm.publishing.references import references_in_new_fields
from streamfm.settings import EvaluationSettings, Settings, names_in
from streamfm.snapshots.manifest import Hold, Manifest
from streamfm.snapshots.retention import Retention
from streamfm.snapshots.store import Store
from streamfm.sources.chunk import Chunk, Position
from streamfm.sources.opening import Sources
from streamfm.sources.stream import PositionUpdate
from streamfm.wording import counted

log = logging.getLogger(__name__)


class Run:
    """Opens a trainer, a publisher and a monitor from the settings and the store, feeds them, and closes them."""

    workers, is_leader = 1, True
    """How many learn this model together, and whether this is the first of them."""
    tick_seconds = 0.1
    """The longest that a pipeline may leave between calls of `publish_if_due`."""

    def __init__(self, given: Settings, is_shown: bool = False) -> None:
        """`is_shown` says that there will be a dashboard or a report."""
        given = for_comparison(given)
        check_engine(given.model)
        self.evaluator: Evaluator | None = None
        self._holdout: dict[str, Any] = {}
        self._is_shown, self._contenders = is_shown, list[Contender]()
        self._columns: Columns | None = None
        self.trainer: Trainer | None = None
        """None until the fields are known."""
        self.publisher = Publisher(Store(given.store.target), given.store) if given.store.target else None
        self.monitor = Monitor(given.monitoring, dead_letter_path(given.monitoring, given.store), is_shown)
        self.join_state: JoinState | None = None
        self.join_status = JoinStatus() if given.join.clicks else None
        self.is_closed, self.needs_sample = False, True
        """A sample is needed to choose the fields, or to check the paths that are new to this store."""
        self._warm_start: WarmStartSource | None = None
        try:
            self._open(given)
        except BaseException:
            self.close(save=False)
            raise

    @property
    def started(self) -> Trainer:
        if self.trainer is None:
            raise StreamfmError("nothing has been learned yet")
        return self.trainer

    @property
    def model_name(self) -> str:
        return (self.trainer.model.shape.model if self.trainer else self.settings.model.name).upper()

    @property
    def positions(self) -> dict[str, Position]:
        if self.trainer:
            return dict(self.trainer.positions)
        return dict(self._warm_start.manifest.saved.positions) if self._warm_start else {}

    @property
    def last_checkpoint(self) -> Manifest | None:
        return self.publisher.latest if self.publisher else None

    @property
    def hold(self) -> Hold | None:
        return self.publisher.gate.hold if self.publisher else None

    @property
    def saving_seconds(self) -> float:
        return self.publisher.seconds_spent if self.publisher else 0

    @cached_property
    def featurizer(self) -> Featurizer:
        return Featurizer(self.started.schema, self.started.model.table.capacity)

    def open_sources(self) -> Sources:
        return open_sources(self.settings)

    def batch_limit(self) -> BatchLimit:
        return BatchLimit(self.settings.store.checkpoint_every.records, self.started.events)

    def start(self, chunks: Sequence[Chunk], complete: bool) -> None:
        """Fix the fields and make the models from a sample, unless there is nothing to go by."""
        settings, sample = with_implied_settings(self.settings, chunks), Sample.of(chunks)
        if settings.evaluation.baseline:  # before it is missed as a field to leave out
            check_present("baseline", settings.evaluation.baseline, sample)
        if self.trainer:
            check_paths(self.trainer.schema, settings.join, sample, complete)
        elif chunks or self._warm_start:
            self._start_model(settings, sample, complete)
        else:
            return
        self.needs_sample, self._columns = False, Columns(settings.evaluation, self.started.schema, sample)
        self._contenders = self._new_contenders(settings, sample)

    def start_evaluating(self, sources: Sources) -> Evaluator | None:
        """Once there is a model. Events from Python are learned as they come, so they have no served figures."""
        trainer, contenders = self.started, self._contenders
        if not (self.settings.monitoring.monitor or self.settings.changed & names_in(EvaluationSettings)):
            return None
        sampler = sampler_of(self.settings, trainer, contenders, self.publisher, sources, self._is_shown)
        self.evaluator = ServedEvaluator(trainer, contenders, self._columns, sampler, self.monitor)
        return self.evaluator

    def learn(self, item: JoinItem) -> Step | None:
        """Hand an item to the parts that it concerns."""
        if self.is_closed:
            raise StreamfmError("this learner is closed")
        match item:
            case Featurized():
                return self._learn(item)
            case PositionUpdate(positions):
                self.started.seek(positions)
            case TimesSkipped(times):
                self.started.skip([times])
            case ClicksRead(clicks):
                self.monitor.rejects.note(*clicks)
        return None

    def publish_if_due(self, may_save: bool = True) -> bool:
        """Between items. Also keeps the history going. Returns whether there is a new checkpoint."""
        if self.monitor.is_point_due:
            self.monitor.add_point(self._levels(self.started))
        before = self.last_checkpoint
        self._write_if_due(may_save)
        return self.last_checkpoint is not before

    def summary(self, is_final: bool = False) -> dict[str, Any]:
        """Only the final one has grouped AUCs, which take a while."""
        served = self.evaluator.summary(with_groups=is_final) if self.evaluator else {}
        summary = self._summary(self.trainer) | served_summary(served) | self._holdout
        if self.settings.evaluation.compare:
            summary["models"] = list(compared_models(self.trainer, summary, self._contenders)) if self.trainer else []
        return summary

    def add_holdout(self, figures: dict[str, Any]) -> None:
        self._holdout = {f"holdout_{name}": value for name, value in sorted(figures.items())}

    def finish(self) -> None:
        """The input has ended without a fault."""

    def close(self, save: bool = True) -> None:
        """Checkpoint what is unsaved, and leave the store to other learners."""
        if self.is_closed:
            return
        try:
            if self.evaluator:
                self.evaluator.close()
            if save and self.trainer:
                self.monitor.add_point(self._levels(self.trainer), is_last=True)
                if self.publisher and self.publisher.has_unsaved:
                    self.publisher.checkpoint()
            if self.publisher:
                self.publisher.finish()
        finally:
            self.is_closed = True
            if self.publisher:
                self.publisher.store.unlock()

    def _open(self, given: Settings) -> None:
        publisher = self.publisher
        if publisher and (loaded := publisher.resume(lambda found: self._load(given, publisher.store, found))):
            self.settings, trainer, manifest, counters = loaded
            self.join_state = JoinState.of(manifest.saved.join, counters)
            self._begin(self.settings, trainer, Gate(counters, manifest), counters)
            asked = self.settings.evaluation
            self.needs_sample = trainer.schema != manifest.schema or bool(
                asked.group_by or asked.baseline or asked.versus
            )
            return
        if given.store.carry_from:
            self._warm_start = WarmStartSource.newest(Store(given.store.carry_from))
        self.settings = resolved(given, self._warm_start.manifest if self._warm_start else None, is_resumed=False)
        check_budget(self.settings.model.memory)

    @staticmethod
    def _load(given: Settings, store: Store, manifest: Manifest) -> tuple[Settings, Trainer, Manifest, Tensors]:
        refuse_changes(given, manifest)
        settings = resolved(given, manifest, is_resumed=True)
        trainer = new_trainer(
            settings, Schema.of(manifest.schema.fields, settings.events, settings.join), manifest.learned
        )
        trainer.restore(store, manifest)
        return settings, trainer, manifest, store.read(manifest.saved.counters)

    def _start_model(self, settings: Settings, sample: Sample, complete: bool) -> None:
        events, join, chunks = without_baseline(settings).events, settings.join, sample.chunks
        from_source = bool(settings.sources.names)
        if source := self._warm_start:
            schema = warm_start_schema(events, join, sample, complete, source.manifest, from_source)
            source.load_into(trainer := new_trainer(settings, schema))
            gate, counters = Gate(), source.store.read(source.manifest.saved.counters)
            gate.references = references_in_new_fields(
                Gate(counters).references, source.manifest.schema, schema, chunks
            )
            self.join_state = JoinState.of(source.manifest.saved.join, counters)
            self._begin(settings, trainer, gate, {}, is_saved=False)
        else:
            schema = choose_schema(events, join, sample, complete, from_source=from_source)
            self._begin(settings, new_trainer(settings, schema), Gate(), {})
        log.info(
            "learning %s from %s: %s",
            settings.model.name.upper(),
            counted(len(schema.fields), "field"),
            schema.describe(),
        )

    def _new_contenders(self, settings: Settings, sample: Sample) -> list[Contender]:
        return contenders_of(settings, self.started, sample)

    def _begin(
        self, settings: Settings, trainer: Trainer, gate: Gate, counters: Tensors, is_saved: bool = True
    ) -> None:
        """`settings` also has what the first records implied, which the checkpoints keep."""
        if settings.join.clicks:
            self.join_state = self.join_state or JoinState()
        elif trainer.schema.label is None:
            raise StreamfmError("this store has learned from a join: name the clicks with --clicks, or pass --label")
        self._stored_settings = stored_settings(settings)
        if self.publisher:
            contents = Contents(trainer, self._state, self._revision)
            self.publisher.start(contents, gate, Retention.of(settings.store, settings.model.memory), is_saved)
        self.monitor.start(trainer, without_baseline(settings).events, counters, self._levels(trainer))
        self.trainer, self.needs_sample = trainer, False  # last, because other threads go by it

    def _learn(self, events: Featurized) -> Step:
        try:
            step = (self.evaluator or self.started).learn(events)
            if self.publisher:
                self.publisher.gate.observe(step.weighted, step.scores, step.learned)
            self.monitor.observe(step)
            if self.evaluator:
                self.evaluator.observe(step)
        except Exception:
            self.close(save=False)  # the parts may now disagree
            raise
        return step

    def _write_if_due(self, may_save: bool) -> None:
        if may_save and self.publisher:
            self.publisher.write_if_due()

    def _state(self) -> RunState:
        return self._state_with(self.join_state)

    def _state_with(self, join: JoinState | None) -> RunState:
        counters = self.monitor.tensors() | (join.tensors() if join else {})
        return RunState(self._stored_settings, join.saved() if join else None, counters)

    def _revision(self) -> int:
        return self.join_state.revision if self.join_state else 0

    def _summary(self, trainer: Trainer | None) -> dict[str, Any]:
        return summary_of(
            trainer, self.monitor.quality, self.hold, self.last_checkpoint, self.join_state, self.join_status
        )

    def _levels(self, trainer: Trainer) -> Levels:
        return levels_of(self._summary(trainer), trainer.model.table.capacity, self.monitor.sources)
