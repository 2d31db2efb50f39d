"""Scores events from the newest snapshot of a store."""

import logging
import threading
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from streamfm.errors import StreamfmError
from streamfm.features.batch import BATCH_EVENTS
from streamfm.serving.version import Version
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import newest_whole, scoring_model
from streamfm.snapshots.store import Mark, Store
from streamfm.sources.objects import Events, chunks_of

log = logging.getLogger(__name__)

_FOLLOW_SECONDS = 0.25


class Scorer:
    """Safe across threads. `streamfm.load` makes one."""

    def __init__(self, store: Store) -> None:
        self.version: Version | None = None
        self.load_failures = 0
        self._store = store
        self._listing: tuple[list[str], set[str]] | None = None
        self._damaged = set[str]()
        self._closed = threading.Event()

    @property
    def snapshot(self) -> str:
        """The name of the snapshot in use."""
        return self.current().manifest.name

    def current(self) -> Version:
        if self.version is None:
            if self._store.names():
                raise StreamfmError(f"every snapshot in {self._store} is held or damaged; see `streamfm snapshots`")
            raise StreamfmError(f"there is no snapshot in {self._store}")
        return self.version

    def score(self, events: Events) -> NDArray[np.float64]:
        """Each event's probability of a click. Raises `RejectedEvents` if some cannot be read."""
        return self.current().score(chunks_of(events, BATCH_EVENTS))

    def refresh(self) -> None:
        """Move to the newest whole, published snapshot. Calls in progress finish on the one that they began with."""
        listing = self._store.names(), self._store.marked(Mark.ACCEPTED)
        if listing != self._listing:
            self._damaged.intersection_update(listing[0])
            damaged = len(self._damaged)
            self.version = newest_whole(self._store, self._load, published=True, damaged=self._damaged) or self.version
            self.load_failures += len(self._damaged) - damaged
            self._listing = listing

    def follow(self) -> None:
        """Keep refreshing on a background thread, until `close`."""
        threading.Thread(target=self._follow, name="streamfm-follower", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _load(self, manifest: Manifest) -> Version:
        if self.version and self.version.manifest.name == manifest.name:
            return self.version
        version = Version(manifest, scoring_model(self._store, manifest), self.version)
        version.score(chunks_of({}, 1))  # compiles the kernels before any caller waits on them
        log.info("scoring with snapshot %s, which has learned %s events", manifest.name, f"{manifest.learned:,}")
        return version

    def _follow(self) -> None:
        complaint = None
        while not self._closed.is_set():
            try:
                self.refresh()
                complaint = None
            except StreamfmError as error:
                self.load_failures += 1
                if complaint != str(error):
                    log.warning("%s", complaint := str(error))
            self._closed.wait(_FOLLOW_SECONDS)


def load(store: str | Path, *, follow: bool = False) -> Scorer:
    """A scorer for the newest snapshot in a store. With `follow`, it moves on to later ones as they appear."""
    scorer = Scorer(Store(store))
    scorer.refresh()
    scorer.current()
    if follow:
        scorer.follow()
    return scorer
