"""Reads batches that decompress to 512 MiB, with far less memory to spare, and prints the records' flaws."""

import resource
import zlib

import lz4.frame
import numpy as np
import psutil
import snappy
import zstandard
from kafka.codec import snappy_encode

from streamfm.limits import MAX_KAFKA_BATCH_BYTES
from streamfm.sources.kafka.batches import FetchedBatches
from streamfm.sources.kafka.compression import GZIP_WINDOW, XERIAL_HEADER_BYTES
from tests.sources.kafka.record_batches import CODECS, batch_of, with_body

MEBIBYTE, MEBIBYTES = bytes(1 << 20), 512
SPARE_BYTES = 2 * MAX_KAFKA_BATCH_BYTES


def one_stream(compressor, opening=b""):
    return opening + b"".join(compressor.compress(MEBIBYTE) for _ in range(MEBIBYTES)) + compressor.flush()


def bombs():
    framed, lz4_compressor = snappy_encode(MEBIBYTE), lz4.frame.LZ4FrameCompressor()
    return {
        "gzip": one_stream(zlib.compressobj(1, wbits=GZIP_WINDOW)),
        "snappy": framed + framed[XERIAL_HEADER_BYTES:] * MEBIBYTES,
        "raw snappy": snappy.compress(bytes(MEBIBYTES << 20)),
        "lz4": one_stream(lz4_compressor, lz4_compressor.begin()),
        "zstd": one_stream(zstandard.ZstdCompressor().compressobj()),
    }


def flaws(data):
    runs = FetchedBatches("t[0]", np.frombuffer(data, np.uint8), 0).runs()
    return [flaw for run in runs for flaw in run.flaws.tolist()]


if __name__ == "__main__":
    before, after = batch_of(0, [b"{}"]), batch_of(4, [b"{}"])
    fetches = {name: before + with_body(1, 3, CODECS[name.split()[-1]], body) + after for name, body in bombs().items()}
    flaws(before)  # compiles
    cap = psutil.Process().memory_info().vms + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for name, data in fetches.items():
        print(name, flaws(data))
