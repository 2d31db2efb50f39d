"""Moves from one snapshot to the next, without ever changing a model that a caller may be using."""

import weakref
from typing import NamedTuple

from streamfm.models.model import Model, Tensors
from streamfm.serving.version import Version
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import ancestry, scoring_model
from streamfm.snapshots.store import Store

# Past this, loading afresh takes less memory than holding the deltas.
_CATCH_UP_BYTES = 256 << 20


class _Spare(NamedTuple):
    """The model of the version before, and the pieces that it lacks."""

    user: weakref.ref[Version]
    model: Model
    lacking: list[Tensors]


class Follower:
    """Two models take turns: deltas go into the one that is not being served, and then the two swap."""

    def __init__(self, store: Store, damaged: set[str]) -> None:
        self._store, self._damaged = store, damaged
        self._spare: _Spare | None = None

    def advance(self, current: Version | None, manifest: Manifest) -> Version:
        if current and current.manifest.name == manifest.name:
            return current
        deltas = ancestry(self._store, manifest, self._damaged, until=current.manifest.name if current else None)
        parts = [part for delta in deltas for part in delta.weights]
        follows = current and deltas[0].parent and current.model.table.capacity == manifest.capacity
        if not (current and follows) or sum(part.size for part in parts) > _CATCH_UP_BYTES:
            self._spare = None
            return Version(manifest, scoring_model(self._store, manifest, damaged=self._damaged), current)

        pieces = [self._store.read(part) for part in parts]
        spare, self._spare = self._spare, None
        if spare and spare.user() is None:
            model, lacking = spare.model, spare.lacking
        else:
            del spare
            model, lacking = current.model.copy(), []
        for piece in lacking + pieces:
            model.load(piece)
        self._spare = _Spare(weakref.ref(current), current.model, pieces)
        return Version(manifest, model, current)
