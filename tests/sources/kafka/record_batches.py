"""Record batches built by kafka-python, and ways to alter them."""

import struct

from crc32c import crc32c
from kafka.record.default_records import DefaultRecordBatchBuilder

from streamfm.sources.kafka.kernels import ATTRIBUTES_AT, COUNT_AT, CRC_AT, EPOCH_AT, HEADER_BYTES, LENGTH_AT

CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


def build_batch(first_offset, records, codec=0):
    """Each record is (offset delta, milliseconds, key, value, headers)."""
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, batch_size=1 << 30)
    for record in records:
        builder.append(*record)
    return struct.pack(">q", first_offset) + bytes(builder.build())[LENGTH_AT:]


def batch_of(first_offset, values, codec=0):
    return build_batch(first_offset, [(i, 1000, None, value, []) for i, value in enumerate(values)], codec)


def with_body(first_offset, count, codec, body):
    batch = bytearray(batch_of(first_offset, [b""])[:HEADER_BYTES] + body)
    struct.pack_into(">hi", batch, ATTRIBUTES_AT, codec, count - 1)
    struct.pack_into(">i", batch, COUNT_AT, count)
    return sealed(batch)


def sealed(batch):
    """With the right length and checksum, so that damage gets past them."""
    struct.pack_into(">i", batch, LENGTH_AT, len(batch) - EPOCH_AT)
    struct.pack_into(">I", batch, CRC_AT, crc32c(batch[ATTRIBUTES_AT:]))
    return bytes(batch)
