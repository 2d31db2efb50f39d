"""Paths that are in events and in no field."""

import logging
import re
import time
from collections import Counter
from collections.abc import Iterable

import numpy as np

from streamfm.features.batch import Batch
from streamfm.features.inference import is_within
from streamfm.features.inference.sample import Sample
from streamfm.features.paths import unindexed
from streamfm.sources.chunk import Chunk

log = logging.getLogger(__name__)

_MOST_PATHS, _MOST_CANDIDATES = 50, 1000
# A key may itself be data, as in a map from addresses. So a path is listed only if it looks like a name, and recurs.
_NAME = re.compile(r"(?!.*\d{4})[^\W\d][\w -]{0,39}")
_RECORDS_PER_LOOK, _SIGHTINGS = 6, 3


class UnusedPaths:
    """Finds them in a few records now and then."""

    def __init__(self, known: Iterable[str | None]) -> None:
        self.first_seen: dict[str, float] = {}
        """Replaced whole, because other threads read it."""
        self._known, self._sightings = tuple(unindexed(path) for path in known if path), Counter[str]()

    def look_at(self, chunk: Chunk, batch: Batch) -> None:
        learned, is_table = np.flatnonzero(batch.reason == 0), chunk.table is not None
        for event in learned[:: -(-len(learned) // (1 if is_table else _RECORDS_PER_LOOK))].tolist():
            found = Sample.of([chunk.slice(event, event + 1)]).values
            paths = {_masked(path) for path in found if self._is_unused(path)}
            self._sightings.update(dict.fromkeys(paths, _SIGHTINGS if chunk.is_sparse else 1))
        self._sightings = Counter(dict(self._sightings.most_common(_MOST_CANDIDATES)))
        new = [path for path, count in self._sightings.items() if count >= _SIGHTINGS and path not in self.first_seen]
        for path in new[: _MOST_PATHS - len(self.first_seen)]:
            self.first_seen = self.first_seen | {path: time.time()}
            if chunk.is_sparse:
                log.warning("the namespace %r is not among the model's fields, so it is not learned", path)

    def _is_unused(self, path: str) -> bool:
        return not is_within(path, self._known) and not any(known.startswith(f"{path}.") for known in self._known)


def _masked(path: str) -> str:
    """Cut off at the first part that is no name. A key with a dot in it counts as several parts."""
    parts = path.split(".")
    names = next((count for count, part in enumerate(parts) if not _NAME.fullmatch(part)), len(parts))
    return path if names == len(parts) else ".".join([*parts[: min(names, 1)], "*"])
