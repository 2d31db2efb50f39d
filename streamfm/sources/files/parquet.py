"""Reads a Parquet file from a bookmark on."""

from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from streamfm.sources.chunk import Chunk
from streamfm.sources.files.bookmarks import Bookmark
from streamfm.sources.stream import IDLE, Idle
from streamfm.sources.tables import rows_to_take

_FIRST_ROWS, _MOST_ROWS = 16, 4000


def read_parquet(
    path: Path, origin: str, start: Bookmark, on_progress: Callable[[int], None]
) -> Generator[Chunk | Idle, None, Bookmark]:
    """Yields the records after `start`, and returns where the file ends."""
    passed = 0
    with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        for rows in file.iter_batches(_FIRST_ROWS, use_threads=False):
            table = pa.Table.from_batches([rows])
            # The metadata cannot tell how large rows are once decoded, so go by those just read.
            file.reader.set_batch_size(rows_to_take(table, _MOST_ROWS))
            table = table[max(start.lines - passed, 0) :]
            passed += len(rows)
            on_progress(start.offset * passed // file.metadata.num_rows)
            first, flaws = passed - len(table), np.zeros(len(table), np.uint8)
            places = np.arange(first, passed) + 1
            chunk = Chunk(origin, f"{path} row", places, flaws, partial(start.position_after, first), table=table)
            yield chunk if len(chunk) else IDLE
    return msgspec.structs.replace(start, lines=passed)
