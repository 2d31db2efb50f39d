"""The one type that crosses packages: events as flat arrays."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.errors import Reason

# Few enough that a batch stays in cache, and many enough that Python's share of the time is small.
BATCH_EVENTS = 2000


class Batch(NamedTuple):
    """Hashed events. Event e has the features `offsets[e]:offsets[e + 1]`, ordered by field and then by key.

    It has at least one in every field, and no key twice. A rejected record keeps its place, with no features.
    Only the candidates of a ranking, which are sparse, may lack fields.
    """

    offsets: NDArray[np.uint32]
    # One for each feature.
    field: NDArray[np.uint16]
    key: NDArray[np.uint64]
    value: NDArray[np.float32]
    # One for each event.
    label: NDArray[np.float32]
    weight: NDArray[np.float32]
    time: NDArray[np.float64]
    """Epoch seconds, or NaN."""
    id: NDArray[np.uint64]
    """The hash of the values to join on, if there are any."""
    reason: NDArray[np.uint8]
    """The `Reason` for rejecting the record, or 0."""
    non_finite: NDArray[np.uint16]
    """How many of its values were NaN or infinite, and so were taken as missing."""

    @classmethod
    def allocate(cls, flaws: NDArray[np.uint8], features: int) -> "Batch":
        events = len(flaws)
        return cls(
            np.zeros(events + 1, np.uint32),
            np.empty(features, np.uint16),
            np.empty(features, np.uint64),
            np.empty(features, np.float32),
            np.empty(events, np.float32),
            np.empty(events, np.float32),
            np.empty(events, np.float64),
            np.zeros(events, np.uint64),
            flaws.copy(),
            np.zeros(events, np.uint16),
        )

    def reason_counts(self) -> Counter[str]:
        counts = enumerate(np.bincount(self.reason).tolist())
        return Counter({Reason(reason).label: count for reason, count in counts if reason and count})

    def slice(self, start: int, stop: int) -> "Batch":
        if start == 0 and stop >= len(self.reason):
            return self
        offsets = self.offsets[start : stop + 1]
        by_feature: list[Any] = [column[offsets[0] : offsets[-1]] for column in self[1:4]]
        by_event: list[Any] = [column[start:stop] for column in self[4:]]
        return Batch(offsets - offsets[0], *by_feature, *by_event)

    def with_room(self, features: int) -> "Batch":
        """The same events, with the per-feature arrays cut or extended to this length."""
        field, key, value = (_with_length(column, features) for column in (self.field, self.key, self.value))
        return Batch(self.offsets, field, key, value, *self[4:])


def _with_length(array: NDArray[Any], length: int) -> NDArray[Any]:
    return array[:length] if length <= len(array) else np.pad(array, (0, length - len(array)))
