import json
import logging
import random
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamfm import Learner
from streamfm.errors import StreamfmError
from streamfm.features.inference import choose_schema
from streamfm.features.inference.sample import Sample
from streamfm.limits import MAX_FIELDS
from streamfm.settings import Settings
from streamfm.sources.objects import chunks_of
from tests.features.support import file_chunks
from tests.internals import trainer_of


def kinds_in(chunks, **settings):
    given = Settings.of({"label": "y"} | settings)
    schema = choose_schema(given.events, given.join, Sample.of(chunks), True, from_source=bool(given.sources.names))
    return {field.name: field.kind for field in schema.fields}


def kinds(events, **settings):
    return kinds_in(list(chunks_of(events, 2000)), **settings)


def flat_rows():
    rng = random.Random(0)
    return [
        {
            "y": rng.randrange(2),
            "user": rng.randrange(10**6),
            "hex": rng.choice(["33430e23", f"{rng.randrange(999)}e{rng.randrange(999)}"]),
            "price": rng.choice([None, round(rng.random() * 100, 2)]),
            "tiny": float(f"{rng.randrange(1, 10)}e-{rng.randrange(5, 20)}"),
            "rating": rng.randrange(10) / 2,
            "whole": float(rng.randrange(1000)),
            "late": 0.0 if row < 4000 else rng.random(),
            "new": rng.random() < 0.5,
            "never": None,
            "at": datetime(2024, 1, 1) + timedelta(seconds=row),
        }
        for row in range(5000)
    ]


def test_inference_is_the_same_for_every_format(tmp_path):
    rows = flat_rows()
    frame = pd.DataFrame(rows)
    frame.to_csv(tmp_path / "e.csv", index=False)
    pl.DataFrame(rows).write_csv(tmp_path / "e.tsv", separator="\t")
    frame.to_parquet(tmp_path / "e.parquet", row_group_size=777)
    (tmp_path / "e.jsonl").write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
    expected = dict.fromkeys(["user", "hex", "rating", "whole", "new", "never"], "category")
    expected |= {"price": "number", "tiny": "number", "late": "number", "at": "time"}
    for events in (rows, frame, pl.DataFrame(rows), pa.Table.from_pylist(rows)):
        assert kinds(events) == expected
    for path in tmp_path.iterdir():
        assert kinds_in(file_chunks(path)) == expected, path


@pytest.mark.parametrize("form", [list, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_nested_paths_become_fields(form):
    rows = [{"y": 1, "geo": {"city": "x"}, "imp": [{"floor": row / 7, "tags": ["a"]}]} for row in range(50)]
    rows.append({"y": 0, "geo": None, "imp": []})
    assert kinds(form(rows)) == {"geo.city": "category", "imp.floor": "number", "imp.tags": "category"}
    assert kinds(form(rows), ignore="imp") == {"geo.city": "category"}


def test_a_maps_keys_become_fields():
    maps = pa.array([{"os": "ios"}, None, {"make": "x"}], pa.map_(pa.string(), pa.string()))
    assert list(kinds(pa.table({"y": [0, 1, 0], "device": maps}))) == ["device.make", "device.os"]


def test_the_row_numbers_of_a_filtered_pandas_frame_are_no_field(tmp_path):
    frame = pd.DataFrame({"y": [0, 1, 0, 1], "a": list("wxyz")}).iloc[[3, 0, 1]]
    frame.to_parquet(tmp_path / "e.parquet")
    assert "__index_level_0__" in pq.read_schema(tmp_path / "e.parquet").names
    assert kinds(frame) == kinds_in(file_chunks(tmp_path / "e.parquet")) == {"a": "category"}


def test_a_key_that_is_not_unicode_is_no_field():
    assert kinds(rb'{"y": 1, "a": 1, "\ud800": 1}') == {"a": "category"}


def test_a_column_that_cannot_be_read_can_be_ignored():
    table = pa.table({"y": [1], "a": [1], "odd": [pa.MonthDayNano([1, 2, 3])]})
    assert kinds(table, ignore="odd") == {"a": "category"}


def test_settings_override_what_is_inferred():
    row = {"y": 1, "w": 2, "t": 0, "a": 1, "b": 1, "c": 1}
    inferred = kinds(row, weight="w", time="t", number="a", value="b")
    assert inferred == {"a": "number", "b": "value", "c": "category", "t": "time"}
    assert kinds(row, fields={"c": "number"}) == {"c": "number"}


@pytest.mark.parametrize(("bad", "good"), [(1, 20), (5, 1500)])
def test_a_few_bad_cells_do_not_change_a_columns_kind(bad, good, caplog):
    values = ["oops"] * bad + ["NA"] * 50 + [number / 7 for number in range(good)]
    assert kinds([{"y": 1, "a": value} for value in values]) == {"a": "number"}
    assert not caplog.messages


@pytest.mark.parametrize("title", ["Report", "Report,,", "sep=,", "Report\nof today"])
def test_a_title_above_the_header_is_no_field(title, tmp_path):
    (tmp_path / "e.csv").write_text(f"{title}\na,b,y\n1,2,0\n3,4,1\n")
    assert list(kinds_in(file_chunks(tmp_path / "e.csv"))) == ["a", "b"]


@pytest.mark.parametrize(
    "form", ["{},5", "1,{:03}.50", "${}.50", "{}.5 kg", "31/01/2024 10:{:02}", "3 Jan 2024 1:{:02}"]
)
def test_numbers_and_times_in_local_formats_are_pointed_out(form, caplog):
    assert kinds([{"y": 1, "a": form.format(number)} for number in range(60)]) == {"a": "category"}
    assert f"'a' is learned as a category because of values such as {form.format(0)!r}" in caplog.text


@pytest.mark.parametrize("form", ["{}", "10.0.{}.1", "{}e5", "user{}", "2024-01-{:02}", "1.{}b"])
def test_ids_draw_no_warning(form, caplog):
    assert kinds([{"y": 1, "a": form.format(number)} for number in range(60)]) == {"a": "category"}
    assert not caplog.messages


@pytest.mark.parametrize(
    ("events", "settings", "message"),
    [
        ({"Y": 1, "a": 1}, {}, "the label 'y' is not in the events; did you mean 'Y'"),
        (
            {"y": 1, "a": 1},
            {"label": None},
            "name the label with --label, or the clicks with --clicks; the events have 'y', 'a'",
        ),
        ({"y": 1, "site": 1}, {"ignore": "sight"}, "the ignored field 'sight' is not in the events"),
        ({"y": 1}, {}, "no field to learn from"),
        ({"y": 1, "a": 1}, {"fields": "y"}, "cannot also be a field"),
        ({"y": 1, "a": 1}, {"number": "a", "value": "a"}, "cannot be both"),
        ({"y": 1, "wide": dict.fromkeys(range(MAX_FIELDS + 1), 1)}, {}, "limit is 256: 257 are under 'wide'"),
        (b"{'y': 1, 'a': 1}", {}, "none of the first records can be read.*not valid JSON"),
    ],
)
def test_mistakes_are_named(events, settings, message):
    with pytest.raises(StreamfmError, match=message):
        kinds(events, **settings)


EVENTS = 20_000
ROWS = np.arange(EVENTS)
NOW = 1_700_000_000


def zipf(rng, values, exponent=1.1):
    weights = np.arange(1, values + 1) ** -exponent
    return rng.choice(values, EVENTS, p=weights / weights.sum())


def packed(form, seconds):
    return pd.to_datetime(seconds, unit="s").strftime(form).astype(int)


def clicks_from(rng, log_odds):
    return rng.random(EVENTS) < 1 / (1 + np.exp(1.5 - log_odds))


COLUMNS = {
    "category": {
        "zip code": lambda rng: rng.integers(1000, 99_999, 3000)[zipf(rng, 3000)],
        "padded code": lambda rng: [f"{number:04}" for number in rng.geometric(0.02, EVENTS)],
        "dense id": lambda rng: rng.integers(0, 300, EVENTS),
        "ranked id": lambda rng: zipf(rng, 5000),
        "steeply ranked id": lambda rng: zipf(rng, 100_000, 1.4),
        "endless ranks": lambda rng: rng.zipf(1.3, EVENTS) % 2**40,
        "shuffled id": lambda rng: rng.permutation(500)[zipf(rng, 500)],
        "hash": lambda rng: rng.integers(-(2**63), 2**63 - 1, 900)[zipf(rng, 900)],
        "short hash": lambda rng: rng.integers(-(2**31), 2**31, 900)[zipf(rng, 900)],
        "id with a sentinel": lambda rng: np.where(rng.random(EVENTS) < 0.6, -1, 100_000 + zipf(rng, 200)),
        "id as large as a time": lambda rng: rng.integers(NOW, NOW + 10**8, 900)[zipf(rng, 900)],
        "id from a billion": lambda rng: 10**9 + rng.integers(0, 10**6, EVENTS),
        "busy stream's user": lambda rng: rng.permutation(10**6)[:EVENTS],
        "YYYYMMDD": lambda rng: packed("%Y%m%d", NOW + ROWS * 600),
        "YYMMDDHH": lambda rng: packed("%y%m%d%H", NOW + ROWS * 60),
        "YYYYMMDDHH": lambda rng: packed("%Y%m%d%H", NOW + ROWS * 60),
        "small count": lambda rng: rng.poisson(3, EVENTS),
        "few prices": lambda rng: rng.choice([0.99, 4.99, 9.99], EVENTS),
        "constant": lambda rng: np.full(EVENTS, NOW),
        "list of ids": lambda rng: rng.geometric(0.02, (EVENTS, 2)).tolist(),
    },
    "number": {
        "count": lambda rng: rng.geometric(0.03, EVENTS) - 1,
        "wide count": lambda rng: rng.lognormal(4, 1.5, EVENTS).astype(int),
        "count that is mostly 0": lambda rng: rng.geometric(0.02, EVENTS) * (rng.random(EVENTS) < 0.2),
        "count with 999": lambda rng: np.where(rng.random(EVENTS) < 0.5, 999, rng.geometric(0.05, EVENTS)),
        "count with -1": lambda rng: np.where(rng.random(EVENTS) < 0.5, -1, rng.geometric(0.05, EVENTS)),
        "balance": lambda rng: rng.integers(-500, 500, EVENTS),
        "age": lambda rng: (18 + rng.gamma(4, 5, EVENTS)).astype(int),
        "cents": lambda rng: rng.lognormal(3, 1, EVENTS).astype(int) * 100 + 99,
        "price": lambda rng: rng.uniform(1, 100, EVENTS).round(2),
    },
    "time": {
        "seconds": lambda rng: NOW + ROWS // 10,
        "a busy stream's seconds": lambda rng: NOW + ROWS // 7000,
        "fractional seconds": lambda rng: NOW + ROWS / 70,
        "milliseconds": lambda rng: NOW * 1000 + ROWS * 7 + rng.integers(0, 9000, EVENTS),
        "microseconds": lambda rng: NOW * 10**6 + ROWS * 7001,
        "nanoseconds": lambda rng: NOW * 10**9 + ROWS * 7_000_001,
        "shuffled": lambda rng: NOW + rng.integers(0, 10**6, EVENTS),
        "whole hours": lambda rng: (NOW // 3600 + rng.integers(0, 200, EVENTS)) * 3600,
        "0 for never": lambda rng: (NOW - rng.integers(0, 10**7, EVENTS)) * (rng.random(EVENTS) < 0.5),
    },
}


@pytest.mark.parametrize("settings", [{}, {"label": None, "clicks": "c"}], ids=["noise", "join"])
def test_ids_counts_and_times_are_told_apart_without_help_from_labels(settings):
    rng = np.random.default_rng(0)
    table = pa.table({name: make(rng) for columns in COLUMNS.values() for name, make in columns.items()})
    if not settings:
        table = table.append_column("y", pa.array(rng.random(EVENTS) < 0.1))
    assert kinds(table, **settings) == {name: kind for kind, columns in COLUMNS.items() for name in columns}


def test_labels_decide_where_the_values_mislead():
    rng = np.random.default_rng(0)
    level, item, user = rng.integers(0, 1000, EVENTS), rng.geometric(0.02, EVENTS), rng.permutation(10**6)[:EVENTS]
    y = clicks_from(rng, level / 500 - 1 + rng.normal(size=item.max() + 1)[item] + user / 3e6)
    found = kinds(pa.table({"y": y, "level": level, "item": item, "user": user}))
    assert found == {"level": "number", "item": "category", "user": "category"}


def test_an_id_that_grows_while_the_click_rate_drifts_stays_an_id():
    rng = np.random.default_rng(0)
    table = pa.table({"y": clicks_from(rng, ROWS / 5000 - 2), "story": ROWS + rng.integers(0, 2000, EVENTS)})
    assert kinds(table) == {"story": "category"}


def test_the_sample_does_not_depend_on_the_format_or_the_chunks():
    table = pa.table({f"c{number}": ROWS % 10 + ROWS // 100 * number for number in range(60)})
    lines = pl.from_arrow(table).write_ndjson().encode()
    samples = [Sample.of(list(chunks_of(events, size))) for events, size in [(table, 2000), (table, 777), (lines, 999)]]
    assert samples[0].values == samples[1].values == samples[2].values
    assert Sample.of(list(chunks_of(table[:17_000], 2000))).values == samples[0].values
    assert len(set(samples[0].values["c0"])) == 10


def test_only_records_that_meet_where_are_sampled():
    rows = [{"type": "shown", "y": 0, "site": "a"}, {"type": "paid", "amount": 3}] * 10
    assert kinds(rows, where="type=shown") == {"site": "category"}


@pytest.mark.parametrize(
    ("values", "seconds_apart", "is_dropped"),
    [
        (ROWS, 0, True),
        (ROWS[::-1] * 3 + 10**12 // 7, 0, True),
        ([f"r{row}" for row in ROWS], 0, True),
        (ROWS[:500], 0, False),
        (ROWS // 2, 0, False),
        (ROWS % 15_000, 0, False),
        (ROWS * 7919 % 20_011, 0.001, False),
        (ROWS * 7919 % 20_011, 1, True),
    ],
)
def test_a_per_event_id_is_dropped_only_on_strong_evidence(values, seconds_apart, is_dropped, caplog):
    rows = np.arange(len(values))
    table = pa.table({"y": rows % 3 == 0, "a": values, "at": NOW + rows * seconds_apart})
    with caplog.at_level(logging.INFO):
        assert ("a" not in kinds(table)) == is_dropped == ("'a' is left out as a per-event id" in caplog.text)
    assert "a" in kinds(table, category="a")


def test_a_per_event_id_is_kept_if_there_is_nothing_else():
    assert kinds(pa.table({"y": ROWS % 2, "a": ROWS})) == {"a": "category"}


LEAKS = {
    "copy": lambda rng, y: y.astype(int),
    "opposite": lambda rng, y: np.where(y, "stayed", "left"),
    "nearly a copy": lambda rng, y: y & (rng.random(len(y)) > 0.003),
    "recoding": lambda rng, y: rng.integers(0, 3, len(y)) * 2 + y,
    "time of the click": lambda rng, y: pa.array(NOW + np.arange(len(y)), mask=~y),
    "id of the click": lambda rng, y: pa.array([f"{number:x}" for number in rng.permutation(len(y))], mask=~y),
    "cost": lambda rng, y: y * rng.random(len(y)),
    "revenue of some clicks": lambda rng, y: y * rng.integers(1, 999, len(y)) * (rng.random(len(y)) < 0.3),
    "profit": lambda rng, y: y * (rng.random(len(y)) < 0.5) * 2.0 - rng.random(len(y)),
    "seconds watched": lambda rng, y: np.where(y, 7.3, 0) + rng.random(len(y)) * 7.3,
    "tag": lambda rng, y: [["seen", f"t{row % 50}", *["opened"] * int(click)] for row, click in enumerate(y)],
}


@pytest.mark.parametrize("rate", [0.002, 0.3])
@pytest.mark.parametrize("leak", LEAKS)
def test_a_field_that_gives_the_label_away_stops_training(leak, rate):
    rng = np.random.default_rng(0)
    y = rng.random(EVENTS) < rate
    table = pa.table({"y": y, "site": ROWS % 7, "a": LEAKS[leak](rng, y)})
    with pytest.raises(StreamfmError, match=r"^'a' gives the label away[^;]*--ignore a, or confirm it with --\w+ a$"):
        kinds(table)


def test_a_leak_can_be_ignored_or_confirmed():
    table = pa.table({"y": ROWS % 3 == 0, "site": ROWS % 7, "a": ROWS % 3})
    assert list(kinds(table, ignore="a")) == ["site"]
    for confirmation in ("category", "number", "value", "fields"):
        assert "a" in kinds(table, **{confirmation: "a"})


def test_a_toy_input_in_python_draws_only_a_warning(caplog):
    rows = [{"y": 1, "a": "news"}, {"y": 0, "a": "games"}]
    assert list(kinds(rows * 5000)) == ["a"]
    assert "gives the label away" in caplog.text
    with pytest.raises(StreamfmError, match="gives the label away"):
        kinds(rows * 50, sources="clicks.csv")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("events", "rate", "tries"), [(8, 0.5, 30), (40, 0.3, 30), (2000, 0.003, 5), (EVENTS, 0.002, 1)]
)
@pytest.mark.parametrize("is_sorted", [False, True])
def test_no_leak_is_found_by_chance_or_in_a_strong_predictor(events, rate, tries, is_sorted):
    rng, rows = np.random.default_rng(0), np.arange(events)
    for _ in range(tries):
        y = rng.random(events) < rate
        y = np.sort(y) if is_sorted else y
        columns = {f"of {values}": rng.integers(0, values, events) for values in (2, 3, 10, 1000, 10**9)}
        columns |= {"row": rows, "at": NOW + rows, "elapsed": rows / 7, "pair": rows // 2, "day": rows // 701}
        columns |= {"strong": y + rng.normal(0, 0.5, events), "rare": rng.random(events) < np.where(y, 0.3, 0.01)}
        kinds(pa.table({"y": y} | columns), sources="clicks.csv")


def test_a_copy_is_found_in_a_log_sorted_by_label():
    with pytest.raises(StreamfmError, match="gives the label away"):
        kinds(pa.table({"y": ROWS < 900, "a": ROWS < 900, "site": ROWS % 7}))


def test_fields_that_are_carried_over_are_not_inferred_again(tmp_path):
    table = pa.table({"y": ROWS % 3 == 0, "a": ROWS % 3, "row": ROWS, "site": ROWS % 7})
    with Learner(label="y", category="a,row", store=tmp_path / "old") as learner:
        learner.learn(table)
    with Learner(carry_from=tmp_path / "old") as learner:
        learner.learn(table.append_column("new row", pa.array(ROWS)).append_column("new", pa.array(ROWS % 5)))
        assert [field.name for field in trainer_of(learner).schema.fields] == ["a", "new", "row", "site"]
    with Learner(carry_from=tmp_path / "old") as learner, pytest.raises(StreamfmError, match="'new' gives the"):
        learner.learn(table.append_column("new", table["y"]))


@pytest.mark.parametrize(
    ("name", "label", "leak", "left_out", "numbers"),
    [
        ("kuairand.csv.gz", "is_click", [], ["time_ms", "date"], ["duration_ms"]),
        ("criteo.tsv.gz", "1", [], [], [str(column) for column in range(2, 15)]),
        ("avazu.csv.gz", "click", [], ["id", "hour"], []),
        ("bank.csv.gz", "y", ["duration"], [], []),
    ],
)
def test_real_logs_train_as_well_as_with_fields_set_by_hand(datasets, name, label, leak, left_out, numbers):
    chunks = [chunk for chunk in file_chunks(datasets / name, header=label != "1") if len(chunk)]
    table = pa.concat_tables(chunk.table for chunk in chunks)
    renamed = {column: f"x{number * 7 % 41}" for number, column in enumerate(table.column_names)}
    anonymous = table.rename_columns(renamed)
    found = kinds_in(chunks, label=label, sources=name)  # a strong predictor is no reason to stop
    assert kinds(anonymous, label=renamed[label]) == {renamed[column]: kind for column, kind in found.items()}

    def loss(events, **settings):
        learner = Learner(monitor=False, memory="512MiB", **settings)
        learner.learn(events)
        assert not learner.summary()["rejected"]
        return learner.summary()["logloss"]

    columns = set(table.column_names) - {label, *leak, *left_out}
    by_hand = loss(
        table, label=label, fields={column: "number" if column in numbers else "category" for column in columns}
    )
    assert loss(anonymous, label=renamed[label], ignore=[renamed[column] for column in leak]) < 1.005 * by_hand
