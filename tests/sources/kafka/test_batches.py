import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from kafka import codec as library_codecs
from kafka.record import MemoryRecords

from streamfm.errors import Reason, StreamfmError
from streamfm.sources.kafka import batches
from streamfm.sources.kafka.batches import RUN_BYTES, FetchedBatches
from streamfm.sources.kafka.kernels import ATTRIBUTES_AT, HEADER_BYTES, MAGIC_AT
from tests.guard_page import before_guard_page
from tests.sources.kafka.record_batches import CODECS, batch_of, build_batch, sealed, with_body


def runs(data, start=0, **bounds):
    return list(FetchedBatches("t[0]", before_guard_page(data), start, **bounds).runs())


def ours(data, start=0, **bounds):
    return [
        (offset, None if np.isnan(time) else time, None if flaw == Reason.TOMBSTONE else run.values.record(i))
        for run in runs(data, start, **bounds)
        for i, (offset, time, flaw) in enumerate(zip(run.offsets, run.times, run.flaws, strict=True))
    ]


def theirs(data):
    parser, records = MemoryRecords(data), []
    while (batch := parser.next_batch()) is not None:
        assert batch.validate_crc()
        if not batch.is_control_batch:
            records += [(r.offset, r.timestamp / 1000 if r.timestamp >= 0 else None, r.value) for r in batch]
    return records


def random_batch(rng, first_offset):
    def payload():
        return rng.choice([None, b"", rng.randbytes(rng.randrange(80)), b"ab" * rng.randrange(1500)])

    deltas = sorted(rng.sample(range(200), rng.randint(1, 6)))
    records = [
        (delta, rng.randrange(1 << 42), payload(), payload(), [("h", payload())] * rng.randrange(3)) for delta in deltas
    ]
    return build_batch(first_offset, records, rng.choice([0, 0, *CODECS.values()]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_agrees_with_the_library_on_random_fetches(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(batches, "RUN_RECORDS", rng.choice([1, 3, 100]))
    monkeypatch.setattr(batches, "RUN_BYTES", rng.choice([1, 3000, 1 << 20]))
    for _ in range(300):
        base = rng.randrange(1 << 40)
        parts = [random_batch(rng, base + 200 * index) for index in range(rng.randint(2, 5))]
        whole = b"".join(parts[:-1])
        data = whole + parts[-1][: rng.randrange(len(parts[-1]))]  # a fetch may end inside a batch
        expected = theirs(whole)
        start = rng.choice(expected)[0]
        stop = start + rng.randint(1, 1000)
        assert ours(data) == expected
        assert ours(data, start, stop=stop) == [record for record in expected if start <= record[0] < stop]
        assert runs(data, start, stop=stop)[-1].next_offset == min(stop, expected[-1][0] + 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_batch_is_refused_or_read_as_the_library_reads_it(seed):
    rng = random.Random(seed)
    refused = compared = 0
    for _ in range(2000):
        batch = bytearray(random_batch(rng, 0))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(ATTRIBUTES_AT, min(len(batch), rng.choice([100, 10_000])))
            batch[at] = rng.choice([0, 1, 0x7F, 0x80, 0xFF, rng.randrange(256)])
        data = sealed(batch[: rng.choice([len(batch), len(batch), rng.randint(HEADER_BYTES, len(batch))])])
        try:
            actual = ours(data)
        except StreamfmError:
            refused += 1
            continue
        try:
            expected = theirs(data)
        except Exception:  # it also decodes header names, and opens batches that hold nothing for us
            continue
        compared += 1
        # Only values: the library takes a record's attribute byte for a varint, which can shift the offset.
        assert [value for *_, value in actual] == [value for *_, value in expected]
    assert min(refused, compared) > 200


@pytest.mark.parametrize("size", [10, 10_000], ids=["checked by the kernel", "checked by the library"])
def test_any_flipped_bit_under_the_checksum_is_noticed(size):
    good, batch = batch_of(0, [b"good"]), batch_of(1, [b"x" * size])
    for at in range(MAGIC_AT, len(batch), 1 + size // 100):
        damaged = bytearray(batch)
        damaged[at] ^= 1 << at % 8
        assert ours(good + damaged) == theirs(good)
        with pytest.raises(StreamfmError, match=r"t\[0\] offset 1 is corrupt"):
            ours(bytes(damaged), 1)


@pytest.mark.parametrize("data", [batch_of(0, [b"old"]), batch_of(5, [b"cut"])[:-1], b"\0" * 9])
def test_a_fetch_that_would_make_no_progress_is_an_error(data):
    with pytest.raises(StreamfmError, match="offset 5 is corrupt"):
        runs(data, 5)


def test_snappy_without_javas_framing():
    plain = batch_of(0, [b"a" * 100, b"b"])
    body = library_codecs.snappy_encode(plain[HEADER_BYTES:], xerial_compatible=False)
    assert ours(with_body(0, 2, CODECS["snappy"], body)) == theirs(plain)


@pytest.mark.parametrize("codec", ["gzip", "lz4", "zstd"])
def test_a_body_of_several_frames(codec):
    plain, encode = batch_of(0, [b"a" * 600_000, b"b"]), getattr(library_codecs, f"{codec}_encode")
    body = encode(plain[HEADER_BYTES:400_000]) + encode(plain[400_000:])
    assert ours(with_body(0, 2, CODECS[codec], body)) == theirs(plain)


def test_a_fetch_of_well_compressed_batches_comes_out_in_pieces():
    value = b"x" * 500_000
    pieces = runs(b"".join(batch_of(offset, [value], CODECS["zstd"]) for offset in range(40)))
    assert max(len(run.values.data) for run in pieces) < RUN_BYTES + 2 * len(value)
    assert [offset for run in pieces for offset in run.offsets] == list(range(40))
    assert all(run.next_offset == run.offsets[-1] + 1 for run in pieces)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
def test_bombs_are_refused_under_a_memory_cap():
    command = [sys.executable, "-m", "tests.sources.kafka.bombs"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    flaws = [0, *[Reason.TOO_LARGE.value] * 3, 0]
    assert done.stdout.splitlines() == [f"{name} {flaws}" for name in ("gzip", "snappy", "raw snappy", "lz4", "zstd")]
