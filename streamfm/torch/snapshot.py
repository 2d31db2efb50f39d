"""A snapshot as a module, and back."""

import logging
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from streamfm.errors import StreamfmError
from streamfm.features.batch import Batch
from streamfm.features.schema import Schema
from streamfm.learning.resuming import refuse_changes, stored_settings
from streamfm.learning.trainer import Trainer
from streamfm.models.logistic import MAX_LOGIT
from streamfm.models.model import Model, rows_within
from streamfm.models.scoring import EventScorer
from streamfm.models.table import Table
from streamfm.models.weights import Floats
from streamfm.publishing.checkpoint import RunState, write_checkpoint
from streamfm.publishing.gate import Gate
from streamfm.settings import Settings
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import ancestry, chosen_snapshot, newest_whole, weights_of
from streamfm.snapshots.retention import Retention, apply_retention
from streamfm.snapshots.store import Mark, Store
from streamfm.sources.objects import Events
from streamfm.torch.batching import accepted, cuts
from streamfm.torch.conversion import extend_module, load_module, module_from
from streamfm.torch.dataset import HONOURED, EventDataset, KnownDataset
from streamfm.torch.inputs import Features

log = logging.getLogger(__name__)

_SCORED_AT_ONCE = 256
_HONOURED = HONOURED | {"keep", "keep_for", "max_store_size", "monitor", "slices"}


def load(store: str | Path, snapshot: str | int | None = None, **settings: Any) -> "Snapshot":
    """The snapshot of this name or number, by default the newest published. Settings override the stored ones."""
    opened = Store(store)
    name = None if snapshot is None else str(snapshot)
    return chosen_snapshot(opened, name, lambda manifest: Snapshot(opened, manifest, settings))


class Snapshot:
    """A snapshot whose `module` has the weights. Row 0 stands for every unseen key: it is zero, with no gradient."""

    def __init__(self, store: Store, manifest: Manifest, settings: dict[str, Any]) -> None:
        base, *deltas = ancestry(store, manifest)
        self.name, self.schema, self.shape = manifest.name, manifest.schema, manifest.shape
        given = Settings.of(settings)
        given.refuse_others(_HONOURED, "streamfm.torch.load")
        refuse_changes(given.replacing(store=str(store)), base)
        self._given = base.saved.settings | {"model": self.shape.model} | settings
        self._settings = chosen = Settings.of(self._given)
        if (capacity := rows_within(self.shape, chosen.model.memory)) < manifest.rows:
            raise StreamfmError(f"the {manifest.rows:,} rows of snapshot {self.name} need a larger memory=")

        # A delta has only weights, so all else that a learner needs is its checkpoint's.
        self._model = Model(
            self.shape, capacity, learning=True, seed=chosen.model.seed, shadowed=chosen.monitoring.monitor
        )
        self._trainer = Trainer(
            Schema.of(self.schema.fields, chosen.events, chosen.join), self._model, chosen.model, chosen.events
        )
        self._trainer.restore(store, base)
        counters = store.read(base.saved.counters)
        self._gate = Gate(counters, base)
        others = {name: counters[name] for name in counters.keys() - self._gate.tensors().keys()}
        self._others = RunState(stored_settings(chosen), base.saved.join, others)
        for piece in weights_of(store, deltas):
            if "key" in piece:
                self._model.add_keys(piece["key"])
            self._model.load(piece)
        if base.hold and base.name in store.marked(Mark.ACCEPTED):  # another store would not know
            self._gate.review(base.name, self._model, True, store)

        self.module = module_from(self._model)

    @property
    def rows(self) -> int:
        """Of the embeddings, with row 0."""
        return self._model.table.rows + 1

    def rows_of(self, keys: NDArray[np.uint64]) -> NDArray[np.uint32]:
        return self._model.table.rows_of(keys)

    def dataset(self, source: Events, /, **settings: Any) -> EventDataset:
        """Labelled events, with this snapshot's fields, rows and settings."""
        Settings.of(settings).refuse_others(HONOURED, "a dataset")
        chosen = Settings.of(self._given | {"clicks": ()} | settings)
        return KnownDataset(source, chosen, self.schema, _Rows(self._model))

    def add_keys(self, dataset: EventDataset) -> int:
        """Give rows to the dataset's unseen keys, and return how many. Make the optimizer afterwards."""
        before = self.rows
        try:
            for batch in dataset.batches():
                new = np.unique(batch.key[self.rows_of(batch.key) == 0])
                if self._model.table.rows + len(new) > self._model.table.capacity:
                    raise StreamfmError("the memory budget has no room for more keys: load with a larger memory=")
                self._model.add_keys(new)
        finally:
            extend_module(self.module, self._model, before)
        return self.rows - before

    def features(self, events: Events) -> Features:
        """Raw events, which need no label, as one input for the module. Raises if any cannot be read."""
        batches = list[Batch]()

        def collect(batch: Batch) -> Floats:
            batches.append(batch)
            return np.full(len(batch.reason), np.nan, np.float32)

        EventScorer(self.schema)(collect, events)
        parts = batches or [Batch.allocate(np.zeros(0, np.uint8), 0)]
        counts, *columns = map(np.concatenate, zip(*((np.diff(b.offsets), *b[1:]) for b in parts), strict=True))
        return self._features(Batch(np.append(0, counts.cumsum()), *columns))

    def score(self, events: Events) -> NDArray[np.float64]:
        """As `Scorer.score`, by the module as it is now."""
        return EventScorer(self.schema)(self._logits, events)

    def save(self, store: str | Path) -> str:
        """Write the module's weights as a checkpoint, which passes through the gate. Returns its name."""
        if not all(parameter.isfinite().all() for parameter in self.module.parameters()):
            raise StreamfmError("some weights are not finite, so they were not saved")
        target = Store(store)
        target.lock()
        try:
            self._check_fit(target)
            load_module(self._model, self.module)
            name = write_checkpoint(target, self._trainer, self._gate, self._others).name
            apply_retention(target, Retention.of(self._settings.store, self._settings.model.memory))
            return name
        finally:
            target.unlock()

    def _check_fit(self, target: Store) -> None:
        newest = newest_whole(target, lambda manifest: manifest)
        if newest and (newest.shape, newest.schema.fields) != (self.shape, self.schema.fields):
            raise StreamfmError(f"the store {target} holds another model, or other fields: save to a new store")
        if newest and newest.name != self.name and newest.learned > self._trainer.learned:
            log.warning("%s had learned more events than snapshot %s, and goes back to it", target, self.name)

    def _features(self, batch: Batch) -> Features:
        return Features.of(batch, self.rows_of(batch.key)).to(self.module.bias.device)

    @torch.no_grad()
    def _logits(self, batch: Batch) -> Floats:
        events, logits = accepted(batch), np.full(len(batch.reason), np.nan, np.float32)
        places = np.flatnonzero(batch.reason == 0)
        for start, stop in cuts(events, lambda _: _SCORED_AT_ONCE, self.shape):
            some = self.module(self._features(events.slice(start, stop)))
            logits[places[start:stop]] = some.clamp(-MAX_LOGIT, MAX_LOGIT).float().cpu().numpy()
        return logits


class _Rows:
    """A model's rows by key. A DataLoader worker that is spawned gets only the table."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __call__(self, keys: NDArray[np.uint64]) -> NDArray[np.uint32]:
        table: Table = self._model.table
        return table.rows_of(keys)

    def __reduce__(self) -> tuple[Any, ...]:
        table = self._model.table
        return _Rows, (
            SimpleNamespace(table=table._replace(room=table.slots, keys=table.keys[:1], uses=table.uses[:1])),
        )
