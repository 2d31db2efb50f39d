"""Scores events from the newest snapshot of a store."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.errors import StreamfmError
from streamfm.serving.following import Follower
from streamfm.serving.loaded import LoadedSnapshot
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import newest_whole
from streamfm.snapshots.store import Mark, Store
from streamfm.sources.objects import Events
from streamfm.wording import counted

log = logging.getLogger(__name__)

_LONGEST_RETRY_SECONDS = 60


class Scorer:
    """Scores events, from any number of threads. `streamfm.load` makes one."""

    def __init__(self, store: Store) -> None:
        self.loaded: LoadedSnapshot | None = None
        self.load_failures = 0
        self._store = store
        self._listing: tuple[list[str], set[str]] | None = None
        self._damaged = set[str]()
        self._retry_at, self._patience = 0.0, store.poll_seconds
        self._when_warm: Callable[[], None] = lambda: None
        self._follower = Follower(store, self._damaged)
        self._refreshing = threading.Lock()
        self._closed = threading.Event()

    @property
    def snapshot(self) -> str:
        """The name of the snapshot in use."""
        return self.current().manifest.name

    def current(self) -> LoadedSnapshot:
        if self.loaded is None:
            if self._store.names():
                raise StreamfmError(self._all_held())
            raise StreamfmError(f"there is no snapshot in {self._store}")
        return self.loaded

    def score(self, events: Events) -> NDArray[np.float64]:
        """Each event's probability of a click. Raises `RejectedEvents` if some cannot be read."""
        return self.current().score(events)

    def rank(self, context: Events, candidates: Events) -> NDArray[np.float64]:
        """Each candidate's probability. Where a candidate lacks a field, the context's is used."""
        return self.current().rank(context, candidates)

    def explain(self, event: Events) -> dict[str, Any]:
        """Each field's and field pair's contribution to one event's score, and which values the model has not seen."""
        return self.current().explain(event)

    def refresh(self) -> None:
        """Move to the newest whole, published snapshot. Calls in progress finish on the one that they began with."""
        with self._refreshing:
            listing = self._store.names(), self._store.marked(Mark.ACCEPTED)
            if self._damaged and time.monotonic() >= self._retry_at:
                self._damaged.clear()  # the files may have been on their way, as when a store is being copied
            elif listing == self._listing:
                return
            known = len(self._damaged)
            loaded = newest_whole(self._store, self._load, published=True, damaged=self._damaged)
            if len(self._damaged) > known:
                self._patience = min(2 * self._patience, _LONGEST_RETRY_SECONDS)
                self._retry_at = time.monotonic() + self._patience
            elif not self._damaged:
                self._patience = self._store.poll_seconds
            self.load_failures += len(self._damaged) > known or bool(self.loaded and not loaded)
            self.loaded, self._listing = loaded or self.loaded, listing

    def follow(self, when_warm: Callable[[], None] = lambda: None) -> None:
        """Keep refreshing on a background thread, until `close`."""
        self._when_warm = when_warm
        threading.Thread(target=self._follow, name="streamfm-follower", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _load(self, manifest: Manifest) -> LoadedSnapshot:
        if self.loaded and manifest.name < self.snapshot and self.snapshot in self._store.names():
            return self.loaded  # its files were damaged after it was loaded
        loaded = self._follower.advance(self.loaded, manifest)
        if self.loaded is None or self.loaded.manifest.shape.model != manifest.shape.model:
            loaded.warm_up()  # each model has its own kernels
        if self.loaded is None:
            self._when_warm()
        if loaded is not self.loaded and not (self.loaded and manifest.parent):
            learned = counted(manifest.learned, "event")
            log.info("scoring with snapshot %s, which has learned %s", manifest.name, learned)
        return loaded

    def _all_held(self) -> str:
        return f"every snapshot in {self._store} is held or damaged; see `streamfm snapshots`"

    def _follow(self) -> None:
        complaint: str | None = None
        while not self._closed.is_set():
            try:
                self.refresh()
                is_waiting = self.loaded is None and self._listing and self._listing[0]
                message = self._all_held() if is_waiting else None
            except Exception as error:  # whatever it was, the next look may go better
                self.load_failures += 1
                message = str(error) if isinstance(error, StreamfmError) else f"cannot load: {type(error).__name__}"
            if message and message != complaint:
                log.warning("%s", message)
            complaint = message
            self._closed.wait(self._store.poll_seconds)


def load(store: str | Path, *, follow: bool = False) -> Scorer:
    """A scorer for the newest snapshot in a store. With `follow`, it moves on to later ones as they appear."""
    scorer = Scorer(Store(store))
    scorer.refresh()
    scorer.current()
    if follow:
        scorer.follow()
    return scorer
