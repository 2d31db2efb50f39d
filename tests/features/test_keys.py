"""An event has the same keys whichever format or API carried it."""

import json
import math
import random
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamfm.errors import Reason, StreamfmError
from tests.features.reference import key_of
from tests.features.support import featurized, file_chunks, read, schema_of

SCHEMA = schema_of({"site": "category", "ad": "category", "price": "number", "ctr": "value", "at": "time"})
ROWS = [
    {"site": 'café "😀", ltd', "ad": 7, "price": 1.5, "ctr": 0.25, "at": "2024-01-02T03:04:05Z"},
    {"site": "33430e23", "ad": None, "price": -300.0, "ctr": None, "at": None},
]
CSV = 'site,ad,price,ctr,at\n"café ""😀"", ltd",7,1.5,0.25,2024-01-02T03:04:05Z\n33430e23,,-300,,\n'
TSV = 'at\tctr\tprice\tad\tsite\r\n1704164645\t.25\t1.50\t7\tcafé "😀", ltd\r\n\t\t-3e2\t\t33430e23\r\n'
# Snapshots hold keys, so these may never change.
GOLDEN = [
    [0xB0243837ACE802D2, 0xAFF523933F52DCC9, 0x31AA67D65B172857, 0xF1E0F9F5DC9249D0, 0xA5F020B4FF05898F],
    [0x060CD086EA9D267E, 0xA773632C1B45EF85, 0x11C1B03A82BEA0C5, 0x513A8F27F3388658, 0xDEADA44A8577CF09],
]

FRAMES = {
    "dicts": lambda rows: rows,
    "JSON lines": lambda rows: "\n".join(map(json.dumps, rows)).encode(),
    "JSON, keys reversed, unescaped": lambda rows: [
        json.dumps(dict(reversed(row.items())), ensure_ascii=False, indent=1).encode() for row in rows
    ],
    "pandas": pd.DataFrame,
    "pandas, nullable types": lambda rows: pd.DataFrame(rows).convert_dtypes(),
    "pandas, as dicts": lambda rows: pd.DataFrame(rows).to_dict("records"),
    "polars": pl.DataFrame,
    "polars, sliced": lambda rows: pl.DataFrame(rows * 3)[len(rows) : 2 * len(rows)],
    "polars, chunked": lambda rows: pl.concat([pl.DataFrame(rows)[:1], pl.DataFrame(rows)[1:]], rechunk=False),
    "pyarrow": pa.Table.from_pylist,
    "pyarrow, sliced": lambda rows: pa.Table.from_pylist(rows * 3)[len(rows) : 2 * len(rows)],
    "pyarrow, chunked": lambda rows: pa.Table.from_batches(pa.Table.from_pylist(rows).to_batches(1)),
    "pyarrow record batch": pa.RecordBatch.from_pylist,
}


def keys(schema, events):
    return [event.keys for event in read(schema, events)]


def column_keys(events, path="a", kind="category"):
    return keys(schema_of({path: kind}), events)


def token_keys(*rows, path="a"):
    """Each row is a token, a set of them, or None."""
    return [sorted(key_of(t or b"\xff", path) for t in (row if isinstance(row, set) else [row])) for row in rows]


def test_keys_equal_mmh3s_at_every_length():
    rng = random.Random(0)
    tokens = ["".join(rng.choices(alphabet, k=n)) for n in range(1, 100) for alphabet in ("abc", "aé€😀\0")]
    rows = [{"a": token} for token in tokens]
    assert column_keys(rows) == column_keys(pa.Table.from_pylist(rows)) == token_keys(*tokens)


@pytest.mark.parametrize("form", FRAMES)
def test_golden_keys_in_memory(form):
    assert keys(SCHEMA, FRAMES[form](ROWS)) == GOLDEN


@pytest.mark.parametrize("name", ["e.csv", "e.tsv", "e.jsonl", "e.parquet"])
def test_golden_keys_in_files(name, tmp_path):
    (tmp_path / "e.csv").write_bytes(CSV.encode())
    (tmp_path / "e.tsv").write_bytes(TSV.encode())
    (tmp_path / "e.jsonl").write_bytes(FRAMES["JSON lines"](ROWS))
    pl.DataFrame(ROWS).write_parquet(tmp_path / "e.parquet")
    assert [event.keys for event in featurized(SCHEMA, file_chunks(tmp_path / name))] == GOLDEN


@pytest.mark.parametrize(
    ("token", "variants"),
    [
        ("7", ["7", "7.0", '"7"', "0.7e1", "700E-2", r'"\u0037"', "[7]", "[7, 7.0, null]", '"7.0"']),
        ("007", ['"007"']),
        ("07.0", ['"07.0"']),
        ("0", ["0", "-0", "-0.0", "0e99", "1e-999"]),
        ("-0.00012", ["-1.2e-4", "-0.000120"]),
        ("33430e23", ['"33430e23"']),
        ("33430" + "0" * 23, ["33430e23"]),
        ("18446744073709551617", ["18446744073709551617", "18446744073709551617.0"]),
        ("9" * 5000, ["9" * 5000]),
        ("true", ["true", '"true"']),
        ("null", ['"null"']),
        ("é😀/\n", [r'"\u00e9\ud83d\ude00\/\n"', r'"é😀/\u000A"']),
        ("\ud83d", [r'"\ud83d"']),
        (None, ["null", '""', "[]", "{}", "[null]", "NaN", "-Infinity", "1e999"]),
    ],
    ids=lambda given: ascii(given)[:20],
)
def test_variants_of_a_value_have_one_token(token, variants):
    assert column_keys([f'{{"a": {text}}}' for text in variants]) == token_keys(token) * len(variants)


def test_values_as_pandas_writes_them_and_padded_cells(tmp_path):
    (tmp_path / "e.csv").write_text("A\n7.0\n-70.0\n0.0\n 7 \nTrue\nFALSE\n")
    events = featurized(schema_of(["a"]), file_chunks(tmp_path / "e.csv"))
    assert [event.keys for event in events] == token_keys("7", "-70", "0", "7", "true", "false")


def test_csv_cells_stay_text(tmp_path):
    cells = [
        "7",
        "007",
        "7.00",
        "-0.0",
        "v7.0",
        ".0",
        "Trues",
        "33430e23",
        "18446744073709551617",
        "NA",
        "null",
        "\ufeff7",
    ]
    (tmp_path / "e.csv").write_text("\n".join(["a", *cells, ""]))
    (chunk, *_) = file_chunks(tmp_path / "e.csv")
    assert [event.keys for event in featurized(schema_of(["a"]), [chunk])] == token_keys(*cells)


@pytest.mark.parametrize(
    ("value", "token"),
    [
        (2**70, str(2**70)),
        (1e22, "1" + "0" * 22),
        (np.int8(7), "7"),
        (np.float32(0.1), "0.1"),
        (np.float64(7), "7"),
        (np.str_("x"), "x"),
        (np.True_, "true"),
        (Decimal("7.50"), "7.5"),
        (b"bytes", "bytes"),
        (date(2024, 1, 2), "2024-01-02"),
        (uuid.UUID(int=5), "00000000-0000-0000-0000-000000000005"),
        (np.array([1, 2]), {"1", "2"}),
        ({1, 2}, {"1", "2"}),
        (pd.NA, None),
        (pd.NaT, None),
        (np.datetime64("NaT", "s"), None),
    ],
)
def test_python_values(value, token):
    assert column_keys({"a": value}) == token_keys(token)
    assert column_keys([{"a": value, "b": [0.5, None]}] * 2) == token_keys(token, token)
    assert column_keys([{"b": [{"a": value}]}] * 2, "b.a") == token_keys(token, token, path="b.a")


@pytest.mark.parametrize(
    ("values", "token"),
    [
        (pa.array([2**64 - 1, None], pa.uint64()), str(2**64 - 1)),
        (pa.array([0.1, None], pa.float32()), "0.1"),
        (pa.array([7.5, None]).cast(pa.float16()), "7.5"),
        (pa.array([1e22, math.nan]), "1" + "0" * 22),
        (pa.array([-0.0, math.inf]), "0"),
        (pa.array([Decimal("7.50"), None]), "7.5"),
        (pa.array([True, None]), "true"),
        (pa.array([b"bytes", b""]), "bytes"),
        (pa.array([b"\xfe\0", None], pa.binary(2)), b"\xfe\0"),
        (pa.array([date(2024, 1, 2), None]), "2024-01-02"),
        (pa.array([uuid.UUID(int=5).bytes, None], pa.uuid()), "00000000-0000-0000-0000-000000000005"),
        (pa.array(["x", None], pa.json_()), "x"),
        (pa.array([7.0, None]).dictionary_encode(), "7"),
        (pa.DictionaryArray.from_arrays([2, 1], ["unused", None, "x"]), "x"),
        (pa.array([[1, 2], None], pa.list_(pa.int8(), 2)), {"1", "2"}),
        (pa.array([[1, 2], None], pa.list_view(pa.int8())), {"1", "2"}),
        (pa.nulls(2), None),
        (pa.array([None, None], pa.struct({"b": pa.int8()})), None),
    ],
    ids=lambda given: str(getattr(given, "type", "")),
)
def test_arrow_types(values, token):
    assert column_keys(pa.table({"a": values})) == token_keys(token, None)


@pytest.mark.parametrize(
    "kind",
    [pa.int64(), pa.int32(), pa.uint8(), pa.float64(), pa.string(), pa.large_binary(), pa.string_view()],
    ids=str,
)
def test_columns_are_read_in_place_from_any_row_on(kind):
    numbers = [sign * (10**power + step) for power in range(19) for step in (-1, 0) for sign in (1, -1)]
    least, most = {"int32": (-(2**31), 2**31 - 1), "uint8": (0, 255), "double": (-(2**31), 2**31 - 1)}.get(
        str(kind), (-(2**63), 2**63 - 1)
    )
    tokens = [token for number in (least, most, *numbers) if least <= number <= most for token in (str(number), None)]
    values = pa.array(tokens).cast(kind)
    for column in (
        values,
        pa.DictionaryArray.from_arrays(
            [at if token else None for at, token in enumerate(tokens)],
            pa.array([token or "0" for token in tokens]).cast(kind),
        ),
    ):
        for first in 0, 3, 9:
            assert column_keys(pa.table({"a": column})[first:]) == token_keys(*tokens[first:])


@pytest.mark.parametrize(
    "kind", [pl.Categorical, pl.Enum(["unused", "x", "a long token that is not inlined"])], ids=str
)
def test_polars_categories(kind, tmp_path):
    tokens = ["x", None, "a long token that is not inlined"]
    frame = pl.DataFrame({"a": tokens, "b": [tokens, None, []]}, schema={"a": kind, "b": pl.List(kind)})
    frame.write_parquet(tmp_path / "e.parquet")
    for table in (frame, pq.read_table(tmp_path / "e.parquet")):
        assert column_keys(table) == token_keys(*tokens)
        assert column_keys(table[2:]) == token_keys(tokens[2])
        assert column_keys(table, "b") == token_keys({tokens[0], tokens[2]}, None, None, path="b")


def test_pandas_categories_and_mixed_columns():
    assert column_keys(pd.DataFrame({"a": pd.Categorical([7, None, 8])})) == token_keys("7", None, "8")
    mixed = pd.DataFrame({"a": [7, "x", None, 2**70], "b": np.float32([0.1, 1, np.nan, 2])})
    assert column_keys(mixed) == token_keys("7", "x", None, str(2**70))
    assert column_keys(mixed, "b") == token_keys("0.1", "1", None, "2", path="b")


NESTED = [
    {"device": {"os": "ios"}, "imp": [{"w": 1, "tags": ["x", "y"]}, {"w": 2, "tags": ["z"]}], "geo.city": "Rome"},
    {"device": None, "imp": [None, {"w": 3, "tags": None}], "geo.city": None},
    {"device": {"os": None}, "imp": [], "geo.city": "Oslo"},
]


@pytest.mark.parametrize("form", [form for form in FRAMES if "pandas" not in form] + ["pandas"])
@pytest.mark.parametrize(
    ("path", "tokens"),
    [
        ("device.os", ["ios", None, None]),
        ("imp.w", [{"1", "2"}, "3", None]),
        ("imp.0.w", ["1", None, None]),
        ("imp.1.w", ["2", "3", None]),
        ("imp.tags", [{"x", "y", "z"}, None, None]),
        ("imp.tags.0", [{"x", "z"}, None, None]),
        ("imp.0.tags.1", ["y", None, None]),
        ("imp.9.w", [None, None, None]),
        ("device.os.deeper", [None, None, None]),
        ("geo.city", ["Rome", None, "Oslo"]),
    ],
)
def test_paths(form, path, tokens):
    assert column_keys(FRAMES[form](NESTED), path) == token_keys(*tokens, path=path)


def test_a_dotted_key_and_a_nested_one_are_one_path():
    rows = [{"a.b": "x", "a": None}, {"a.b": None, "a": {"b": "y"}}, {"a.b": "x", "a": {"b": "y"}}]
    expected = token_keys("x", "y", {"x", "y"}, path="a.b")
    assert column_keys(rows, "a.b") == column_keys(pa.Table.from_pylist(rows), "a.b") == expected


@pytest.mark.parametrize(("key", "kind"), [("b", pa.string()), (7, pa.int32())])
def test_a_map_is_read_as_an_object(key, kind):
    maps = pa.array([{key: "skipped"}, {key * 2: "other", key: "x"}, None, {}], pa.map_(kind, pa.string()))
    assert column_keys(pa.table({"a": maps})[1:], f"a.{key}") == token_keys("x", None, None, path=f"a.{key}")


def test_a_repeated_key_replaces_the_first():
    records = ['{"a": {"b": [1, 2]}, "c": 0, "a": {"b": 3}}', '{"a": {"b": 1}, "a": {}}', '{"a": [{"b": 1}, {"b": 2}]}']
    assert column_keys(records, "a.b") == token_keys("3", None, {"1", "2"}, path="a.b")


@pytest.mark.parametrize("form", ["dicts", "polars", "pyarrow"])
@pytest.mark.parametrize("count", [0, 1, 2, 5000])
def test_a_list_is_a_set(form, count):
    items = list(range(count))
    rows = [{"a": items, "b": 1}, {"a": random.Random(0).sample(items * 2, 2 * count), "b": 1}]
    first, second = read(schema_of(["a", "b"]), FRAMES[form](rows))
    assert first.features == second.features
    assert first.keys == [*token_keys(set(map(str, items)) or None)[0], key_of("1", "b")]
    assert first.xs == pytest.approx([max(count, 1) ** -0.5] * max(count, 1) + [1])


@pytest.mark.parametrize("kind", ["category", "number", "value", "time"])
def test_equal_ids_in_different_fields_stay_apart(kind):
    present, missing = keys(schema_of({"site": kind, "ad": kind}), [{"site": 1, "ad": 1}, {}])
    assert len({*present, *missing}) == 4


def test_timestamp_columns():
    moment = datetime(2024, 1, 2, 3, 4, 5, 600_000, UTC)
    kinds = [pa.timestamp("ms"), pa.timestamp("ns", "UTC"), pa.timestamp("us", "-03:30")]
    inputs = [pa.table({"a": pa.array([moment], kind)}) for kind in kinds]
    inputs += [{"a": value} for value in (moment, pd.Timestamp(moment), np.datetime64(moment.replace(tzinfo=None)))]
    for events in inputs:
        assert read(schema_of(["a"], time="a"), events)[0].time == pytest.approx(moment.timestamp(), abs=1e-5)


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (7, "events must be dicts"),
        (pd.Series({"a": 1}), "cannot read this Series"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "Duplicate column names"),
        (pa.table([[1], [2]], ["a", "a"]), "several columns named 'a'"),
        (pa.table({"a": [pa.MonthDayNano([1, 2, 3])]}), "'a' holds month_day_nano_interval"),
        (pa.table({"A": [1], "a ": [1]}), "'a' could be the column 'A' or 'a '"),
        (pa.table({"x": [1]}), "none of the model's columns"),
    ],
)
def test_what_cannot_be_read_is_named(events, message):
    with pytest.raises(StreamfmError, match=message):
        column_keys(events)


def test_an_absent_column_is_missing_and_is_mentioned_once(caplog):
    events = read(schema_of(["a", "b"]), pa.table({"b": range(5000)}))
    assert {(event.reason, event.keys[0]) for event in events} == {(Reason.NONE, key_of(b"\xff", "a"))}
    assert caplog.messages == ["there is no column for 'a': every row is missing that value"]


def test_a_float_that_is_not_finite_is_counted_among_many_dicts():
    events = read(schema_of({"a.x": "number"}), [{"a": [{"x": x}]} for x in (1.5, float("nan"), None)])
    assert [event.non_finite for event in events] == [0, 1, 0]
