"""A model's table and weights, behind a few verbs."""

import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.errors import StreamfmError
from streamfm.features.batch import Batch
from streamfm.models.factors import start_rows
from streamfm.models.kernels import Trace, learn, score
from streamfm.models.memory import available_memory, readable_size
from streamfm.models.placing import place_factors
from streamfm.models.shadow import Shadow
from streamfm.models.shape import Rates, Shape
from streamfm.models.table import BYTES_PER_ROW, MAX_ROWS, USES, Table, enter_keys, remove_keys
from streamfm.models.weights import (
    ACCUMULATOR,
    FACTOR_GAIN,
    LINEAR_GAIN,
    VALUE,
    Floats,
    Start,
    Weights,
    Workspace,
    from_lanes,
    lanes_of,
    row_width,
)

Tensors = dict[str, NDArray[Any]]

_PIECE_BYTES = 8 << 20
_COPY_BYTES = 512 << 10
_WEIGHT_BYTES = 8  # a float32 and its accumulator


def is_finite(tensors: Tensors) -> bool:
    return all(np.isfinite(tensor).all() for tensor in tensors.values())


def row_bytes(shape: Shape) -> int:
    return BYTES_PER_ROW + _WEIGHT_BYTES * (1 + (shape.model != "lr") + row_width(shape))  # with the shadow's


def pair_bytes(shape: Shape) -> int:
    return (_WEIGHT_BYTES + 4) * shape.pair_count  # with a copy as last published


def check_budget(budget: int) -> None:
    if budget > (available := available_memory()):
        raise StreamfmError(
            f"a memory budget of {readable_size(budget)} is more than the {readable_size(available)} "
            "that this machine or container has: lower --memory"
        )


def rows_within(shape: Shape, budget: int) -> int:
    """How many rows a learner can have in this many bytes."""
    check_budget(budget)
    pairs = pair_bytes(shape)
    least = pairs + 2 * shape.fields * row_bytes(shape)
    if budget < least:
        raise StreamfmError(f"this model needs at least {readable_size(least)} of memory: raise --memory")
    return min((budget - pairs) // row_bytes(shape), MAX_ROWS)


class Model:
    """Any number of threads may score at once, while none learns or loads."""

    def __init__(self, shape: Shape, capacity: int, *, learning: bool, seed: int = 0, shadowed: bool = False) -> None:
        self.shape = shape
        self.table = Table.allocate(capacity)
        self.weights = Weights.allocate(shape, capacity, learning)
        self.shadow = Shadow(shape.fields, capacity) if shadowed and shape.model != "lr" else None
        """It is stored with the accumulators."""
        self.piece_pairs = _PIECE_BYTES // _WEIGHT_BYTES
        self.piece_rows = 2 * _PIECE_BYTES // row_bytes(shape)
        self.start = Start.of(shape, seed) if learning else None
        self._threads = threading.local()
        self._lanes = lanes_of(shape)
        self._free_rows = np.zeros(0, np.uint32)

    @property
    def served_bytes(self) -> int:
        """The size of what a scorer loads."""
        return self.table.rows * (8 + 4 * (1 + math.prod(self.shape.factor_shape))) + 4 * self.shape.pair_count

    def score(self, batch: Batch) -> Floats:
        """Each event's logit; NaN for a rejected one."""
        rows, logits = np.zeros(len(batch.key), np.uint32), np.empty(len(batch.reason), np.float32)
        score(self.table, self.weights, self._workspace(), batch, rows, logits)
        return logits

    def learn(self, batch: Batch, rates: Rates) -> Floats:
        """Each event's logit from before its update; NaN for a rejected one."""
        return self.learn_traced(batch, rates).logits

    def learn_traced(self, batch: Batch, rates: Rates) -> Trace:
        assert self.start is not None
        features = len(batch.key)
        trace = Trace(np.empty(len(batch.reason), np.float32), np.zeros(features, np.uint32), np.zeros(features, bool))
        if len(batch.reason):
            self.table, new = self.table.with_room(features), np.empty(features + 1, np.uint32)
            learn(self.table, self.weights, self._workspace(), self.start, rates, batch, trace, new)
        return trace

    def export(self, part: int) -> Iterator[Tensors]:
        """Every weight's `VALUE` or `ACCUMULATOR`, in pieces of bounded size. docs/snapshots.md names the tensors."""
        yield self.export_dense(part)
        for first in range(0, self.shape.pair_count, self.piece_pairs):
            pairs = self.weights.pairs[first : first + self.piece_pairs, part]
            yield {"first_pair": np.array([first]), "pairs": pairs.copy()}
        for first in range(1, self.table.rows + 1, self.piece_rows):
            yield self.export_rows(slice(first, min(first + self.piece_rows, self.table.rows + 1)), part)

    def export_dense(self, part: int) -> Tensors:
        return {name: view.copy() for name, view in self._dense(part).items()}

    def export_rows(self, rows: slice | NDArray[np.uint32], part: int) -> Tensors:
        tensors: Tensors = {"w": self.weights.linear[rows, part]}
        if self.shape.k:
            tensors["v"] = from_lanes(self.shape, self.weights.factors[rows, part])
        tensors |= {"key": self.table.keys[rows]} if part == VALUE else {"uses": self.table.uses[rows] & USES}
        if self.shadow and part == ACCUMULATOR:
            tensors |= self.shadow.export_rows(rows)
        return {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}

    def load(self, values: Tensors, state: Tensors | None = None) -> None:
        """Take in one piece of a snapshot or delta, with its accumulators if this model learns."""
        if "evicted" in values:
            rows = self.table.rows_of(values["evicted"])
            remove_keys(self.table, values["evicted"][rows > 0])
            self._free_rows = np.concatenate([self._free_rows, rows[rows > 0]])
        rows = self._place(values["key"]) if "key" in values else self._free_rows[:0]
        for part, tensors in enumerate([values] if state is None else [values, state]):
            for name, view in self._dense(part).items():
                if name in tensors:
                    view[:] = tensors[name]
            if "pair_slots" in tensors:
                self.weights.pairs[tensors["pair_slots"], part] = tensors["pairs"]
            elif "pairs" in tensors:
                first = int(tensors["first_pair"][0])
                self.weights.pairs[first : first + len(tensors["pairs"]), part] = tensors["pairs"]
            if "w" in tensors:
                self.weights.linear[rows, part] = tensors["w"]
            if "v" in tensors:
                if part == ACCUMULATOR:
                    self.weights.factors[rows, part] = 1  # in the padding too, where a step would else be 0/0
                place_factors(self.weights.factors, part, rows, self._lanes, tensors["v"])
            if "uses" in tensors:
                self.table.uses[rows] = tensors["uses"]
                if self.shadow:
                    self.shadow.load_rows(rows, tensors)

    def copy(self, pause: Callable[[], None]) -> "Model":
        """Of a model that only scores. Calls `pause` after each small step."""
        twin, used = Model(self.shape, self.table.capacity, learning=False), slice(self.table.rows + 1)
        twin.table = twin.table._replace(slots=twin.table.room[: len(self.table.slots)])
        twin._free_rows = self._free_rows
        for ours, theirs in zip(self._arrays(used), twin._arrays(used), strict=True):
            for first in range(0, len(ours), _COPY_BYTES):
                theirs[first : first + _COPY_BYTES] = ours[first : first + _COPY_BYTES]
                pause()
        return twin

    def starting_factors(self, keys: NDArray[np.uint64]) -> Floats:
        """The v that these keys would start from."""
        assert self.start is not None
        scratch = Weights.allocate(self.shape, len(keys), learning=True)
        start_rows(scratch, self.start, np.arange(len(keys), dtype=np.uint32), keys.copy())
        return from_lanes(self.shape, scratch.factors[:-1, VALUE])

    def _arrays(self, used: slice) -> list[NDArray[np.uint8]]:
        table, weights = self.table, self.weights
        by_row = table.keys[used], weights.linear[used], weights.factors[used]
        arrays: list[NDArray[Any]] = [table.slots, table.counters, weights.bias, weights.gains, weights.pairs, *by_row]
        return [array.ravel().view(np.uint8) for array in arrays]

    def _place(self, keys: NDArray[np.uint64]) -> NDArray[np.uint32]:
        """Each key's row. New keys get the rows of evicted ones, and after that the next unused."""
        rows = self.table.rows_of(keys)
        new, free = np.flatnonzero(rows == 0), self._free_rows
        if not len(new):
            return rows
        reused, added = new[: len(free)], new[len(free) :]
        rows[reused], self._free_rows = free[: len(reused)], free[len(reused) :]
        enter_keys(self.table, keys[reused], rows[reused])
        if self.table.rows + len(added) > self.table.capacity:
            raise StreamfmError("a snapshot has more rows than its manifest says")
        self.table = self.table.with_room(len(added))
        rows[added] = self.table.rows + 1 + np.arange(len(added))
        self.table.counters["rows"] += len(added)
        enter_keys(self.table, keys[added], rows[added])
        return rows

    def _dense(self, part: int) -> dict[str, Floats]:
        gains = self.weights.gains[:, part, : self.shape.fields]
        return {
            "bias": self.weights.bias[:, part],
            "w_gain": gains[LINEAR_GAIN],
            "v_gain": gains[FACTOR_GAIN],
        } | (self.shadow.dense() if self.shadow and part == ACCUMULATOR else {})

    def _workspace(self) -> Workspace:
        if not hasattr(self._threads, "workspace"):
            self._threads.workspace = Workspace.allocate(self.shape)
        workspace: Workspace = self._threads.workspace
        return workspace
