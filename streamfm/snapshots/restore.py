"""Makes a model of a snapshot."""

import logging
from collections.abc import Callable, Iterator, Set
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from streamfm.errors import StreamfmError
from streamfm.models.model import Model, Tensors
from streamfm.models.table import MAX_USES
from streamfm.snapshots.manifest import DamagedSnapshot, Manifest
from streamfm.snapshots.store import Mark, Store

log = logging.getLogger(__name__)

Loaded = TypeVar("Loaded")


def newest_whole(
    store: Store,
    load: Callable[[Manifest], Loaded],
    *,
    published: bool = False,
    resumable: bool = False,
    damaged: set[str] | None = None,
) -> Loaded | None:
    """What `load` makes of the newest snapshot that is not damaged and, if asked, not held or not a delta.

    Snapshots in `damaged` are passed over, and those that turn out to be damaged are added to it.
    """
    damaged = set() if damaged is None else damaged
    for name in reversed(store.names()):
        if name in damaged:
            continue
        try:
            manifest = store.manifest(name)
            is_held = manifest.hold and name not in store.marked(Mark.ACCEPTED)
            if not (published and is_held) and not (resumable and manifest.parent):
                return load(manifest)
        except DamagedSnapshot as damage:
            if name not in store.names():  # not damaged but deleted, so there is a newer one
                return newest_whole(store, load, published=published, resumable=resumable, damaged=damaged)
            if damage.snapshot not in damaged:
                log.warning("snapshot %s is damaged, so falling back to an earlier one: %s", name, damage)
            damaged |= {name, *damage.spoiled}
    return None


def chosen_snapshot(store: Store, name: str | None, load: Callable[[Manifest], Loaded]) -> Loaded:
    """What `load` makes of the snapshot with this name or number, or else of the newest that is published."""
    if name is not None:
        return load(store.manifest(store.find(name)))
    if loaded := newest_whole(store, load, published=True):
        return loaded
    raise StreamfmError(f"there is no published snapshot in {store}")


def ancestry(
    store: Store, manifest: Manifest, damaged: Set[str] = frozenset(), until: str | None = None
) -> list[Manifest]:
    """The snapshot and those that it builds on, oldest first: back to a full one, or to the child of `until`."""
    chain = [manifest]
    try:
        while (parent := chain[-1].parent) and parent != until:
            if parent in damaged:
                raise DamagedSnapshot(parent, f"it builds on snapshot {parent}, which is damaged")
            chain.append(store.manifest(parent))
    except DamagedSnapshot as damage:
        damage.spoiled.update(snapshot.name for snapshot in chain)
        raise
    return chain[::-1]


def weights_of(store: Store, chain: list[Manifest]) -> Iterator[Tensors]:
    for number, snapshot in enumerate(chain):
        try:
            yield from map(store.read, snapshot.weights)
        except DamagedSnapshot as damage:
            damage.spoiled.update(later.name for later in chain[number:])
            raise


def scoring_model(
    store: Store,
    manifest: Manifest,
    keys: NDArray[np.uint64] | None = None,
    damaged: Set[str] = frozenset(),
    load: Callable[[Model, Tensors], None] = Model.load,
) -> Model:
    """With `keys`, which must be unique, the model has only their rows."""
    model = Model(manifest.shape, manifest.capacity if keys is None else len(keys), learning=False)
    model.table = model.table.with_room(manifest.rows * 3 // 2)  # so that the next deltas need no new index
    for values in weights_of(store, ancestry(store, manifest, damaged)):
        load(model, values if keys is None else with_only(keys, values))
    return model


def with_only(keys: NDArray[np.uint64], piece: Tensors) -> Tensors:
    return _rows(piece, np.isin(piece["key"], keys, assume_unique=True)) if "key" in piece else piece


def checkpoint_pieces(store: Store, manifest: Manifest, capacity: int) -> Iterator[tuple[Tensors, Tensors]]:
    """The weights with their accumulators. If there are more rows than `capacity`, the most used are kept."""
    quotas = _quotas(store, manifest, capacity) if manifest.rows > capacity else None
    for weights, accumulators in zip(manifest.weights, manifest.saved.accumulators, strict=True):
        values, state = store.read(weights), store.read(accumulators)
        if quotas is not None and "key" in values:
            kept = _within(quotas, state["uses"])
            values, state = _rows(values, kept), _rows(state, kept)
        yield values, state


def _rows(tensors: Tensors, kept: NDArray[np.bool_]) -> Tensors:
    return {name: rows[kept] for name, rows in tensors.items()}


def _quotas(store: Store, manifest: Manifest, capacity: int) -> list[int]:
    """How many rows to keep of each count of uses."""
    log.warning(
        "the memory budget holds %d of the checkpoint's %d rows; keeping the most used", capacity, manifest.rows
    )
    counts = np.zeros(MAX_USES + 1, np.int64)
    for part in manifest.saved.accumulators:
        counts += np.bincount(store.read(part).get("uses", np.zeros(0, np.uint8)), minlength=len(counts))
    more_used = counts.sum() - np.cumsum(counts)
    return [int(quota) for quota in np.clip(capacity - more_used, 0, counts)]


def _within(quotas: list[int], uses: NDArray[np.uint8]) -> NDArray[np.bool_]:
    kept = np.zeros(len(uses), bool)
    for count, quota in enumerate(quotas):
        rows = np.flatnonzero(uses == count)[:quota]
        kept[rows] = True
        quotas[count] -= len(rows)
    return kept
