"""Exploding, against a slow reference that works on Python objects."""

import json
import random
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from streamfm.errors import Reason
from streamfm.features.exploding import Exploder
from streamfm.limits import MAX_ELEMENTS, MAX_RECORD_BYTES
from streamfm.sources.objects import chunk_in_memory
from tests.features.support import featurized, guarded_chunk, read, schema_of


def cut_down(value, segments):
    """A copy of the value for each element at the path."""
    if not segments:
        return [[element] for element in value] if isinstance(value, list) else [] if value is None else [value]
    for taken in range(1, len(segments) + 1) if isinstance(value, dict) else ():
        key = ".".join(segments[:taken])
        if copies := cut_down(value.get(key), segments[taken:]):
            return [value | {key: copy} for copy in copies]
    return []


def reference(records, path, learning):
    """Each event's place, flaw and content."""
    events = []
    for place, record in enumerate(records):
        copies = cut_down(record, path.split("."))
        flaw = Reason.FILTERED if learning and not copies and isinstance(record, dict) else Reason.NONE
        events += [(place, flaw, copy) for copy in copies or [record]]
    return events


def parsed(text):
    try:
        value = json.loads(text.decode("utf-8-sig"))
    except ValueError:
        return text
    return value if isinstance(value, dict) else text


def contents(chunk):
    if chunk.table is not None:
        return chunk.table.to_pylist(maps_as_pydicts="strict")
    return [parsed(chunk.raw.record(index)) for index in range(len(chunk))]


def exploded(chunk, path, learning=True):
    parts = Exploder(path, learning=learning)(chunk)
    return [event for part in parts for event in zip(part.places, part.flaws, contents(part), strict=True)]


def table_chunk(table):
    return chunk_in_memory(np.zeros(len(table), np.uint8), table=table)


@pytest.fixture(params=["json", "table"])
def chunk_of(request):
    if request.param == "table":
        return lambda records: table_chunk(pa.Table.from_pylist(records))
    return lambda records: guarded_chunk([json.dumps(record).encode() for record in records])


def random_json(dice, depth=0):
    """With repeated, dotted and escaped keys, and brackets in strings."""
    kind, gap = dice.random() if depth else 0, dice.choice(["", "", " ", "\n\t"])
    if kind < 0.35 and depth < 4:
        keys = dice.choices(["a", "a", "b", "b", "a.b", "b.a", "a.b.a", "\\u0061", "é"], k=dice.randrange(5))
        return "{" + ",".join(f'{gap}"{key}"{gap}:{random_json(dice, depth + 1)}' for key in keys) + gap + "}"
    if kind < 0.75 and depth < 5:
        return f"{gap}[{gap}" + ",".join(random_json(dice, depth + 2) for _ in range(dice.randrange(4))) + f"]{gap}"
    return gap + dice.choice(["null", "true", "-1.5e3", "7", '"],[\\"{"', '""']) + gap


def damaged(dice, text):
    at = dice.randrange(len(text) + 1)
    return dice.choice(
        [text[:at], text[:at] + bytes([dice.choice(b'[]{},:"\xff')]) + text[at:], b"\xef\xbb\xbf" + text]
    )


@pytest.mark.parametrize("learning", [True, False])
@pytest.mark.parametrize("path", ["a", "é", "a.b", "a.b.a"])
def test_json_agrees_with_the_reference(path, learning):
    dice = random.Random(f"{path}{learning}")
    texts = [random_json(dice).encode() for _ in range(3000)] + [b"[[1, 2]]", b"", b'{"a": [1, 2]']
    texts = [damaged(dice, text) if dice.random() < 0.25 else text for text in texts]
    expected = reference(map(parsed, texts), path, learning)
    assert len(expected) > len(texts) + 100
    assert exploded(guarded_chunk(texts), path, learning) == expected


def random_value(dice, kind):
    if dice.random() < 0.15:
        return None
    if pa.types.is_struct(kind):
        return {member.name: random_value(dice, member.type) for member in kind}
    if pa.types.is_map(kind):
        return {key: random_value(dice, kind.item_type) for key in dice.sample(["b", "c", "d"], dice.randrange(4))}
    if pa.types.is_nested(kind):
        return [random_value(dice, kind.value_type) for _ in range(getattr(kind, "list_size", dice.randrange(4)))]
    return dice.choice(["x", "", "a text that no view holds inline"])


ELEMENT = pa.struct({"id": pa.string_view(), "tags": pa.list_(pa.string())})
LISTS = [
    pa.list_(ELEMENT),
    pa.large_list(pa.dictionary(pa.int8(), pa.string())),
    pa.list_view(ELEMENT),
    pa.list_(pa.string(), 2),
    pa.list_(pa.list_(pa.string())),
]


@pytest.mark.parametrize("inner", LISTS, ids=range(len(LISTS)))
@pytest.mark.parametrize("outer", ["struct", "map", "text"])
def test_tables_agree_with_the_reference(outer, inner):
    dice = random.Random(f"{outer}{inner}")
    kinds = {"struct": pa.struct({"b": inner, "c": inner}), "map": pa.map_(pa.string(), inner), "text": pa.string()}
    schema = pa.schema({"a": kinds[outer], "a.b": inner, "rest": pa.map_(pa.string(), ELEMENT)})
    rows = [{column.name: random_value(dice, column.type) for column in schema} for _ in range(200)]
    table = pa.Table.from_pylist(rows, schema)
    for part in table[7:], pa.concat_tables([table[7:90], table[90:]]):
        for path in "a.b", "a.c", "absent", *(["a"] if outer != "map" else []):
            assert exploded(table_chunk(part), path) == reference(rows[7:], path, True)


def test_unusual_columns_come_along():
    union = pa.UnionArray.from_sparse(pa.array([0, 0], pa.int8()), [pa.array([1, 2])])
    table = pa.table({"a": [[1, 2], [3]], "runs": pc.run_end_encode(pa.array([1, 1])), "union": union, "no": [{}, {}]})
    assert exploded(table_chunk(table), "a") == reference(table.to_pylist(), "a", True)
    (part,) = Exploder("a", learning=True)(table_chunk(table.select([])))
    assert part.flaws.tolist() == [Reason.FILTERED] * 2


def test_every_format_gives_the_features_of_one_element():
    records = [{"site": "s", "imp": [{"w": 1}, {"w": 2}]}, {"site": "t", "imp": [{"w": 3}]}]
    schema, explode = schema_of(["site", "imp.w", "imp.0.w"]), Exploder("imp", learning=True)
    expected = [event.keys for event in read(schema, cut_down(records[0], ["imp"]) + records[1:])]
    lines = guarded_chunk([json.dumps(record).encode() for record in records])
    for chunk in lines, table_chunk(pa.table(pl.DataFrame(records))):
        assert [event.keys for event in featurized(schema, explode(chunk))] == expected


def test_without_a_path_or_records_a_chunk_is_itself():
    for path, chunk in (None, guarded_chunk([b'{"a": [1, 2]}'])), ("a", guarded_chunk([b"{}"]).slice(0, 0)):
        (same,) = Exploder(path, learning=True)(chunk)
        assert same is chunk


def test_chunks_are_bounded_and_keep_places_times_and_positions(chunk_of):
    counts = [0, 1, 900, 3, MAX_ELEMENTS + 1, 1, 0, 500, 400, 2] * 3
    chunk = chunk_of([{"pad": "x" * 2000, "a": list(range(count))} for count in counts])
    places = 10 * chunk.places
    chunk = replace(chunk, places=places, times=places + 0.5, position_after=lambda count: {"records": count})
    done = 0
    for part in Exploder("a", learning=True)(chunk):
        assert part.size < 3 << 20
        assert (part.times == part.places + 0.5).all()
        assert part.position_after(0) == {"records": done}
        for place, events in zip(*np.unique(part.places, return_counts=True), strict=True):
            assert (place, events) == (places[done], counts[done] if 1 <= counts[done] <= MAX_ELEMENTS else 1)
            done += 1
            assert part.position_after(part.record_end(part.places.searchsorted(place) + 1)) == {"records": done}
    assert done == len(counts)


def test_limits(chunk_of):
    shapes = [(0, MAX_ELEMENTS), (0, MAX_ELEMENTS + 1), (0, 100_000), (500_000, 33), (500_000, 34), (0, 2)]
    chunk = chunk_of([{"pad": "x" * pad, "a": [1] * count} for pad, count in shapes])
    flaws = np.concatenate([part.flaws for part in Exploder("a", learning=False)(chunk)]).tolist()
    too_many = [Reason.TOO_MANY_ELEMENTS]
    assert flaws == [0] * MAX_ELEMENTS + too_many * 2 + [0] * 33 + too_many + [0] * 2


def test_many_long_lists(chunk_of):
    records = [{"a": list(range(first, first + 700))} for first in range(8)]
    assert exploded(chunk_of(records), "a") == reference(records, "a", True)


def test_a_flawed_record_stays_one_and_keeps_its_reason(chunk_of):
    chunk = chunk_of([{"a": [1, 2]}, {"a": []}, {"a": [3, 4]}])
    chunk.flaws[:2] = Reason.TOMBSTONE
    assert [flaw for _, flaw, _ in exploded(chunk, "a")] == [Reason.TOMBSTONE] * 2 + [0, 0]


def test_the_reader_refuses_an_oversized_record():
    chunk = guarded_chunk([json.dumps({"a": ["x" * (MAX_RECORD_BYTES // 2)] * 2}).encode()])
    events = featurized(schema_of(["a"]), Exploder("a", learning=True)(chunk))
    assert [event.reason for event in events] == [Reason.TOO_LARGE]
