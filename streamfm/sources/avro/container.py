"""Reads an Avro object container file from a bookmark on."""

import io
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path

import fastavro
import msgspec
import numpy as np
import pyarrow as pa

from streamfm.errors import StreamfmError
from streamfm.sources.avro.decoder import Decoded, Decoder, packed
from streamfm.sources.chunk import Chunk
from streamfm.sources.files.bookmarks import Bookmark
from streamfm.sources.stream import IDLE, Idle
from streamfm.sources.tables import rows_to_take

_MOST_BLOCK_BYTES = 64 << 20
_BAD_BLOCK = f"a block is damaged, or larger than {_MOST_BLOCK_BYTES >> 20} MiB"
_BYTES_AT_ONCE = 1 << 20


class _File(io.BufferedReader):
    """Keeps a damaged length from being allocated."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or not 0 <= size <= _MOST_BLOCK_BYTES:
            raise ValueError(_BAD_BLOCK)
        return super().read(size)


def read_avro(
    path: Path, origin: str, start: Bookmark, on_progress: Callable[[int], None]
) -> Generator[Chunk | Idle, None, Bookmark]:
    passed = start.lines
    with _File(io.FileIO(path)) as file:
        if not fastavro.is_avro(file):
            raise StreamfmError(f"{path} is not an Avro object container file")
        file.seek(0)
        try:
            for records in _records(file, start.lines):
                on_progress(file.tell())
                places, position_after = np.arange(len(records)) + passed + 1, partial(start.position_after, passed)
                passed += len(records)
                chunk = partial(Chunk, origin, f"{path} record", places, position_after=position_after)
                if not len(records):
                    yield IDLE
                elif isinstance(records, list):
                    raw, flaws = packed(records)
                    yield chunk(flaws, raw=raw)
                else:
                    whole = chunk(np.zeros(len(records), np.uint8), table=records)
                    yield from whole.split(rows_to_take(records, len(records)))
        except Exception as fault:  # each codec has exceptions of its own
            cause = "it is cut short, or damaged" if isinstance(fault, EOFError) else f"{fault!s:.200}"
            raise StreamfmError(f"cannot read {path} after record {passed:,}: {cause}") from fault
    return msgspec.structs.replace(start, lines=passed)


def _records(file: _File, skip: int) -> Iterator[pa.Table | list[Decoded]]:
    # With any reader's schema, fastavro overlooks the bad defaults that Java writes. It is not used otherwise.
    reader = fastavro.block_reader(file, reader_schema="null")
    decoder = Decoder([reader.metadata["avro.schema"]])
    for counts, blocks in _runs(reader):
        if skip >= sum(counts):
            skip -= sum(counts)
            yield []
            continue
        for records in decoder.blocks(counts, blocks):
            yield records[skip:]
            skip = max(skip - len(records), 0)


def _runs(reader: fastavro.block_reader) -> Iterator[tuple[list[int], list[bytes]]]:
    """Record counts and bytes of several blocks, since one is usually too small to decode quickly."""
    counts, blocks, size = [], [], 0
    for block in reader:
        data = block.bytes_.getvalue()  # type: ignore[attr-defined]
        if not 0 <= block.num_records <= len(data) <= _MOST_BLOCK_BYTES:
            raise ValueError(_BAD_BLOCK)
        if data:
            counts.append(block.num_records)
            blocks.append(data)
            size += len(data)
        if size >= _BYTES_AT_ONCE:
            yield counts, blocks
            counts, blocks, size = [], [], 0
    if blocks:
        yield counts, blocks
