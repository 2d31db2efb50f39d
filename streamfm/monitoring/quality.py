"""Progressive quality: each event is judged by the score that it got before it was learned."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.columns import as_columns, from_columns
from streamfm.compiled.jit import kernel
from streamfm.features.batch import Batch
from streamfm.learning.outcomes import OUTCOME, add_outcome, add_to_histogram
from streamfm.models.logistic import Predictions
from streamfm.models.model import Tensors

_BINS = 8192  # each 0.004 wide in log odds


class Quality:
    """Log loss, AUC and calibration. Sums are taken in event order, so where batches end changes nothing."""

    def __init__(self, saved: Tensors | None = None) -> None:
        self.sums = from_columns("quality", saved or {}, OUTCOME, least=1)
        self.histogram = saved["histogram"].copy() if saved else np.zeros((2, _BINS))

    def tensors(self) -> Tensors:
        return as_columns("quality", self.sums) | {"histogram": self.histogram}

    def add_tensors(self, other: Tensors) -> None:
        self.sums = (self.sums.view(np.float64) + Quality(other).sums.view(np.float64)).view(OUTCOME)
        self.histogram = self.histogram + other["histogram"]

    def clear(self) -> None:
        self.sums, self.histogram = np.zeros_like(self.sums), np.zeros_like(self.histogram)

    def add(self, batch: Batch, scores: Predictions) -> None:
        _add(self.sums, self.histogram, batch, scores)

    @property
    def logloss(self) -> float | None:
        return _ratio(self.sums["loss"][0], self.sums["weight"][0])

    @property
    def calibration(self) -> float | None:
        """Predicted clicks over real ones."""
        return _ratio(self.sums["predicted"][0], self.sums["clicks"][0])

    @property
    def auc(self) -> float | None:
        return auc_of(self.histogram)


def auc_of(histogram: NDArray[np.float64]) -> float | None:
    """From weights by label and score. Scores in one bin count as tied."""
    negatives, positives = histogram
    beaten = np.cumsum(negatives) - negatives / 2
    return _ratio((positives * beaten).sum(), positives.sum() * negatives.sum())


def _ratio(numerator: Any, denominator: Any) -> float | None:
    return float(numerator / denominator) if denominator else None


@kernel
def _add(sums: NDArray[Any], histogram: NDArray[np.float64], batch: Batch, scores: Predictions) -> None:
    for event in range(len(scores.logits)):
        if not math.isnan(scores.logits[event]):
            add_outcome(sums[0], batch, scores, event)
            add_to_histogram(histogram, batch, scores, event)
