"""Chooses which snapshots to keep: the newest, the protected, and older ones at widening intervals."""

import logging
import math
import threading
from collections.abc import Set
from contextlib import suppress
from typing import NamedTuple

from streamfm.errors import StreamfmError
from streamfm.settings import StoreSettings
from streamfm.snapshots.manifest import DamagedSnapshot, Manifest
from streamfm.snapshots.store import Mark, Store

log = logging.getLogger(__name__)

_BUDGETS_PER_STORE = 10
_LEAST_DEFAULT_SIZE = 1 << 30
# Snapshots closer together than this are too alike to be worth keeping apart.
_LEAST_SPACING_SECONDS = 60


class Retention(NamedTuple):
    """How many snapshots a store keeps, for how long, and in how many bytes."""

    keep: int
    keep_for: float
    max_bytes: int

    @classmethod
    def of(cls, settings: StoreSettings, memory: int) -> "Retention":
        max_bytes = settings.max_store_size or max(_BUDGETS_PER_STORE * memory, _LEAST_DEFAULT_SIZE)
        return cls(settings.keep, settings.keep_for, max_bytes)


class Cleaner:
    """Applies retention beside a learner. A failure is only counted, as the next checkpoint brings another try."""

    def __init__(self, store: Store) -> None:
        self.failures, self._store = 0, store
        self._thread: threading.Thread | None = None

    def start(self, retention: Retention, damaged: Set[str]) -> None:
        if self._store.is_remote:  # it takes hundreds of requests
            self._thread = threading.Thread(target=self._clean, args=[retention, damaged], name="streamfm-retention")
            self._thread.start()
        else:
            self._clean(retention, damaged)

    def wait(self) -> None:
        if self._thread:
            self._thread.join()

    def _clean(self, retention: Retention, damaged: Set[str]) -> None:
        try:
            apply_retention(self._store, retention, damaged, spare_newer=True)
        except StreamfmError as error:
            self.failures += 1
            log.warning("old snapshots were not deleted: %s", error)


def apply_retention(
    store: Store, retention: Retention, damaged: Set[str] = frozenset(), spare_newer: bool = False
) -> None:
    """Also clears away damaged snapshots and whatever a crash left behind. Only the store's writer may call it.

    `spare_newer` leaves alone whatever is newer than the newest snapshot now, as a delta may be on its way.
    """
    with store.guarded():
        pinned, manifests = store.marked(Mark.PINNED), []
        for name in (listed := store.names()):
            with suppress(DamagedSnapshot):
                manifests += [store.manifest(name)] if name in pinned or name not in damaged else []
        whole = [manifest for manifest in manifests if manifest.name not in damaged]
        protected = _with_ancestors(manifests, pinned | _needed(whole, store.marked(Mark.ACCEPTED), retention.keep))
        useful = [manifest for manifest in manifests if manifest.checkpoint or manifest.name in protected]
        kept = to_keep(useful, protected, retention)
        names, parts = {each.name for each in kept}, {part.name for each in kept for part in each.parts}
        store.keep_only(pinned | names, parts, listed[-1] if spare_newer and listed else None)


def _needed(manifests: list[Manifest], accepted: set[str], keep: int) -> set[str]:
    checkpoints = [manifest for manifest in manifests if manifest.checkpoint]
    published = [manifest for manifest in manifests if manifest.hold is None or manifest.name in accepted]
    # The one before the newest published is what scorers fall back on, or are still loading.
    names = {manifest.name for manifest in checkpoints[-keep:] + published[-2:]}
    return names | {name for newest in checkpoints[-1:] if (name := newest.saved.before_hold)}


def _with_ancestors(manifests: list[Manifest], names: set[str]) -> set[str]:
    for manifest in reversed(manifests):
        if manifest.name in names and manifest.parent:
            names.add(manifest.parent)
    return names


def size_of(manifests: list[Manifest]) -> int:
    return sum(part.size for part in {part for manifest in manifests for part in manifest.parts})


def to_keep(manifests: list[Manifest], protected: set[str], retention: Retention) -> list[Manifest]:
    """Drops the snapshot that would be missed least, until each gap is about as long as it is old and all fit."""
    kept = list(manifests)

    def relative_gap(index: int) -> float:
        """The gap that dropping it would leave, over that gap's age."""
        age = kept[-1].created - kept[index + 1].created
        if age >= retention.keep_for:
            return 0
        if index == 0:
            return math.inf
        return (kept[index + 1].created - kept[index - 1].created) / max(age, _LEAST_SPACING_SECONDS)

    while candidates := [index for index, manifest in enumerate(kept[:-1]) if manifest.name not in protected]:
        least = min(candidates, key=relative_gap)
        if relative_gap(least) >= 1 and size_of(kept) <= retention.max_bytes:
            break
        del kept[least]
    return kept
