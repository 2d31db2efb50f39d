"""The learner that the Python API and `streamfm train` share."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamfm.errors import Reason, StreamfmError
from streamfm.features.batch import BATCH_EVENTS, Batch
from streamfm.features.exploding import Exploder
from streamfm.features.featurizer import Featurizer
from streamfm.features.inference import choose_schema
from streamfm.features.inference.implied import with_implied_settings
from streamfm.features.inference.sample import SAMPLE_RECORDS, Sample
from streamfm.joining.state import Ledger
from streamfm.joining.status import JoinStatus
from streamfm.learning.resuming import check_paths, inheriting, refuse_changes
from streamfm.learning.summary import summary_of
from streamfm.learning.trainer import State, check_engine
from streamfm.learning.warm_start import Donor, carried_state
from streamfm.learning.watching import levels_of, measure_pairs
from streamfm.models.logistic import probabilities
from streamfm.models.model import check_budget
from streamfm.models.scoring import EventScorer
from streamfm.models.weights import Floats
from streamfm.monitoring.dead_letters import DeadLetters, dead_letter_path
from streamfm.monitoring.monitor import Monitor
from streamfm.monitoring.pair_effects import PairEffects
from streamfm.monitoring.rejects import RejectLog
from streamfm.publishing.publisher import Checkpoints
from streamfm.settings import Settings
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.store import Store
from streamfm.sources.chunk import Chunk, Position, SourceStatus
from streamfm.sources.objects import Events, chunks_of
from streamfm.sources.opening import is_kafka
from streamfm.times import TimeRange
from streamfm.wording import counted

log = logging.getLogger(__name__)

MaybeChunk = TypeVar("MaybeChunk", Chunk, Chunk | None)


class Learner:
    """Learns events one at a time. Takes the settings of docs/settings.md as keywords.

    With a `store` it resumes the last checkpoint there, and writes one every `checkpoint_every` and on `close`.
    Only one thread may use it at a time.
    """

    workers, is_leader = 1, True
    """How many learn this model together, and whether this is the first of them."""
    tick_seconds = 0.1
    """The longest that a pipeline may leave between calls of `between_batches`."""

    def __init__(self, settings: Settings | None = None, /, **keywords: Any) -> None:
        self.settings = settings or Settings.of(keywords)
        check_engine(self.settings)
        if self.settings.no_store:
            self.settings = self.settings.model_copy(update={"store": None})
        self.state: State | None = None
        """None until the fields are known."""
        self.checkpoints = None if self.settings.store is None else Checkpoints(Store(self.settings.store))
        self.join_status = JoinStatus() if self.settings.clicks else None
        self.sources: list[SourceStatus] = []
        """Of whatever a pipeline reads for it."""
        self.pair_effects: PairEffects | None = None
        self.wants_pair_effects = False
        self._donor: Donor | None = None
        self._score_events: EventScorer | None = None
        letters = dead_letter_path(self.settings)
        self.rejects = RejectLog(DeadLetters(letters, self.settings.dead_letters_size) if letters else None)
        self.is_closed = self._has_new_paths = False
        try:
            if self.checkpoints:
                self.checkpoints.store.lock()
                self.state = self.checkpoints.resume(self._load)
            if self.state is None and self.settings.carry_from:
                self._donor = Donor.newest(Store(self.settings.carry_from))
                self.settings = inheriting(self.settings, self._donor.manifest)
            check_budget(self.settings.memory)
            if self.state:
                self._adopt(self.state)
        except BaseException:
            self.close(save=False)
            raise

    @property
    def snapshot(self) -> Manifest | None:
        """The last checkpoint written or resumed."""
        return self.checkpoints.latest if self.checkpoints else None

    def learn(self, events: Events) -> NDArray[np.float64]:
        """Returns each event's probability from before its update, or NaN if it was rejected."""
        if self.settings.clicks:
            raise StreamfmError("`learn` takes labelled events; `streamfm train` joins impressions and clicks")
        chunks = self.exploded(chunks_of(events, BATCH_EVENTS))
        if self.needs_sample:
            sample = list(islice(chunks, SAMPLE_RECORDS // BATCH_EVENTS))
            self.start(sample, complete=any(chunk.table is not None for chunk in sample))
            chunks = chain(sample, chunks)
        logits = [np.zeros(0, np.float32)]
        for chunk in chunks:
            assert self.state is not None
            batch = self.featurize(chunk)
            unlearned = self.state.model.score(batch) if self.settings.keep_negatives < 1 else None
            logits.append(self.absorb(chunk, batch))
            if unlearned is not None:
                logits[-1] = np.where(batch.reason == Reason.DOWN_SAMPLED, unlearned, logits[-1])
            self.between_batches(may_save=True, is_whole=True)
        return probabilities(np.concatenate(logits))

    def score(self, events: Events) -> NDArray[np.float64]:
        """Each event's probability, as a snapshot taken now would give it."""
        if self.state is None:
            raise StreamfmError("nothing has been learned yet")
        self._score_events = self._score_events or EventScorer(self.state.schema)
        return self._score_events(self.state.model.score, events)

    def summary(self) -> dict[str, Any]:
        """Counts and progressive quality over the model's whole life."""
        return summary_of(self.state, self.snapshot, self.join_status)

    def checkpoint(self) -> str:
        """Write a full snapshot now. Returns its name."""
        checkpoints, state = self._ready_to_write()
        return checkpoints.write(state, self.settings).name

    def publish(self) -> str:
        """Give scorers the model as it is now, as a delta where that can be done. Returns the snapshot's name."""
        checkpoints, state = self._ready_to_write()
        name = checkpoints.publish(state, self.settings)
        checkpoints.wait()
        return name

    def close(self, save: bool = True) -> None:
        """Checkpoint what is unsaved, and leave the store to other learners."""
        if self.is_closed:
            return
        try:
            if save:
                self.keep_watch(is_last=True)
            if self.checkpoints:
                if save and self.checkpoints.unsaved:
                    self.checkpoint()
                self.checkpoints.finish()
        finally:
            self.is_closed = True
            if self.checkpoints:
                self.checkpoints.store.unlock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # The steps of `learn`, which the pipeline spreads over two threads.

    @property
    def needs_sample(self) -> bool:
        """To choose the fields, or to check a weight or time that is new to this store."""
        return self.state is None or self._has_new_paths

    @property
    def positions(self) -> dict[str, Position]:
        if self.state:
            return dict(self.state.positions)
        return dict(self._donor.manifest.saved.positions) if self._donor else {}

    def start(self, chunks: Sequence[Chunk], complete: bool) -> None:
        """Fix the fields and make the model, unless there is nothing to go by."""
        self.settings = with_implied_settings(self.settings, chunks)
        if self.state:
            check_paths(self.settings, self.state.schema, Sample.of(chunks), complete)
            self._has_new_paths = False
            return
        if self._donor:
            state = carried_state(self.settings, self._donor, chunks, complete)
            self._changed()
        elif any(chunks):
            state = State.new(self.settings, choose_schema(self.settings, Sample.of(chunks), complete))
        else:
            return
        self.state, fields = self._adopt(state), counted(len(state.schema.fields), "field")
        log.info("learning %s from %s: %s", self.settings.model.upper(), fields, state.schema.describe())

    def exploded(self, chunks: Iterable[MaybeChunk]) -> Iterator[MaybeChunk]:
        for chunk in chunks:
            yield from self._explode(chunk) if chunk and self._explode else [chunk]

    @cached_property
    def _explode(self) -> Exploder | None:
        return Exploder(self.settings.explode, learning=True) if self.settings.explode else None

    @cached_property
    def featurize(self) -> Featurizer:
        assert self.state is not None
        return Featurizer(self.state.schema, self.state.model.table.capacity)

    def absorb(self, chunk: Chunk, batch: Batch) -> Floats:
        """Learn a chunk's batch and move past the chunk, as one step."""
        assert self.state is not None
        if self.is_closed:
            raise StreamfmError("this learner is closed")
        position = chunk.position_after(len(chunk))
        try:
            logits = self.state.learn(chunk, batch, self.settings)
            if len(chunk) or position not in (None, self.state.positions.get(chunk.origin)):
                self._changed()
            if position is None:
                self.state.unplaced += len(chunk)
            else:
                self.state.positions = self.state.positions | {chunk.origin: position}
        except Exception:
            self.close(save=False)  # the weights and the positions may now disagree
            raise
        self.rejects.note(chunk, batch)
        return logits

    @property
    def monitor(self) -> Monitor | None:
        return self.state.monitor if self.state else None

    def keep_watch(self, is_last: bool = False) -> None:
        """Add a point to the history, if one is due."""
        state, monitor = self.state, self.monitor
        if not (state and monitor and (is_last or monitor.is_point_due)):
            return
        monitor.close_point(levels_of(self.summary(), state, self.sources))
        if self.wants_pair_effects and state.model.shape.has_pairs and (is_last or not monitor.is_finite):
            self.pair_effects = self.pair_effects or PairEffects(state.model)
            measure_pairs(self.pair_effects, state, self.settings, is_last)

    def between_batches(self, may_save: bool, is_whole: bool) -> bool:
        """Returns whether there is a new checkpoint. `is_whole` says that the positions make sense together."""
        self.keep_watch()
        return may_save and is_whole and self.checkpoint_if_due()

    def finish(self) -> None:
        """The pipeline has ended without a fault."""

    def checkpoint_if_due(self) -> bool:
        return bool(self.checkpoints and self.state and self.checkpoints.write_if_due(self.state, self.settings))

    def records_until_checkpoint(self, events: int | None = None) -> int:
        """Once there have been this many records, by default as many as now."""
        assert self.state is not None
        every = self.settings.checkpoint_every.records
        return every - (self.state.events if events is None else events) % every if every else BATCH_EVENTS

    @property
    def skipped_times(self) -> list[TimeRange]:
        return self.state.skipped_times if self.state else []

    def skip(self, times: TimeRange) -> None:
        assert self.state is not None
        self.state.skipped_times = sorted({*self.state.skipped_times, times})
        self._changed()

    def note_clicks(self, chunk: Chunk, batch: Batch) -> None:
        """The join's ledger has changed."""
        self._changed()
        self.rejects.note(chunk, batch)

    def _adopt(self, state: State) -> State:
        if self.settings.skip and not (self.settings.time or any(map(is_kafka, self.settings.sources))):
            raise StreamfmError("--skip needs each event's time: name its field with --time")
        state.skipped_times = sorted({*state.skipped_times, *self.settings.skip})
        if self.settings.clicks:
            state.ledger = state.ledger or Ledger()
        elif state.schema.label is None:
            raise StreamfmError("this store has learned from a join: name the clicks with --clicks, or pass --label")
        if state.monitor:
            state.monitor.start(levels_of(summary_of(state, None, self.join_status), state, []))
        return state

    def _ready_to_write(self) -> tuple[Checkpoints, State]:
        if self.checkpoints is None or self.state is None or self.is_closed:
            raise StreamfmError("a snapshot needs an open learner that has a store and has learned something")
        return self.checkpoints, self.state

    def _changed(self) -> None:
        if self.checkpoints:
            self.checkpoints.unsaved = True

    def _load(self, manifest: Manifest) -> State:
        assert self.checkpoints is not None
        refuse_changes(self.settings, manifest)
        settings = inheriting(self.settings, manifest)
        state = State.load(settings, self.checkpoints.store, manifest)
        self.settings, self._has_new_paths = settings, state.schema != manifest.schema
        return state
