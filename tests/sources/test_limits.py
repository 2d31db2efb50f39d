"""Input that would take gigabytes if it were held whole, read under a memory cap."""

import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamfm.limits import MAX_VALUES

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap"),
]

GOOD = b'{"y": 1, "a": 1}\n'
MEBIBYTE = 1 << 20


def bomb(byte, before=b"", after=b""):
    return gzip.compress(before) + gzip.compress(byte * MEBIBYTE) * 600 + gzip.compress(after)


def json_lines(events):
    return b"".join(json.dumps({"y": 1} | event, separators=",:").encode() + b"\n" for event in events)


def header(count):
    return ",".join(["y", *(f"junk.{number}" for number in range(count - 2)), "a"]).encode() + b"\n"


def parquet(column, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"y": np.ones(len(column), int), "a": column}), sink, **options)
    return sink.getvalue().to_pybytes()


def repeated(cell, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [cell])


def lists(length, rows):
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * length, np.zeros(rows * length, np.int8))


WARM_UPS = {
    "small.jsonl": lambda: GOOD,
    "small.csv": lambda: b"y,a\n1,1\n",
    "small.parquet": lambda: parquet(lists(1, 1)),
}
CASES = {
    "endless line.jsonl.gz": (lambda: bomb(b"x", GOOD, b"\n" + GOOD), {"none": 2, "too_large": 1}),
    "endless quote.csv.gz": (
        lambda: bomb(b"x", b'y,a\n1,1\n1,"', b"\n1,1\n"),
        {"none": 2, "too_large": 1},
    ),
    "endless header.csv.gz": (lambda: bomb(b"x"), "no record in its first"),
    "only blanks.gz": (lambda: bomb(b" "), "no record in its first"),
    "deep.jsonl": (lambda: GOOD + (b'{"a":' + b"[" * 900_000 + b"\n") * 20, {"none": 1, "too_deep": 20}),
    "long lists.jsonl": (lambda: GOOD + json_lines([{"a": [10] * 300_000}]) * 32, {"none": 1, "too_many_values": 32}),
    "wide lists.jsonl": (lambda: json_lines([{"a": list(range(5000))}]) * 1500, {"none": 1500}),
    "long paths.jsonl": (
        lambda: json_lines([{"a": 1, "k" * 400_000: dict.fromkeys(range(40_000), 1)}]),
        {"none": 1},
    ),
    "long numeral.jsonl": (lambda: json_lines([{"a": "1" * 900_000 + "x"}]), {"none": 1}),
    "endless keys.jsonl": (
        lambda: json_lines({"ids": dict.fromkeys(range(n * 50_000, (n + 1) * 50_000), 1)} for n in range(20)),
        "the limit is 256: .* are under 'ids'",
    ),
    "many columns.csv": (lambda: header(60_000), "60,000 columns and the limit is 4,096"),
    "short rows.csv": (
        lambda: header(4000) + (b"1" + b"," * 3999 + b"1\n") * 200 + b"1\n" * 200_000,
        {"none": 200, "wrong_cell_count": 200_000},
    ),
    "reopened quotes.csv": (
        lambda: b"y,a\n" + b"1,1\n" * 200 + b'1","\n' * 400_000,
        {"none": 200, "wrong_cell_count": 400_000},
    ),
    "huge cells.parquet": (lambda: parquet(repeated("x" * 900_000, 1000), store_schema=False), {"none": 1000}),
    "huge categories.parquet": (lambda: parquet(repeated("x" * 2 * MEBIBYTE, 4000)), {"too_large": 4000}),
    "long lists.parquet": (lambda: parquet(lists(MAX_VALUES + 1, 1000)), {"too_many_values": 1000}),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder, makers = tmp_path_factory.mktemp("oversized"), WARM_UPS | {name: case[0] for name, case in CASES.items()}
    for name, make in makers.items():
        (folder / name).write_bytes(make())
    command = [sys.executable, "-m", "tests.sources.oversized", *(folder / name for name in makers)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    for name in makers:
        (folder / name).unlink()
    return dict(zip(CASES, map(json.loads, done.stdout.splitlines()), strict=False)), done.stderr


@pytest.mark.parametrize("name", CASES)
def test_oversized_input_under_a_memory_cap(name, outcomes):
    (found, errors), expected = outcomes, CASES[name][1]
    assert name in found, errors
    assert re.search(expected, found[name]) if isinstance(expected, str) else found[name] == expected
