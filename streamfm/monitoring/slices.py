"""Follows the most frequent values of chosen fields. Batches hold only keys, so each value is looked up in a record."""

from collections import Counter
from collections.abc import Sequence

import mmh3
import numpy as np
from numpy.typing import NDArray

from streamfm.errors import StreamfmError, suggestion
from streamfm.features.batch import Batch
from streamfm.features.inference.sample import Sample
from streamfm.features.paths import unindexed
from streamfm.features.schema import Field, Schema
from streamfm.monitoring.tallies import SLICE_VALUES, Tallies
from streamfm.sources.chunk import Chunk

SliceSums = dict[tuple[str, str], NDArray[np.float64]]
"""By field and value, the `OUTCOMES`."""

_CANDIDATES = 8 * SLICE_VALUES
_KEPT_SHARE = 0.95  # of a value's count, at each look


def slice_fields(schema: Schema, names: Sequence[str]) -> list[int]:
    places = {field.name: place for place, field in enumerate(schema.fields)}
    for name in names:
        if name not in places:
            raise StreamfmError(f"the slice {name!r} is not a field{suggestion(name, places)}")
        if schema.fields[places[name]].kind == "value":
            raise StreamfmError(f"{name!r} is a value field, which has no slices")
    return [places[name] for name in dict.fromkeys(names)]


class Slices:
    """Which values are followed, and their sums."""

    def __init__(self, schema: Schema, tallies: Tallies) -> None:
        self._fields, self._tallies = [schema.fields[place] for place in tallies.slice_fields], tallies
        self._counts: list[dict[int, float]] = [{} for _ in self._fields]
        self._texts: list[dict[int, str]] = [{} for _ in self._fields]
        self._sums: SliceSums = {}

    def look_at(self, chunk: Chunk, batch: Batch) -> None:
        """Choose the values to follow from now on."""
        self._sums = self.sums()
        self._tallies.slices.fill(0)
        for number, field in enumerate(self._fields):
            features = np.flatnonzero(batch.field == self._tallies.slice_fields[number])
            keys, firsts, counts = np.unique(batch.key[features], return_index=True, return_counts=True)
            seen = Counter({key: count * _KEPT_SHARE for key, count in self._counts[number].items()})
            seen.update(dict(zip(keys.tolist(), counts.tolist(), strict=True)))
            self._counts[number] = dict(seen.most_common(_CANDIDATES))

            events = batch.offsets.searchsorted(features[firsts], "right") - 1
            event_with, known, texts = dict(zip(keys.tolist(), events.tolist(), strict=True)), self._texts[number], {}
            for key, _ in seen.most_common(SLICE_VALUES):
                if text := known.get(key) or (key in event_with and _text_of(field, key, chunk, event_with[key])):
                    texts[key] = text
            self._texts[number] = texts
            self._tallies.slice_keys[number] = [*texts, *[0] * (SLICE_VALUES - len(texts))]

    def sums(self) -> SliceSums:
        """Since the last `clear`."""
        sums = dict(self._sums)
        for field, texts, rows in zip(self._fields, self._texts, self._tallies.slices, strict=True):
            for text, row in zip(list(texts.values()), rows.tolist(), strict=False):
                sums[field.name, text] = sums.get((field.name, text), 0) + np.array(row)
        return sums

    def clear(self) -> None:
        self._sums = {}
        self._tallies.slices.fill(0)


def _text_of(field: Field, key: int, chunk: Chunk, event: int) -> str | None:
    if key == field.missing_key:
        return "(missing)"
    values = Sample.of([chunk.slice(event, event + 1)]).values.get(unindexed(field.path), [])
    values = [value.encode(errors="replace").decode() for value in values]
    if len(values) == 1:
        return values[0] if field.kind == "category" else f"near {values[0]}"
    return next((value for value in values if mmh3.hash64(value.encode(), field.seed, signed=False)[0] == key), None)
