"""A learner's hold on its store: when to write a checkpoint or a delta, and what to do if that fails."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from streamfm.errors import StreamfmError
from streamfm.learning.trainer import State
from streamfm.publishing.deltas import Chain
from streamfm.settings import Interval, Settings
from streamfm.snapshots.blobs import StoreLost
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import newest_whole
from streamfm.snapshots.retention import Tidier, apply_retention
from streamfm.snapshots.store import Store
from streamfm.wording import counted

log = logging.getLogger(__name__)

_RETRY_SECONDS = 10


class _Clock:
    """When something was last tried."""

    def __init__(self, events: int = 0) -> None:
        self.time, self.events = time.monotonic(), events

    def is_due(self, every: Interval, events: int) -> bool:
        if every.records:
            return events // every.records > self.events // every.records
        return time.monotonic() - self.time >= (every.seconds or 0)


class Checkpoints:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.latest: Manifest | None = None
        """The last checkpoint written or resumed."""
        self.unsaved = False
        self.seconds_spent = 0.0
        """For how long writing has kept the learner waiting."""
        self.last_seconds: float | None = None
        self.prepare: Callable[[State], State] = lambda state: state
        """Gives what to save. Several workers merge here."""
        self._damaged = set[str]()
        self._chain: Chain | None = None
        self._tidier, self._failures = Tidier(store), 0
        self._saved, self._published, self.is_failing = _Clock(), _Clock(), False

    @property
    def newest(self) -> Manifest | None:
        """The last checkpoint or delta."""
        chain = self._chain
        return chain.latest if chain else self.latest

    @property
    def failures(self) -> int:
        return self._failures + self._tidier.failures

    def resume(self, load: Callable[[Manifest], State]) -> State | None:
        """The state in the newest whole checkpoint. None if the store is empty."""
        found = newest_whole(
            self.store, lambda manifest: (manifest, load(manifest)), resumable=True, damaged=self._damaged
        )
        if found is None:
            if self.store.names():
                raise StreamfmError(f"every snapshot in {self.store} is damaged: restore a copy, or use a new store")
            return None
        self.latest, state = found
        self._saved, self._published = _Clock(state.events), _Clock(state.events)
        self.unsaved = bool(self._damaged)
        log.info("resuming snapshot %s, which has learned %s", self.latest.name, counted(state.learned, "event"))
        return state

    def write(self, state: State, settings: Settings, *, for_deltas: bool = False) -> Manifest:
        started = time.monotonic()
        for_deltas = for_deltas or bool(self._chain or settings.publish_every)
        self.finish()
        try:
            self.latest = self.prepare(state).save(settings, self.store)
        except StreamfmError:
            self._failures, self.is_failing = self._failures + 1, True
            with suppress(StreamfmError):
                apply_retention(self.store, settings)  # frees the space that the attempt took
            raise
        else:
            self.unsaved = self.is_failing = False
            if for_deltas and not self.latest.hold:
                self._chain = Chain(self.store, state, self.latest, settings.delta_bits)
            self._tidier.start(settings, self._damaged)
            return self.latest
        finally:
            self._saved, self._published = _Clock(state.events), _Clock(state.events)
            self.last_seconds = self._saved.time - started
            self.seconds_spent += self.last_seconds

    def publish(self, state: State, settings: Settings) -> str:
        """Start writing a delta. Where one cannot follow or must be held, write a checkpoint instead."""
        started = time.monotonic()
        self._use_chain(Chain.wait)
        name = None
        if self._chain and not self._chain.is_long and not state.gate.has_doubts(state.model):
            name = self._use_chain(Chain.extend)
        self._published = _Clock(state.events)
        self.seconds_spent += self._published.time - started
        return name or self.write(state, settings, for_deltas=True).name

    def wait(self) -> None:
        """For the delta in flight. Raises if it could not be written."""
        if self._chain:
            self._chain.wait()

    def finish(self) -> None:
        """Let whatever runs in the background end. The chain ends with it."""
        self._use_chain(Chain.wait)
        self._chain = None
        self._tidier.wait()

    def write_if_due(self, state: State, settings: Settings) -> bool:
        """Returns whether there is a new checkpoint.

        A failure, such as a full disk, loses nothing: learning goes on, and the next checkpoint covers it all.
        """
        before = self.latest
        try:
            if self.unsaved and self._saved.is_due(settings.checkpoint_every, state.events):
                self.write(state, settings)
            elif self._is_publishing_due(state, settings):
                self.publish(state, settings)
        except StoreLost:
            raise
        except StreamfmError as error:
            log.warning("%s; learning goes on, and the next checkpoint will try again", error)
        return self.latest is not before

    def _is_publishing_due(self, state: State, settings: Settings) -> bool:
        if not (self.unsaved and settings.publish_every) or state.gate.hold:
            return False
        if self._chain is None:
            is_resting = self.is_failing and time.monotonic() - self._saved.time < _RETRY_SECONDS
            return not is_resting and self._published.is_due(settings.publish_every, state.events)
        if self._chain.is_busy:
            return False  # overdue changes merge into the next delta
        self._use_chain(Chain.wait)
        return state.events > self._published.events and self._published.is_due(settings.publish_every, state.events)

    def _use_chain(self, step: Callable[[Chain], str | None]) -> str | None:
        """A failure ends the chain, and so does Ctrl-C: some changes may have been taken and not written."""
        if (chain := self._chain) is None:
            return None
        try:
            return step(chain)
        except BaseException as error:
            self._chain, self._failures = None, self._failures + 1
            chain.settle()
            if isinstance(error, StoreLost) or not isinstance(error, StreamfmError):
                raise
            log.warning("cannot publish a delta, so a full snapshot comes next: %s", error)
            return None
