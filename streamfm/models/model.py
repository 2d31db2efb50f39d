"""A model's table and weights, behind a few verbs."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.errors import StreamfmError
from streamfm.features.batch import Batch
from streamfm.models.adagrad import Scattered
from streamfm.models.kernels import Optimizer, Trace, learn, logits_of
from streamfm.models.memory import available_memory, readable_size
from streamfm.models.shadow import Shadow
from streamfm.models.shape import Rates, Shape
from streamfm.models.table import BYTES_PER_ROW, MAX_ROWS, USES, Keys, Table, enter_keys, remove_keys
from streamfm.models.terms.base import Layout
from streamfm.models.weights import ACCUMULATOR, VALUE, Floats, Rows, Weights, start_rows

Tensors = dict[str, NDArray[Any]]

_PIECE_BYTES = 8 << 20
_COPY_BYTES = 512 << 10
_WEIGHT_BYTES = 8  # a float32 and its accumulator


def is_finite(tensors: Tensors) -> bool:
    return all(np.isfinite(tensor).all() for tensor in tensors.values())


def row_bytes(shape: Shape) -> int:
    weights = sum(parameter.width or 1 for parameter in shape.parameters(Layout.ROW))
    return BYTES_PER_ROW + _WEIGHT_BYTES * (weights + shape.has_pairs)  # with the shadow's


def slot_bytes(shape: Shape) -> int:
    return (_WEIGHT_BYTES + 4) * sum(each.slots for each in shape.parameters())  # with a copy as last published


def check_budget(budget: int) -> None:
    if budget > (available := available_memory()):
        raise StreamfmError(
            f"a memory budget of {readable_size(budget)} is more than the {readable_size(available)} "
            "that this machine or container has: lower --memory"
        )


def rows_within(shape: Shape, budget: int) -> int:
    """How many rows a learner can have in this many bytes."""
    check_budget(budget)
    slots = slot_bytes(shape)
    least = slots + 2 * shape.fields * row_bytes(shape)
    if budget < least:
        raise StreamfmError(f"this model needs at least {readable_size(least)} of memory: raise --memory")
    return min((budget - slots) // row_bytes(shape), MAX_ROWS)


class Model:
    """A table of keys and their weights. Any number of threads may score at once, while none learns or loads."""

    def __init__(self, shape: Shape, capacity: int, *, learning: bool, seed: int = 0, shadowed: bool = False) -> None:
        self.shape = shape
        self.table = Table.allocate(capacity)
        self.weights = Weights(shape, capacity, seed if learning else None)
        self.shadow = Shadow(shape.fields, capacity) if shadowed and shape.has_pairs else None
        """It is stored with the accumulators."""
        self.piece_slots = _PIECE_BYTES // _WEIGHT_BYTES
        self.piece_rows = 2 * _PIECE_BYTES // row_bytes(shape)
        self._scattered = Scattered.allocate() if learning else None
        self._free_rows = np.zeros(0, np.uint32)

    @property
    def served_bytes(self) -> int:
        """The size of what a scorer loads."""
        row = 8 + 4 * sum(parameter.size for parameter in self.shape.parameters(Layout.ROW))
        return self.table.rows * row + 4 * sum(parameter.slots for parameter in self.shape.parameters())

    def score(self, batch: Batch) -> Floats:
        """Each event's logit; NaN for a rejected one."""
        return logits_of(self.table, self.weights, batch)

    def learn(self, batch: Batch, rates: Rates) -> Floats:
        """Each event's logit from before its update; NaN for a rejected one."""
        return self.learn_traced(batch, rates).logits

    def learn_traced(self, batch: Batch, rates: Rates) -> Trace:
        assert self._scattered is not None
        trace, optimizer = Trace.allocate(batch), Optimizer(rates, self.weights.row_arrays, self._scattered)
        if len(batch.reason):
            self.table, new = self.table.with_room(len(batch.key)), np.empty(len(batch.key) + 1, np.uint32)
            learn(self.table, self.weights.bound(), optimizer, batch, trace, new)
        return trace

    def export(self, part: int) -> Iterator[Tensors]:
        """Every weight's `VALUE` or `ACCUMULATOR`, in pieces of bounded size. docs/snapshots.md names the tensors."""
        yield self.export_dense(part)
        for parameter in self.shape.parameters(Layout.SLOT):
            for first in range(0, parameter.slots, self.piece_slots):
                values = self.weights[parameter.name][first : first + self.piece_slots, part]
                yield {parameter.slot_tensors[0]: np.array([first]), parameter.name: values.copy()}
        for first in range(1, self.table.rows + 1, self.piece_rows):
            yield self.export_rows(slice(first, min(first + self.piece_rows, self.table.rows + 1)), part)

    def export_dense(self, part: int) -> Tensors:
        tensors = {
            parameter.name: self.weights.read(parameter, slice(1), part).reshape(parameter.shape or 1)
            for parameter in self.shape.parameters(Layout.DENSE)
        } | (self.shadow.dense() if self.shadow and part == ACCUMULATOR else {})
        return {name: view.copy() for name, view in tensors.items()}

    def export_rows(self, rows: slice | Rows, part: int) -> Tensors:
        tensors: Tensors = {
            each.name: self.weights.read(each, rows, part) for each in self.shape.parameters(Layout.ROW)
        }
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
            for parameter in self.shape.parameters():
                if parameter.name not in tensors:
                    continue
                places: Any = rows if parameter.layout is Layout.ROW else slice(1)
                if parameter.layout is Layout.SLOT:
                    first, listed = (tensors.get(name) for name in parameter.slot_tensors)
                    places = listed if first is None else slice(first[0], first[0] + len(tensors[parameter.name]))
                self.weights.write(parameter, places, part, tensors[parameter.name])
        if state and "uses" in state:
            self.table.uses[rows] = state["uses"]
        if state and self.shadow:
            self.shadow.load(rows, state)

    def add_keys(self, keys: Keys) -> None:
        """Give the unseen ones rows as a new feature's are, evicting none."""
        if len(new := np.unique(keys[self.table.rows_of(keys) == 0])):
            values, state = self.starting_rows(new)
            self.load(values | {"key": new}, state | {"uses": np.ones(len(new), np.uint8)})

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

    def starting_rows(self, keys: Keys) -> tuple[Tensors, Tensors]:
        """The values and the accumulators that these keys would start from."""
        scratch, by_row = Weights(self.shape, len(keys), self.weights.seed), self.shape.parameters(Layout.ROW)
        start_rows(scratch.row_arrays, np.arange(len(keys), dtype=np.uint32), keys.copy())
        values: Tensors = {each.name: scratch.read(each, slice(len(keys)), VALUE) for each in by_row}
        return values, {name: np.ones_like(tensor) for name, tensor in values.items()}

    def _arrays(self, used: slice) -> list[NDArray[np.uint8]]:
        arrays: list[NDArray[Any]] = [self.table.slots, self.table.counters, self.table.keys[used]]
        arrays += [self.weights[p.name][used if p.layout is Layout.ROW else ...] for p in self.shape.parameters()]
        return [array.ravel().view(np.uint8) for array in arrays]

    def _place(self, keys: Keys) -> Rows:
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
