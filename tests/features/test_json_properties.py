"""The JSON readers against the standard library's parser, on buffers that end at a guard page."""

import json
from itertools import product

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfm.errors import StreamfmError
from streamfm.features.json.envelope import MAX_MEMBERS, EnvelopeReader
from streamfm.limits import MAX_REQUEST_EVENTS
from tests.features import reference
from tests.features.support import read, schema_of
from tests.fuzz.json_target import FRAGMENTS, KEYS, check_body, check_records
from tests.fuzz.mutation import mutated

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

keys = st.sampled_from(KEYS)
kinds = st.sampled_from(["category", "number", "value", "time"])
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=40)
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=6)
objects = st.dictionaries(keys, values, max_size=4)
schemas = st.dictionaries(st.lists(keys, min_size=1, max_size=2).map(".".join), kinds, min_size=1).map(schema_of)
styles = st.fixed_dictionaries({"ensure_ascii": st.booleans(), "indent": st.sampled_from([None, 0, "\t"])})
texts = st.builds(lambda value, style: json.dumps(value, **style).encode(), objects, styles)
randoms = st.randoms(use_true_random=True)


@seeded
@given(schemas, st.lists(texts, min_size=1, max_size=4), randoms)
def test_valid_and_mutated_records_agree_with_the_reference(schema, valid, rng):
    records = [record for text in valid for _ in range(3) for record in (text, mutated(rng, text, FRAGMENTS))]
    assert "records: invalid_json" not in check_records(schema, records)[::2]


@settings(seeded, max_examples=40)
@given(schemas, texts)
def test_a_record_cut_anywhere_is_rejected_although_its_keys_are_expected(schema, text):
    records = [record for cut in range(len(text)) for record in (text, text[:cut])]
    assert "records: read" not in check_records(schema, records)[1::2]


@seeded
@given(kinds, st.lists(st.from_regex(r"-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,24})?([eE][-+]?[0-9]{1,3})?", fullmatch=True)))
def test_numerals_agree_with_the_reference(kind, numerals):
    records = [f'{{"a":{quote}{numeral}{quote}}}'.encode() for numeral in numerals for quote in ("", '"')]
    assert "records: invalid_json" not in check_records(schema_of({"a": kind}), records)


@pytest.mark.parametrize(
    ("kind", "value", "pieces"),
    [
        ("category", "%s", ["0", "1", "-", ".", '"', ",", "\\", "null", "tru", "e", "9" * 29]),
        ("category", '"%s"', ["0", "7", "-", ".0", "True", "FALSE", "123456", "1" * 13]),
        ("number", '"%s"', ["0", "7", "-", ".", "/", ":", ">", " ", "98765"]),
    ],
    ids=["values", "spellings", "numbers"],
)
def test_every_short_value_after_an_expected_key_agrees_with_the_reference(kind, value, pieces):
    texts = ["".join(chosen) for count in range(5) for chosen in product(pieces, repeat=count)]
    schema, records = schema_of({"a": kind}), [f'{{"a":{value % text},"b":0}}'.encode() for text in texts]
    for record, event in zip(records, read(schema, records), strict=True):
        reference.assert_agrees(schema, record, event)


def test_a_repeated_key_replaces_the_first_although_it_is_expected():
    schema, record = schema_of(["a", "b"]), b'{"a":1,"b":[2,3],"a":4,"b":5,"a":6,"c":0}'
    assert {tuple(event.keys) for event in read(schema, [record] * 9)} == {
        tuple(read(schema, {"a": 6, "b": 5})[0].keys)
    }


def optional_list(elements):
    return st.none() | st.lists(st.none() | elements, max_size=3)


@seeded
@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "a": optional_list(st.fixed_dictionaries({"b": optional_list(st.text(max_size=3))})),
                "c": optional_list(optional_list(st.floats())),
            }
        ),
        min_size=2,
        max_size=5,
    )
)
def test_a_table_gives_what_its_json_gives(rows):
    schema = schema_of(["a.b", "a.0.b", "a.b.1", "a.1.b.0", "c", "c.1", "c.0.2"])
    from_table, from_json = read(schema, pa.Table.from_pylist(rows)[1:]), read(schema, map(json.dumps, rows[1:]))
    assert [(e.features, e.non_finite) for e in from_table] == [(e.features, e.non_finite) for e in from_json]


@seeded
@given(texts, randoms)
def test_valid_and_mutated_bodies_agree_with_the_library(body, rng):
    assert check_body(body) == "bodies: read"
    for _ in range(10):
        check_body(mutated(rng, body, FRAGMENTS))


@pytest.mark.parametrize("body", [b"", b"[]", b"{} x", b'{"events": [1,]}', b'{"events": []} {}', b'{"a": 1,}'])
def test_a_body_that_is_not_one_object_is_refused(body):
    assert check_body(body) == "bodies: refused"


def test_a_bodys_keys_are_unescaped():
    assert list(EnvelopeReader()(rb'{"\u0065vents": []}')) == ["events"]


def test_the_limits_of_a_body():
    reader = EnvelopeReader()
    members = reader(json.dumps({"context": {}, "candidates": [{}] * MAX_REQUEST_EVENTS}).encode())
    assert len(members["candidates"].items.starts) == MAX_REQUEST_EVENTS
    for body in ({"events": [{}] * (MAX_REQUEST_EVENTS + 1)}, dict.fromkeys(range(MAX_MEMBERS + 1))):
        with pytest.raises(StreamfmError, match="a request may hold up to"):
            reader(json.dumps(body).encode())
