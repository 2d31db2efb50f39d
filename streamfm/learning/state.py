"""Everything that a learner knows at one instant, and its way into and out of a store."""

import time
from collections import Counter
from dataclasses import dataclass, field

import msgspec
import numpy as np

from streamfm.errors import Reason
from streamfm.features.batch import Batch
from streamfm.features.schema import Schema
from streamfm.learning.resuming import inheritable, rates_of, shape_of
from streamfm.models.model import Model, rows_within
from streamfm.models.shape import Rates
from streamfm.models.weights import ACCUMULATOR, VALUE, Floats
from streamfm.monitoring.quality import Quality
from streamfm.settings import Settings
from streamfm.snapshots.manifest import Checkpoint, Manifest
from streamfm.snapshots.restore import learning_model
from streamfm.snapshots.store import Store
from streamfm.sources.chunk import Position


@dataclass
class State:
    schema: Schema
    model: Model
    rates: Rates
    quality: Quality = field(default_factory=Quality)
    positions: dict[str, Position] = field(default_factory=dict)
    learned: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    non_finite: int = 0

    @classmethod
    def new(cls, settings: Settings, schema: Schema) -> "State":
        shape = shape_of(settings, schema)
        model = Model(shape, rows_within(shape, settings.memory), learning=True, seed=settings.seed)
        return cls(schema, model, rates_of(settings, shape))

    @classmethod
    def load(cls, settings: Settings, store: Store, manifest: Manifest) -> "State":
        saved = manifest.checkpoint
        return cls(
            msgspec.structs.replace(manifest.schema, weight=settings.weight, time=settings.time),
            learning_model(store, manifest, rows_within(manifest.shape, settings.memory), settings.seed),
            rates_of(settings, manifest.shape),
            Quality(store.read(saved.counters)),
            dict(saved.positions),
            manifest.learned,
            Counter(saved.rejected),
            saved.non_finite,
        )

    @property
    def events(self) -> int:
        return self.learned + self.rejected.total()

    def learn(self, batch: Batch) -> Floats:
        logits = self.model.learn(batch, self.rates)
        self.quality.add(batch, logits)
        learned, *rejected = np.bincount(batch.reason, minlength=1).tolist()
        self.learned += learned
        if rejected:  # replaced whole, because other threads read it
            self.rejected = self.rejected + Counter({Reason(n).label: count for n, count in enumerate(rejected, 1)})
        self.non_finite += int(batch.non_finite.sum())
        return logits

    def save(self, settings: Settings, store: Store) -> Manifest:
        name, counters = store.next_name(), self.model.table.counters[0]
        weights, accumulators = (
            [store.write(name, f"{title}-{number}", piece) for number, piece in enumerate(self.model.export(part))]
            for title, part in (("weights", VALUE), ("accumulators", ACCUMULATOR))
        )
        checkpoint = Checkpoint(
            accumulators,
            store.write(name, "counters", self.quality.tensors()),
            int(counters["hand"]),
            int(counters["evictions"]),
            dict(self.positions),
            dict(self.rejected),
            self.non_finite,
            inheritable(settings),
        )
        model = self.model
        manifest = Manifest(
            name, time.time(), self.schema, model.shape, model.table.rows, self.learned, weights, checkpoint
        )
        store.commit(manifest)
        return manifest
