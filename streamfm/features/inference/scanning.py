"""Every record in hand, as the model would read it. Repeats and rare clicks show here, but not in a few thousand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.errors import Reason
from streamfm.features.batch import BATCH_EVENTS, Batch
from streamfm.features.featurizer import Featurizer
from streamfm.features.inference.sample import SAMPLE_RECORDS, Sample
from streamfm.features.schema import Field, Schema
from streamfm.settings import EventSettings
from streamfm.sources.chunk import Chunk

_MOST_FEATURES = 4_000_000


@dataclass(frozen=True)
class Column:
    """One field's features, in order. Each has its event's label and its record's number."""

    field: Field
    keys: NDArray[np.uint64]
    xs: NDArray[np.float32]
    clicked: NDArray[np.bool_]
    records: NDArray[np.int32]

    @cached_property
    def is_present(self) -> NDArray[np.bool_]:
        return np.asarray(self.keys != np.uint64(self.field.missing_key))

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """Of each value that is not missing."""
        return np.unique(self.keys[self.is_present], return_counts=True)[1]

    @property
    def distinct(self) -> int:
        return len(self.counts)

    @cached_property
    def has_lists(self) -> bool:
        return bool((np.diff(self.records) == 0).any())

    def before(self, record: int) -> "Column":
        part = slice(int(self.records.searchsorted(record)))
        return Column(self.field, self.keys[part], self.xs[part], self.clicked[part], self.records[part])


class Scan(NamedTuple):
    """The features and labels of the scanned records."""

    columns: dict[str, Column]
    """By the field's name."""
    clicked: NDArray[np.bool_]
    """For each event that is not rejected. All false if there is no label."""
    records: NDArray[np.int32]
    """The numbers of those events."""
    read: int
    """Rejected records included."""

    @property
    def events(self) -> int:
        return len(self.records)


def scan(settings: EventSettings, sample: Sample, fields: Sequence[Field], label: str | None, most: int = 0) -> Scan:
    """Reads the first `most` records, by default all, and keeps those that meet `where`."""
    featurize = Featurizer(Schema(tuple(fields), label))
    batches, features = [Batch.allocate(np.zeros(0, np.uint8), 0)], 0
    for part in _parts(settings, sample, most or SAMPLE_RECORDS):
        batches.append(featurize(part, may_lack_columns=True))
        if (features := features + len(batches[-1].key)) > _MOST_FEATURES:
            break
    reasons = np.concatenate([batch.reason for batch in batches])
    records = np.flatnonzero(reasons == 0).astype(np.int32)
    clicked = (np.concatenate([batch.label for batch in batches]) == 1) & (label is not None)
    columns = {column.field.name: column for column in _columns(fields, batches, clicked, records)}
    return Scan(columns, clicked[records], records, len(reasons))


def _columns(
    fields: Sequence[Field], batches: list[Batch], clicked: NDArray[np.bool_], accepted: NDArray[np.int32]
) -> Iterator[Column]:
    keys, xs = np.concatenate([batch.key for batch in batches]), np.concatenate([batch.value for batch in batches])
    if len(keys) == len(accepted) * len(fields):  # no lists, so nothing needs sorting
        clicked, step = clicked[accepted], len(fields)
        yield from (Column(field, keys[at::step], xs[at::step], clicked, accepted) for at, field in enumerate(fields))
        return
    places = np.concatenate([batch.field for batch in batches])
    sizes = np.concatenate([np.diff(batch.offsets) for batch in batches])
    order = np.argsort(places, kind="stable")
    keys, xs, records = keys[order], xs[order], np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)[order]
    bounds = places[order].searchsorted(np.arange(len(fields) + 1, dtype=np.uint16))
    for field, part in zip(fields, map(slice, bounds[:-1], bounds[1:]), strict=True):
        yield Column(field, keys[part], xs[part], clicked[records[part]], records[part])


def _parts(settings: EventSettings, sample: Sample, most: int) -> Iterator[Chunk]:
    """The first `most` records, with those that do not meet `where` marked as filtered."""
    where = tuple(settings.where.items())
    # Conditions are tested only where there is a label, so any path stands in for one.
    test = Featurizer(Schema((), label=where[0][0], where=where)) if where else None
    for chunk in sample.chunks:
        for part in chunk.slice(0, most).split(BATCH_EVENTS):
            reasons = test(part, may_lack_columns=True).reason if test else part.flaws
            yield replace(part, flaws=np.where(reasons == Reason.FILTERED, reasons, part.flaws))
        if (most := most - len(chunk)) <= 0:
            return
