"""Moves from one snapshot to the next, without ever changing a model that a caller may be using."""

import time
import weakref
from functools import partial
from typing import NamedTuple

from streamfm.models.model import Model, Tensors
from streamfm.serving.loaded import LoadedSnapshot
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import ancestry, scoring_model, weights_of
from streamfm.snapshots.store import Store

# Deltas larger than this are not kept for the other model, which is copied afresh instead.
_KEPT_BYTES = 128 << 20
_STEP_BYTES = 128 << 10
_REST_PER_WORK = 3


class _Throttle:
    """Rests after each step, for longer than it took, so that requests get the GIL and the core if they share it."""

    def __init__(self) -> None:
        self._rested_at = time.thread_time()

    def __call__(self) -> None:
        time.sleep(_REST_PER_WORK * (time.thread_time() - self._rested_at))
        self._rested_at = time.thread_time()


def _load_throttled(rest: _Throttle, model: Model, piece: Tensors) -> None:
    """In steps short enough that no request waits long behind one."""
    if "key" not in piece:
        model.load(piece)
        return
    rows = len(piece["key"])
    step = max(rows * _STEP_BYTES // sum(tensor.nbytes for tensor in piece.values()), 1)
    for first in range(0, rows, step):
        model.load({name: tensor[first : first + step] for name, tensor in piece.items()})
        rest()


class _Standby(NamedTuple):
    """The model that was served before, and the pieces that it lacks."""

    user: weakref.ref[LoadedSnapshot]
    model: Model
    lacking: list[Tensors]


class Follower:
    """Two models take turns: deltas go into the one that is not being served, and then the two swap."""

    def __init__(self, store: Store, damaged: set[str]) -> None:
        self._store, self._damaged = store, damaged
        self._standby: _Standby | None = None

    def advance(self, current: LoadedSnapshot | None, manifest: Manifest) -> LoadedSnapshot:
        if current and current.manifest.name == manifest.name:
            return current
        rest = _Throttle()
        deltas = ancestry(self._store, manifest, self._damaged, until=current.manifest.name if current else None)
        if not (current and deltas[0].parent and current.model.table.capacity == manifest.capacity):
            self._standby = None
            load = partial(_load_throttled, rest) if current else Model.load
            return LoadedSnapshot(
                manifest, scoring_model(self._store, manifest, damaged=self._damaged, load=load), current
            )

        if self._standby and self._standby.user() is not None:
            self._standby = None  # a caller still holds it
        model, lacking = self._standby[1:] if self._standby else (current.model.copy(rest), [])
        self._standby = None
        while lacking:
            _load_throttled(rest, model, lacking.pop(0))
        is_small = sum(part.size for delta in deltas for part in delta.weights) <= _KEPT_BYTES
        for piece in weights_of(self._store, deltas):
            _load_throttled(rest, model, piece)
            lacking += [piece] if is_small else []
        if is_small:
            self._standby = _Standby(weakref.ref(current), current.model, lacking)
        return LoadedSnapshot(manifest, model, current)
