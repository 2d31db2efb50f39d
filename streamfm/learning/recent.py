"""The latest events, kept as features with their progressive scores, in bounded memory."""

from collections import deque

import numpy as np

from streamfm.features.batch import Batch
from streamfm.models.weights import Floats

_KEPT_BYTES = 16 << 20
_BYTES_PER_BATCH = 2048  # Python's share
_PER_FEATURE = ("field", "key", "value")


def _size(batch: Batch) -> int:
    return _BYTES_PER_BATCH + 16 * len(batch.key) + 36 * len(batch.reason)


class RecentEvents:
    """The latest batches, up to a size in bytes."""

    def __init__(self) -> None:
        self._kept, self._bytes = deque[tuple[Batch, Floats]](), 0
        self.is_full = False

    def add(self, batch: Batch, logits: Floats) -> None:
        self._kept.append((batch, logits))
        self._bytes += _size(batch)
        while self._bytes > _KEPT_BYTES and len(self._kept) > 1:
            self._bytes -= _size(self._kept.popleft()[0])
            self.is_full = True

    def last(self, events: int, features: int = 2**31) -> tuple[Batch, Floats]:
        """Up to this many of the latest events, with up to this many features between them."""
        chosen, count = deque([(Batch.allocate(np.zeros(0, np.uint8), 0), np.zeros(0, np.float32))]), 0
        for batch, logits in reversed(self._kept):
            chosen.appendleft((batch, logits))
            if (count := count + len(logits)) >= events:
                break
        ends = np.cumsum(np.concatenate([[0], *(np.diff(batch.offsets) for batch, _ in chosen)]))
        first = max(count - events, int(np.searchsorted(ends, ends[-1] - features)))
        columns = {}
        for name in Batch._fields[1:]:
            start = ends[first] if name in _PER_FEATURE else first
            columns[name] = np.concatenate([getattr(batch, name) for batch, _ in chosen])[start:].copy()
        offsets = (ends[first:] - ends[first]).astype(np.uint32)
        return Batch(offsets, **columns), np.concatenate([logits for _, logits in chosen])[first:]
