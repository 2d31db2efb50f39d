"""Everything that a learner knows at one instant, and its way into and out of a store."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from streamfm.errors import StreamfmError
from streamfm.extras import require_torch
from streamfm.features.batch import Batch
from streamfm.features.negative_sampling import drop_negatives, on_true_scale
from streamfm.features.schema import Schema
from streamfm.features.skipping import skip_times
from streamfm.joining.state import Ledger
from streamfm.learning.resuming import inheritable, rates_of, shape_of
from streamfm.models.kernels import Trace
from streamfm.models.logistic import Predictions
from streamfm.models.model import Model, is_finite, rows_within
from streamfm.models.shape import Rates, Shape
from streamfm.models.weights import ACCUMULATOR, VALUE, Floats
from streamfm.monitoring.monitor import Monitor
from streamfm.monitoring.quality import Quality
from streamfm.publishing.gate import Gate
from streamfm.settings import Settings
from streamfm.snapshots.manifest import Checkpoint, Manifest
from streamfm.snapshots.restore import checkpoint_pieces
from streamfm.snapshots.store import Store
from streamfm.sources.chunk import Chunk, Position


@dataclass
class State:
    schema: Schema
    model: Model
    rates: Rates
    quality: Quality = field(default_factory=Quality)
    gate: Gate = field(default_factory=Gate)
    positions: dict[str, Position] = field(default_factory=dict)
    skipped_times: list[tuple[float, float]] = field(default_factory=list)
    learned: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    non_finite: int = 0
    unplaced: int = 0
    ledger: Ledger | None = None
    """The join's, if there has ever been one."""
    monitor: Monitor | None = None
    on_learned: Callable[[Batch, Trace], None] | None = None

    @classmethod
    def new(cls, settings: Settings, schema: Schema) -> "State":
        shape = shape_of(settings, schema)
        model = _new_model(shape, settings)
        monitor = Monitor(schema, settings, model.table.capacity) if settings.monitor else None
        return cls(schema, model, rates_of(settings, shape), monitor=monitor)

    @classmethod
    def load(cls, settings: Settings, store: Store, manifest: Manifest) -> "State":
        shape, saved = manifest.shape, manifest.saved
        model = _new_model(shape, settings, manifest.learned)
        for piece in checkpoint_pieces(store, manifest, model.table.capacity):
            model.load(*piece)
        model.table.counters["hand"] = saved.hand
        model.table.counters["evictions"] = saved.evictions + manifest.rows - model.table.rows
        counters, schema = store.read(saved.counters), Schema.of(manifest.schema.fields, settings)
        return cls(
            schema,
            model,
            rates_of(settings, shape),
            Quality(counters),
            Gate(counters, manifest),
            dict(saved.positions),
            saved.skipped_times,
            manifest.learned,
            Counter(saved.rejected),
            saved.non_finite,
            saved.unplaced,
            Ledger(saved.join, counters) if saved.join else None,
            Monitor(schema, settings, model.table.capacity, counters) if settings.monitor else None,
        )

    @property
    def events(self) -> int:
        return self.learned + self.rejected.total()

    def learn(self, chunk: Chunk, batch: Batch, settings: Settings) -> Floats:
        skip_times(batch, self.skipped_times)
        if settings.keep_negatives < 1:
            drop_negatives(chunk, batch, self.events, settings.keep_negatives)
        trace = self.model.learn_traced(batch, self.rates)
        logits = trace.logits
        if self.on_learned:
            self.on_learned(batch, trace)
        learned = len(logits) - int(np.count_nonzero(batch.reason))
        weighted, scores = on_true_scale(batch, settings.negatives_kept), Predictions.of(batch, logits)
        self.quality.add(weighted, scores)
        self.gate.observe(weighted, scores, learned)
        if self.monitor and learned:
            shadow = self.model.shadow.learn(batch, trace, self.rates) if self.model.shadow else None
            self.monitor.observe(chunk, weighted, trace, scores, shadow)
        self.learned += learned
        if learned < len(logits):  # replaced whole, because other threads read it
            self.rejected = self.rejected + batch.reason_counts()
        self.non_finite += int(batch.non_finite.sum())
        return logits

    def save(self, settings: Settings, store: Store) -> Manifest:
        name, model = store.next_name(), self.model

        # 1. The numbers. Until step 3 no manifest names them, so a crash leaves only files that retention clears.
        weights, accumulators, all_finite = [], [], True
        for number, (values, state) in enumerate(zip(model.export(VALUE), model.export(ACCUMULATOR), strict=True)):
            all_finite &= is_finite(values) and is_finite(state)
            weights.append(store.write(name, f"weights-{number}", values))
            accumulators.append(store.write(name, f"accumulators-{number}", state))

        # 2. The gate's verdict, which is itself state to be saved.
        hold = self.gate.review(name, model, all_finite, store)
        counters = self.quality.tensors() | self.gate.tensors()
        for keeper in self.ledger, self.monitor:
            counters |= keeper.tensors() if keeper else {}
        checkpoint = Checkpoint(
            accumulators=accumulators,
            counters=store.write(name, "counters", counters),
            hand=int(model.table.counters["hand"][0]),
            evictions=model.table.evictions,
            positions=dict(self.positions),
            rejected=dict(self.rejected),
            non_finite=self.non_finite,
            unplaced=self.unplaced,
            settings=inheritable(settings),
            skipped_times=self.skipped_times,
            join=self.ledger.saved() if self.ledger else None,
            before_hold=self.gate.before_hold,
        )

        # 3. The manifest, in one atomic step.
        manifest = Manifest(
            name=name,
            parent=None,
            created=time.time(),
            schema=self.schema,
            shape=model.shape,
            rows=model.table.rows,
            capacity=model.table.capacity,
            learned=self.learned,
            weights=weights,
            hold=hold,
            checkpoint=checkpoint,
        )
        store.commit(manifest)
        return manifest


def check_engine(settings: Settings) -> None:
    if settings.engine == "torch":
        require_torch("--engine torch")
        from streamfm.torch.engine.mirror import device_named

        device_named(settings.device)
    elif settings.device != "cpu":
        raise StreamfmError(f"--device {settings.device} needs --engine torch")


def _new_model(shape: Shape, settings: Settings, learned: int = 0) -> Model:
    capacity = rows_within(shape, settings.memory)
    if settings.engine == "torch":
        check_engine(settings)
        from streamfm.torch.engine.model import TorchModel

        return TorchModel(
            shape,
            capacity,
            seed=settings.seed,
            shadowed=settings.monitor,
            device=settings.device,
            batch_size=settings.batch_size,
            learned=learned,
        )
    return Model(shape, capacity, learning=True, seed=settings.seed, shadowed=settings.monitor)
