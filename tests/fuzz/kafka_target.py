"""Fetches of damaged record batches, against kafka-python's parser."""

from kafka import codec
from kafka.record import MemoryRecords
from kafka.record.util import decode_varint

from streamfm.errors import Reason, StreamfmError
from streamfm.sources.kafka.batches import FetchedBatches
from streamfm.sources.kafka.kernels import ATTRIBUTES_AT, CODEC_BITS, HEADER_BYTES
from tests.fuzz.mutation import mutated
from tests.guard_page import before_guard_page
from tests.sources.kafka.record_batches import build_batch, sealed

FRAGMENTS = [
    *(bytes([value]) for value in (0, 1, 2, 3, 0x20, 0x7F, 0x80, 0xFF)),
    *(b"\0\0\0\0", b"\x7f\xff\xff\xff", b"\x80\0\0\0", b"\xff\xff\xff\xff"),
    *(b"\xfe\xff\xff\xff\x0f", b"\xfe" + b"\xff" * 8 + b"\x01", b"\xff" * 9 + b"\x01", b"\x80" * 11),  # varints
]
ENCODERS = [bytes, codec.gzip_encode, codec.snappy_encode, codec.lz4_encode, codec.zstd_encode]


def _batch(rng, first_offset, damaged):
    def payload():
        return rng.choice([None, b"", rng.randbytes(rng.randrange(20)), b"ab" * rng.choice([3, 3, 3, 40, 2500])])

    deltas = sorted(rng.sample(range(100), rng.randint(1, 5)))
    records = [(d, rng.randrange(1 << 42), payload(), payload(), [("h", payload())] * rng.randrange(3)) for d in deltas]
    plain = build_batch(first_offset, records)
    header, body = bytearray(plain[:HEADER_BYTES]), plain[HEADER_BYTES:]
    header[ATTRIBUTES_AT + 1] = rng.choice([0, 0, 0, 1, 2, 3, 4]) | rng.choice([0, 0, 0, 0x08, 0x10, 0x30])
    part = rng.choice(["header", "records", "records", "packed", "seal"]) if damaged else None
    body = mutated(rng, body, FRAGMENTS) if part == "records" else body
    body = ENCODERS[header[ATTRIBUTES_AT + 1] & CODEC_BITS](body)
    body = mutated(rng, body, FRAGMENTS) if part == "packed" else body
    if part == "header":
        changed = mutated(rng, header, FRAGMENTS)[:HEADER_BYTES]
        header[: len(changed)] = changed
    batch = sealed(header + body)
    return mutated(rng, batch, FRAGMENTS) if part == "seal" else batch


def generate(rng):
    count = rng.randint(1, 3)
    damaged = rng.randrange(count)
    batches = [_batch(rng, 100 * index, index == damaged) for index in range(count)]
    return [rng.choice([0, 0, rng.randrange(100 * count)]), b"".join(batches)]


def check(start, data):
    records = []
    try:
        fetched = FetchedBatches("t[0]", before_guard_page(data), start)
        for run in fetched.runs():
            if Reason.TOO_LARGE in run.flaws:
                return ["too large"]
            buffer, starts, stops = run.values
            assert ((starts >= 0) & (starts <= stops) & (stops <= len(buffer))).all()
            assert start <= run.next_offset <= fetched.next_offset
            records += [
                (int(offset), None if flaw == Reason.TOMBSTONE else run.values.record(index))
                for index, (offset, flaw) in enumerate(zip(run.offsets, run.flaws, strict=True))
            ]
    except StreamfmError:
        return ["refused"]
    offsets = [offset for offset, _ in records]
    assert offsets == sorted(set(offsets))
    assert all(start <= offset < fetched.next_offset for offset in offsets)
    assert fetched.next_offset > start

    try:
        expected = _library_records(data, start, fetched.next_offset)
    except Exception:  # it also decodes header names, and opens batches that hold nothing for us
        return ["read, but refused by the library"]
    assert records == expected
    return ["read as the library reads it"]


def _library_records(data, start, stop):
    """Batches after a damaged header are left for the next fetch, so this ends where ours did."""
    parser, records, reached = MemoryRecords(data), [], start
    while reached != stop:
        batch = parser.next_batch()
        assert batch.validate_crc()
        reached = batch.last_offset + 1
        if reached > start and not batch.is_control_batch:
            reading = iter(batch)
            for _ in range(batch.records_count):
                # The library takes a record's unused attribute byte for a varint.
                batch._buffer = bytearray(batch._buffer)
                batch._buffer[decode_varint(batch._buffer, batch._pos)[1]] = 0
                records.append(next(reading))
    return [(record.offset, record.value) for record in records if record.offset >= start]
