"""Carries the gate's samples of good events into a store that starts `--from` another."""

from collections.abc import Sequence

import numpy as np

from streamfm.features.batch import BATCH_EVENTS, Batch
from streamfm.features.featurizer import Featurizer
from streamfm.features.schema import Schema
from streamfm.sources.chunk import Chunk


def references_in_new_fields(samples: list[Batch], old: Schema, schema: Schema, chunks: Sequence[Chunk]) -> list[Batch]:
    """The old gate's samples in the new fields, so that the new store knows good labels from the start.

    An added field's values are borrowed from new events, since a model is far off if a field is blank.
    """
    places = np.array([schema.fields.index(field) if field in schema.fields else -1 for field in old.fields])
    added = np.setdiff1d(np.arange(len(schema.fields)), places)
    new = Featurizer(schema)(max(chunks, key=len).slice(0, BATCH_EVENTS)) if chunks else None
    if schema.label != old.label or (len(added) and (new is None or not len(new.key))):
        return []
    references = []
    for batch in samples:
        events, kept = np.arange(len(batch.reason)), places[batch.field] >= 0
        event_of = np.repeat(events, np.diff(batch.offsets))
        columns: list[np.ndarray] = [event_of, places[batch.field], batch.key, batch.value]
        features = [[column[kept] for column in columns]]
        for place in added:
            assert new is not None
            borrowed = np.resize(np.flatnonzero(new.field == place), len(events))
            features.append([events, new.field[borrowed], new.key[borrowed], new.value[borrowed]])
        event, field, key, value = map(np.concatenate, zip(*features, strict=True))
        order = np.lexsort((field, event))
        offsets = np.searchsorted(event[order], np.arange(len(events) + 1)).astype(np.uint32)
        references.append(Batch(offsets, field[order].astype(np.uint16), key[order], value[order], *batch[4:]))
    return references
