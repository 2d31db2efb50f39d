"""The latest events, kept as features in bounded memory."""

from collections import deque

import numpy as np

from streamfm.features.batch import Batch

_KEPT_BYTES = 16 << 20
_BYTES_PER_BATCH = 2048  # Python's share
_PER_FEATURE = ("field", "key", "value")


def _size(batch: Batch) -> int:
    return _BYTES_PER_BATCH + 16 * len(batch.key) + 24 * len(batch.reason)


class RecentEvents:
    def __init__(self) -> None:
        self._batches, self._bytes = deque[Batch](), 0
        self.is_full = False

    def add(self, batch: Batch) -> None:
        self._batches.append(batch)
        self._bytes += _size(batch)
        while self._bytes > _KEPT_BYTES and len(self._batches) > 1:
            self._bytes -= _size(self._batches.popleft())
            self.is_full = True

    def last(self, events: int, features: int = 2**31) -> Batch:
        """Up to this many of the latest events, with up to this many features between them."""
        batches, count = deque([Batch.allocate(np.zeros(0, np.uint8), 0)]), 0
        for batch in reversed(self._batches):
            batches.appendleft(batch)
            if (count := count + len(batch.reason)) >= events:
                break
        ends = np.cumsum(np.concatenate([[0], *(np.diff(batch.offsets) for batch in batches)]))
        first = max(count - events, int(np.searchsorted(ends, ends[-1] - features)))
        columns = {
            name: np.concatenate([getattr(batch, name) for batch in batches])[
                ends[first] if name in _PER_FEATURE else first :
            ].copy()
            for name in Batch._fields[1:]
        }
        return Batch((ends[first:] - ends[first]).astype(np.uint32), **columns)
