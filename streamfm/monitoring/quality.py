"""Progressive quality: each event is judged by the score that it got before it was learned."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.columns import as_columns, from_columns
from streamfm.compiled.jit import kernel
from streamfm.features.batch import Batch
from streamfm.learning.outcomes import OUTCOME, add_outcome, add_to_histogram
from streamfm.models.logistic import MAX_LOGIT, Predictions
from streamfm.models.model import Tensors

_RELIABILITY_GROUPS = 10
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

    def without(self, other: "Quality") -> "Quality":
        rest = Quality()
        rest.sums = (self.sums.view(np.float64) - other.sums.view(np.float64)).view(OUTCOME)
        rest.histogram = self.histogram - other.histogram
        return rest

    def clear(self) -> None:
        self.sums, self.histogram = np.zeros_like(self.sums), np.zeros_like(self.histogram)

    def add(self, batch: Batch, scores: Predictions) -> None:
        _add(self.sums, self.histogram, batch, scores)

    @property
    def events(self) -> int:
        return int(self.sums["events"][0])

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


def reliability_of(histogram: NDArray[np.float64]) -> list[dict[str, float]]:
    """Predicted against observed click rates, in groups of about equal weight, from the lowest scores up."""
    weights, bins = histogram.sum(axis=0), histogram.shape[1]
    logits = (np.arange(bins) + 0.5) * (2 * MAX_LOGIT / bins) - MAX_LOGIT
    below = (np.cumsum(weights) - weights / 2) / (weights.sum() or 1)
    groups = np.minimum((below * _RELIABILITY_GROUPS).astype(int), _RELIABILITY_GROUPS - 1)
    sums = (np.bincount(groups, each) for each in (weights, weights / (1 + np.exp(-logits)), histogram[1]))
    return [
        {"predicted": float(predicted / weight), "observed": float(clicks / weight), "weight": float(weight)}
        for weight, predicted, clicks in zip(*sums, strict=True)
        if weight
    ]


def _ratio(numerator: Any, denominator: Any) -> float | None:
    return float(numerator / denominator) if denominator else None


@kernel
def _add(sums: NDArray[Any], histogram: NDArray[np.float64], batch: Batch, scores: Predictions) -> None:
    for event in range(len(scores.logits)):
        if not math.isnan(scores.logits[event]):
            add_outcome(sums[0], batch, scores, event)
            add_to_histogram(histogram, batch, scores, event)
