"""One snapshot, loaded, and what can be asked of it."""

import threading
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from streamfm.errors import Reason, RejectedEvents
from streamfm.features.featurizer import Featurizer
from streamfm.models.model import Model, probabilities
from streamfm.snapshots.manifest import Manifest
from streamfm.sources.chunk import Chunk


def score_chunks(model: Model, featurize: Featurizer, chunks: Iterable[Chunk]) -> NDArray[np.float64]:
    logits, reasons = [np.zeros(0, np.float32)], [np.zeros(0, np.uint8)]
    for chunk in chunks:
        batch = featurize(chunk)
        logits.append(model.score(batch))
        reasons.append(batch.reason)
    scores, reason = probabilities(np.concatenate(logits)), np.concatenate(reasons)
    if reason.any():
        raise RejectedEvents({index: Reason(reason[index]) for index in np.flatnonzero(reason).tolist()}, scores)
    return scores


class Version:
    """Any number of threads may use it. Its model does not change for as long as anyone holds this object."""

    def __init__(self, manifest: Manifest, model: Model, previous: "Version | None" = None) -> None:
        self.manifest, self.model = manifest, model
        # Each thread's working memory outlasts a swap, unless the fields or the shape have changed.
        is_alike = previous and (previous.manifest.schema, previous.manifest.shape) == (manifest.schema, manifest.shape)
        self._threads: threading.local = previous._threads if previous and is_alike else threading.local()

    def featurizer(self) -> Featurizer:
        if not hasattr(self._threads, "featurizer"):
            self._threads.featurizer = Featurizer(self.manifest.schema.for_scoring())
        featurizer: Featurizer = self._threads.featurizer
        return featurizer

    def score(self, chunks: Iterable[Chunk]) -> NDArray[np.float64]:
        return score_chunks(self.model, self.featurizer(), chunks)
