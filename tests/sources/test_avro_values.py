"""An Avro record has the features of its JSON twin, whichever decoder reads it."""

import json
import math
import random
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pytest

from streamfm.errors import Reason
from streamfm.sources.avro.arrow_json import json_texts
from streamfm.sources.avro.decoder import Decoder, packed
from streamfm.sources.objects import chunk_in_memory
from tests.features.support import featurized, read, schema_of
from tests.sources.avro_support import encoded, record_of

ID = UUID("12345678-1234-5678-1234-567812345678")
MONEY = {"logicalType": "decimal", "precision": 9, "scale": 2}
POINT = record_of("Point", x="int")
ENUM = {"type": "enum", "name": "Os", "symbols": ["IOS", "ANDROID"]}


def array_of(items):
    return {"type": "array", "items": items}


def features(schema, texts):
    raw, flaws = packed(texts)
    events = featurized(schema, [chunk_in_memory(flaws, raw)])
    return [(event.reason, event.features, event.non_finite) for event in events]


TWINS = [
    ("long", 2**63 - 1, "9223372036854775807"),
    ("boolean", True, "true"),
    ("string", 'é "q" \\ \n', r'"é \"q\" \\ \n"'),
    ({"type": "string", "avro.java.string": "String"}, "007", '"007"'),
    ("null", None, "null"),
    (["null", "string"], None, "null"),
    (["string", "null"], "x", '"x"'),
    (["null", "long", "string"], 7, "7"),
    ("float", 0.1, "0.1"),
    ("float", 16777216.0, "16777216"),
    ("double", 0.10000000149011612, "0.10000000149011612"),
    ("double", 7.0, "7"),
    ("double", -0.0, "-0.0"),
    ("double", 1e22, "1e22"),
    ("double", math.inf, "Infinity"),
    (["null", "float"], math.nan, "NaN"),
    (["null", ENUM], "ANDROID", '"ANDROID"'),
    (array_of(["null", "int"]), [1, None, 2], "[1,null,2]"),
    (array_of("string"), [], "[]"),
    (["null", array_of("string")], None, "null"),
    (array_of(POINT), [{"x": 1}, {"x": 2}], '[{"x":1},{"x":2}]'),
    ({"type": "map", "values": "float"}, {"x": 0.3, '"': 1}, '{"x":0.3}'),
    (["null", POINT], None, "null"),
    (["null", POINT, record_of("Other", x="string")], {"x": "far"}, '{"x":"far"}'),
    (record_of("Pair", y=POINT, z="Point"), {"y": {"x": 1}, "z": {"x": 2}}, '{"y":{"x":1},"z":{"x":2}}'),
    (record_of("Link", x="int", z=["null", "Link"]), {"x": 1, "z": {"x": 2, "z": None}}, '{"x":1,"z":{"x":2}}'),
    ("bytes", "é".encode(), '"é"'),
    ({"type": "fixed", "name": "Two", "size": 2}, b"\xff\x01", '"ff01"'),
    ({"type": "bytes"} | MONEY, Decimal("-12.50"), "-12.5"),
    ({"type": "fixed", "name": "Money", "size": 4} | MONEY, Decimal("3.00"), "3"),
    ({"type": "string", "logicalType": "uuid"}, str(ID), f'"{ID}"'),
    ({"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"}, ID, f'"{ID}"'),
    ({"type": "int", "logicalType": "date"}, date(2024, 1, 31), '"2024-01-31"'),
    ({"type": "long", "logicalType": "timestamp-millis"}, 2**63 - 1, "9223372036854775807"),
]


@pytest.mark.parametrize(("kind", "value", "twin"), TWINS)
def test_a_record_has_its_twins_features(kind, value, twin):
    writer, schema = record_of(a=kind), schema_of(["a.x", "a.z.x"] if "{" in twin else ["a"])
    decoder, (expected,) = Decoder([json.dumps(writer)]), features(schema, [b'{"a":%s}' % twin.encode()])
    assert expected[0] == Reason.NONE
    for count in (1, 200):
        assert features(schema, decoder.values([encoded(writer, {"a": value})] * count)) == [expected] * count


@pytest.mark.parametrize("unit", ["millis", "micros"])
def test_a_timestamp_is_a_time(unit):
    writer = record_of(y="int", at={"type": "long", "logicalType": f"timestamp-{unit}"})
    texts = Decoder([json.dumps(writer)]).values(
        [encoded(writer, {"y": 1, "at": datetime(2024, 1, 31, 10, tzinfo=UTC)})]
    )
    schema = schema_of({"at": "time"}, label="y", time="at")
    (avro,), (twin,) = read(schema, texts), read(schema, {"y": 1, "at": "2024-01-31T10:00:00Z"})
    assert (avro.time, avro.keys) == (twin.time, twin.keys)


@pytest.mark.parametrize(("kind", "width"), [("float", 4), ("double", 8)])
def test_both_decoders_give_a_number_one_key(kind, width):
    decoder, rng = Decoder([json.dumps(record_of(a=kind))]), np.random.default_rng(0)
    spread = rng.normal(size=5000) * 10.0 ** rng.integers(-8, 25, 5000)
    values = [rng.bytes(width) for _ in range(5000)] + [number.tobytes() for number in spread.astype(f"<f{width}")]
    singly = [decoder.values([value])[0] for value in values]
    assert features(schema_of(["a"]), decoder.values(values)) == features(schema_of(["a"]), singly)


def test_whatever_the_fast_path_accepts_is_what_fastavro_reads():
    pairs = {"type": "map", "values": ["null", array_of("boolean")]}
    writer = record_of(a=["null", "int"], b="string", c=ENUM, d=["null", array_of(["null", POINT])], e=pairs, f="long")
    event = {"a": 300, "b": "é", "c": "IOS", "d": [{"x": -5}, None], "e": {"k": [True], "l": None}, "f": 2**62}
    decoder, whole, rng, accepted = Decoder([json.dumps(writer)]), encoded(writer, event), random.Random(0), 0
    for _ in range(4000):
        value, at = bytearray(whole), rng.randrange(len(whole))
        extreme = encoded("long", rng.choice([-1, 1]) * 2 ** rng.choice([31, 32, 62]) + rng.randrange(2))
        value[at : at + rng.randrange(3)] = rng.choice([b"", rng.randbytes(1), bytes([rng.randrange(8)]), extreme])
        if (quick := decoder._value_reader.read([bytes(value)])) is not None:
            accepted += 1
            assert json.loads(json_texts(quick)[0].as_py()) == json.loads(decoder.values([bytes(value)])[0]), value
    assert accepted > 100


def test_bad_values_leave_their_neighbours_alone():
    writer = record_of(n="int", s="string")
    values = [encoded(writer, {"n": n, "s": "x"}) for n in range(1000)]
    values[3], values[500], values[501], values[999] = b"", values[500][:-1], values[501] + b"\x80", b"\0\2\xff"
    bad = dict.fromkeys([3, 500, 501], Reason.INVALID_AVRO) | {999: Reason.INVALID_UTF8}
    assert Decoder([json.dumps(writer)]).values(values) == [bad.get(n, b'{"n":%d,"s":"x"}' % n) for n in range(1000)]


HUGE_COUNTS = """
import json, resource, sys
from streamfm.sources.avro.decoder import Decoder
schemas, values = json.load(sys.stdin)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
cases = [(schema, [bytes(value)] * 100) for schema in schemas for value in values]
cases.append((schemas[-1], [bytes(values[0]) + bytes(200_000)] + [b""] * 100))
print({int(text) for schema, batch in cases for text in Decoder([schema]).values(batch)})
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 50_000 * (1024 if sys.platform == "darwin" else 1)
"""


def test_huge_counts_are_rejected_in_little_memory():
    kinds = ["string", "bytes", {"type": "map", "values": "null"}, *map(array_of, ["long", "null", record_of("Empty")])]
    kinds.append(array_of(["null", record_of("Wide", **{f"f{n}": "long" for n in range(200)})]))
    values = [list(encoded("long", count) + b"\0") for count in (9_000_000, 2**31 - 1, 2**62, -(2**40), -(2**63))]
    given = json.dumps([[json.dumps(record_of(a=kind)) for kind in kinds], values])
    done = subprocess.run([sys.executable, "-c", HUGE_COUNTS], input=given, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == (f"{{{Reason.INVALID_AVRO:d}}}\n", "")


def test_endless_nesting_is_rejected():
    assert Decoder([json.dumps(record_of(a=["null", "Event"]))]).values([b"\2" * 100_000]) == [Reason.INVALID_AVRO]
