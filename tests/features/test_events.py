"""The four kinds, labels, weights, times, and the reasons for rejecting a record."""

import json
import math
import random
import struct
from datetime import UTC, datetime, timedelta, timezone

import pyarrow as pa
import pytest

from streamfm.errors import Reason
from streamfm.features.featurizer import Featurizer
from streamfm.limits import MAX_DEPTH, MAX_RECORD_BYTES, MAX_VALUES
from streamfm.sources.objects import chunks_of
from tests.features.reference import key_of
from tests.features.support import featurized, file_chunks, read, schema_of

SCHEMA = schema_of({"a": "category", "n": "number", "v": "value", "h": "time"}, "y", "w", "t")
GOOD = {"y": 1, "a": "x", "n": 1.5, "v": 2, "h": 0, "w": 2, "t": 60}


def of_kind(kind, values):
    return read(schema_of({"a": kind}), [{"a": value} for value in values])


def changed(member, values):
    return read(SCHEMA, [GOOD | {member: value} for value in values])


def test_numbers_fall_in_four_bins_for_each_power_of_two():
    bins = [
        [1, 1.24, "1.0", " 1 ", True],
        [1.25],
        [1.5],
        [1.75, 1.99],
        [2],
        [-1],
        [0.001],
        [31835, 32000],
        [1e39, 1e300],
    ]
    bins += [[0, -0.0, "-0", -1e-60], [None, " ", "NA"]]
    keys = [{event.keys[0] for event in of_kind("number", values)} for values in bins]
    assert {len(found) for found in keys} == {1}
    assert len(set.union(*keys)) == len(bins)


def test_a_value_is_x_and_grows_logarithmically_past_ten():
    events = of_kind("value", [0, -0.5, "10", 11, -31835, 2e19, 1e308])
    logarithmic = [10 + math.log(2), -10 - math.log(31826), 10 + math.log(2e19), 10 + math.log(1e308)]
    assert [event.xs[0] for event in events] == pytest.approx([0, -0.5, 10, *logarithmic])
    assert {event.keys[0] for event in events} == {key_of(b"", "a")}


@pytest.mark.parametrize("kind", ["category", "number", "value", "time"])
def test_non_finite_values_are_missing_and_counted(kind):
    schema, floats = schema_of({"a": kind}), [math.nan, math.inf, -math.inf]
    events = read(schema, [f'{{"a": {text}}}' for text in ("NaN", "Infinity", "-Infinity", "1e999")])
    events += of_kind(kind, floats) + read(schema, pa.table({"a": floats}))
    (missing,) = of_kind(kind, [None])
    assert [(event.features, event.non_finite) for event in events] == [(missing.features, 1)] * 10
    assert missing.non_finite == 0


def test_a_rejected_records_non_finite_values_are_not_counted():
    assert read(SCHEMA, GOOD | {"a": math.nan, "n": "word"})[0].non_finite == 0


def test_labels():
    assert {event[::2][:2] for event in changed("y", [1, 1.0, "1", " 1.0", True, "TRUE", "Yes", [1]])} == {(0, 1)}
    assert {event[::2][:2] for event in changed("y", [0, -1, "-1", "0.0", False, "False", "no"])} == {(0, 0)}
    assert {event.reason for event in changed("y", [None, "", [], "NA", math.nan])} == {Reason.MISSING_LABEL}
    unknown = [2, 0.5, "click", "-true", "no\0", "1x", [0, 1]]
    assert {event.reason for event in changed("y", unknown)} == {Reason.UNKNOWN_LABEL}


def test_weights():
    assert [event.weight for event in changed("w", [None, "", 0, "2.5", 1e6])] == [1, 1, 0, 2.5, 1e6]
    bad = [-1, 1e6 + 1, math.nan, math.inf, "NA", "heavy", [1, 2]]
    assert {event.reason for event in changed("w", bad)} == {Reason.BAD_WEIGHT}


def test_scoring_ignores_label_weight_and_time():
    (event,) = read(SCHEMA.for_scoring(), GOOD | {"y": "?", "w": -1, "t": "never"})
    assert event.features == read(SCHEMA, GOOD)[0].features


def test_times_agree_with_datetime():
    rng, cases = random.Random(0), []
    for _ in range(1000):
        zone = timezone(timedelta(minutes=15 * rng.randint(-48, 56)))
        recent = datetime.fromtimestamp(rng.randrange(10**9, 4 * 10**9), UTC)
        distant = datetime(2, 1, 1, tzinfo=zone) + timedelta(days=rng.uniform(0, 365 * 9990))
        cases += [
            (distant.isoformat(rng.choice("T ")), distant),
            (recent.astimezone(zone).strftime("%F %T %z"), recent),
        ]
        cases += [(recent.strftime(form), recent) for form in ("%F %T", "%FT%TZ", "%F %T UTC")]
        cases += [(int(recent.timestamp()) * unit, recent) for unit in (1, 10**3, 10**6, 10**9)]
        cases += [(recent.strftime("%F"), recent.replace(hour=0, minute=0, second=0))]
    events = read(schema_of({"a": "time"}, time="a"), [{"a": spelling} for spelling, _ in cases])
    for (spelling, moment), event in zip(cases, events, strict=True):
        utc = moment.astimezone(UTC)
        assert event.time == pytest.approx(moment.timestamp(), abs=1e-4, rel=0), spelling
        assert event.keys == [key_of(struct.pack("<I", 24 * utc.weekday() + utc.hour), "a")], spelling


def test_what_is_not_a_time():
    bad = ["2023-02-29", "1900-02-29", "2024-13-01", "2024-01-01T24:00", "2024-01-01 10:60", "01/02/2024", "noon", 1e30]
    assert {event.reason for member in "th" for event in changed(member, bad)} == {Reason.BAD_TIME}
    assert all(math.isnan(event.time) and not event.reason for event in changed("t", [None, "inf"]))


def nested(depth):
    return '{"y": 1, "unused": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


def padded(size):
    return '{"y": 1}'.ljust(size)


def cyclic():
    event = {}
    event["a"] = event
    return event


@pytest.mark.parametrize(
    ("reason", "record"),
    [
        (Reason.INVALID_JSON, '{"y": 1, "a": "cut'),
        (Reason.INVALID_JSON, '{"y": 1, "unused": [01]}'),
        (Reason.INVALID_JSON, '{"y": 1} {"y": 1}'),
        (Reason.INVALID_JSON, ""),
        (Reason.INVALID_UTF8, b'{"y": 1, "unused": "caf\xe9"}'),
        (Reason.NOT_AN_OBJECT, "[1]"),
        (Reason.NOT_AN_OBJECT, None),
        (Reason.NONE, padded(MAX_RECORD_BYTES)),
        (Reason.TOO_LARGE, padded(MAX_RECORD_BYTES + 1)),
        (Reason.NONE, nested(MAX_DEPTH)),
        (Reason.TOO_DEEP, nested(MAX_DEPTH + 1)),
        (Reason.TOO_DEEP, cyclic()),
        (Reason.NONE, GOOD | {"a": list(range(MAX_VALUES - 6))}),
        (Reason.TOO_MANY_VALUES, GOOD | {"a": list(range(MAX_VALUES))}),
        (Reason.MISSING_LABEL, {"a": "x"}),
        (Reason.UNKNOWN_LABEL, GOOD | {"y": 2}),
        (Reason.BAD_WEIGHT, GOOD | {"w": -1}),
        (Reason.BAD_TIME, GOOD | {"t": "noon"}),
        (Reason.NOT_A_NUMBER, GOOD | {"n": "1,5"}),
        (Reason.NOT_A_NUMBER, GOOD | {"v": [1, 2]}),
        (Reason.NOT_A_VALUE, GOOD | {"a": {"b": 1}}),
        (Reason.NOT_A_VALUE, GOOD | {"a": object()}),
    ],
    ids=lambda given: given.label if isinstance(given, Reason) else "",
)
def test_a_rejected_record_leaves_its_neighbours_intact(reason, record):
    before, event, after = read(SCHEMA, [GOOD, record, GOOD])
    assert event.reason == reason
    assert bool(event.features) == (reason == Reason.NONE)
    assert [before] == [after] == read(SCHEMA, GOOD)


@pytest.mark.parametrize(
    ("reason", "row"),
    [
        (Reason.WRONG_CELL_COUNT, b"1"),
        (Reason.WRONG_CELL_COUNT, b"1,x,extra"),
        (Reason.WRONG_CELL_COUNT, b'1,"never closed'),
        (Reason.INVALID_UTF8, b"1,caf\xe9"),
        (Reason.TOO_LARGE, b"1," + b"x" * MAX_RECORD_BYTES),
        (Reason.TOO_LARGE, b'1,"' + b"x" * 3 * MAX_RECORD_BYTES),
        (Reason.UNKNOWN_LABEL, b"y,a"),
    ],
    ids=lambda given: given.label if isinstance(given, Reason) else "",
)
def test_a_rejected_csv_row_leaves_its_neighbours_intact(reason, row, tmp_path):
    (tmp_path / "e.csv").write_bytes(b"y,a\n1,x\n" + row + b"\n0,z\n")
    events = featurized(schema_of(["a"], "y"), file_chunks(tmp_path / "e.csv"))
    assert [event.reason for event in events] == [0, reason, 0]
    assert [event.keys for event in events] == [[key_of("x", "a")], [], [key_of("z", "a")]]


@pytest.mark.parametrize(
    ("reason", "cell"),
    [
        (Reason.TOO_LARGE, "x" * (MAX_RECORD_BYTES + 1)),
        (Reason.TOO_MANY_VALUES, list(range(MAX_VALUES + 1))),
        (Reason.NOT_A_VALUE, {"b": 1}),
    ],
    ids=lambda given: given.label if isinstance(given, Reason) else "",
)
def test_a_rejected_table_row_leaves_its_neighbours_intact(reason, cell):
    events = read(schema_of(["a"]), pa.table({"a": [None, cell, None]}))
    assert [(event.reason, len(event.keys)) for event in events] == [(0, 1), (reason, 0), (0, 1)]


def test_an_event_may_not_have_more_features_than_the_model_has_rows():
    (chunk,) = chunks_of([{"a": [1, 2, 3, 3]}, {"a": [1, 2, 3, 4]}], 10)
    assert Featurizer(schema_of(["a"]), 3)(chunk).reason.tolist() == [0, Reason.TOO_MANY_VALUES]


def test_json_text_may_be_lines_or_one_indented_object():
    assert read(SCHEMA, json.dumps(GOOD, indent=2)) == read(SCHEMA, GOOD)
    assert [event.reason for event in read(SCHEMA, f"7\n\n{json.dumps(GOOD)}")] == [Reason.NOT_AN_OBJECT, 0]
