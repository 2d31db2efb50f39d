"""Avro object container files."""

import json

import fastavro
import pytest

from streamfm.cli.replay import _as_json
from streamfm.errors import Reason, StreamfmError
from streamfm.sources.avro import container
from streamfm.sources.stream import chunks_in
from tests.features.support import featurized, file_chunks, file_items, positions_after, read, schema_of
from tests.sources.avro_support import encoded, record_of

SYNC = b"0123456789abcdef"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(container, "_BYTES_AT_ONCE", 1000)
    return tmp_path / "clicks.avro"


def write(path, numbers, kind="string", **options):
    events = [{"n": n, "site": b"news" if kind == "bytes" else "news"} for n in numbers]
    with path.open("a+b") as file:
        fastavro.writer(file, record_of(n="long", site=kind), events, sync_interval=300, sync_marker=SYNC, **options)


def numbers_in(chunks):
    rows = (
        json.loads(chunk.raw.record(at)) if chunk.table is None else chunk.table[at : at + 1].to_pylist()[0]
        for chunk in chunks
        for at in range(len(chunk))
    )
    return [row["n"] for row in rows]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_every_codec(path, codec):
    write(path, range(500), codec=codec)
    assert numbers_in(file_chunks(path)) == list(range(500))


@pytest.mark.parametrize("kind", ["string", "bytes"])
def test_reading_goes_on_after_any_record(path, kind):
    write(path, range(500), kind)
    for chunk in filter(len, file_chunks(path)):
        for count in (1, len(chunk) // 2, len(chunk)):
            rest = file_chunks(path, positions={chunk.origin: chunk.position_after(count)})
            assert numbers_in(rest) == list(range(chunk.places[count - 1], 500))
            assert [place - 1 for part in rest for place in part.places] == numbers_in(rest)


def test_a_file_gives_the_features_of_its_events_as_dicts(path):
    user = record_of("User", id="long", tags={"type": "array", "items": ["null", "string"]})
    schema = record_of(user=["null", user], prices={"type": "map", "values": "float"}, new="boolean", x="double")
    events = [
        {
            "user": {"id": -(2**63), "tags": ["a", None, "", 'é"']},
            "prices": {"a": 0.1, "b.c": 2},
            "new": True,
            "x": 7.0,
        },
        {"user": None, "prices": {}, "new": False, "x": float("nan")},
    ]
    with path.open("wb") as file:
        fastavro.writer(file, schema, events)
    fields = schema_of(["user.id", "user.tags", "prices.a", "prices.b.c", "new", "x"])
    features = [(event.features, event.non_finite) for event in featurized(fields, file_chunks(path))]
    assert features == [(event.features, event.non_finite) for event in read(fields, events)]


def test_an_empty_map_is_a_missing_value(path):
    with path.open("wb") as file:
        fastavro.writer(file, record_of(m={"type": "map", "values": "long"}), [{"m": {"a": 1}}, {"m": {}}, {"m": {}}])
    fields, (chunk,) = schema_of(["m"]), filter(None, file_chunks(path))
    events = featurized(fields, [chunk.slice(0, 2), chunk.slice(2, 3)])
    assert [event.reason for event in events] == [Reason.NOT_A_VALUE, Reason.NONE, Reason.NONE]
    assert events[1].features == events[2].features == read(fields, {})[0].features


def test_replay_sends_floats_as_they_are_learned(path):
    floats = {"type": "array", "items": ["null", "float"]}
    schema = record_of(
        inner=["null", record_of("Inner", x="float", xs=floats)], named={"type": "map", "values": "float"}
    )
    events = [{"inner": {"x": 0.1, "xs": [0.3, None]}, "named": {"a": 1e-7}}, {"inner": None, "named": {}}] * 2
    with path.open("wb") as file:
        fastavro.writer(file, schema, events)
    assert [json.loads(record) for record in _as_json(file_chunks(path)[0].slice(1, 4))] == events[1:]


def test_only_what_was_appended_is_read(path):
    positions = {}
    for numbers in (range(0), range(300), range(300, 450), range(0)):
        write(path, numbers)
        items = file_items(path, positions=positions)
        assert numbers_in(chunks_in(items)) == list(numbers)
        positions |= positions_after(items)


def test_text_that_is_not_utf8_costs_one_record(path):
    write(path, range(20))
    path.write_bytes(path.read_bytes().replace(b"news", b"n\xffws", 1))
    assert file_chunks(path)[0].flaws.tolist() == [Reason.INVALID_UTF8] + [0] * 19


@pytest.mark.parametrize(
    "ending",
    [
        b"\2\x20ab",
        b"\2" + encoded("long", 2**40),
        encoded("long", 2**40) + b"\4\0\0" + SYNC,
        b"\2\6\0\0\0" + SYNC,
        b"\2\4\0\0" + SYNC[::-1],
    ],
    ids=["cut short", "huge block", "huge count", "bytes left over", "wrong marker"],
)
def test_damage_is_an_error(path, ending):
    write(path, range(500))
    path.write_bytes(path.read_bytes() + ending)
    with pytest.raises(StreamfmError, match=r"cannot read .*clicks.avro after record \d+: \w"):
        file_chunks(path)


def test_a_misleading_name(path):
    write(other := path.with_suffix(".bin"), range(5))
    assert numbers_in(file_chunks(other, format="avro")) == list(range(5))
    with pytest.raises(StreamfmError, match="pass --format avro"):
        file_chunks(other)
    path.write_text('{"n": 1}\n')
    with pytest.raises(StreamfmError, match="is not an Avro object container file"):
        file_chunks(path)
