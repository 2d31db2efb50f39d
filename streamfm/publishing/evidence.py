"""How strongly a run of scored events shows a model to be worse than a constant predictor, in nats."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.columns import as_columns, from_columns
from streamfm.compiled.jit import inline, kernel
from streamfm.features.batch import Batch
from streamfm.learning.outcomes import OUTCOMES, add_outcome
from streamfm.models.logistic import Predictions
from streamfm.models.model import Tensors

# "Clearly worse": a loss this many times the constant's, or clicks mispredicted by this factor.
LOSS_MARGIN = 1.1
CALIBRATION_MARGIN = 2.0
# Evidence past this trips the gate. Healthy streams and the drift in our real logs stay below a fifth of it.
TRIPPING_NATS = 100.0
# A block is judged once it has this many events, and this many clicks and non-clicks, seen plus predicted.
BLOCK_EVENTS = 500
BLOCK_OUTCOMES = 20

# The constant is fitted to each block in hindsight, which gains it half a nat on average.
_HINDSIGHT_NATS = 1.0
_SIGNIFICANT = 3.0  # standard errors
_SWAPPED_MARGIN = 1.5  # wide, because the events are old ones
_CUSUM = np.dtype(
    [
        (name, "f8")
        for name in [*OUTCOMES, "loss_evidence", "calibration_evidence", "peak_loss", "peak_calibration", "good"]
    ]
)


class Evidence(NamedTuple):
    """Nats of evidence that the loss, or the calibration, is clearly bad."""

    loss: float
    calibration: float

    def fault(self, nats: float = TRIPPING_NATS) -> str | None:
        if self.loss > nats:
            return "recent log loss was clearly worse than a constant predictor's"
        if self.calibration > nats:
            return f"recent clicks were mispredicted by more than a factor of {CALIBRATION_MARGIN:g}"
        return None


class Cusum:
    """Adds up evidence block by block, never below zero (CUSUM), so a bad stretch shows however short it is."""

    def __init__(self, saved: Tensors | None = None) -> None:
        self._fields = from_columns("watch", saved or {}, _CUSUM, least=1)

    def tensors(self) -> Tensors:
        return as_columns("watch", self._fields)

    def add(self, batch: Batch, scores: Predictions) -> None:
        _add_events(self._fields, batch, scores, BLOCK_EVENTS)

    @property
    def now(self) -> Evidence:
        return Evidence(self._fields["loss_evidence"][0], self._fields["calibration_evidence"][0])

    @property
    def peak(self) -> Evidence:
        """The most since `forget_peak`, once the model has been good."""
        return Evidence(self._fields["peak_loss"][0], self._fields["peak_calibration"][0])

    @property
    def has_been_good(self) -> bool:
        """Whether a block with real clicks and non-clicks has ever left no evidence."""
        return bool(self._fields["good"][0])

    def forget_peak(self) -> None:
        self._fields["peak_loss"] = self._fields["peak_calibration"] = 0


def evidence_in(batch: Batch, logits: NDArray[np.float32]) -> Evidence | None:
    """The events as one block. None if they are too few to judge."""
    fields = np.zeros(1, _CUSUM)
    _add_events(fields, batch, Predictions.of(batch, logits), max(int(np.isfinite(logits).sum()), BLOCK_EVENTS))
    if fields["events"][0] or not np.isfinite(logits).any():
        return None
    return Evidence(fields["loss_evidence"][0], fields["calibration_evidence"][0])


@inline
def _log_likelihood(count: float, share: float) -> float:
    return count * math.log(share) if count > 0 else 0.0


@inline
def _constant_loss(clicks: float, weight: float) -> float:
    return -_log_likelihood(clicks, clicks / weight) - _log_likelihood(weight - clicks, 1 - clicks / weight)


@inline
def _accumulate(evidence: float, block: float) -> float:
    """Capped, so that a model that has recovered is soon seen to have."""
    return min(max(evidence + block - _HINDSIGHT_NATS, 0), TRIPPING_NATS + 5 * _HINDSIGHT_NATS)


@inline
def _close_block(cusum: Any, worth: float) -> None:
    loss = cusum.loss - LOSS_MARGIN * _constant_loss(cusum.clicks, cusum.weight)
    # The Poisson deviance of the clicks from the nearest count that is within the margin.
    nearest = min(max(cusum.clicks, cusum.predicted / CALIBRATION_MARGIN), cusum.predicted * CALIBRATION_MARGIN)
    calibration = _log_likelihood(cusum.clicks, cusum.clicks / nearest) - (cusum.clicks - nearest)

    cusum.loss_evidence = _accumulate(cusum.loss_evidence, worth * loss)
    cusum.calibration_evidence = _accumulate(cusum.calibration_evidence, worth * calibration)
    if cusum.good:
        cusum.peak_loss = max(cusum.peak_loss, cusum.loss_evidence)
        cusum.peak_calibration = max(cusum.peak_calibration, cusum.calibration_evidence)
    elif worth * min(cusum.clicks, cusum.weight - cusum.clicks) >= BLOCK_OUTCOMES / 4:
        cusum.good = cusum.loss_evidence + cusum.calibration_evidence == 0
    cusum.events = cusum.weight = cusum.weight_squared = cusum.loss = cusum.predicted = cusum.clicks = 0


@kernel
def _add_events(fields: NDArray[Any], batch: Batch, scores: Predictions, block_events: int) -> None:
    cusum = fields[0]
    for event in range(len(scores.logits)):
        if math.isnan(scores.logits[event]):
            continue
        add_outcome(cusum, batch, scores, event)
        if cusum.events >= block_events and cusum.weight > 0:
            worth = cusum.weight / cusum.weight_squared  # how many plain events a unit of weight is worth
            positives = cusum.predicted + cusum.clicks
            if worth * min(positives, 2 * cusum.weight - positives) >= BLOCK_OUTCOMES:
                _close_block(cusum, worth)


def _columns(batch: Batch, *logits: NDArray[np.float32]) -> list[NDArray[np.float64]]:
    """Labels, weights in units of one plain event, and the logits, of the events that count."""
    counted = np.isfinite(logits[0]) & (batch.weight > 0)
    clicked, weights, *scores = (column[counted].astype(float) for column in (batch.label, batch.weight, *logits))
    return [clicked, weights * weights.sum() / (np.square(weights).sum() or 1), *scores]


def _loss(clicked: NDArray[np.float64], weights: NDArray[np.float64], logits: NDArray[np.float64]) -> float:
    return float((weights * np.logaddexp(0, (1 - 2 * clicked) * logits)).sum())


def keeps_up(batch: Batch, logits: NDArray[np.float32], rival: NDArray[np.float32]) -> bool:
    """Whether the scores are as good as either the rival's or a constant."""
    clicked, weights, own, others = _columns(batch, logits, rival)
    rival_loss, constant = _loss(clicked, weights, others), _constant_loss((weights * clicked).sum(), weights.sum())
    return _loss(clicked, weights, own) <= max(rival_loss, constant)


def looks_flipped(batch: Batch, logits: NDArray[np.float32]) -> bool:
    """Whether the model fits these events with their labels swapped, and far better than as they are."""
    clicked, weights, scores = _columns(batch, logits)
    if len(scores) < BLOCK_EVENTS:
        return False
    rate = float(np.average(clicked, weights=weights))
    loss, swapped_loss = _loss(clicked, weights, scores), _loss(1 - clicked, weights, scores)
    # A click rate that drifts from 40% to 60% looks like a swap too, but the model still ranks the right way.
    ranking = weights * (clicked - rate) * (scores - np.average(scores, weights=weights))
    ranks_rightly = ranking.sum() > _SIGNIFICANT * np.linalg.norm(ranking)
    fits_swapped = swapped_loss < _SWAPPED_MARGIN * _constant_loss(rate, 1) * weights.sum() + TRIPPING_NATS
    return bool(fits_swapped and loss > swapped_loss + TRIPPING_NATS and not ranks_rightly)
