"""One snapshot, loaded, and what can be asked of it."""

import threading
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import entry_point
from streamfm.errors import Reason, RejectedEvents, StreamfmError
from streamfm.features.batch import BATCH_EVENTS, Batch
from streamfm.features.featurizer import Featurizer
from streamfm.features.schema import Schema
from streamfm.models.kernels import score
from streamfm.models.model import Model, probabilities
from streamfm.models.ranking import Ranker
from streamfm.models.shape import Shape
from streamfm.models.weights import Floats, Workspace
from streamfm.serving.explanation import explanation
from streamfm.snapshots.manifest import Manifest
from streamfm.sources.chunk import Chunk
from streamfm.sources.objects import Events, chunks_of, single_record

Scores = NDArray[np.float64]


def score_chunks(model: Model, featurize: Featurizer, chunks: Iterable[Chunk]) -> Scores:
    return _scores(model.score, map(featurize, chunks))


def _scores(logits_of: Callable[[Batch], Floats], batches: Iterable[Batch]) -> Scores:
    logits, reasons = [], []
    for batch in batches:
        logits.append(logits_of(batch))
        reasons.append(batch.reason)
    if not logits:
        return np.zeros(0)
    scores, reason = probabilities(_joined(logits)), _joined(reasons)
    if np.count_nonzero(reason):
        raise RejectedEvents({index: Reason(reason[index]) for index in np.flatnonzero(reason).tolist()}, scores)
    return scores


def _joined(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _single_scorer(example: Model, work: Workspace, batch: Batch) -> Callable[[Model], Scores]:
    """Scores the one event that the batch holds at the time."""
    rows, logits = np.zeros(len(batch.key), np.uint32), np.zeros(1, np.float32)
    run = entry_point(score, example.table, example.weights, work, batch, rows, logits)

    def score_single(model: Model) -> Scores:
        run(model.table, model.weights, work, batch, rows, logits)
        # As `probabilities`, without its arrays. `math.exp` can differ from NumPy's in the last bit.
        return np.array([1 / (1 + float(np.exp(-logits.item())))])

    return score_single


class _Desk:
    """One thread's working memory. It keeps no model, so that it can serve one after another."""

    def __init__(self, schema: Schema, shape: Shape) -> None:
        self._schema, self._shape = schema, shape
        self.featurizer, self.work = Featurizer(schema), Workspace.allocate(shape)
        self._read_single = self.featurizer.single()
        self._score_single: Callable[[Model], Scores] | None = None

    @cached_property
    def sparse_featurizer(self) -> Featurizer:
        return Featurizer(self._schema, sparse=True)

    @cached_property
    def ranker(self) -> Ranker:
        return Ranker(self._shape)

    def single(self, events: Events) -> Batch | None:
        """The short way to read one event. Its batch holds until the next call."""
        record = single_record(events)
        return None if record is None else self._read_single(record)

    def score(self, model: Model, events: Events) -> Scores:
        if (batch := self.single(events)) is None:
            return score_chunks(model, self.featurizer, chunks_of(events, BATCH_EVENTS))
        if self._score_single is None:
            self._score_single = _single_scorer(model, self.work, batch)
        return self._score_single(model)

    def only(self, events: Events, role: str, may_lack_columns: bool = False) -> Batch:
        """The one event that there must be, though it may have a reason for rejection."""
        if (batch := self.single(events)) is not None:
            return batch
        chunks = list(islice(chunks_of(events, 1), 2))
        if len(chunks) != 1:
            raise StreamfmError(f"{role} must be one event, not {'several' if chunks else 'none'}")
        return self.featurizer(chunks[0], may_lack_columns=may_lack_columns)


class Version:
    """Any number of threads may use it. Its model does not change for as long as anyone holds this object."""

    def __init__(self, manifest: Manifest, model: Model, previous: "Version | None" = None) -> None:
        self.manifest, self.model = manifest, model
        # Each thread's working memory outlasts a swap, unless the fields or the shape have changed.
        is_alike = previous and (previous.manifest.schema, previous.manifest.shape) == (manifest.schema, manifest.shape)
        self._threads: threading.local = previous._threads if previous and is_alike else threading.local()

    def featurizer(self) -> Featurizer:
        return self._desk().featurizer

    def score(self, events: Events) -> Scores:
        """Each event's probability of a click. Raises `RejectedEvents` if some cannot be read."""
        return self._desk().score(self.model, events)

    def rank(self, context: Events, candidates: Events) -> Scores:
        """Each candidate's probability of a click, with the context's value in every field that it lacks."""
        # The candidates come first, since a generator of them might itself score, and so overwrite the context.
        desk, chunks = self._desk(), list(chunks_of(candidates, BATCH_EVENTS))
        shared = desk.only(context, "the context", may_lack_columns=True)
        if shared.reason[0]:
            raise StreamfmError(f"cannot read the context: {Reason(shared.reason[0]).explanation}")
        featurize = partial(desk.sparse_featurizer, may_lack_columns=True)
        return _scores(partial(desk.ranker, self.model, shared), map(featurize, chunks))

    def explain(self, event: Events) -> dict[str, Any]:
        """The score, each field's and pair's share of its logit, and which fields are unseen or missing."""
        desk = self._desk()
        batch = desk.only(event, "what is explained")
        if batch.reason[0]:
            raise RejectedEvents({0: Reason(batch.reason[0])}, np.full(1, np.nan))
        return explanation(self.model, self.manifest.schema, desk.work, batch)

    def warm_up(self) -> None:
        """Load every kernel that a request can need, so that no caller waits for one."""
        self.score(b"{}\n{}")
        self.rank({}, {})
        self.explain({})

    def _desk(self) -> _Desk:
        try:
            desk: _Desk = self._threads.desk
        except AttributeError:
            desk = self._threads.desk = _Desk(self.manifest.schema.for_scoring(), self.manifest.shape)
        return desk
