"""AUC within groups, such as users, weighted by each group's impressions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Past this many events, a random half is kept: of the groups if there are many, and otherwise of the events.
_MOST_EVENTS = 2_000_000
_MANY_GROUPS = 1000
_EVENT = np.dtype([("group", "u8"), ("weight", "f4"), ("logit", "f4"), ("draw", "f4"), ("label", "?")])


class GroupedAuc:
    """Keeps one scorer's events, since a group's may lie anywhere in the stream."""

    def __init__(self) -> None:
        self._parts, self._count = [np.zeros(0, _EVENT)], 0
        self._last_group, self._last_draw = np.uint64(2**64 - 1), 1.0
        self._random = np.random.default_rng(0)

    def add(
        self, groups: NDArray[np.uint64], labels: NDArray[Any], weights: NDArray[Any], logits: NDArray[Any]
    ) -> None:
        """`groups` are hashes, and 0 where an event is in none."""
        events = np.empty(len(groups), _EVENT)
        events["group"], events["label"], events["weight"], events["logit"] = groups, labels, weights, logits
        events["draw"] = self._random.random(len(groups))
        self._parts.append(events := self._kept(events))
        self._count += len(events)
        while self._count > _MOST_EVENTS:
            events = np.concatenate(self._parts)
            if len(np.unique(events["group"])) > _MANY_GROUPS:
                self._last_group >>= np.uint64(1)
            else:
                self._last_draw /= 2
            self._parts = [self._kept(events)]
            self._count = len(self._parts[0])

    def result(self) -> float | None:
        """Groups with only one outcome have no AUC, and are left out. Equal scores count as half right."""
        events = np.concatenate(self._parts)
        events = events[np.lexsort((events["logit"], events["group"]))]
        if not len(events):
            return None
        starts_group = np.append(True, np.diff(events["group"]) != 0)
        ties = np.flatnonzero(starts_group | np.append(True, np.diff(events["logit"]) != 0))
        weights, firsts = events["weight"].astype(float), np.flatnonzero(starts_group[ties])
        positives, negatives = (np.add.reduceat(weights * (events["label"] == label), ties) for label in (True, False))
        below = np.cumsum(negatives) - negatives
        below -= np.repeat(below[firsts], np.diff(firsts, append=len(ties)))
        right, clicks, others = (
            np.add.reduceat(each, firsts) for each in (positives * (below + negatives / 2), positives, negatives)
        )
        both = (clicks > 0) & (others > 0)
        aucs = right[both] / (clicks * others)[both]
        return float(np.average(aucs, weights=(clicks + others)[both])) if both.any() else None

    def _kept(self, events: NDArray[Any]) -> NDArray[Any]:
        is_kept = (events["group"] > 0) & (events["group"] <= self._last_group) & (events["draw"] <= self._last_draw)
        return np.asarray(events[is_kept])
