"""One snapshot, loaded, and what can be asked of it."""

import threading
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from streamfm.compiled.jit import entry_point
from streamfm.errors import Reason, RejectedEvents, StreamfmError
from streamfm.features.batch import BATCH_EVENTS, Batch
from streamfm.features.exploding import Exploder
from streamfm.features.featurizer import Featurizer
from streamfm.features.json.lists import ListFinder
from streamfm.features.schema import Schema
from streamfm.limits import MAX_REQUEST_BYTES, MAX_REQUEST_EVENTS
from streamfm.models.kernels import score
from streamfm.models.model import Model
from streamfm.models.ranking import Ranker
from streamfm.models.scoring import Explode, Scores, scores_by
from streamfm.models.weights import Floats
from streamfm.serving.explanation import explanation
from streamfm.snapshots.manifest import Manifest
from streamfm.sources.chunk import Chunk
from streamfm.sources.objects import Events, chunks_of, single_record

Observer = Callable[[Schema, Model, Batch, Batch | None], None]
"""Is shown each batch that is scored, with its context if it has one."""

_MAX_EXPLODED_REQUEST_BYTES = 4 * MAX_REQUEST_BYTES


def _within_request_limits(explode: Explode) -> Explode:
    """For one request. A small body can explode into far more work than the largest body holds."""
    count = size = 0

    def limited(chunk: Chunk) -> Iterator[Chunk]:
        nonlocal count, size
        for events in explode(chunk):
            count, size = count + len(events), size + events.size
            if count > MAX_REQUEST_EVENTS or size > _MAX_EXPLODED_REQUEST_BYTES:
                most = f"{MAX_REQUEST_EVENTS:,} events, of {_MAX_EXPLODED_REQUEST_BYTES >> 20} MiB in all"
                raise StreamfmError(f"a request may explode into up to {most}")
            yield events

    return limited


def _single_scorer(example: Model, batch: Batch) -> Callable[[Model], float]:
    """Scores the one event that the batch holds at the time."""
    rows, logits = np.zeros(len(batch.key), np.uint32), np.zeros(1, np.float32)
    first = example.weights.bound()
    run = entry_point(score, example.table, first.bias, first.terms, batch, rows, logits)

    def score_single(model: Model) -> float:
        bound = model.weights.bound()
        run(model.table, bound.bias, bound.terms, batch, rows, logits)
        # As `probabilities`, without its arrays. `math.exp` can differ from NumPy's in the last bit.
        return 1 / (1 + float(np.exp(-logits.item())))

    return score_single


class _ThreadState:
    """One thread's working memory. It keeps no model, so that it can serve one after another of the same shape."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.featurizer = Featurizer(schema)
        self._explode = None if schema.explode is None else Exploder(schema.explode, learning=False)
        self._explode_single = None if schema.explode is None else ListFinder(schema.explode).single()
        self._read_single = self.featurizer.single()
        self._score_single: Callable[[Model], float] | None = None

    @cached_property
    def sparse_featurizer(self) -> Featurizer:
        return Featurizer(self._schema, sparse=True)

    @cached_property
    def ranker(self) -> Ranker:
        return Ranker(len(self._schema.fields))

    def exploder(self, limited: bool) -> Explode | None:
        return _within_request_limits(self._explode) if limited and self._explode else self._explode

    def single(self, events: Events) -> Batch | None:
        """The short way to read one event. Its batch holds until the next call."""
        record = single_record(events)
        if record is None or (self._explode_single and self._explode_single(record) != [record]):
            return None
        return self._read_single(record)

    def logits(self, model: Model, context: Batch | None, observe: Observer | None, batch: Batch) -> Floats:
        logits = model.score(batch) if context is None else self.ranker(model, context, batch)
        if observe:
            observe(self._schema, model, batch, context)
        return logits

    def score(self, model: Model, events: Events, limited: bool, observe: Observer | None) -> Scores:
        record = single_record(events)
        if record is not None and (scores := self._score_record(model, record, observe)) is not None:
            return scores
        logits_of = partial(self.logits, model, None, observe)
        return scores_by(logits_of, self.featurizer, chunks_of(events, BATCH_EVENTS), self.exploder(limited))

    def _score_record(self, model: Model, record: bytes, observe: Observer | None) -> Scores | None:
        """The short way, unless the record is large or has something to reject."""
        events = self._explode_single(record) if self._explode_single else [record]
        # The long way would show them again, so none is shown unless all can be read.
        if events is None or (observe and len(events) > 1 and not all(map(self._read_single, events))):
            return None
        scores = []
        for event in events:
            if (batch := self._read_single(event)) is None:
                return None
            if observe:
                observe(self._schema, model, batch, None)
            self._score_single = self._score_single or _single_scorer(model, batch)
            scores.append(self._score_single(model))
        return np.array(scores)

    def only(self, events: Events, role: str, may_lack_columns: bool = False) -> Batch:
        """The one event that there must be, though it may have a reason for rejection."""
        if (batch := self.single(events)) is not None:
            return batch
        chunks = list(islice(chunks_of(events, 1), 2))
        if len(chunks) != 1:
            raise StreamfmError(f"{role} must be one event, not {'several' if chunks else 'none'}")
        (chunk,) = self._explode(chunks[0]) if self._explode else chunks
        if len(chunk) > 1:
            raise StreamfmError(f"{role} must be one event, but {self._schema.explode!r} has {len(chunk)} elements")
        return self.featurizer(chunk, may_lack_columns=may_lack_columns)


class LoadedSnapshot:
    """A snapshot that any number of threads may use. Its model does not change while anyone holds this object."""

    def __init__(self, manifest: Manifest, model: Model, previous: "LoadedSnapshot | None" = None) -> None:
        self.manifest, self.model = manifest, model
        # Each thread's working memory outlasts a swap, unless the fields or the shape have changed.
        is_alike = previous and (previous.manifest.schema, previous.manifest.shape) == (manifest.schema, manifest.shape)
        self._threads: threading.local = previous._threads if previous and is_alike else threading.local()

    def featurizer(self) -> Featurizer:
        return self._state().featurizer

    def score(self, events: Events, *, limited: bool = False, observe: Observer | None = None) -> Scores:
        """Each event's probability of a click. Raises `RejectedEvents` if some cannot be read.

        If the model explodes a list, each element has a score. With `limited`, only as many as a request may hold.
        """
        return self._state().score(self.model, events, limited, observe)

    def rank(
        self, context: Events, candidates: Events, *, limited: bool = False, observe: Observer | None = None
    ) -> Scores:
        """Each candidate's probability of a click, with the context's value in every field that it lacks."""
        # The candidates come first, since a generator of them might itself score, and so overwrite the context.
        state, chunks = self._state(), list(chunks_of(candidates, BATCH_EVENTS))
        shared = state.only(context, "the context", may_lack_columns=True)
        if shared.reason[0]:
            raise StreamfmError(f"cannot read the context: {Reason(shared.reason[0]).explanation}")
        featurize = partial(state.sparse_featurizer, may_lack_columns=True)
        return scores_by(partial(state.logits, self.model, shared, observe), featurize, chunks, state.exploder(limited))

    def explain(self, event: Events) -> dict[str, Any]:
        """The score, each field's and pair's contribution to its logit, and which fields are unseen or missing."""
        state = self._state()
        batch = state.only(event, "what is explained")
        if batch.reason[0]:
            raise RejectedEvents({0: Reason(batch.reason[0])}, np.full(1, np.nan))
        return explanation(self.model, self.manifest.schema, batch)

    def warm_up(self) -> None:
        """Load every kernel that a request can need, so that no caller waits for one."""
        self.score(b"{}\n{}")
        self.rank({}, {})
        self.explain({})
        if (path := self.manifest.schema.explode) is not None:
            self.score([{path: [None, None]}] * 2)

    def _state(self) -> _ThreadState:
        try:
            state: _ThreadState = self._threads.state
        except AttributeError:
            state = self._threads.state = _ThreadState(self.manifest.schema.for_scoring())
        return state
