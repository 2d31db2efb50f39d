"""From a chunk of records to a batch of features."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from streamfm.compiled.jit import entry_point
from streamfm.compiled.text import read_only
from streamfm.errors import Reason
from streamfm.features.batch import Batch
from streamfm.features.json.reader import JsonReader, read_json
from streamfm.features.keys.assembly import Rules
from streamfm.features.keys.cells import Cells
from streamfm.features.schema import Schema
from streamfm.limits import MAX_VALUES
from streamfm.sources.chunk import Chunk, Spans

# What `Featurizer.single` has room for, besides one value in each field.
_SINGLE_BYTES = 1 << 16
_SINGLE_VALUES = 1 << 10
_MOST_SPARE_FEATURES = 256  # for each event, going by the last batch, so that lists seldom make a batch grow


class Featurizer:
    """Hashes records by a schema. Each thread needs its own."""

    def __init__(self, schema: Schema, max_features: int = MAX_VALUES, *, sparse: bool = False) -> None:
        """With `sparse`, an event has only the fields that its record mentions."""
        self.schema, self._paths = schema, schema.slot_paths
        self._rules = Rules.of(schema, min(max_features, MAX_VALUES), sparse)
        self._cells = Cells.allocate(len(self._paths))
        self._json = JsonReader.of(self._paths)
        self._spare_features = 0

    def __call__(self, chunk: Chunk, *, may_lack_columns: bool = False) -> Batch:
        if not len(chunk):
            return Batch.allocate(chunk.flaws, 0)
        if chunk.table is not None:
            read = self._table_reader(chunk.table, chunk.is_sparse, may_lack_columns)
        else:
            assert chunk.raw is not None
            data, starts, stops = map(np.ascontiguousarray, chunk.raw, (np.uint8, np.int64, np.int64))
            read = partial(self._read_json, self._json, Spans(data, starts, stops))

        batch = Batch.allocate(chunk.flaws, (len(chunk) + 2) * (len(self._paths) + self._spare_features))
        done = 0
        while (done := read(self._rules, self._cells, batch, done)) < len(chunk):
            batch = batch.with_room(2 * len(batch.key))
        extra = int(batch.offsets[-1]) // len(chunk) - len(self.schema.fields)
        self._spare_features = min(max(2 * extra, 0), _MOST_SPARE_FEATURES)
        # A join must go by one clock, so there the source's timestamp does not fill in for a missing time.
        if chunk.times is not None and not (self.schema.join_on and self.schema.time):
            np.copyto(batch.time, chunk.times, where=np.isnan(batch.time))
        if self.schema.join_on:
            batch.reason[np.isnan(batch.time) & (batch.reason == 0)] = Reason.MISSING_TIME
        return batch.with_room(int(batch.offsets[-1]))

    @cached_property
    def _table_reader(self) -> Callable[[pa.Table, bool, bool], Callable[..., int]]:
        from streamfm.features.tables.reader import TableReader  # slow to import

        return TableReader(self._paths)

    @cached_property
    def _read_json(self) -> Callable[..., int]:
        flaws, bounds = np.zeros(0, np.uint8), np.zeros(0, np.int64)
        records = Spans(read_only(flaws), bounds, bounds)
        return entry_point(read_json, self._json, records, self._rules, self._cells, Batch.allocate(flaws, 0), 0)

    def single(self) -> Callable[[bytes], Batch | None]:
        """A reader of one JSON record at a time that allocates nothing, and so always returns the same batch.

        It returns None if the record is rejected or is too large for it.
        """
        data, (starts, stops) = np.zeros(_SINGLE_BYTES, np.uint8), np.zeros((2, 1), np.int64)
        batch = Batch.allocate(np.zeros(1, np.uint8), 2 * len(self._paths) + _SINGLE_VALUES)
        arguments = self._json, Spans(data, starts, stops), self._rules, self._cells, batch, 0
        read = self._read_json
        text, stop, reason = data.data, stops.data, batch.reason.data  # memoryviews are quicker to index

        def featurize(record: bytes) -> Batch | None:
            if (size := len(record)) > _SINGLE_BYTES:
                return None
            text[:size], stop[0], reason[0] = record, size, 0
            return batch if read(*arguments) and not reason[0] else None

        return featurize
