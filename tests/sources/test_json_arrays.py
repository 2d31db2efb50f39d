"""A JSON array, or indented objects, gives the records that JSON lines would."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfm.settings import SourceSettings
from streamfm.sources.files.framing import Head
from streamfm.sources.files.json_parser import JsonArray
from tests.features.support import file_chunks, file_items, positions_after
from tests.guard_page import before_guard_page
from tests.sources.test_framing import delivered, in_blocks

texts = st.text('a{}[]",\\\n é', max_size=20)
values = st.recursive(st.none() | st.integers() | texts, lambda inner: st.lists(inner, max_size=2), max_leaves=3)
events = st.lists(st.dictionaries(texts, values, min_size=1, max_size=2), min_size=1, max_size=4)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def records_in(chunks):
    return [json.loads(chunk.raw.record(index)) for chunk in chunks for index in range(len(chunk))]


@seeded
@given(events, st.sampled_from([None, 2, "one after another"]), st.lists(st.integers(0, 100)))
def test_what_json_writes_is_read_back_wherever_blocks_end(events, indent, cuts):
    parts, indent = (events, 1) if isinstance(indent, str) else ([events], indent)
    text = "\r\n".join(json.dumps(part, indent=indent, ensure_ascii=False) for part in parts).encode("utf-8-sig")
    records, _ = delivered(in_blocks(text, cuts), "log")
    assert [(place, json.loads(record)) for record, place, *_ in records] == list(enumerate(events, 1))


@seeded
@given(texts, st.booleans())
def test_damaged_text_is_framed_within_its_bounds(text, final):
    _, starts, stops = (
        JsonArray(Head("e.json", b"", SourceSettings())).frame(before_guard_page(text.encode()), final).spans
    )
    assert all(start < stop <= len(text.encode()) for start, stop in zip(starts, stops, strict=True))


@pytest.mark.parametrize("indent", [None, 2])
def test_a_large_array_resumes_anywhere_and_after_growing(indent, tmp_path):
    path, events = tmp_path / "e.json", [{"n": n, "text": "x" * 50} for n in range(40_000)]
    path.write_text(json.dumps(events[:-1], indent=indent))
    first, end = file_chunks(path)[0], positions_after(file_items(path))
    path.write_text(json.dumps(events, indent=indent))
    assert records_in(file_chunks(path, positions={first.origin: first.position_after(7)})) == events[7:]
    assert records_in(file_chunks(path, positions=end)) == events[-1:]


def test_every_element_keeps_its_place_and_a_cut_one_is_left_for_later(tmp_path):
    (path := tmp_path / "e.json").write_text('[{"a": 1}, null, [1, 2], "x,y", {"a":')
    chunks, (end,) = file_chunks(path), positions_after(file_items(path)).values()
    assert (records_in(chunks), end["unfinished"]) == ([{"a": 1}, None, [1, 2], "x,y"], True)
    assert sum(map(len, file_chunks(path, learning=False))) == 5
