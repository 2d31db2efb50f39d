"""Weighted sums over scored events, from which log loss, calibration and AUC follow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline
from streamfm.features.batch import Batch
from streamfm.models.logistic import MAX_LOGIT, Predictions

OUTCOMES = ("events", "weight", "weight_squared", "loss", "predicted", "clicks")
OUTCOME = np.dtype([(name, "f8") for name in OUTCOMES])


@inline
def add_outcome(sums: Any, batch: Batch, scores: Predictions, event: int) -> None:
    weight = np.float64(batch.weight[event])
    sums.events += 1
    sums.weight += weight
    sums.weight_squared += weight * weight
    sums.loss += weight * scores.loss[event]
    sums.predicted += weight * scores.predicted[event]
    sums.clicks += weight * (batch.label[event] > 0)


@inline
def add_to_histogram(histogram: NDArray[np.float64], batch: Batch, scores: Predictions, event: int) -> None:
    """It holds weights by label and bin of the logit."""
    bins = histogram.shape[1]
    place = min(int((scores.logits[event] + MAX_LOGIT) * (bins / (2 * MAX_LOGIT))), bins - 1)
    histogram[int(batch.label[event] > 0), place] += batch.weight[event]
