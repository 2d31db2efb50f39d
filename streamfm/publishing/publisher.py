"""When to write a checkpoint or a delta, and what to do if that fails."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from streamfm.errors import StreamfmError
from streamfm.learning.trainer import Trainer
from streamfm.publishing.checkpoint import RunState, write_checkpoint
from streamfm.publishing.deltas import DeltaChain
from streamfm.publishing.gate import Gate
from streamfm.settings import Interval, StoreSettings
from streamfm.snapshots.blobs import StoreLost
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import newest_whole
from streamfm.snapshots.retention import Cleaner, Retention, apply_retention
from streamfm.snapshots.store import Store
from streamfm.wording import counted

log = logging.getLogger(__name__)

_RETRY_SECONDS = 10


Loaded = TypeVar("Loaded")


class Contents(NamedTuple):
    """What goes into checkpoints."""

    trainer: Trainer
    others: Callable[[], RunState]
    """Is called first, so several workers can merge in it."""
    others_revision: Callable[[], int]

    def revision(self) -> int:
        """Goes up when any of it changes."""
        return self.trainer.revision + self.others_revision()


class Timer:
    """When something was last tried."""

    def __init__(self, events: int = 0) -> None:
        self.time, self.events = time.monotonic(), events

    def is_due(self, every: Interval, events: int) -> bool:
        if every.records:
            return events // every.records > self.events // every.records
        return time.monotonic() - self.time >= (every.seconds or 0)


class Publisher:
    """The only writer of a store. `resume` takes the store's lock."""

    def __init__(self, store: Store, settings: StoreSettings) -> None:
        self.store, self._settings = store, settings
        self.gate = Gate()
        self.latest: Manifest | None = None
        """The last checkpoint written or resumed."""
        self.seconds_spent = 0.0
        """For how long writing has kept the learner waiting."""
        self.last_seconds: float | None = None
        self._damaged = set[str]()
        self._last_published: str | None = None
        self._looked_up_at = ""
        self._chain: DeltaChain | None = None
        self._cleaner, self._failures = Cleaner(store), 0
        self._saved, self._published, self.is_failing = Timer(), Timer(), False

    @property
    def newest(self) -> Manifest | None:
        """The last checkpoint or delta."""
        chain = self._chain
        return chain.latest if chain else self.latest

    @property
    def failures(self) -> int:
        return self._failures + self._cleaner.failures

    @property
    def has_unsaved(self) -> bool:
        return self._saved_revision != self._contents.revision()

    def published(self) -> str | None:
        """The name of the snapshot that scorers are given. In a hold the store is asked, once for each checkpoint."""
        newest = self.newest
        if newest and newest.hold and newest.name != self._looked_up_at:
            with suppress(StreamfmError):
                self._looked_up_at = newest.name
                self._last_published = newest_whole(self.store, lambda found: found.name, published=True)
        return newest.name if newest and not newest.hold else self._last_published

    def resume(self, load: Callable[[Manifest], Loaded]) -> Loaded | None:
        """What `load` makes of the newest whole checkpoint. None if the store is empty."""
        self.store.lock()
        found = newest_whole(
            self.store, lambda manifest: (manifest, load(manifest)), resumable=True, damaged=self._damaged
        )
        if found is None:
            if self.store.names():
                raise StreamfmError(f"every snapshot in {self.store} is damaged: restore a copy, or use a new store")
            return None
        self.latest, loaded = found
        log.info("resuming snapshot %s, which has learned %s", self.latest.name, counted(self.latest.learned, "event"))
        return loaded

    def start(self, contents: Contents, gate: Gate, retention: Retention, is_saved: bool) -> None:
        """Once there is a model. Nothing is written before."""
        self._contents, self._trainer, self.gate, self._retention = contents, contents.trainer, gate, retention
        self._saved_revision = contents.revision() if is_saved and not self._damaged else None
        if self.latest:
            self._saved, self._published = Timer(self._trainer.events), Timer(self._trainer.events)

    def checkpoint(self, *, for_deltas: bool = False) -> Manifest:
        started = time.monotonic()
        for_deltas = for_deltas or bool(self._chain or self._settings.publish_every)
        self.finish()
        try:
            self.latest = write_checkpoint(self.store, self._trainer, self.gate, self._contents.others())
        except StreamfmError:
            self._failures, self.is_failing = self._failures + 1, True
            with suppress(StreamfmError):
                apply_retention(self.store, self._retention)  # frees the space that the attempt took
            raise
        else:
            self._saved_revision, self.is_failing = self._contents.revision(), False
            if for_deltas and not self.latest.hold:
                self._chain = DeltaChain(self.store, self._trainer, self.latest, self._settings.delta_bits)
            self._cleaner.start(self._retention, self._damaged)
            return self.latest
        finally:
            self._saved, self._published = Timer(self._trainer.events), Timer(self._trainer.events)
            self.last_seconds = self._saved.time - started
            self.seconds_spent += self.last_seconds

    def publish(self) -> str:
        """Start writing a delta. Where one cannot follow or must be held, write a checkpoint instead."""
        started = time.monotonic()
        self._use_chain(DeltaChain.wait)
        name = None
        if self._chain and not self._chain.is_long and not self.gate.has_doubts(self._trainer.model):
            name = self._use_chain(DeltaChain.extend)
        self._published = Timer(self._trainer.events)
        self.seconds_spent += self._published.time - started
        return name or self.checkpoint(for_deltas=True).name

    def wait(self) -> None:
        """For the delta in flight. Raises if it could not be written."""
        if self._chain:
            self._chain.wait()

    def finish(self) -> None:
        """Let whatever runs in the background end. The chain ends with it."""
        self._use_chain(DeltaChain.wait)
        self._chain = None
        self._cleaner.wait()

    def write_if_due(self) -> None:
        """A failure, such as a full disk, loses nothing: learning goes on, and the next checkpoint covers it all."""
        try:
            if self.has_unsaved and self._saved.is_due(self._settings.checkpoint_every, self._trainer.events):
                self.checkpoint()
            elif self._is_publishing_due():
                self.publish()
        except StoreLost:
            raise
        except StreamfmError as error:
            log.warning("%s; learning goes on, and the next checkpoint will try again", error)

    def _is_publishing_due(self) -> bool:
        every, events = self._settings.publish_every, self._trainer.events
        if not (self.has_unsaved and every) or self.gate.hold:
            return False
        if self._chain is None:
            is_resting = self.is_failing and time.monotonic() - self._saved.time < _RETRY_SECONDS
            return not is_resting and self._published.is_due(every, events)
        if self._chain.is_busy:
            return False  # overdue changes merge into the next delta
        self._use_chain(DeltaChain.wait)
        return events > self._published.events and self._published.is_due(every, events)

    def _use_chain(self, step: Callable[[DeltaChain], str | None]) -> str | None:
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
