"""A learner's hold on its store: when to write a checkpoint, and what to do if that fails."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from streamfm.errors import StreamfmError
from streamfm.learning.state import State
from streamfm.settings import Settings
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import newest_whole
from streamfm.snapshots.retention import apply_retention
from streamfm.snapshots.store import Store

log = logging.getLogger(__name__)


class Checkpoints:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.latest: Manifest | None = None
        """The last one written or resumed."""
        self.unsaved = False
        self.seconds_spent = 0.0
        self.failures = 0
        self._damaged = set[str]()
        self._tried_at, self._tried_events = time.monotonic(), 0

    def resume(self, load: Callable[[Manifest], State]) -> State | None:
        """The state in the newest whole checkpoint. None if the store is empty."""
        found = newest_whole(self.store, lambda manifest: (manifest, load(manifest)), damaged=self._damaged)
        if found is None:
            if self._damaged:
                raise StreamfmError(f"every snapshot in {self.store} is damaged: restore a copy, or use a new store")
            return None
        self.latest, state = found
        self._tried_at, self._tried_events = time.monotonic(), state.events
        self.unsaved = bool(self._damaged)
        log.info("resuming snapshot %s, which has learned %s events", self.latest.name, f"{state.learned:,}")
        return state

    def write(self, state: State, settings: Settings) -> Manifest:
        started = time.monotonic()
        try:
            self.latest = state.save(settings, self.store)
        except StreamfmError:
            self.failures += 1
            with suppress(StreamfmError):
                apply_retention(self.store, settings)  # frees the space that the attempt took
            raise
        else:
            self.unsaved = False
            apply_retention(self.store, settings, self._damaged)
            return self.latest
        finally:
            self._tried_at, self._tried_events = time.monotonic(), state.events
            self.seconds_spent += self._tried_at - started

    def write_if_due(self, state: State, settings: Settings) -> bool:
        """A failure, such as a full disk, loses nothing: learning goes on, and the next checkpoint covers it all."""
        records, seconds = settings.checkpoint_every
        if records:
            due = state.events // records > self._tried_events // records
        else:
            due = time.monotonic() - self._tried_at >= (seconds or 0)
        if not (due and self.unsaved):
            return False
        try:
            self.write(state, settings)
        except StreamfmError as error:
            log.warning("%s; learning goes on, and the next checkpoint will try again", error)
        return not self.unsaved
