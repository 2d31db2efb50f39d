"""Learns batches, and keeps the model, its counts and its positions in step."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from streamfm.features.batch import Batch
from streamfm.features.negative_sampling import drop_negatives, on_true_scale
from streamfm.features.schema import Schema
from streamfm.features.skipping import SkippedTimes, skip_times
from streamfm.features.stream import Featurized
from streamfm.models.kernels import Trace
from streamfm.models.logistic import Predictions
from streamfm.models.model import Model
from streamfm.models.shape import Rates, Shape
from streamfm.settings import EventSettings, ModelSettings
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import checkpoint_pieces
from streamfm.snapshots.store import Store
from streamfm.sources.chunk import Chunk, Position
from streamfm.times import TimeRange

_RATES = {"bias_rate", "linear_rate", "cross_rate", "gain_rate", "l2", "forget"}


def shape_of(settings: ModelSettings, schema: Schema) -> Shape:
    return Shape.of(settings.name, len(schema.fields), settings.memory, k=settings.k, pair_bits=settings.pair_bits)


class Step(NamedTuple):
    """What came of learning one batch."""

    chunk: Chunk
    batch: Batch
    weighted: Batch
    """The batch for metrics: each negative also stands for those that down-sampling dropped."""
    trace: Trace
    scores: Predictions
    learned: int


class Trainer:
    """One thread changes it. Others may read it, so its collections are replaced whole."""

    def __init__(self, schema: Schema, model: Model, settings: ModelSettings, events: EventSettings) -> None:
        self.schema, self.model, self._events = schema, model, events
        offset = -math.log(events.negatives_kept)
        self.rates = Rates.of(model.shape, offset=offset, **settings.model_dump(include=_RATES))
        self.positions: dict[str, Position] = {}
        self.skipped = SkippedTimes()
        self.skipped.add(events.skip)
        self.learned, self.rejected, self.non_finite = 0, Counter[str](), 0
        self.unplaced = 0
        """Records that have no position, and so cannot be read again."""
        self.revision = 0
        """Goes up with each change that a checkpoint should hold."""

    @property
    def events(self) -> int:
        return self.learned + self.rejected.total()

    def restore(self, store: Store, manifest: Manifest) -> None:
        """Of a new trainer whose model has the checkpoint's shape."""
        saved, table = manifest.saved, self.model.table
        for piece in checkpoint_pieces(store, manifest, table.capacity):
            self.model.load(*piece)
        table.counters["hand"], table.counters["evictions"] = saved.hand, saved.evictions + manifest.rows - table.rows
        self.positions, self.unplaced = dict(saved.positions), saved.unplaced
        self.learned, self.rejected, self.non_finite = manifest.learned, Counter(saved.rejected), saved.non_finite
        self.skipped.add(saved.skipped_times)

    def learn(self, events: Featurized) -> Step:
        """Learn a batch and move past its records. If this raises, the weights and the positions may disagree."""
        chunk, batch = events
        skip_times(batch, self.skipped.ranges)
        if self._events.keep_negatives < 1:
            drop_negatives(chunk, batch, self.events, self._events.keep_negatives)
        trace = self.model.learn_traced(batch, self.rates)
        learned = len(chunk) - int(np.count_nonzero(batch.reason))
        self.count(learned, batch.reason_counts() if learned < len(chunk) else {}, int(batch.non_finite.sum()))
        if positions := chunk.positions_after():
            self.seek(positions)
        else:
            self.unplaced += len(chunk)
        weighted = on_true_scale(batch, self._events.negatives_kept)
        return Step(chunk, batch, weighted, trace, Predictions.of(batch, trace.logits), learned)

    def count(self, learned: int, rejected: Mapping[str, int], non_finite: int) -> None:
        if rejected:
            self.rejected = self.rejected + Counter(rejected)
        self.learned, self.non_finite = self.learned + learned, self.non_finite + non_finite
        self.revision += bool(learned or rejected)

    def seek(self, positions: Mapping[str, Position]) -> None:
        if self.positions != (moved := {**self.positions, **positions}):
            self.positions, self.revision = moved, self.revision + 1

    def skip(self, ranges: Iterable[TimeRange]) -> None:
        before = self.skipped.ranges
        self.skipped.add(ranges)
        self.revision += self.skipped.ranges != before
