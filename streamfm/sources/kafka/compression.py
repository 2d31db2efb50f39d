"""Kafka's four codecs, decompressed piece by piece so that a bomb is stopped at the limit."""

import zlib
from collections.abc import Callable, Iterator

import lz4.frame
import snappy
import zstandard

from streamfm.limits import MAX_KAFKA_BATCH_BYTES

PIECE_BYTES = 256 << 10
GZIP_WINDOW = 16 + zlib.MAX_WBITS
XERIAL_MAGIC = b"\x82SNAPPY\x00"  # Java's framing of snappy blocks
XERIAL_HEADER_BYTES = 16
XERIAL_LENGTH_BYTES = 4
SNAPPY_SIZE_BYTES = 5


class TooLargeError(Exception):
    """The batch decompresses to more than MAX_KAFKA_BATCH_BYTES."""


class Decompressor:
    """Decompresses record batches, up to MAX_KAFKA_BATCH_BYTES each."""

    def __init__(self) -> None:
        self._zstd_context = zstandard.ZstdDecompressor()
        self._codecs: list[Callable[[memoryview], Iterator[bytes | memoryview]]]
        self._codecs = [_plain, _gzip, _snappy, _lz4, self._zstd]

    def append(self, codec: int, packed: memoryview, output: bytearray) -> None:
        """Raise `ValueError` if `packed` is damaged. After `TooLargeError`, `output` is as it was."""
        start = len(output)
        try:
            for piece in self._codecs[codec](packed):
                if len(output) + len(piece) - start > MAX_KAFKA_BATCH_BYTES:
                    raise TooLargeError
                output += piece
        except TooLargeError:
            del output[start:]
            raise
        except (zlib.error, RuntimeError, snappy.UncompressError, zstandard.ZstdError) as error:
            raise ValueError("damaged compressed data") from error

    def _zstd(self, packed: memoryview) -> Iterator[bytes]:
        reader = self._zstd_context.stream_reader(packed, read_across_frames=True)
        while piece := reader.read(PIECE_BYTES):
            yield piece


def _plain(packed: memoryview) -> Iterator[memoryview]:
    yield packed


def _gzip(packed: memoryview | bytes) -> Iterator[bytes]:
    while packed:
        member = zlib.decompressobj(GZIP_WINDOW)
        while not member.eof:
            piece = member.decompress(packed, PIECE_BYTES)
            if not piece and not member.eof:
                raise ValueError("gzip data ends early")
            packed = member.unconsumed_tail
            yield piece
        packed = member.unused_data


def _lz4(packed: memoryview) -> Iterator[bytes]:
    context = lz4.frame.create_decompression_context()
    ended = False
    while packed or not ended:
        piece, used, ended = lz4.frame.decompress_chunk(context, packed, PIECE_BYTES)
        if not piece and not used:
            raise ValueError("lz4 data ends early")
        packed = packed[used:]
        yield piece


def _snappy(packed: memoryview) -> Iterator[bytes]:
    total = 0
    for block in _snappy_blocks(packed):
        total += _declared_size(block)
        if total > MAX_KAFKA_BATCH_BYTES:  # a block is allocated whole, so ask first
            raise TooLargeError
        yield snappy.uncompress(block)


def _snappy_blocks(packed: memoryview) -> Iterator[memoryview]:
    if packed[: len(XERIAL_MAGIC)] != XERIAL_MAGIC:
        yield packed
        return
    stop = XERIAL_HEADER_BYTES
    while stop < len(packed):
        start = stop + XERIAL_LENGTH_BYTES
        stop = start + int.from_bytes(packed[stop:start])
        yield packed[start:stop]


def _declared_size(block: memoryview) -> int:
    size = 0
    for index, byte in enumerate(block[:SNAPPY_SIZE_BYTES]):
        size |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return size
    raise ValueError("a snappy block has no size")
