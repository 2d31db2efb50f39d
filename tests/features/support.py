"""Batches as plain Python, and short ways to get them."""

from typing import NamedTuple

import numpy as np

from streamfm.errors import Reason
from streamfm.features.batch import BATCH_EVENTS
from streamfm.features.featurizer import Featurizer
from streamfm.features.schema import Field, Schema
from streamfm.settings import SourceSettings
from streamfm.sources.chunk import Spans
from streamfm.sources.files.source import FileSource
from streamfm.sources.objects import chunk_in_memory, chunks_of
from streamfm.sources.stream import IDLE, PositionUpdate, chunks_in
from tests.guard_page import before_guard_page


class Event(NamedTuple):
    reason: Reason
    features: list
    """Each is (field, key, x)."""
    label: float
    weight: float
    time: float
    non_finite: int

    @property
    def keys(self):
        return [key for _, key, _ in self.features]

    @property
    def xs(self):
        return [x for *_, x in self.features]


def schema_of(fields, label=None, weight=None, time=None):
    """`fields` is a list of paths, which are categories, or a dict from path to kind."""
    kinds = fields if isinstance(fields, dict) else dict.fromkeys(fields, "category")
    return Schema(tuple(Field(path, path, kind) for path, kind in kinds.items()), label, weight, time)


def events_in(batch):
    features = list(zip(batch.field.tolist(), batch.key.tolist(), batch.value.tolist(), strict=True))
    columns = (batch.offsets[:-1], batch.offsets[1:], batch.reason, batch.label, batch.weight, batch.time)
    rows = zip(*(column.tolist() for column in (*columns, batch.non_finite)), strict=True)
    return [Event(Reason(reason), features[start:stop], *rest) for start, stop, reason, *rest in rows]


def featurized(schema, chunks):
    featurize = Featurizer(schema)
    return [event for chunk in chunks if chunk for event in events_in(featurize(chunk))]


def read(schema, events):
    """From anything that the Python API takes."""
    return featurized(schema, chunks_of(events, BATCH_EVENTS))


def file_chunks(*paths, **options):
    return list(chunks_in(file_items(*paths, **options)))


def positions_after(items):
    moves = (
        item.positions if isinstance(item, PositionUpdate) else item.positions_after()
        for item in items
        if item is not IDLE
    )
    return {origin: position for move in moves for origin, position in move.items()}


def file_source(*files, paths=(), learning=True, **settings):
    return FileSource(list(map(str, files)), SourceSettings(**settings), paths, learning)


def file_items(*paths, positions=None, **options):
    return list(file_source(*paths, **options).read(positions or {}))


def guarded_chunk(records):
    """The records back to back, the last of them ending at a guard page."""
    bounds = np.cumsum([0, *map(len, records)])
    spans = Spans(before_guard_page(b"".join(records)), bounds[:-1], bounds[1:])
    return chunk_in_memory(np.zeros(len(records), np.uint8), spans)
