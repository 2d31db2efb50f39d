"""A stream of records as a stream of batches."""

from collections.abc import Generator, Iterable
from typing import NamedTuple

from streamfm.features.batch import BATCH_EVENTS, Batch
from streamfm.features.featurizer import Featurizer
from streamfm.sources.chunk import Chunk
from streamfm.sources.stream import Idle, Item, PositionUpdate

_PYTHON_BYTES = 4096


class Featurized(NamedTuple):
    """Some records, and the event that each became."""

    chunk: Chunk
    batch: Batch

    @property
    def size(self) -> int:
        """Roughly its bytes."""
        return _PYTHON_BYTES + self.chunk.size + sum(column.nbytes for column in self.batch)


BatchItem = Featurized | PositionUpdate | Idle


class BatchLimit(NamedTuple):
    """Ends a batch wherever a checkpoint is due by the count of records."""

    checkpoint_every: int | None = None
    records_before: int = 0

    def after(self, records: int) -> int:
        """How many the next batch may have, once this run has had so many."""
        every = self.checkpoint_every
        return min(every - (self.records_before + records) % every, BATCH_EVENTS) if every else BATCH_EVENTS


def featurized(items: Iterable[Item], featurize: Featurizer, limit: BatchLimit) -> Generator[BatchItem, None, None]:
    records = 0
    for item in items:
        if not isinstance(item, Chunk):
            yield item
            continue
        start = 0
        while start < len(item):
            part = item.slice(start, item.record_end(start + limit.after(records)))
            yield Featurized(part, featurize(part))
            start, records = start + len(part), records + len(part)
