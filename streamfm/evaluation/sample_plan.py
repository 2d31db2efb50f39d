"""Which records of a replay are in the sample. That is drawn in advance, so that the others cost nothing."""

import numpy as np

from streamfm.features.batch import BATCH_EVENTS

# A sampled event costs about as much as learning one. So a sample has about so many, or this share if that is more.
_EVENTS, _LEAST_SHARE = 25_000, 0.02
_RUN = BATCH_EVENTS


class SamplePlan:
    """Takes runs of records, evenly but at random, and always the first. It must be asked in the records' order."""

    def __init__(self, expected: float) -> None:
        """An even share of the `expected` records is best. Past them, the share has to shrink."""
        self._expected, self._random = expected, np.random.default_rng(0)
        self._start, self._factor, self._credit = 0, 1.0, 0.0

    def next_from(self, record: int) -> int:
        """The first record in the sample, from this one on."""
        while self._start + _RUN <= record or not self._factor:
            self._start += _RUN
            share = max(_EVENTS / max(self._start, self._expected), _LEAST_SHARE)
            share = share if share < 0.5 else 1  # leaving out a few would save little
            is_taken = self._credit + share >= self._random.random()
            self._credit, self._factor = self._credit + share - is_taken, is_taken / share
        return max(record, self._start)

    def factor(self, record: int) -> float:
        """How many records this one stands for; 0 if it is not in the sample."""
        return self._factor if self.next_from(record) == record else 0
