"""The figures of a model and of the scorers that it is compared with, all on the same events."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.evaluation.groups import GroupedAuc
from streamfm.evaluation.paired import Numbers, PairedLoss
from streamfm.features.batch import Batch
from streamfm.models.logistic import Predictions
from streamfm.models.weights import Floats
from streamfm.monitoring.quality import Quality

FIGURES = ("logloss", "auc", "calibration")


class Scored(NamedTuple):
    """Labelled events with their scores."""

    labels: Floats
    weights: Floats
    factors: Numbers
    """How many events of the stream each stands for: 1, unless they are a sample."""
    groups: NDArray[np.uint64] | None
    logits: dict[str, Floats]
    """By scorer, the model first. NaN where a scorer has none."""

    def as_batch(self) -> Batch:
        batch = Batch.allocate(np.zeros(len(self.labels), np.uint8), 0)
        return batch._replace(label=self.labels, weight=(self.weights * self.factors).astype(np.float32))


class Figures:
    """The learner's thread adds to it, and any other may read it."""

    def __init__(self, model: str) -> None:
        self.model = model
        self.quality = defaultdict[str, Quality](Quality, {model: Quality()})
        self._paired, self._grouped = defaultdict[str, PairedLoss](PairedLoss), defaultdict[str, GroupedAuc](GroupedAuc)
        self._lacking = defaultdict[str, Quality](Quality)
        """The model's, on the events for which another scorer has no score."""

    def add(self, scored: Scored) -> dict[str, Predictions]:
        """The model must have a score for each event."""
        batch = scored.as_batch()
        scores = {name: Predictions.of(batch, logits) for name, logits in scored.logits.items()}
        for name, own in scores.items():
            self.quality[name].add(batch, own)
            has_score = ~np.isnan(own.logits)
            if name != self.model:
                columns = batch.weight.astype(float), scores[self.model].loss, own.loss, scored.factors
                self._paired[name].add(*(column[has_score] for column in columns))
            if not has_score.all():
                alone = np.where(has_score, np.float32(np.nan), scored.logits[self.model])
                self._lacking[name].add(batch, Predictions.of(batch, alone))
            if scored.groups is not None:
                self._grouped[name].add(scored.groups * has_score, batch.label, batch.weight, own.logits)
        return scores

    def summary(self, with_groups: bool) -> dict[str, Any]:
        """Grouping sorts every event, so it is done only on request."""

        def figures(name: str) -> dict[str, Any]:
            found = _figures_of(self.quality[name])
            if with_groups and name in self._grouped:
                found["grouped_auc"] = self._grouped[name].result()
            if name in self._lacking:
                found["ours"] = _figures_of(self.quality[self.model].without(self._lacking[name]))
            return found

        comparisons = [
            {"name": name} | figures(name) | paired.result(self.model, name)
            for name, paired in list(self._paired.items())
        ]
        return figures(self.model) | {"comparisons": comparisons}


def _figures_of(quality: Quality) -> dict[str, Any]:
    return {"events": quality.events} | {figure: getattr(quality, figure) for figure in FIGURES}
