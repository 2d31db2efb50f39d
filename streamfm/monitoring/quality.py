"""Progressive quality: each event is judged by the score that it got before it was learned."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import kernel
from streamfm.features.batch import Batch
from streamfm.models.kernels import MAX_LOGIT
from streamfm.models.model import Tensors

_BINS = 8192
_WEIGHT, _LOSS, _PREDICTED, _CLICKS = range(4)


class Quality:
    """Sums are taken in event order, so they do not depend on where batches end."""

    def __init__(self, saved: Tensors | None = None) -> None:
        self.sums = saved["sums"].copy() if saved else np.zeros(4)
        self.histogram = saved["histogram"].copy() if saved else np.zeros((2, _BINS))

    def tensors(self) -> Tensors:
        return {"sums": self.sums, "histogram": self.histogram}

    def add(self, batch: Batch, logits: NDArray[np.float32]) -> None:
        _add(self.sums, self.histogram, batch, logits)

    @property
    def logloss(self) -> float | None:
        return _ratio(self.sums[_LOSS], self.sums[_WEIGHT])

    @property
    def calibration(self) -> float | None:
        """Predicted clicks over real ones."""
        return _ratio(self.sums[_PREDICTED], self.sums[_CLICKS])

    @property
    def auc(self) -> float | None:
        """Scores in one bin, which is 0.004 wide in log odds, count as tied."""
        negatives, positives = self.histogram
        beaten = np.cumsum(negatives) - negatives / 2
        return _ratio((positives * beaten).sum(), positives.sum() * negatives.sum())


def _ratio(numerator: Any, denominator: Any) -> float | None:
    return float(numerator / denominator) if denominator else None


@kernel
def _add(sums: NDArray[np.float64], histogram: NDArray[np.float64], batch: Batch, logits: NDArray[np.float32]) -> None:
    for event in range(len(logits)):
        logit, weight, clicked = (
            np.float64(logits[event]),
            np.float64(batch.weight[event]),
            batch.label[event] > 0,
        )
        if math.isnan(logit):
            continue
        predicted = 1 / (1 + math.exp(-logit))
        sums[_WEIGHT] += weight
        sums[_LOSS] -= weight * math.log(predicted if clicked else 1 - predicted)
        sums[_PREDICTED] += weight * predicted
        sums[_CLICKS] += weight * clicked
        histogram[int(clicked), min(int((logit + MAX_LOGIT) * (_BINS / (2 * MAX_LOGIT))), _BINS - 1)] += weight
