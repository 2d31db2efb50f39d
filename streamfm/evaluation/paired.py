"""Whether two scorers' losses on the same events really differ.

Neighbouring events are related, so the events are cut into a few dozen long blocks, and the interval comes from how
much the difference varies between blocks (the method of batch means).
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

_MOST_BLOCKS = 40  # when all are full, they are merged in pairs
_FEWEST_BLOCKS, _FEWEST_EVENTS = 8, 200
_Z = NormalDist().inv_cdf(0.975)


class PairedLoss:
    """The loss of a model and of another scorer, summed by block."""

    def __init__(self) -> None:
        self.events = 0
        self._sums = np.zeros((3, _MOST_BLOCKS))
        self._passed, self._block_events = 0.0, 1.0

    def add(self, weights: Numbers, ours: Numbers, theirs: Numbers, factors: Numbers) -> None:
        """An event stands for as many as its factor says, which its weight includes."""
        if not len(weights):
            return
        ends = self._passed + np.cumsum(factors)
        self._passed, self.events = float(ends[-1]), self.events + len(weights)
        while self._passed > _MOST_BLOCKS * self._block_events:
            merged = self._sums[:, ::2] + self._sums[:, 1::2]
            self._sums, self._block_events = np.hstack([merged, 0 * merged]), 2 * self._block_events
        blocks = (np.ceil(ends / self._block_events) - 1).astype(np.int64)
        columns = weights, weights * (ours - theirs), weights * theirs
        self._sums = self._sums + [np.bincount(blocks, column, _MOST_BLOCKS) for column in columns]

    def result(self, ours: str, theirs: str) -> dict[str, Any]:
        """The difference is our loss less theirs, so it is negative where ours is better."""
        weights, differences, losses = self._sums[:, self._sums[0] > 0]
        blocks = len(weights)
        if blocks < _FEWEST_BLOCKS or self.events < _FEWEST_EVENTS:
            verdict = f"too few events to compare {ours} with {theirs}"
            return {"difference": None, "interval": None, "is_real": False, "verdict": verdict}
        difference, loss = float(differences.sum() / weights.sum()), losses.sum() / weights.sum()
        error = np.linalg.norm(differences - difference * weights) / weights.sum() * math.sqrt(blocks / (blocks - 1))
        margin = float(_student_quantile(blocks - 1) * error)
        interval, is_real = [difference - margin, difference + margin], abs(difference) > margin
        shares = [each / loss for each in (difference, *interval)]
        digits = 2 if min(map(abs, shares)) >= 5e-5 else 4  # so that a sign is not left without a number
        middle, low, high = (f"{share:+.{digits}%}" for share in shares)
        outcome = f"{ours} is really {'better' if difference < 0 else 'worse'}" if is_real else "that may be chance"
        change = f"{middle} against {theirs} (95% interval {low} to {high})"
        verdict = f"the log loss of {ours} is {change}: {outcome}"
        return {"difference": difference, "interval": interval, "is_real": is_real, "verdict": verdict}


def _student_quantile(freedom: int) -> float:
    """At 97.5%, by the Cornish-Fisher expansion. From 7 degrees of freedom on, it is right to 0.4%."""
    return _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
