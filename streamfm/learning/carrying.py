"""Starts a model from another store's rows, with other fields or another shape."""

import numpy as np

from streamfm.errors import StreamfmError
from streamfm.features.inference import choose_schema, chosen_kinds, is_within
from streamfm.features.sampling import Sample
from streamfm.features.schema import Field, Schema
from streamfm.limits import MAX_FIELDS
from streamfm.models.model import Model, Tensors
from streamfm.settings import Settings
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import checkpoint_pieces
from streamfm.snapshots.store import Store


def carried_schema(settings: Settings, sample: Sample, complete: bool, old: Schema) -> Schema:
    """Unless the settings list the fields: the old ones as the settings change them, and any new in the sample."""
    if settings.fields:
        return choose_schema(settings, sample, complete)
    kinds = chosen_kinds(settings)
    fields = {name: Field(name, name, kind) for name, kind in kinds.items()}
    if sample.events:
        # A field may be ignored because the events no longer have it.
        fields |= {field.name: field for field in choose_schema(settings, sample, complete=False).fields}
    fields |= {field.name: Field(field.name, field.path, kinds.get(field.name, field.kind)) for field in old.fields}
    left_out = (*settings.ignore, *filter(None, [settings.label, settings.weight]))
    kept = tuple(field for name, field in sorted(fields.items()) if not is_within(name, left_out))
    if not 0 < len(kept) <= MAX_FIELDS:
        raise StreamfmError(f"that leaves {len(kept)} fields, and a model has from 1 to {MAX_FIELDS}")
    return Schema(kept, settings.label, settings.weight, settings.time)


def carry_rows(store: Store, manifest: Manifest, schema: Schema, model: Model) -> None:
    """Keys depend only on a field's name, so rows carry over. What the old model has no number for starts afresh."""
    old, new = manifest.shape, model.shape
    old_places = {field.name: place for place, field in enumerate(manifest.schema.fields)}
    shared = [(place, old_places[field.name]) for place, field in enumerate(schema.fields) if field.name in old_places]
    to_fields, from_fields = np.array(shared, np.int64).reshape(-1, 2).T
    k = min(old.k, new.k) if old.model == new.model else 0

    def reshaped(tensors: Tensors, factors: np.ndarray | None) -> Tensors:
        out = {name: tensors[name] for name in tensors.keys() & {"bias", "key", "w", "uses"}}
        for name in tensors.keys() & ({"w_gain", "v_gain"} if k else {"w_gain"}):
            out[name] = np.ones(new.fields, np.float32)
            out[name][to_fields] = tensors[name][from_fields]
        if "pairs" in tensors and old.pair_bits == new.pair_bits:
            out |= tensors
        if factors is not None:
            out["v"] = factors
            if k and new.model == "ffm":
                factors[:, to_fields, :k] = tensors["v"][:, from_fields, :k]
            elif k:
                factors[:, :k] = tensors["v"][:, :k]
        return out

    for values, state in checkpoint_pieces(store, manifest, model.table.capacity):
        if "key" not in values or not new.k:
            model.load(reshaped(values, None), reshaped(state, None))
            continue
        for first in range(0, len(values["key"]), model.piece_rows):  # the new rows may be far wider
            some, their_state = (
                {name: rows[first : first + model.piece_rows] for name, rows in part.items()}
                for part in (values, state)
            )
            factors = model.starting_factors(some["key"])
            model.load(reshaped(some, factors), reshaped(their_state, np.ones_like(factors)))
