"""A file or pipe as blocks of UTF-8."""

import codecs
import os
import select
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from isal import igzip, isal_zlib

_BLOCK_BYTES = 1 << 20
_TAIL_BYTES = 1 << 13
_IDLE_SECONDS = 0.1
_CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".lz4": "lz4"}

READ_ERRORS: tuple[Any, ...] = (OSError, EOFError, UnicodeError, pa.ArrowException, isal_zlib.error)

# An empty block means that nothing has arrived for a while.
Blocks = Iterator[bytes]


def file_blocks(path: Path, on_progress: Callable[[int], None] = lambda _: None) -> Blocks:
    codec = _CODECS.get(path.suffix.lower())
    # ISA-L inflates gzip in less than half of Arrow's time.
    with (
        pa.OSFile(str(path)) as raw,
        igzip.IGzipFile(fileobj=raw) if codec == "gzip" else pa.input_stream(raw, codec) as stream,
    ):
        while block := stream.read(_BLOCK_BYTES if codec else _whole_lines(raw)):
            on_progress(raw.tell())
            yield block


def _whole_lines(file: pa.OSFile) -> int:
    """The size of a block that ends with a line, if one ends nearby. Then the next need not be copied to join it."""
    tail = os.pread(file.fileno(), _TAIL_BYTES, file.tell() + _BLOCK_BYTES)
    return _BLOCK_BYTES + tail.find(b"\n") + 1


def pipe_blocks(descriptor: int) -> Blocks:
    """What has arrived is passed on at once, without waiting for a whole block."""
    while True:
        block, patience = bytearray(), _IDLE_SECONDS
        while len(block) < _BLOCK_BYTES and select.select([descriptor], [], [], patience)[0]:
            if not (piece := os.read(descriptor, _BLOCK_BYTES)):
                yield bytes(block)
                return
            block += piece
            patience = 0.001
        yield bytes(block)


def recoded(blocks: Blocks, encoding: str | None) -> Blocks:
    if encoding is None:
        yield from blocks
        return
    decoder = codecs.getincrementaldecoder(encoding)()
    for block in blocks:
        yield decoder.decode(block).encode()
    yield decoder.decode(b"", final=True).encode()
