import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pytest

import streamfm
from streamfm.errors import StreamfmError
from streamfm.times import iso
from tests.commands import refusal, run, train
from tests.events import same_bits, stored_model
from tests.joining.support import (
    GRACE,
    JOIN,
    START,
    TELLTALE,
    WINDOW,
    click,
    config,
    impression,
    join,
    join_sources,
    labels_in,
    messy,
    offline_join,
    steady,
    stored_labels,
    written,
)
from tests.soak.killing import train_through_kills

YEAR = 365 * 86_400


@pytest.mark.parametrize("seed", range(3))
def test_labels_equal_an_offline_joins_and_every_record_is_counted(tmp_path, seed):
    shown, clicks = messy(30_000, seed)
    learner = join(tmp_path, shown, clicks, complete=True)
    expected, summary = offline_join(shown, clicks), learner.summary()
    assert labels_in(learner, 30_000) == expected
    assert (summary["learned"], summary["left_out_by_reason"]) == (30_000, {"duplicate_impression": 1500})
    counts = summary["join"]
    assert counts["matched_clicks"] == sum(expected.values())
    assert counts["orphan_clicks"] == sum(int(record["request"][1:]) >= 10_000 for record in clicks)
    assert sum(counts[f"{name}_clicks"] for name in ("matched", "double", "late", "orphan")) == len(clicks)
    assert min(counts[f"{name}_clicks"] for name in ("early", "double", "late")) > 100


def test_each_kind_of_click(tmp_path):
    shown = [impression(n, 1000 + n) for n in range(6)]
    clicks = [click(0, 995), click(1, 1010), click(1, 1011), click(9, 1012), click(2, 1002 + WINDOW)]
    clicks += [click(3, 1004 + WINDOW), *[click(99, 1004 + WINDOW + GRACE)] * 2, click(4, 1100), {"time": START}]
    learner = join(tmp_path, shown, clicks, complete=True, grace="8s")
    assert labels_in(learner, 6) == {0: True, 1: True, 2: True, 3: False, 4: False, 5: False}
    counts = learner.summary()["join"]
    assert [counts[f"{name}_clicks"] for name in ("matched", "early", "double", "late", "orphan")] == [3, 1, 1, 2, 3]
    assert counts["rejected_clicks_by_reason"] == {"missing_id": 1}


def test_an_id_that_comes_again_after_its_window_is_a_new_impression(tmp_path):
    shown = [impression(0, 0), impression(0, 5) | {"n": 1}, impression(0, 3 * WINDOW) | {"n": 2}]
    learner = join(tmp_path, shown, [click(0, 3 * WINDOW + 5)], complete=True)
    assert labels_in(learner, 3) == {0: False, 2: True}


def test_duplicates_are_looked_for_in_fixed_memory(tmp_path):
    shown, clicks = steady(40_000, per_second=1000)
    shown += [shown[-500] | {"n": 40_000}, shown[-1500] | {"n": 40_001}]
    summary = join(tmp_path, shown, clicks, complete=True, remember=1000).summary()
    assert (summary["learned"], summary["left_out"]) == (40_001, 1)


@pytest.mark.parametrize("years", [2, 50])
@pytest.mark.parametrize("burst", [1, 100])
def test_stray_times_neither_close_windows_nor_hold_up_the_rest(tmp_path, years, burst):
    shown, clicks = steady(20_000)
    expected = offline_join(shown, clicks)
    for at in 20_000, 7000, 0:
        shown[at:at] = [impression(30_000 + at + n, years * YEAR) for n in range(burst if 0 < at < 20_000 else 1)]
    clicks[500:500] = [click(3, years * YEAR)] * burst
    shown.insert(15_000, impression(99_999, -YEAR))
    learner = join(tmp_path, shown, clicks, complete=True)
    assert labels_in(learner, 100_000) == expected
    summary = learner.summary()
    assert summary["rejected_by_reason"] == {"stray_time": burst + 2, "late_impression": 1}
    assert summary["join"]["rejected_clicks_by_reason"] == {"stray_time": burst}


def test_a_real_jump_in_time_is_believed(tmp_path):
    shown, clicks = steady(4000)
    for record in shown + clicks:
        record["time"] += YEAR * (int(record["request"][1:]) >= 700)
    clicks.sort(key=lambda record: record["time"])
    assert labels_in(join(tmp_path, shown, clicks, complete=True), 4000) == offline_join(shown, clicks)


def test_open_windows_stay_pending_until_their_clicks_come(tmp_path, store):
    shown, clicks = steady(30_000)
    early = [record for record in clicks if record["time"] < START + 2000]
    summary = join(tmp_path, shown, early, store=store).summary()
    closed = sum(record["time"] + WINDOW + GRACE < early[-1]["time"] for record in shown)
    assert (summary["learned"], summary["join"]["pending"]) == (closed, 30_000 - closed)

    summary = join(tmp_path, shown, clicks, store=store, complete=True).summary()
    assert (summary["events"], summary["join"]["pending"], summary["join"]["held_clicks"]) == (30_000, 0, 0)
    assert stored_labels(store, 30_000) == offline_join(shown, clicks)


def test_a_complete_run_keeps_the_clicks_of_impressions_that_come_later(tmp_path, store):
    shown, clicks = steady(20_000)
    for part in shown[:8000], shown[8000:]:
        join(tmp_path, part, clicks, store=store, complete=True)
    assert stored_labels(store, 20_000) == offline_join(shown, clicks)


def test_a_run_on_the_next_files_first_finishes_the_last_ones(tmp_path, store):
    shown, clicks = steady(20_000)
    flags = [*config(tmp_path / "join.toml", **TELLTALE, **JOIN), "--store", store]
    for number, more in enumerate([[], ["--complete"]]):
        these = [[each for each in side if (each["time"] >= START + 1000) == number] for side in (shown, clicks)]
        paths = [written(tmp_path / f"{name}{number}.jsonl", side) for name, side in zip("ic", these, strict=True)]
        train(paths[0], "--clicks", paths[1], *flags, *more)
    assert stored_labels(store, 20_000) == offline_join(shown, clicks)


def test_a_click_for_an_open_window_is_no_sign_of_a_wrong_id(tmp_path):
    shown = [impression(n, 300 * n) for n in range(5)]
    assert labels_in(join(tmp_path, shown, [click(4, 1210)]), 5) == {0: False, 1: False}


def test_scorers_get_nothing_until_a_window_has_closed(tmp_path, store):
    shown, clicks = steady(3000)
    assert join(tmp_path, shown, clicks, store=store).summary()["join"]["pending"] == 3000
    with pytest.raises(StreamfmError, match="held"):
        streamfm.load(store)


@pytest.mark.parametrize("spelled", [iso, lambda time: int(time) * 1000, str])
def test_one_file_told_apart_by_a_type_with_other_names_in_clicks(tmp_path, spelled):
    shown, clicks = steady(5000, per_second=1)
    records = [record | {"type": "view"} for record in shown] + [record | {"type": "click"} for record in clicks]
    records.sort(key=lambda record: record["time"])
    for record in records:
        record["time"] = spelled(record["time"])
        if record["type"] == "click":
            record["at"], record["of"] = record.pop("time"), {"slot": str(record.pop("slot"))}
    path = written(tmp_path / "all.jsonl", records)
    settings = {"where": "type=view", "click_where": "type=click", "click_on": "request,of.slot", "click_time": "at"}
    learner = join_sources(path, path, **TELLTALE, **JOIN, **settings, complete=True)
    assert labels_in(learner, 5000) == offline_join(shown, clicks)
    assert learner.summary()["left_out_by_reason"] == {"filtered": len(clicks)}


@pytest.mark.slow
def test_kills_change_no_bit_and_no_count(request, tmp_path, store):
    kills = request.config.getoption("--kills")
    shown, clicks = messy(kills * 12_000)
    flags = [written(tmp_path / "shown.jsonl", shown), "--clicks", written(tmp_path / "clicks.jsonl", clicks)]
    flags += [*config(tmp_path / "join.toml", **JOIN, fields="n,slot", memory="1MiB"), "--complete"]
    unbroken = train(*flags, "--store", store.with_name("unbroken"))
    summary = train_through_kills(flags, store, kills, seed=0)
    for each in summary, unbroken:
        del each["seconds"], each["snapshot"], each["join"]["bytes"]
        for name in [name for name in each if name.startswith(("served_", "comparisons"))]:
            del each[name]  # they cover only the last run
    assert summary == unbroken
    assert same_bits(stored_model(store, clicks="any"), stored_model(store.with_name("unbroken"), clicks="any"))


def test_a_rewind_and_a_new_store_take_the_join_with_them(tmp_path, store):
    shown, clicks = messy(12_000)
    join(tmp_path, shown, clicks, store=store, complete=True, checkpoint_every=5000, keep=9)
    run("snapshots", "rewind", store, 1)
    carried = join(tmp_path, shown, clicks, store=store.with_name("new"), carry_from=store, complete=True)
    join(tmp_path, shown, clicks, store=store, complete=True)
    assert stored_labels(store, 12_000) == labels_in(carried, 12_000) == offline_join(shown, clicks)
    assert "from a join: name the clicks with --clicks" in refusal("train", tmp_path / "shown.jsonl", "--store", store)


def test_kuairand_as_impressions_and_clicks_reaches_the_loss_of_its_labelled_file(datasets, tmp_path):
    table = pa.csv.read_csv(datasets / "kuairand.csv.gz")
    table = table.append_column("row", pa.array(np.arange(len(table))))
    clicks = table.filter(pc.equal(table["is_click"], 1)).select(["row", "time_ms"])
    delays = np.minimum(np.random.default_rng(0).lognormal(10, 1, len(clicks)), 600_000).astype(int)
    clicks = clicks.set_column(1, "time_ms", pc.add(clicks["time_ms"], delays)).sort_by("time_ms")
    pa.csv.write_csv(table.drop_columns("is_click"), tmp_path / "shown.csv")
    pa.csv.write_csv(clicks, tmp_path / "clicks.csv")

    fields = ["--ignore", "time_ms,date", "--number", "duration_ms"]
    labelled = train(datasets / "kuairand.csv.gz", "--label", "is_click", *fields)
    flags = ["--clicks", tmp_path / "clicks.csv", "--join-on", "row", "--time", "time_ms", "--window", "10m"]
    joined = train(tmp_path / "shown.csv", *flags, *fields, "--complete")
    assert joined["learned"] == labelled["learned"]
    assert joined["logloss"] == pytest.approx(labelled["logloss"], rel=0.002)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda shown, clicks: np.random.default_rng(0).shuffle(clicks), "clicks are too far out of time order"),
        (lambda shown, clicks: np.random.default_rng(0).shuffle(shown), "impressions are too far out of time order"),
        (lambda shown, clicks: [record.pop("slot") for record in clicks], "lacks exactly one value"),
        (lambda shown, clicks: [record.pop("time") for record in clicks], "it has no time"),
        (lambda shown, clicks: [record.update(slot=9) for record in clicks], "none of .* clicks matches"),
        (lambda shown, clicks: clicks.clear(), "there is no click in"),
    ],
)
def test_records_that_do_not_suit_the_join_stop_it_with_nothing_kept(tmp_path, store, spoil, cause):
    shown, clicks = steady(30_000, per_second=2)
    spoil(shown, clicks)
    with pytest.raises(StreamfmError, match=cause):
        join(tmp_path, shown, clicks, store=store, complete=True, checkpoint_every=20_000)
    assert not list(store.glob("manifests/*"))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"join_on": []}, "needs --join-on"),
        ({"window": None}, "needs --window"),
        ({"time": None}, "needs --time"),
        ({"click_on": "request"}, "as many fields"),
        ({"explode": "imp"}, "add a field under 'imp'"),
        ({"join_on": "reqest"}, "did you mean 'request'"),
    ],
)
def test_a_join_that_is_not_fully_described_is_refused(tmp_path, settings, cause):
    with pytest.raises(StreamfmError, match=cause):
        join(tmp_path, *steady(100), **settings)


def test_learn_takes_only_labelled_events():
    with pytest.raises(StreamfmError, match="labelled"):
        streamfm.Learner(clicks="clicks.jsonl").learn({})
