"""Learns batches, and keeps the model, its counts and its positions in step."""

import math
import time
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
from streamfm.models.weights import Floats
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
    shadow: Predictions | None
    learned: int


class Trainer:
    """One thread changes it. Others may read it, so its collections are replaced whole."""

    def __init__(self, schema: Schema, model: Model, settings: ModelSettings, events: EventSettings) -> None:
        self.schema, self.model, self.settings = schema, model, events
        offset = -math.log(events.negatives_kept)
        self.rates = Rates.of(model.shape, offset=offset, **settings.model_dump(include=_RATES))
        self.positions: dict[str, Position] = {}
        self.skipped = SkippedTimes()
        self.skipped.add(events.skip)
        self.learned, self.rejected, self.non_finite = 0, Counter[str](), 0
        self.unplaced = 0
        """Records that have no position, and so cannot be read again."""
        self.seconds = 0.0
        """Of processor time in the model, in this run."""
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
        return Fit(self, events).finish()

    def fit(self, batch: Batch) -> tuple[Trace, Floats | None]:
        """Only the weights' part of learning. Also gives the shadow LR's logits, if there is one."""
        started = time.thread_time()
        trace = self.model.learn_traced(batch, self.rates)
        self.seconds += time.thread_time() - started
        return trace, self.model.shadow.learn(batch, trace, self.rates) if self.model.shadow else None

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


class FrozenTrainer(Trainer):
    """Takes events as a trainer does, but only scores them."""

    def __init__(
        self, schema: Schema, model: Model, settings: ModelSettings, events: EventSettings, is_traced: bool
    ) -> None:
        """`is_traced` asks which features are unseen, which takes a second look-up."""
        super().__init__(schema, model, settings, events)
        self._is_traced = is_traced

    def fit(self, batch: Batch) -> tuple[Trace, Floats | None]:
        model = self.model
        rows = model.table.rows_of(batch.key if self._is_traced else batch.key[:0])
        shadow = model.shadow.score(model.table, batch) if model.shadow else None
        return Trace(model.score(batch), rows, rows == 0), shadow


class Fit:
    """The learning of one batch, which can pause part of the way. Pausing changes nothing that is learned."""

    def __init__(self, trainer: Trainer, events: Featurized) -> None:
        self.trainer, (self._chunk, self._batch) = trainer, events
        self._done, self._parts = 0, list[tuple[Trace, Floats | None]]()
        skip_times(self._batch, trainer.skipped.ranges)
        if trainer.settings.keep_negatives < 1:
            drop_negatives(*events, trainer.events, trainer.settings.keep_negatives)

    def learn_until(self, stop: int) -> None:
        if stop > self._done:
            if not self._done and stop < len(self._chunk):  # so that the index grows as it would without pauses
                self.trainer.model.table = self.trainer.model.table.with_room(len(self._batch.key))
            self._parts.append(self.trainer.fit(self._batch.slice(self._done, stop)))
            self._done = stop

    def finish(self) -> Step:
        trainer, chunk, batch = self.trainer, self._chunk, self._batch
        self.learn_until(len(chunk))
        (trace, shadow), *later = self._parts
        if later:
            traces, shadows = zip(*self._parts, strict=True)
            trace = Trace(*map(np.concatenate, zip(*traces, strict=True)))
            shadow = None if shadow is None else np.concatenate(shadows)
        learned = len(chunk) - int(np.count_nonzero(batch.reason))
        trainer.count(learned, batch.reason_counts() if learned < len(chunk) else {}, int(batch.non_finite.sum()))
        if positions := chunk.positions_after():
            trainer.seek(positions)
        else:
            trainer.unplaced += len(chunk)
        weighted, scores = on_true_scale(batch, trainer.settings.negatives_kept), Predictions.of(batch, trace.logits)
        return Step(
            chunk, batch, weighted, trace, scores, None if shadow is None else Predictions.of(batch, shadow), learned
        )
