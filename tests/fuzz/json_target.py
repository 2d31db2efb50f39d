"""Runs of similar JSON records, and request bodies, against the standard library's parser."""

import json

from streamfm.errors import Reason, StreamfmError
from streamfm.features.featurizer import Featurizer
from streamfm.features.json.envelope import MAX_MEMBERS, EnvelopeReader
from streamfm.limits import MAX_DEPTH
from tests.features import reference
from tests.features.support import events_in, guarded_chunk, schema_of
from tests.fuzz.mutation import mutated
from tests.guard_page import before_guard_page

KEYS = ["a", "a", "b", "b", "c", "a.b", "0", "1", "é", "", "thirteen_long", "fourteen__long", "sixteen_____long+"]
SCALARS = [
    *("null", "true", "false", "NaN", "Infinity", "-Infinity", "0", "-0", "-0.0", "1", "-1", "7", "7.0", "0.7e1"),
    *("1e999", "1e-999", "12.5E+3", "-0.00120", "33430e23", "18446744073709551617", "1700000000123", "1e39", "2e19"),
    *('""', '"7"', '"007"', '" 1.5 "', '"yes"', '"N/A"', '"-inf"', '"é€😀"', '"0123456789abcdef"', f'"{"long " * 9}"'),
    *(r'"\u00e9\ud83d\ude00"', r'"\ud83d"', r'"a\"\\\/\b\f\n\r\t\u0000"'),
    *('"2024-02-29"', '"2024-02-29T23:59:59.25Z"', '"1969-12-31 01:30-02:30"', '"2023-10-01 12:00:00 UTC"'),
]
FRAGMENTS = [
    *(bytes([byte]) for byte in b'{}[]",:\\ \t\n\r\0\x1f\x7f-+.eE019u\x80\xc3\xff'),
    *(
        b"\\u",
        b"\\ud800",
        b"\\udc00",
        b"\xed\xa0\x80",
        b"\xc0\x80",
        b"\xf4\x90\x80\x80",
        b"\xef\xbb\xbf",
        b"\xe0\x9f\xbf",
    ),
    *(b'"a":', b'"a":1,', b"null", b"{}", b"[]", b"0" * 20, b"[" * MAX_DEPTH),
]


def _layout(rng, depth=0):
    """JSON with %s in place of each scalar, so that records can share their keys as a real log's do."""
    space = rng.choice(["", "", "", " ", "\t\r\n "])
    form = rng.random() if depth else 0
    if form < 0.25 and depth < 3:
        keys = rng.choices(KEYS, k=rng.randrange(6 - depth))
        spellings = [json.dumps(key, ensure_ascii=rng.random() < 0.5) for key in keys]
        return "{" + space + ",".join(f"{space}{key}{space}:{_layout(rng, depth + 1)}" for key in spellings) + "}"
    if form < 0.4 and depth < 4:
        return "[" + f",{space}".join(_layout(rng, depth + 1) for _ in range(rng.randrange(4))) + space + "]"
    if form > 0.998:
        levels = MAX_DEPTH - rng.randrange(4)
        return "[" * levels + "]" * levels
    return space + "%s"


def generate(rng):
    def path():
        return ".".join(rng.choices(KEYS[: rng.choice([4, 8, len(KEYS)])], k=rng.choice([1, 1, 1, 2, 2, 3])))

    def damaged(text):
        return mutated(rng, text, FRAGMENTS) if rng.random() < 0.5 else text

    def record():
        layout = rng.choice(layouts)
        scalars = [rng.choice(SCALARS) for _ in range(layout.count("%s"))]
        label = rng.choice(["0", "1", "1", "-1", "true", '"no"', rng.choice(SCALARS)])
        return f'{{"y":{label}{"," if layout[1:-1].strip() else ""}{layout[1:] % tuple(scalars)}'.encode()

    layouts = [_layout(rng) for _ in range(3)]
    fields = {path(): rng.choice(["category"] * 5 + ["number", "value", "time"]) for _ in range(rng.randint(1, 6))}
    outcomes = ["y", *(rng.choice([None, None, path()]) for _ in range(2))] if rng.random() < 0.5 else []
    listed = b" , ".join(record() for _ in range(rng.randrange(3)))
    bodies = [record(), b' {"context":%s,"\\u0065vents" : [%s]} ' % (record(), listed), b"{ }"]
    return [fields, outcomes, [damaged(record()) for _ in range(rng.randint(1, 40))], list(map(damaged, bodies))]


def check_records(schema, records):
    """Through one Featurizer, since it predicts keys from earlier records: back to back, then each at a guard page."""
    featurize = Featurizer(schema)
    events = events_in(featurize(guarded_chunk(records)))
    for record, event in zip(records, events, strict=True):
        reference.assert_agrees(schema, record, event)
        (alone,) = events_in(featurize(guarded_chunk([record])))
        assert alone[:2] == event[:2], record
    return [f"records: {'read' if event.reason == Reason.NONE else event.reason.label}" for event in events]


def check_body(body):
    try:
        pairs = reference.parse(body)
    except (ValueError, RecursionError):
        pairs = None
    try:
        members = EnvelopeReader()(before_guard_page(body))
    except StreamfmError:
        # Depth is counted within each event, which may be one level down or two.
        assert (
            not isinstance(pairs, reference.Pairs) or len(pairs) > MAX_MEMBERS or reference.depth(pairs) > MAX_DEPTH + 1
        ), body
        return "bodies: refused"
    assert isinstance(pairs, reference.Pairs), body
    found = {}
    for name, (items, is_list) in members.items():
        values = [reference.parse(items.record(index)) for index in range(len(items.starts))]
        assert is_list == (type(dict(pairs)[name]) is list), body
        found[name] = values if is_list else values[0]
    assert found == dict(pairs), body
    return "bodies: read"


def check(fields, outcomes, records, bodies):
    return [*check_records(schema_of(fields, *outcomes), records), *map(check_body, bodies)]
