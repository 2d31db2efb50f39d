"""The learner that the Python API and `streamfm train` share."""

import logging
import time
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
from streamfm.learning.resuming import inheriting, refuse_changes
from streamfm.learning.state import State
from streamfm.models.model import check_budget, probabilities
from streamfm.models.weights import Floats
from streamfm.monitoring.rejects import RejectLog
from streamfm.serving.scorer import score_chunks
from streamfm.settings import Settings
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import newest_whole
from streamfm.snapshots.retention import apply_retention
from streamfm.snapshots.store import Store
from streamfm.sources.bookmarks import bookmarks_in
from streamfm.sources.chunk import Chunk
from streamfm.sources.objects import Events, chunks_of

log = logging.getLogger(__name__)


class Learner:
    """Learns events one at a time. Takes the settings of docs/settings.md as keywords.

    With a `store` it resumes the last checkpoint there, and writes one every `checkpoint_every` and on `close`.
    Only one thread may use it at a time.
    """

    def __init__(self, settings: Settings | None = None, /, **keywords: Any) -> None:
        self.settings = settings or Settings.of(keywords)
        self.state: State | None = None
        """None until the fields are known."""
        self.snapshot: Manifest | None = None
        """The last checkpoint written or resumed."""
        self.saving_seconds = 0.0
        self._store = None if self.settings.store is None else Store(self.settings.store)
        self._featurizers: dict[bool, Featurizer] = {}
        self._rejects = RejectLog()
        self._unsaved, self._closed = False, False
        check_budget(self.settings.memory)
        if self._store:
            self._store.lock()
            try:
                newest_whole(self._store, self._resume)
            except BaseException:
                self._store.unlock()
                raise
        self._saved_at, self._saved_events = time.monotonic(), self.state.events if self.state else 0

    def learn(self, events: Events) -> NDArray[np.float64]:
        """Returns each event's probability from before its update, or NaN if it was rejected."""
        chunks = chunks_of(events, BATCH_EVENTS)
        if self.state is None:
            sample = list(islice(chunks, SAMPLE_RECORDS // BATCH_EVENTS))
            if not sample:
                return np.zeros(0)
            self.start(sample, complete=sample[0].table is not None)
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
            "snapshot": self.snapshot and self.snapshot.name,
        }

    def checkpoint(self) -> str:
        """Write a snapshot now. Returns its name."""
        if self._store is None or self.state is None or self._closed:
            raise StreamfmError("a checkpoint needs an open learner that has a store and has learned something")
        started = time.monotonic()
        self.snapshot = self.state.save(self.settings, self._store)
        apply_retention(self._store, self.settings.keep)
        self._unsaved, self._saved_at, self._saved_events = False, time.monotonic(), self.state.events
        self.saving_seconds += self._saved_at - started
        log.debug("wrote snapshot %s", self.snapshot.name)
        return self.snapshot.name

    def close(self, save: bool = True) -> None:
        """Checkpoint what is unsaved, and leave the store to other learners."""
        try:
            if save and self._store and self._unsaved and not self._closed:
                self.checkpoint()
        finally:
            self._closed = True
            if self._store:
                self._store.unlock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # The steps of `learn`, which the pipeline spreads over two threads.

    def start(self, sample: Sequence[Chunk], complete: bool) -> None:
        """Fix the fields and make the model."""
        schema = choose_schema(self.settings, Sample.of(sample), complete)
        self.state = State.new(self.settings, schema)
        log.info(
            "learning %s from %d fields: %s",
            self.settings.model.upper(),
            len(schema.fields),
            schema.describe(),
        )

    def featurizer(self, scoring: bool = False) -> Featurizer:
        assert self.state is not None
        if scoring not in self._featurizers:
            schema, rows = self.state.schema, self.state.model.table.capacity
            self._featurizers[scoring] = Featurizer(schema.for_scoring()) if scoring else Featurizer(schema, rows)
        return self._featurizers[scoring]

    def absorb(self, chunk: Chunk, batch: Batch) -> Floats:
        """Learn a chunk's batch and move past the chunk, as one step."""
        assert self.state is not None
        if self._closed and self._store:
            raise StreamfmError("this learner is closed")
        logits = self.state.learn(batch)
        self._rejects.note(chunk, batch)
        self._unsaved |= bool(len(chunk))
        position = chunk.position_after(len(chunk))
        if position is not None and position != self.state.positions.get(chunk.origin):
            self.state.positions[chunk.origin], self._unsaved = position, True
        return logits

    def checkpoint_if_due(self) -> bool:
        if self._store is None or self.state is None or not self._unsaved:
            return False
        records, seconds = self.settings.checkpoint_every
        if records:
            due = self.state.events // records > self._saved_events // records
        else:
            due = time.monotonic() - self._saved_at >= (seconds or 0)
        if due:
            self.checkpoint()
        return due

    def _resume(self, manifest: Manifest) -> None:
        assert self._store is not None
        refuse_changes(self.settings, manifest)
        settings = inheriting(self.settings, manifest)
        self.state = State.load(settings, self._store, manifest)
        self.settings, self.snapshot = settings, manifest
        log.info("resuming snapshot %s, which has learned %s events", manifest.name, f"{manifest.learned:,}")
