"""What the monitor measures, and what it says about it."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pytest

import streamfm
from streamfm.dashboard.view import Viewer
from streamfm.errors import StreamfmError
from streamfm.monitoring.history import extended, point_type
from streamfm.simulation import AD_COLUMNS, Column, Traffic
from streamfm.sources.opening import Sources
from streamfm.sources.stream import Source
from tests.events import log_loss, same_bits
from tests.internals import run_of, shown_learner, trainer_of

SETTINGS = {"label": "click", "slices": "device.os,ad.format,position"}


def watched(first, **settings):
    """A learner whose points go by events, as for a file, so that the clock plays no part."""
    learner = shown_learner(**SETTINGS | settings)
    learner.learn(first[:10_000])
    run_of(learner).monitor.watch(Sources(Source(), until_end=True))
    learner.learn(first[10_000:])
    return learner


def findings(learner):
    return [finding["text"] for finding in Viewer(run_of(learner)).view()["findings"]]


def with_column(table, name, values):
    return table.set_column(table.column_names.index(name), name, pa.array(values))


@pytest.fixture(scope="module")
def traffic():
    table = Traffic().take(500_000).table.combine_chunks()
    return table[:400_000], table[400_000:]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "stream"),
    [("ffm", {}), ("lr", {"drift": 0.05}), ("fm", {"click_rate": 0.005}), ("poly2", {"click_rate": 0.4, "seed": 1})],
)
def test_a_healthy_stream_never_has_a_finding(model, stream):
    source = Traffic(**stream)
    learner = watched(source.take(12_000).table, model=model)
    for _ in range(40):
        learner.learn(source.take(15_000).table)
        assert findings(learner) == []


def test_a_real_log_has_no_finding(datasets):
    table = pa.csv.read_csv(datasets / "kuairand.csv.gz")
    learner = watched(table[:20_000], label="is_click", ignore="time_ms,date", number="duration_ms", slices="tab")
    for start in range(20_000, len(table), 10_000):
        learner.learn(table[start : start + 10_000])
        assert findings(learner) == []


def test_a_field_that_is_renamed_is_named_with_its_cause_until_it_is_back(traffic):
    past, future = traffic
    learner = watched(past)
    run_of(learner).monitor.recorder.started_at -= 60
    run_of(learner).monitor.recorder._looked_at = -np.inf
    learner.learn(future[:20_000].rename_columns({"device.os": "device.os_name"}).to_pylist())
    text = findings(learner)[0]
    found = re.fullmatch(
        r"device.os has been 100% missing since event ([\d,]+) \(was 2%\); .* device.os_name, .*", text
    )
    assert found, text
    assert int(found[1].replace(",", "")) == pytest.approx(400_000, abs=6000)
    learner.learn(future[20_000:])
    assert findings(learner) == []


def test_values_that_are_suddenly_new_are_named(traffic):
    past, future = traffic
    learner = watched(past)
    learner.learn(with_column(future[:20_000], "site", [f"new{n}" for n in range(20_000)]))
    assert re.match(
        r"100% of the values of site have been new to the model since .* \(was [12]%\)", findings(learner)[0]
    )


@pytest.mark.slow
def test_a_slice_that_the_model_cannot_follow_is_named(traffic):
    past, future = traffic
    learner = watched(past)
    trainer_of(learner).rates = trainer_of(learner).rates._replace(
        linear=np.float32(0), cross=np.float32(0), gain=np.float32(0)
    )
    is_lost = pc.equal(future["ad.format"], "video").to_numpy() & (np.arange(len(future)) % 2 == 0)
    learner.learn(with_column(future, "click", future["click"].to_numpy() * ~is_lost))
    assert any(
        re.fullmatch(r"ad.format=video is over-predicted (1.[6-9]|2(\.1)?) times", each) for each in findings(learner)
    )


@pytest.mark.slow
def test_a_shift_in_effects_a_fall_in_clicks_and_rejects_are_named(traffic):
    past, future = traffic
    clicks = future["click"].to_numpy()
    for changed, expected in (
        (np.roll(clicks, 1), "The model has fitted worse since event (39|40)"),
        (clicks * (np.arange(len(clicks)) % 3 == 0), r"The click rate has been 3.\d+% since .* \(was (9.9|10.0)"),
        (np.where(np.arange(len(clicks)) % 10, clicks, 7), "10% of records have been rejected since"),
    ):
        learner = watched(past)
        learner.learn(with_column(future, "click", changed)[:40_000])
        assert any(re.match(expected, each) for each in findings(learner)), findings(learner)


@pytest.mark.slow
@pytest.mark.parametrize(("churn", "memory", "is_too_small"), [(0, "1MiB", True), (300, "8MiB", False)])
def test_evicting_live_rows_is_named_and_evicting_dead_ones_is_not(churn, memory, is_too_small):
    columns = (*AD_COLUMNS[1:], Column("session", 1000 if churn else 200_000, churn=churn))
    learner = watched(Traffic(columns).take(400_000).table, memory=memory)
    assert learner.summary()["evictions"] > 20_000
    assert any("raise --memory" in each for each in findings(learner)) == is_too_small


def test_recent_figures_equal_plain_sums_and_the_shadow_is_a_real_lr(traffic):
    table = traffic[0][:60_000]
    learner, clicks = streamfm.Learner(**SETTINGS, chart_every="1h"), table["click"].to_numpy()
    scores, plain = learner.learn(table), streamfm.Learner(label="click", model="lr").learn(table)
    learned = Viewer(run_of(learner)).view()["learned"]
    assert learned["recent"]["logloss"] == pytest.approx(log_loss(clicks, scores))
    assert learned["recent"]["shadow_logloss"] == pytest.approx(log_loss(clicks, plain))
    assert learned["recent"]["normalised_entropy"] == pytest.approx(
        log_loss(clicks, scores) / log_loss(clicks, clicks.mean())
    )
    assert learned["recent"]["auc"] == pytest.approx(learner.summary()["auc"], abs=0.001)
    assert sum(group["predicted"] * group["weight"] for group in learned["reliability"]) == pytest.approx(
        scores.sum(), rel=0.002
    )

    slices = {(each["field"], each["value"]): each for each in learned["slices"]}
    for value, chosen in ("ios", pc.equal(table["device.os"], "ios")), ("(missing)", table["device.os"].is_null()):
        chosen = chosen.fill_null(False).to_numpy()
        assert slices["device.os", value]["calibration"] == pytest.approx(scores[chosen].sum() / clicks[chosen].sum())
    user = next(field for field in learned["fields"] if field["name"] == "user.id")
    assert user["missing"] == table["user.id"].null_count / len(table)
    assert user["unseen"] == len(table["user.id"].unique()) / len(table)


def test_monitoring_changes_nothing_that_is_learned_and_outlasts_a_restart(traffic, store):
    table = traffic[0][:40_000]
    with watched(table[:20_000], store=store) as first:
        pass
    second, whole = streamfm.Learner(store=store), watched(table)
    assert run_of(second).monitor.recorder.history.tobytes() == run_of(first).monitor.recorder.history.tobytes()
    second.learn(table[20_000:])
    assert same_bits(trainer_of(second).model, trainer_of(whole).model)  # the shadow's weights too
    unwatched = streamfm.Learner(label="click", monitor=False)
    unwatched.learn(table)
    assert (unwatched.score(table) == whole.score(table)).all()


def test_the_heat_map_finds_the_pair_that_matters():
    random = np.random.default_rng(0)
    columns = {name: random.integers(0, 4, 40_000) for name in "abcde"}
    columns["click"] = random.random(40_000) < np.where(columns["b"] == columns["d"], 0.6, 0.1)
    learner = watched(pa.table(columns), slices="")
    learner.close()
    pairs = np.array(Viewer(run_of(learner)).view()["learned"]["pairs"])
    assert pairs[1, 3] == pairs[3, 1] > 3 * np.sort(pairs.ravel())[-3]


def test_a_month_of_history_is_bounded_loses_no_event_and_keeps_the_last_minutes_fine():
    points = np.zeros(0, point_type(1))
    for number in range(3000):
        point = np.zeros(1, points.dtype)
        point["end"], point["seconds"], point["events"] = 1000 * number, 1000, 7
        points = extended(points, point, keep_even=False)
    assert (len(points), points["events"].sum(), points["seconds"][-50:].max()) == (720, 21_000, 1000)
    assert (np.diff(points["end"]) == points["seconds"][1:]).all()


def test_a_slice_must_be_a_field(traffic):
    with pytest.raises(StreamfmError, match=r"did you mean 'device\.os'"):
        streamfm.Learner(label="click", slices="device.oss").learn(traffic[0][:100])
