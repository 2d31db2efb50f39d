"""Makes a model of a snapshot."""

import logging
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from streamfm.models.model import Model, Tensors
from streamfm.models.table import MAX_USES
from streamfm.snapshots.manifest import DamagedSnapshot, Manifest
from streamfm.snapshots.store import Store

log = logging.getLogger(__name__)

Loaded = TypeVar("Loaded")


def newest_whole(store: Store, load: Callable[[Manifest], Loaded]) -> Loaded | None:
    """What `load` makes of the newest snapshot that is not damaged. None if the store is empty."""
    names = store.names()
    for name in reversed(names):
        try:
            return load(store.manifest(name))
        except DamagedSnapshot as damage:
            log.warning("snapshot %s is damaged, so falling back to an earlier one: %s", name, damage)
    if names:
        raise DamagedSnapshot(f"every snapshot in {store} is damaged")
    return None


def scoring_model(store: Store, manifest: Manifest) -> Model:
    model = Model(manifest.shape, manifest.rows, learning=False)
    for part in manifest.weights:
        model.load(store.read(part))
    return model


def learning_model(store: Store, manifest: Manifest, capacity: int, seed: int) -> Model:
    """If there are more rows than fit, the most used are kept."""
    model, checkpoint = Model(manifest.shape, capacity, learning=True, seed=seed), manifest.checkpoint
    quotas = _quotas(store, manifest, capacity) if manifest.rows > capacity else None
    for weights, accumulators in zip(manifest.weights, checkpoint.accumulators, strict=True):
        values, state = store.read(weights), store.read(accumulators)
        if quotas is not None and "key" in values:
            values, state = _within(quotas, values, state)
        model.load(values, state)
    model.table.counters["hand"] = checkpoint.hand
    model.table.counters["evictions"] = checkpoint.evictions + manifest.rows - model.table.rows
    return model


def _quotas(store: Store, manifest: Manifest, capacity: int) -> list[int]:
    """How many rows to keep of each count of uses."""
    log.warning(
        "the memory budget holds %d of the checkpoint's %d rows; keeping the most used",
        capacity,
        manifest.rows,
    )
    counts = np.zeros(MAX_USES + 1, np.int64)
    for part in manifest.checkpoint.accumulators:
        counts += np.bincount(store.read(part).get("uses", np.zeros(0, np.uint8)), minlength=len(counts))
    more_used = counts.sum() - np.cumsum(counts)
    return [int(quota) for quota in np.clip(capacity - more_used, 0, counts)]


def _within(quotas: list[int], values: Tensors, state: Tensors) -> tuple[Tensors, Tensors]:
    kept = np.zeros(len(state["uses"]), bool)
    for uses, quota in enumerate(quotas):
        rows = np.flatnonzero(state["uses"] == uses)[:quota]
        kept[rows] = True
        quotas[uses] -= len(rows)
    return {name: rows[kept] for name, rows in values.items()}, {name: rows[kept] for name, rows in state.items()}
