"""Merges a model's rows by key: those that are seen often at every round, and the long tail only for a checkpoint.

A row is due once it has been seen half as often since its last merge as in all before it, within two bounds. So
a rare row is sent a few times in its life, and what is sent does not depend on the size of the table.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import kernel
from streamfm.compiled.simd import prefetch
from streamfm.distributed.combining import WeightBlock, combine
from streamfm.distributed.group import Group
from streamfm.features.batch import Batch
from streamfm.models.kernels import Trace
from streamfm.models.memory import reserve
from streamfm.models.model import Model
from streamfm.models.shape import Rates, Shape
from streamfm.models.table import CHANGED, MAX_USES, USES, Keys, Table, admit
from streamfm.models.terms.base import Layout, Parameter
from streamfm.models.weights import ACCUMULATOR, VALUE, Floats, Rows, Weights, start_rows

_DUE_SLOT_GROWTH = 0.5, 4.0  # of G: as a share, or outright
# `merged` counts the sightings in the base, over all workers. At 0 the base is the row as it started.
_NOTE = np.dtype([("unmerged", "u4"), ("merged", "u4"), ("base", "u4")])
_DUE_SIGHTINGS = 6  # unless a term says otherwise
_MOST_MERGED = 1 << 30
_NOTES_AHEAD = 128


def slack_of(group: Group) -> float:
    """A worker is behind by what the others have learned, so in a group of under four each can wait longer."""
    return max(3 / max(group.size - 1, 1), 1)


def _bounds_of(shape: Shape, group: Group) -> tuple[int, int]:
    """In sightings."""
    fewest = slack_of(group) * min(filter(None, (t.merge_sightings for t in shape.terms)), default=_DUE_SIGHTINGS)
    return round(fewest), round(8 * fewest)


class Merger:
    """Keeps one worker's model in step with the others'."""

    def __init__(self, model: Model, rates: Rates, group: Group) -> None:
        """All workers' models must be the same at this point."""
        self._model, self._rates, self._group = model, rates, group
        weights, used = model.weights, slice(model.table.rows + 1)
        # Rows get a place here when they are first merged, so the tail takes no memory until a checkpoint.
        self._base, self._bases = Weights(model.shape, model.table.capacity, weights.seed), used.stop
        for parameter in model.shape.parameters():
            places = used if parameter.layout is Layout.ROW else slice(None)
            self._base[parameter.name][places] = weights[parameter.name][places]
        self._notes = reserve((model.table.capacity + 1,), _NOTE)
        self._notes["base"][used], self._notes["merged"][used] = np.arange(used.stop), model.table.uses[used] & USES
        self._notes["merged"][1 : used.stop] += 1
        self._due = [np.zeros(0, np.uint64)]
        self._bounds = _bounds_of(model.shape, group)

    def note(self, batch: Batch, trace: Trace) -> None:
        due = np.empty(len(batch.key) + 1, np.uint64)
        self._due.append(due[: _note(self._notes, batch.key, trace, self._bounds, due)].copy())

    def merge(self, events: list[int], everything: bool) -> None:
        """`events` holds how many each worker has learned since the last call."""
        model = self._model
        if everything:
            self._due = [model.table.keys[np.flatnonzero(self._notes["unmerged"][1 : model.table.rows + 1]) + 1]]
        # Ordered by their low bytes: the index goes by the high ones, and keys in that order would pile up in it.
        keys = np.unique(np.concatenate(self._group.gather_arrays(np.concatenate(self._due))).byteswap()).byteswap()
        self._due = [keys[:0]]
        step = max(min(model.piece_rows, model.table.capacity // 4), 1)
        for first in range(0, len(keys), step):
            self._merge_rows(keys[first : first + step])

        places = {parameter: np.zeros(1, np.uint32) for parameter in model.shape.parameters(Layout.DENSE)}
        for parameter in model.shape.parameters(Layout.SLOT):
            slots = np.empty(parameter.slots + 1, np.uint32)
            slots = slots[: _due_slots(model.weights[parameter.name], self._base[parameter.name], everything, slots)]
            places[parameter] = np.unique(np.concatenate(self._group.gather_arrays(slots)))
        workers = _effective_workers(np.array(events)[:, None])
        combine(self._group, [self._block(each, at, at, np.repeat(workers, len(at))) for each, at in places.items()])

    def _block(self, parameter: Parameter, places: Rows, base_places: Rows, workers: Floats) -> WeightBlock:
        now, base = (np.atleast_3d(weights[parameter.name]) for weights in (self._model.weights, self._base))
        return WeightBlock(now, base, places, base_places, workers, np.float32(parameter.stiffness(self._rates)))

    def _merge_rows(self, keys: Keys) -> None:
        model, notes, base = self._model, self._notes, self._base
        # 1. Every worker gives each key a row, and a base to count its changes from. Row 0 has no changes.
        rows = model.table.rows_of(keys)
        if len(lacking := keys[rows == 0]):
            model.table.uses[rows] |= model.table.uses[rows] & USES == 0  # so that making room spares them
            model.table, admitted = model.table.with_room(len(lacking)), np.empty(len(lacking), np.uint32)
            _admit(model.table, lacking, admitted)
            notes["unmerged"][admitted] = notes["merged"][admitted] = 0
            start_rows(model.weights.row_arrays, admitted, lacking)
            if model.shadow:
                model.shadow.load(admitted, {})
            rows = model.table.rows_of(keys)
        is_first = (rows > 0) & (notes["merged"][rows] == 0)
        baseless = rows[is_first & (notes["base"][rows] == 0)]
        notes["base"][baseless], self._bases = self._bases + np.arange(len(baseless)), self._bases + len(baseless)
        start_rows(base.row_arrays, notes["base"][rows[is_first]], keys[is_first])
        own = notes[rows]
        places = own["base"].copy()
        unmerged, merged = self._group.gather_alike(np.stack([own["unmerged"], own["merged"]])).swapaxes(0, 1)

        # 2. A worker that has evicted a row since its last merge gets its base back from one that has not.
        if len(stale := np.flatnonzero(merged.min(axis=0) < merged.max(axis=0))):
            self._share_bases(rows[stale], places[stale], merged[:, stale].argmax(axis=0) == self._group.rank)

        # 3. The changes are combined, and count as uses of the row.
        workers = _effective_workers(unmerged)
        blocks = [self._block(parameter, rows, places, workers) for parameter in model.shape.parameters(Layout.ROW)]
        combine(self._group, blocks)
        seen, uses = unmerged.sum(axis=0, dtype=np.int64), model.table.uses
        notes["unmerged"][rows], notes["merged"][rows] = 0, np.minimum(merged.max(axis=0) + seen, _MOST_MERGED)
        uses[rows] = np.minimum((uses[rows] & USES) + seen - np.maximum(own["unmerged"], 1), MAX_USES).clip(0) | CHANGED
        for block in blocks:  # in case a key lost its row again, and row 0 stood in
            block.current[0] = block.base[0] = [[0], [1]]
        notes[0] = 0

    def _share_bases(self, rows: Rows, places: Rows, is_giver: NDArray[np.bool_]) -> None:
        for parameter in self._model.shape.parameters(Layout.ROW):
            now, then = self._model.weights[parameter.name], self._base[parameter.name]
            shared = then[places]
            shared[~is_giver] = 0
            self._group.add_up(shared)
            now[rows] += shared - then[places]
            then[places] = shared


def _effective_workers(counts: NDArray[Any]) -> Floats:
    """From [worker, row]: n if n workers have equal counts, and about 1 if one has nearly all."""
    counts = counts.astype(np.float32)
    return np.asarray(np.maximum(counts.sum(axis=0) ** 2 / np.maximum((counts**2).sum(axis=0), 1), 1), np.float32)


@kernel
def _note(notes: NDArray[Any], keys: Keys, trace: Trace, bounds: tuple[int, int], due: Keys) -> int:
    count, last = np.uint64(0), len(keys) - 1
    for at in range(len(keys)):
        prefetch(notes, trace.rows[np.uint64(min(at + _NOTES_AHEAD, last))])
        row, is_known = trace.rows[at], np.uint32(not trace.unseen[at])
        unmerged, merged = notes[row].unmerged * is_known + 1, notes[row].merged * is_known
        notes[row].unmerged, notes[row].merged, due[count] = unmerged, merged, keys[at]
        count += np.uint64((unmerged == min(max(merged >> 1, bounds[0]), bounds[1])) & (row != 0))
    notes[0].unmerged = 0
    return int(count)


@kernel
def _admit(table: Table, keys: Keys, rows: Rows) -> None:
    for at in range(len(keys)):
        rows[at] = admit(table, keys[at], rows[:0])


@kernel
def _due_slots(weights: Floats, base: Floats, everything: bool, slots: Rows) -> int:
    count = 0
    for slot in range(len(weights)):
        before = base[slot, ACCUMULATOR]
        is_due = weights[slot, ACCUMULATOR] - before >= min(_DUE_SLOT_GROWTH[0] * before, _DUE_SLOT_GROWTH[1])
        slots[np.uint64(count)] = slot
        count += is_due | (everything & (weights[slot, VALUE] != base[slot, VALUE]))
    return count
