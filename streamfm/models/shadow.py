"""A plain LR that learns the same events in the same rows, to show what a model's feature crosses buy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.features.batch import Batch
from streamfm.models.adagrad import Scattered
from streamfm.models.kernels import Optimizer, Trace, learn_alongside, logits_of
from streamfm.models.shape import Rates, Shape
from streamfm.models.table import Table
from streamfm.models.weights import VALUE, Floats, Rows, Weights


class Shadow:
    """The LR's weights, which are stored each with its accumulator."""

    CARRIED = "shadow_bias", "shadow_w"  # by a warm start

    def __init__(self, fields: int, capacity: int) -> None:
        self.weights, self._scattered = Weights(Shape("lr", fields), capacity, 0), Scattered.allocate()
        self._rates, self._linear = Rates.of(self.weights.shape), self.weights.bound().terms[0]

    def learn(self, batch: Batch, trace: Trace, rates: Rates) -> Floats:
        """Of the model's rates it takes only those that are about the stream."""
        own = self._rates._replace(offset=rates.offset, forgetting=rates.forgetting)
        trace = trace._replace(logits=np.full_like(trace.logits, np.nan))
        learn_alongside(self.weights.bound(), Optimizer(own, self.weights.row_arrays, self._scattered), batch, trace)
        return trace.logits

    def score(self, table: Table, batch: Batch) -> Floats:
        return logits_of(table, self.weights, batch)

    def dense(self) -> dict[str, Floats]:
        gains = self._linear.gains.weights[0, :, : self.weights.shape.fields]
        return {"shadow_bias": self.weights["bias"], "shadow_gain": gains}

    def export_rows(self, rows: slice | Rows) -> dict[str, Floats]:
        return {"shadow_w": self._linear.w[rows]}

    def load(self, rows: Rows, tensors: dict[str, NDArray[Any]]) -> None:
        """Rows that the tensors lack start afresh."""
        self._linear.w[rows] = tensors.get("shadow_w", (0, 1))
        for name, view in self.dense().items():
            view[:] = tensors.get(name, view)


class ShadowCopy:
    """A shadow's weights as of the last `update`. It goes on finding rows in the model's table."""

    def __init__(self, shadow: Shadow, capacity: int) -> None:
        self._source, self._weights = shadow.weights, Weights(shadow.weights.shape, capacity, None)

    def update(self, table: Table) -> None:
        for name, array in self._weights.items():
            array[: table.rows + 1, VALUE] = self._source[name][: table.rows + 1, VALUE]

    def forget(self, trace: Trace) -> None:
        """The rows that have gone to new features since."""
        self._weights["w"][trace.rows[trace.unseen]] = 0

    def score(self, table: Table, batch: Batch) -> Floats:
        return logits_of(table, self._weights, batch)
