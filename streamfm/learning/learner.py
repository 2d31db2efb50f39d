"""The learner that the Python API and `streamfm train` share."""

import logging
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamfm.errors import StreamfmError
from streamfm.features.batch import BATCH_EVENTS, Batch
from streamfm.features.featurizer import Featurizer
from streamfm.features.inference import choose_schema
from streamfm.features.sampling import SAMPLE_RECORDS, Sample
from streamfm.learning.carrying import carried_references, carried_schema, carry_rows
from streamfm.learning.checkpoints import Checkpoints
from streamfm.learning.resuming import inheriting, refuse_changes
from streamfm.learning.state import State
from streamfm.models.model import check_budget, probabilities
from streamfm.models.weights import Floats
from streamfm.monitoring.dead_letters import DeadLetters, dead_letter_path
from streamfm.monitoring.rejects import RejectLog
from streamfm.serving.version import score_chunks
from streamfm.settings import Settings
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import newest_whole
from streamfm.snapshots.store import Store
from streamfm.sources.bookmarks import bookmarks_in
from streamfm.sources.chunk import Chunk, Position
from streamfm.sources.objects import Events, chunks_of

log = logging.getLogger(__name__)


class Learner:
    """Learns events one at a time. Takes the settings of docs/settings.md as keywords.

    With a `store` it resumes the last checkpoint there, and writes one every `checkpoint_every` and on `close`.
    Only one thread may use it at a time.
    """

    def __init__(self, settings: Settings | None = None, /, **keywords: Any) -> None:
        self.settings = settings or Settings.of(keywords)
        if self.settings.no_store:
            self.settings = self.settings.model_copy(update={"store": None})
        self.state: State | None = None
        """None until the fields are known."""
        self.checkpoints = None if self.settings.store is None else Checkpoints(Store(self.settings.store))
        self._carried: tuple[Store, Manifest] | None = None
        self._featurizers: dict[bool, Featurizer] = {}
        letters = dead_letter_path(self.settings)
        self._rejects = RejectLog(DeadLetters(letters, self.settings.dead_letters_size) if letters else None)
        self._closed = self._has_new_paths = False
        try:
            if self.checkpoints:
                self.checkpoints.store.lock()
                self.state = self.checkpoints.resume(self._load)
            if self.state is None and self.settings.carry_from:
                self._choose_rows_to_carry(Store(self.settings.carry_from))
            check_budget(self.settings.memory)
        except BaseException:
            self.close(save=False)
            raise

    @property
    def snapshot(self) -> Manifest | None:
        """The last checkpoint written or resumed."""
        return self.checkpoints.latest if self.checkpoints else None

    def learn(self, events: Events) -> NDArray[np.float64]:
        """Returns each event's probability from before its update, or NaN if it was rejected."""
        chunks = chunks_of(events, BATCH_EVENTS)
        if self.needs_sample:
            sample = list(islice(chunks, SAMPLE_RECORDS // BATCH_EVENTS))
            self.start(sample, complete=any(chunk.table is not None for chunk in sample))
            chunks = chain(sample, chunks)
        logits = [np.zeros(0, np.float32)]
        for chunk in chunks:
            logits.append(self.absorb(chunk, self.featurizer()(chunk)))
            self.checkpoint_if_due()
        return probabilities(np.concatenate(logits))

    def score(self, events: Events) -> NDArray[np.float64]:
        """Each event's probability, as a snapshot taken now would give it."""
        if self.state is None:
            raise StreamfmError("nothing has been learned yet")
        return score_chunks(self.state.model, self.featurizer(scoring=True), chunks_of(events, BATCH_EVENTS))

    def summary(self) -> dict[str, Any]:
        """Counts and progressive quality over the model's whole life."""
        state = self.state
        rejected = dict(state.rejected) if state else {}
        if state and (unfinished := sum(bookmark.unfinished for bookmark in bookmarks_in(state.positions).values())):
            rejected["unfinished_line"] = unfinished
        learned = state.learned if state else 0
        return {
            "events": learned + sum(rejected.values()),
            "learned": learned,
            "rejected": sum(rejected.values()),
            "rejected_by_reason": rejected,
            "non_finite_values": state.non_finite if state else 0,
            "logloss": state and state.quality.logloss,
            "auc": state and state.quality.auc,
            "calibration": state and state.quality.calibration,
            "rows": state.model.table.rows if state else 0,
            "evictions": state.model.table.evictions if state else 0,
            "held": state and state.gate.hold and state.gate.hold.reason,
            "snapshot": self.snapshot and self.snapshot.name,
        }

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
        if self.checkpoints and not self._closed:
            try:
                if save and self.checkpoints.unsaved:
                    self.checkpoint()
                self.checkpoints.finish()
            finally:
                self._closed = True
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
        return dict(self._carried[1].saved.positions) if self._carried else {}

    def start(self, chunks: Sequence[Chunk], complete: bool) -> None:
        """Fix the fields and make the model, unless there is nothing to go by."""
        sample = Sample.of(chunks)
        if self.state:
            listed = {field.name: {"path": field.path} for field in self.state.schema.fields}
            paths = self.settings.model_dump(include={"label", "weight", "time"})
            choose_schema(Settings.of(paths | {"fields": listed}), sample, complete)
            self._has_new_paths = False
            return
        if self._carried:
            store, manifest = self._carried
            state = State.new(self.settings, carried_schema(self.settings, sample, complete, manifest))
            carry_rows(store, manifest, state.schema, state.model)
            state.positions, state.skipped_times = self.positions, manifest.saved.skipped_times
            state.gate.references = carried_references(store, manifest, state.schema, chunks)
            log.info("carried %s rows over from snapshot %s", f"{state.model.table.rows:,}", manifest.name)
            self._changed()
        elif any(chunks):
            state = State.new(self.settings, choose_schema(self.settings, sample, complete))
        else:
            return
        self.state, fields = state, state.schema.fields
        log.info("learning %s from %d fields: %s", self.settings.model.upper(), len(fields), state.schema.describe())

    def featurizer(self, scoring: bool = False) -> Featurizer:
        assert self.state is not None
        if scoring not in self._featurizers:
            schema, rows = self.state.schema, self.state.model.table.capacity
            self._featurizers[scoring] = Featurizer(schema.for_scoring()) if scoring else Featurizer(schema, rows)
        return self._featurizers[scoring]

    def absorb(self, chunk: Chunk, batch: Batch) -> Floats:
        """Learn a chunk's batch and move past the chunk, as one step."""
        assert self.state is not None
        if self._closed:
            raise StreamfmError("this learner is closed")
        position = chunk.position_after(len(chunk))
        try:
            logits = self.state.learn(batch)
            if len(chunk) or position not in (None, self.state.positions.get(chunk.origin)):
                self._changed()
            if position is None:
                self.state.unplaced += len(chunk)
            else:
                self.state.positions = self.state.positions | {chunk.origin: position}
        except Exception:
            self.close(save=False)  # the weights and the positions may now disagree
            raise
        self._rejects.note(chunk, batch)
        return logits

    def checkpoint_if_due(self) -> bool:
        return bool(self.checkpoints and self.state and self.checkpoints.write_if_due(self.state, self.settings))

    def _ready_to_write(self) -> tuple[Checkpoints, State]:
        if self.checkpoints is None or self.state is None or self._closed:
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

    def _choose_rows_to_carry(self, store: Store) -> None:
        manifest = newest_whole(store, store.verified, published=True, resumable=True)
        if manifest is None:
            raise StreamfmError(f"there is no published snapshot in {store} to start from")
        self.settings, self._carried = inheriting(self.settings, manifest), (store, manifest)
