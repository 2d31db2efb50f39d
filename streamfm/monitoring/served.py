"""How served scores differ from progressive ones in a stretch. A sample shows that far better than it shows either."""

import numpy as np

from streamfm.features.batch import Batch
from streamfm.models.logistic import Predictions
from streamfm.monitoring.quality import Quality

SERVED_SUMS = (
    "sample_weight",
    "loss_gap",
    "shadow_gap",
    "served_predicted",
    "sample_predicted",
    "auc_gap",
    "auc_gap_weight",
)
"""A point has these too. They belong to one run's delay, so they are not stored."""


class ServedGap:
    """The sums of the stretch that is open."""

    def __init__(self) -> None:
        self._served, self._progressive, self._shadow_loss = Quality(), Quality(), 0.0

    def add(self, batch: Batch, served: Predictions, progressive: Predictions, shadow: Predictions | None) -> None:
        self._served.add(batch, served)
        self._progressive.add(batch, progressive)
        self._shadow_loss += float(np.dot(batch.weight, shadow.loss)) if shadow else 0

    def sums(self) -> dict[str, float]:
        served, fresh = self._served.sums[0], self._progressive.sums[0]
        if not (weight := served["weight"]):
            return {}
        auc, fresh_auc = self._served.auc, self._progressive.auc
        gaps = served["loss"] - fresh["loss"], self._shadow_loss - fresh["loss"]
        ranking = (0, 0) if auc is None or fresh_auc is None else ((auc - fresh_auc) * weight, weight)
        return dict(zip(SERVED_SUMS, (weight, *gaps, served["predicted"], fresh["predicted"], *ranking), strict=True))
