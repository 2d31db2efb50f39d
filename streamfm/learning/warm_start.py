"""Starts a model from another store's rows, with other fields or another shape."""

import logging
from typing import NamedTuple

from streamfm.errors import StreamfmError
from streamfm.features.inference import choose_schema, chosen_kinds, is_within
from streamfm.features.inference.sample import Sample
from streamfm.features.schema import Field, Schema
from streamfm.learning.trainer import Trainer
from streamfm.limits import MAX_FIELDS
from streamfm.models.warm_start import carry_weights
from streamfm.settings import EventSettings, JoinSettings
from streamfm.snapshots.manifest import Manifest
from streamfm.snapshots.restore import checkpoint_pieces, newest_whole
from streamfm.snapshots.store import Store
from streamfm.wording import counted

log = logging.getLogger(__name__)


class WarmStartSource(NamedTuple):
    """The checkpoint that `--from` starts with."""

    store: Store
    manifest: Manifest

    @classmethod
    def newest(cls, store: Store) -> "WarmStartSource":
        manifest = newest_whole(store, store.verified, published=True, resumable=True)
        if manifest is None:
            raise StreamfmError(f"there is no published snapshot in {store} to start from")
        return cls(store, manifest)

    def load_into(self, trainer: Trainer) -> None:
        """Keys depend only on a field's name, so rows carry over. So do the positions."""
        (store, manifest), model = self, trainer.model
        old = {field.name: place for place, field in enumerate(manifest.schema.fields)}
        shared = [(place, old[field.name]) for place, field in enumerate(trainer.schema.fields) if field.name in old]
        carry_weights(model, checkpoint_pieces(store, manifest, model.table.capacity), manifest.shape, shared)
        trainer.seek(manifest.saved.positions)
        trainer.skip(manifest.saved.skipped_times)
        log.info("carried %s over from snapshot %s", counted(model.table.rows, "row"), manifest.name)


def warm_start_schema(
    settings: EventSettings, join: JoinSettings, sample: Sample, complete: bool, manifest: Manifest, from_source: bool
) -> Schema:
    """Unless the settings list the fields: the old ones as the settings change them, and any new in the sample."""
    if settings.fields:
        return choose_schema(settings, join, sample, complete)
    old, kinds = manifest.schema, chosen_kinds(settings)
    for name in [] if sample.events else manifest.saved.settings["ignore"]:
        if not is_within(name, settings.ignore) and not any(is_within(path, (name,)) for path in kinds):
            raise StreamfmError(f"there is no unread event to infer {name!r} from: name it with --category or --number")
    fields = {name: Field(name, name, kind) for name, kind in kinds.items()}
    if sample.events:
        # A field may be ignored because the events no longer have it.
        inferred = choose_schema(settings, join, sample, False, kept=old.fields, from_source=from_source)
        fields |= {field.name: field for field in inferred.fields}
    fields |= {field.name: Field(field.name, field.path, kinds.get(field.name, field.kind)) for field in old.fields}
    left_out = (*settings.ignore, *filter(None, [settings.label, settings.weight]))
    kept = tuple(field for name, field in sorted(fields.items()) if not is_within(name, left_out))
    if not 0 < len(kept) <= MAX_FIELDS:
        raise StreamfmError(f"that leaves {len(kept)} fields, and a model has from 1 to {MAX_FIELDS}")
    return Schema.of(kept, settings, join)
