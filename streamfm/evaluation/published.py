"""Scores events with a model as it was last published, while the model itself learns on."""

import threading
import time
from contextlib import suppress
from copy import deepcopy
from itertools import groupby
from typing import NamedTuple

import numpy as np

from streamfm.errors import StreamfmError
from streamfm.evaluation.pending import Scores
from streamfm.features.batch import Batch
from streamfm.models.changes import Changes
from streamfm.models.model import Model, row_bytes
from streamfm.models.shape import Shape
from streamfm.models.weights import VALUE
from streamfm.snapshots.restore import ancestry, scoring_model, weights_of, with_only
from streamfm.snapshots.store import Store

# Events are gathered for this long and then scored together, which may take this share of the time.
_GATHERING_SECONDS, _TIME_SHARE = 3.0, 0.03
_MOST_ROW_BYTES, _MOST_FEATURES = 96 << 20, 400_000


class PublishedCopy:
    """For a model that has no store: a copy of its weights in memory."""

    def __init__(self, source: Model) -> None:
        self.model = Model(source.shape, source.table.capacity, learning=False)
        for piece in source.export(VALUE):
            self.model.load(piece)
        self._changes = Changes(source)

    def update(self) -> None:
        for piece in self._changes.take():
            self.model.load(piece)


class _Request(NamedTuple):
    """Events that arrived while this snapshot was the newest published."""

    snapshot: str
    batch: Batch
    scores: Scores


class StoreScorer:
    """For a model that has one. A thread reads only the rows that the events need, so no second model is in memory."""

    def __init__(self, store: Store, shape: Shape) -> None:
        self._store, self._most_features = store, min(_MOST_ROW_BYTES // row_bytes(shape), _MOST_FEATURES)
        self._requests, self._features, self._is_gathering = list[_Request](), 0, True
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="streamfm-served", daemon=True)
        self._thread.start()

    @property
    def has_room(self) -> bool:
        return self._is_gathering and self._features < self._most_features

    def submit(self, snapshot: str, batch: Batch, scores: Scores) -> None:
        """The first column of the scores is filled in later."""
        scores.is_ready = False
        with self._lock:
            self._requests.append(_Request(snapshot, deepcopy(batch), scores))
            self._features += len(batch.key)

    def close(self) -> None:
        """Once all that was submitted is scored."""
        self._closed.set()
        self._thread.join()

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closed.wait(_GATHERING_SECONDS)
            with self._lock:
                requests, self._requests, self._features = self._requests, [], 0
            started = time.monotonic()
            with suppress(StreamfmError):  # retention has deleted a snapshot, or the store is down
                self._score(requests)
            for request in requests:
                request.scores.is_ready = True
            if (rest := (time.monotonic() - started) / _TIME_SHARE - _GATHERING_SECONDS) > 0:
                self._is_gathering = False
                self._closed.wait(rest)
                self._is_gathering = True

    def _score(self, requests: list[_Request]) -> None:
        keys = np.unique(np.concatenate([np.zeros(0, np.uint64), *(request.batch.key for request in requests)]))
        model, loaded = None, None
        for name, some in groupby(requests if len(keys) else [], lambda request: request.snapshot):
            deltas = ancestry(self._store, manifest := self._store.manifest(name), until=loaded)
            if model is None or deltas[0].parent is None:
                model = scoring_model(self._store, manifest, keys)
            else:
                for piece in weights_of(self._store, deltas):
                    model.load(with_only(keys, piece))
            loaded = name
            for request in some:
                request.scores.events["logits"][:, 0] = model.score(request.batch)
