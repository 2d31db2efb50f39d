"""Writes one checkpoint."""

import time
from typing import Any, NamedTuple

from streamfm.joining.state import SavedJoin
from streamfm.learning.trainer import Trainer
from streamfm.models.model import Tensors, is_finite
from streamfm.models.weights import ACCUMULATOR, VALUE
from streamfm.publishing.gate import Gate
from streamfm.snapshots.manifest import Checkpoint, Manifest
from streamfm.snapshots.store import Store


class RunState(NamedTuple):
    """What a checkpoint holds for the parts of a run other than the trainer and the gate."""

    settings: dict[str, Any]
    join: SavedJoin | None
    counters: Tensors


def write_checkpoint(store: Store, trainer: Trainer, gate: Gate, others: RunState) -> Manifest:
    name, model = store.next_name(), trainer.model

    # 1. The numbers. Until step 3 no manifest names them, so a crash leaves only files that retention clears.
    weights, accumulators, all_finite = [], [], True
    for number, (values, state) in enumerate(zip(model.export(VALUE), model.export(ACCUMULATOR), strict=True)):
        all_finite &= is_finite(values) and is_finite(state)
        weights.append(store.write(name, f"weights-{number}", values))
        accumulators.append(store.write(name, f"accumulators-{number}", state))

    # 2. The gate's verdict, which is itself state to be saved.
    hold = gate.review(name, model, all_finite, store)
    checkpoint = Checkpoint(
        accumulators=accumulators,
        counters=store.write(name, "counters", others.counters | gate.tensors()),
        hand=int(model.table.counters["hand"][0]),
        evictions=model.table.evictions,
        positions=dict(trainer.positions),
        rejected=dict(trainer.rejected),
        non_finite=trainer.non_finite,
        unplaced=trainer.unplaced,
        settings=others.settings,
        skipped_times=trainer.skipped.ranges,
        join=others.join,
        before_hold=gate.before_hold,
    )

    # 3. The manifest, in one atomic step.
    manifest = Manifest(
        name=name,
        parent=None,
        created=time.time(),
        schema=trainer.schema,
        shape=model.shape,
        rows=model.table.rows,
        capacity=model.table.capacity,
        learned=trainer.learned,
        weights=weights,
        hold=hold,
        checkpoint=checkpoint,
    )
    store.commit(manifest)
    return manifest
