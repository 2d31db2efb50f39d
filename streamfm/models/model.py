"""A model's table and weights, behind a few verbs."""

import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.errors import StreamfmError
from streamfm.features.batch import Batch
from streamfm.models.kernels import learn, score
from streamfm.models.memory import available_memory, readable_size
from streamfm.models.shape import Rates, Shape
from streamfm.models.table import BYTES_PER_ROW, MAX_ROWS, Table, index_rows
from streamfm.models.weights import (
    ACCUMULATOR,
    FACTOR_GAIN,
    LINEAR_GAIN,
    START_STRETCHES,
    VALUE,
    Floats,
    Start,
    Weights,
    Workspace,
    from_lanes,
    row_width,
    to_lanes,
)

Tensors = dict[str, NDArray[Any]]

_PIECE_BYTES = 8 << 20
_WEIGHT_BYTES = 8  # a float32 and its accumulator


def probabilities(logits: Floats) -> NDArray[np.float64]:
    return np.asarray(1 / (1 + np.exp(-logits.astype(np.float64))))


def row_bytes(shape: Shape) -> int:
    return BYTES_PER_ROW + _WEIGHT_BYTES * (1 + row_width(shape))


def check_budget(budget: int) -> None:
    if budget > (available := available_memory()):
        raise StreamfmError(
            f"a memory budget of {readable_size(budget)} is more than the {readable_size(available)} "
            "that this machine or container has: lower --memory"
        )


def rows_within(shape: Shape, budget: int) -> int:
    """How many rows a learner can have in this many bytes."""
    check_budget(budget)
    pairs = _WEIGHT_BYTES * shape.pair_count
    least = pairs + 2 * shape.fields * row_bytes(shape)
    if budget < least:
        raise StreamfmError(f"this model needs at least {readable_size(least)} of memory: raise --memory")
    return min((budget - pairs) // row_bytes(shape), MAX_ROWS)


class Model:
    """Any number of threads may score at once, while none learns or loads."""

    def __init__(self, shape: Shape, capacity: int, *, learning: bool, seed: int = 0) -> None:
        self.shape = shape
        self.table = Table.allocate(capacity).with_room(0 if learning else capacity)
        self.weights = Weights.allocate(shape, capacity, learning)
        self.piece_rows = 2 * _PIECE_BYTES // row_bytes(shape)
        self._start = Start.of(shape, seed) if learning else None
        self._threads = threading.local()

    def score(self, batch: Batch) -> Floats:
        """Each event's logit; NaN for a rejected one."""
        rows, logits = np.zeros(len(batch.key), np.uint32), np.empty(len(batch.reason), np.float32)
        score(self.table, self.weights, self._workspace(), batch, rows, logits)
        return logits

    def learn(self, batch: Batch, rates: Rates) -> Floats:
        """Each event's logit from before its update; NaN for a rejected one."""
        assert self._start is not None
        rows, logits = np.zeros(2 * len(batch.key), np.uint32), np.empty(len(batch.reason), np.float32)
        if len(logits):
            self.table = self.table.with_room(len(batch.key))
            learn(self.table, self.weights, self._workspace(), self._start, rates, batch, rows, logits)
        return logits

    def export(self, part: int) -> Iterator[Tensors]:
        """Every weight's `VALUE` or `ACCUMULATOR`, in pieces of bounded size. docs/snapshots.md names the tensors."""
        yield {name: view.copy() for name, view in self._dense(part).items()}
        step = _PIECE_BYTES // _WEIGHT_BYTES
        for first in range(0, self.shape.pair_count, step):
            yield {
                "first_pair": np.array([first]),
                "pairs": self.weights.pairs[first : first + step, part].copy(),
            }
        for first in range(1, self.table.rows + 1, self.piece_rows):
            yield self.export_rows(slice(first, min(first + self.piece_rows, self.table.rows + 1)), part)

    def export_rows(self, rows: slice | NDArray[np.uint32], part: int) -> Tensors:
        tensors: Tensors = {"w": self.weights.linear[rows, part]}
        if self.shape.k:
            tensors["v"] = from_lanes(self.shape, self.weights.factors[rows, part])
        tensors |= {"key": self.table.keys[rows]} if part == VALUE else {"uses": self.table.uses[rows]}
        return {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}

    def load(self, values: Mapping[str, NDArray[Any]], state: Mapping[str, NDArray[Any]] | None = None) -> None:
        """Take in one piece from `export`, with its accumulators if this model learns. Its keys must be new."""
        rows = self._append(values["key"]) if "key" in values else slice(0)
        for part, tensors in enumerate([values] if state is None else [values, state]):
            for name, view in self._dense(part).items():
                view[:] = tensors.get(name, view)
            if "pairs" in tensors:
                first = int(tensors["first_pair"][0])
                self.weights.pairs[first : first + len(tensors["pairs"]), part] = tensors["pairs"]
            if "w" in tensors:
                self.weights.linear[rows, part] = tensors["w"]
            if "v" in tensors:
                # A padding lane's accumulator must not be zero, or its step would be 0/0.
                lanes = to_lanes(self.shape, tensors["v"], padding=float(part == ACCUMULATOR))
                self.weights.factors[rows, part] = lanes
            if "uses" in tensors:
                self.table.uses[rows] = tensors["uses"]

    def starting_factors(self, keys: NDArray[np.uint64]) -> Floats:
        """The v that these keys would start from."""
        assert self._start is not None
        stretches = np.lib.stride_tricks.sliding_window_view(self._start.noise, len(self._start.mask))
        return from_lanes(self.shape, stretches[keys % START_STRETCHES])

    def _append(self, keys: NDArray[np.uint64]) -> slice:
        self.table = self.table.with_room(len(keys))
        rows = slice(self.table.rows + 1, self.table.rows + 1 + len(keys))
        self.table.keys[rows] = keys
        self.table.counters["rows"] += len(keys)
        index_rows(self.table, rows.start, rows.stop)
        return rows

    def _dense(self, part: int) -> dict[str, Floats]:
        gains = self.weights.gains[:, part, : self.shape.fields]
        return {
            "bias": self.weights.bias[:, part],
            "w_gain": gains[LINEAR_GAIN],
            "v_gain": gains[FACTOR_GAIN],
        }

    def _workspace(self) -> Workspace:
        if not hasattr(self._threads, "workspace"):
            self._threads.workspace = Workspace.allocate(self.shape)
        workspace: Workspace = self._threads.workspace
        return workspace
