"""Which pairs of fields matter: how much each pair's contribution to the logit varies from event to event."""

import time

import numpy as np
from numpy.typing import NDArray

from streamfm.features.batch import Batch
from streamfm.models.contributions import Contributions
from streamfm.models.model import Model

_FEWEST_EVENTS = 8
_KEPT_SHARE = 0.998  # for each event


class PairEffects:
    """Moving moments of each pair's contribution."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._count, self._sums = 0.0, np.zeros((2, model.shape.fields, model.shape.fields))

    def measure(self, events: Batch, seconds: float) -> None:
        """On as many of the events as there is time for. The model must not be learning meanwhile."""
        deadline = time.monotonic() + seconds
        for number, event in enumerate(np.flatnonzero(events.reason == 0).tolist()[::-1]):
            if number >= _FEWEST_EVENTS and time.monotonic() > deadline:
                break
            pairs = Contributions.of(self._model, events.slice(event, event + 1)).pairs
            self._count, self._sums = _KEPT_SHARE * self._count + 1, _KEPT_SHARE * self._sums + [pairs, pairs**2]

    def deviations(self) -> NDArray[np.float64] | None:
        """[field, field], in log odds."""
        if self._count < 2:
            return None
        means, squares = self._sums / self._count
        upper = np.sqrt(np.maximum(squares - means**2, 0))
        return np.asarray(np.maximum(upper, upper.T))
