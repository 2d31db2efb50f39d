"""Reads as much of a source as choosing the fields needs."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator

from streamfm.features.inference.sample import SAMPLE_RECORDS
from streamfm.sources.chunk import Chunk
from streamfm.sources.stream import BEHIND, IDLE, Item, SourceStatus, Stream
from streamfm.wording import counted

log = logging.getLogger(__name__)

# Too few to choose fields from while more may come, or to stop a resumed run for.
FEW_RECORDS = 100

_SAMPLE_BYTES = 32 << 20
# A live stream is sampled until it pauses with this many records in hand, or for this long after its first.
_ENOUGH_RECORDS = 1000
_SAMPLE_SECONDS = 3
_SECONDS_IF_FEW = 30


def read_ahead(
    items: Iterator[Item], status: SourceStatus, on_read: Callable[[], None], *, inferring: bool
) -> deque[Item]:
    """The first items of a stream, without the idle ones."""
    sample, records, size, first_at = deque[Item](), 0, 0, None
    for item in items:
        on_read()
        if item is not IDLE:
            sample.append(item)
        if isinstance(item, Chunk):
            records, size = records + len(item), size + item.size
        if records >= SAMPLE_RECORDS or size >= _SAMPLE_BYTES:
            break
        if records and status.bytes_total is None:
            first_at = first_at or time.monotonic()
            timeout = _SAMPLE_SECONDS if records >= FEW_RECORDS else _SECONDS_IF_FEW
            is_drained = item is IDLE and BEHIND not in status.idle_seconds.values()
            if (is_drained and records >= _ENOUGH_RECORDS) or time.monotonic() > first_at + timeout:
                if records < _ENOUGH_RECORDS and inferring:
                    few = counted(records, "record")
                    log.warning("inferring the fields from only %s; a [fields] table can list them", few)
                break
    return sample


def replayed(sample: deque[Item], rest: Iterator[Item]) -> Stream:
    """The whole stream again. The sample's memory is freed as it is passed."""
    while sample:
        yield sample.popleft()
    yield from rest
