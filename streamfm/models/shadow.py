"""A plain LR that learns the same events in the same rows, to show what a model's feature crosses buy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.features.batch import Batch
from streamfm.models.adagrad import Scattered
from streamfm.models.kernels import Optimizer, Trace, learn_alongside
from streamfm.models.logistic import Predictions
from streamfm.models.shape import Rates, Shape
from streamfm.models.weights import Floats, Rows, Weights


class Shadow:
    """The LR's weights, which are stored each with its accumulator."""

    CARRIED = "shadow_bias", "shadow_w"  # by a warm start

    def __init__(self, fields: int, capacity: int) -> None:
        self._weights, self._scattered = Weights(Shape("lr", fields), capacity, 0), Scattered.allocate()
        self._rates, self._linear = Rates.of(self._weights.shape), self._weights.bound().terms[0]

    def learn(self, batch: Batch, trace: Trace, rates: Rates) -> Predictions:
        """Of the model's rates it takes only those that are about the stream."""
        own = self._rates._replace(offset=rates.offset, forgetting=rates.forgetting)
        trace = trace._replace(logits=np.full_like(trace.logits, np.nan))
        learn_alongside(self._weights.bound(), Optimizer(own, self._weights.row_arrays, self._scattered), batch, trace)
        return Predictions.of(batch, trace.logits)

    def dense(self) -> dict[str, Floats]:
        gains = self._linear.gains.weights[0, :, : self._weights.shape.fields]
        return {"shadow_bias": self._weights["bias"], "shadow_gain": gains}

    def export_rows(self, rows: slice | Rows) -> dict[str, Floats]:
        return {"shadow_w": self._linear.w[rows]}

    def load(self, rows: Rows, tensors: dict[str, NDArray[Any]]) -> None:
        """Rows that the tensors lack start afresh."""
        self._linear.w[rows] = tensors.get("shadow_w", (0, 1))
        for name, view in self.dense().items():
            view[:] = tensors.get(name, view)
