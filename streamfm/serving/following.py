"""Moves from one snapshot to the next, without ever changing a model that a caller may be using."""

import time
import weakref
from functools import partial
from typing import NamedTuple

from streamfm.models.model import Model, Tensors
from streamfm.serving.version import Version
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import ancestry, scoring_model, weights_of
from streamfm.snapshots.store import Store

# Deltas larger than this are not kept for the other model, which is copied afresh instead.
_KEPT_BYTES = 128 << 20
_STEP_BYTES = 128 << 10
_REST_PER_WORK = 3


class _Pace:
    """Rests after each step, for longer than it took, so that requests get the GIL and the core if they share it."""

    def __init__(self) -> None:
        self._rested_at = time.thread_time()

    def __call__(self) -> None:
        time.sleep(_REST_PER_WORK * (time.thread_time() - self._rested_at))
        self._rested_at = time.thread_time()


def _load_gently(rest: _Pace, model: Model, piece: Tensors) -> None:
    """In steps short enough that no request waits long behind one."""
    if "key" not in piece:
        model.load(piece)
        return
    rows = len(piece["key"])
    step = max(rows * _STEP_BYTES // sum(tensor.nbytes for tensor in piece.values()), 1)
    for first in range(0, rows, step):
        model.load({name: tensor[first : first + step] for name, tensor in piece.items()})
        rest()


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
        rest = _Pace()
        deltas = ancestry(self._store, manifest, self._damaged, until=current.manifest.name if current else None)
        if not (current and deltas[0].parent and current.model.table.capacity == manifest.capacity):
            self._spare = None
            load = partial(_load_gently, rest) if current else Model.load
            return Version(manifest, scoring_model(self._store, manifest, damaged=self._damaged, load=load), current)

        if self._spare and self._spare.user() is not None:
            self._spare = None  # a caller still holds it
        model, lacking = self._spare[1:] if self._spare else (current.model.copy(rest), [])
        self._spare = None
        while lacking:
            _load_gently(rest, model, lacking.pop(0))
        is_small = sum(part.size for delta in deltas for part in delta.weights) <= _KEPT_BYTES
        for piece in weights_of(self._store, deltas):
            _load_gently(rest, model, piece)
            lacking += [piece] if is_small else []
        if is_small:
            self._spare = _Spare(weakref.ref(current), current.model, lacking)
        return Version(manifest, model, current)
