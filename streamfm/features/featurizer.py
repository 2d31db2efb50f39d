"""From a chunk of records to a batch of features."""

from functools import partial

import numpy as np

from streamfm.compiled.text import read_only
from streamfm.features.assembly import Rules
from streamfm.features.batch import Batch
from streamfm.features.cells import Cells
from streamfm.features.json_reader import JsonReader, read_json
from streamfm.features.schema import Schema
from streamfm.limits import MAX_VALUES
from streamfm.sources.chunk import Chunk, Spans


class Featurizer:
    """Holds working memory, so each thread needs its own."""

    def __init__(self, schema: Schema, max_features: int = MAX_VALUES) -> None:
        self._paths = schema.slot_paths
        self._rules = Rules.of(schema, min(max_features, MAX_VALUES))
        self._cells = Cells.allocate(len(self._paths))
        self._json = JsonReader.of(self._paths)
        self._checked_names: list[str] | None = None

    def __call__(self, chunk: Chunk) -> Batch:
        if not len(chunk):
            return Batch.allocate(chunk.flaws, 0)
        if chunk.table is not None:
            # Deferred, because Arrow's compute functions are slow to import and JSON needs none of them.
            from streamfm.features.table_reader import Columns, check_names, read_table

            if chunk.table.column_names != self._checked_names:
                check_names(chunk.table.column_names, self._paths)
                self._checked_names = chunk.table.column_names
            read = partial(read_table, Columns.of(chunk.table, self._paths))
        else:
            assert chunk.raw is not None
            read = partial(read_json, self._json, Spans(read_only(chunk.raw.data), *chunk.raw[1:]))

        batch = Batch.allocate(chunk.flaws, (len(chunk) + 2) * len(self._paths))
        done = 0
        while (done := read(self._rules, self._cells, batch, done)) < len(chunk):
            batch = batch.with_room(2 * len(batch.key))
        if chunk.times is not None:
            np.copyto(batch.time, chunk.times, where=np.isnan(batch.time))
        return batch.with_room(int(batch.offsets[-1]))
