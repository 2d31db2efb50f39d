"""Starts a model from another store's rows, with other fields or another shape."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamfm.errors import StreamfmError
from streamfm.features.batch import BATCH_EVENTS, Batch
from streamfm.features.featurizer import Featurizer
from streamfm.features.inference import choose_schema, chosen_kinds, is_within
from streamfm.features.inference.sample import Sample
from streamfm.features.schema import Field, Schema
from streamfm.joining.state import Ledger
from streamfm.learning.trainer import State
from streamfm.limits import MAX_FIELDS
from streamfm.models.model import Model
from streamfm.models.warm_start import carry_weights
from streamfm.publishing.gate import Gate
from streamfm.settings import Settings
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import checkpoint_pieces, newest_whole
from streamfm.snapshots.store import Store
from streamfm.sources.chunk import Chunk
from streamfm.wording import counted

log = logging.getLogger(__name__)


class Donor(NamedTuple):
    store: Store
    manifest: Manifest

    @classmethod
    def newest(cls, store: Store) -> "Donor":
        manifest = newest_whole(store, store.verified, published=True, resumable=True)
        if manifest is None:
            raise StreamfmError(f"there is no published snapshot in {store} to start from")
        return cls(store, manifest)


def carried_state(settings: Settings, donor: Donor, chunks: Sequence[Chunk], complete: bool) -> State:
    (store, manifest), saved = donor, donor.manifest.saved
    state = State.new(settings, _carried_schema(settings, Sample.of(chunks), complete, manifest))
    _carry_rows(store, manifest, state.schema, state.model)
    state.positions, state.skipped_times = dict(saved.positions), saved.skipped_times
    if saved.join:
        state.ledger = Ledger(saved.join, store.read(saved.counters))
    state.gate.references = _carried_references(store, manifest, state.schema, chunks)
    log.info("carried %s over from snapshot %s", counted(state.model.table.rows, "row"), manifest.name)
    return state


def _carried_schema(settings: Settings, sample: Sample, complete: bool, manifest: Manifest) -> Schema:
    """Unless the settings list the fields: the old ones as the settings change them, and any new in the sample."""
    if settings.fields:
        return choose_schema(settings, sample, complete)
    old, kinds = manifest.schema, chosen_kinds(settings)
    for name in [] if sample.events else manifest.saved.settings["ignore"]:
        if not is_within(name, settings.ignore) and not any(is_within(path, (name,)) for path in kinds):
            raise StreamfmError(f"there is no unread event to infer {name!r} from: name it with --category or --number")
    fields = {name: Field(name, name, kind) for name, kind in kinds.items()}
    if sample.events:
        # A field may be ignored because the events no longer have it.
        fields |= {field.name: field for field in choose_schema(settings, sample, False, old.fields).fields}
    fields |= {field.name: Field(field.name, field.path, kinds.get(field.name, field.kind)) for field in old.fields}
    left_out = (*settings.ignore, *filter(None, [settings.label, settings.weight]))
    kept = tuple(field for name, field in sorted(fields.items()) if not is_within(name, left_out))
    if not 0 < len(kept) <= MAX_FIELDS:
        raise StreamfmError(f"that leaves {len(kept)} fields, and a model has from 1 to {MAX_FIELDS}")
    return Schema.of(kept, settings)


def _carry_rows(store: Store, manifest: Manifest, schema: Schema, model: Model) -> None:
    old_places = {field.name: place for place, field in enumerate(manifest.schema.fields)}
    shared = [(place, old_places[field.name]) for place, field in enumerate(schema.fields) if field.name in old_places]
    carry_weights(model, checkpoint_pieces(store, manifest, model.table.capacity), manifest.shape, shared)


def _carried_references(store: Store, manifest: Manifest, schema: Schema, chunks: Sequence[Chunk]) -> list[Batch]:
    """The old gate's samples in the new fields, so that the new store knows good labels from the start.

    An added field's values are borrowed from new events, since a model is far off if a field is blank.
    """
    places = np.array(
        [schema.fields.index(field) if field in schema.fields else -1 for field in manifest.schema.fields]
    )
    added = np.setdiff1d(np.arange(len(schema.fields)), places)
    donor = Featurizer(schema)(max(chunks, key=len).slice(0, BATCH_EVENTS)) if any(chunks) else None
    if schema.label != manifest.schema.label or (len(added) and (donor is None or not len(donor.key))):
        return []
    references = []
    for batch in Gate(store.read(manifest.saved.counters)).references:
        events, kept = np.arange(len(batch.reason)), places[batch.field] >= 0
        columns: list[np.ndarray] = [
            np.repeat(events, np.diff(batch.offsets)),
            places[batch.field],
            batch.key,
            batch.value,
        ]
        features = [[column[kept] for column in columns]]
        for place in added:
            assert donor is not None
            borrowed = np.resize(np.flatnonzero(donor.field == place), len(events))
            features.append([events, donor.field[borrowed], donor.key[borrowed], donor.value[borrowed]])
        event, field, key, value = map(np.concatenate, zip(*features, strict=True))
        order = np.lexsort((field, event))
        offsets = np.searchsorted(event[order], np.arange(len(events) + 1)).astype(np.uint32)
        references.append(Batch(offsets, field[order].astype(np.uint16), key[order], value[order], *batch[4:]))
    return references
