import json
import re

import numpy as np
import pytest

import streamfm
from streamfm.simulation import Funnel, Traffic
from tests.internals import run_of, trainer_of
from tests.joining.support import START, WINDOW, click, impression, join, join_sources, labels_in, offline_join, steady


def without(clicks, start, end):
    return [record for record in clicks if not START + start <= record["time"] < START + end]


def wrong_labels(learner, shown, clicks):
    expected = offline_join(shown, clicks)
    return sum(label != expected[n] for n, label in labels_in(learner, len(shown)).items())


@pytest.mark.slow
@pytest.mark.parametrize("per_second", [2, 20])
def test_a_hole_pauses_learning_until_the_operator_skips_it(tmp_path, store, per_second):
    shown, clicks = steady(6000 * per_second, per_second)
    holed = without(clicks, 3000, 3600)
    summary = join(tmp_path, shown, holed, store=store).summary()
    assert 0 < summary["learned"] < 3000 * per_second
    assert summary["learned"] + summary["join"]["pending"] == len(shown)

    skip = re.search(r"--skip (\S+)", summary["join"]["paused"])[1]
    learner = join(tmp_path, shown, holed, store=store, skip=skip)
    assert learner.summary()["join"]["paused"] is None
    assert learner.summary()["left_out"] <= (WINDOW + 610) * per_second
    assert learner.summary()["learned"] > 4000 * per_second
    assert wrong_labels(learner, shown, clicks) <= 2


def test_clicks_that_fill_a_hole_count_however_late_they_come(tmp_path, store):
    shown, clicks = steady(60_000)
    holed = without(clicks, 3000, 3600)
    assert join(tmp_path, shown, holed, store=store).summary()["join"]["paused"]
    backlog = [record for record in clicks if START + 3000 <= record["time"] < START + 3600]
    learner = join(tmp_path, shown, holed + backlog[::2] + backlog[1::2], store=store, complete=True)
    assert labels_in(learner, len(shown)) == offline_join(shown, clicks)


@pytest.mark.parametrize(("start", "end"), [(-1, 2000), (4000, 9000)])
def test_impressions_from_before_the_first_click_or_after_the_last_are_skipped(tmp_path, start, end):
    shown, clicks = steady(60_000)
    learner = join(tmp_path, shown, without(clicks, start, end), complete=True)
    assert 33_000 < learner.summary()["learned"] < 41_000
    assert wrong_labels(learner, shown, clicks) < 80


@pytest.mark.slow
@pytest.mark.parametrize(("night_per_second", "night_rate"), [(0.01, 0.2), (0.01, 0), (0.1, 0.02), (10, 0.005)])
def test_a_quiet_night_or_fewer_clicks_do_not_trip_it(tmp_path, night_per_second, night_rate):
    random, night = np.random.default_rng(0), 4 * 3600 if night_per_second < 1 else 3600
    stretches = [
        (0, 2000, 10, 0.2),
        (2000, 2000 + night, night_per_second, night_rate),
        (2000 + night, 4000 + night, 10, 0.2),
    ]
    shown, clicks = [], []
    for start, end, per_second, rate in stretches:
        for time in np.arange(start, end, 1 / per_second).tolist():
            if random.random() < rate:
                clicks.append(click(len(shown), time + min(random.lognormal(3, 1), WINDOW)))
            shown.append(impression(len(shown), time))
    clicks.sort(key=lambda record: record["time"])
    assert labels_in(join(tmp_path, shown, clicks, complete=True), len(shown)) == offline_join(shown, clicks)


def test_times_that_are_rounded_to_the_hour_do_not_trip_it(tmp_path):
    shown = [impression(n, n // 2000 * 3600) for n in range(30_000)]
    clicks = [click(n, n // 2000 * 3600 + n % 2000 // 100) for n in range(0, 30_000, 5)]
    assert labels_in(join(tmp_path, shown, clicks, complete=True), len(shown)) == offline_join(shown, clicks)


def few_clicks(random):
    return steady(72_000, rate=0.0001)


def bursts(random):
    shown = [impression(n, n // 8000 * 7200 + n % 8000 / 1000) for n in range(96_000)]
    return shown, [
        click(n, shown[n]["time"] - START + min(random.lognormal(4, 1), WINDOW)) for n in range(0, 96_000, 2)
    ]


def stamped_in_batches(random):
    shown, clicks = steady(72_000)
    return shown, [record | {"time": record["time"] // 300 * 300 + 300} for record in clicks]


@pytest.mark.slow
@pytest.mark.parametrize("traffic", [few_clicks, bursts, stamped_in_batches])
def test_uneven_clicks_do_not_trip_it(tmp_path, traffic):
    shown, clicks = traffic(np.random.default_rng(0))
    clicks.sort(key=lambda record: record["time"])
    assert labels_in(join(tmp_path, shown, clicks, complete=True), len(shown)) == offline_join(shown, clicks)


@pytest.mark.slow
@pytest.mark.parametrize("window", ["10m", "1h"])
def test_served_calibration_holds_through_a_ten_minute_hole(tmp_path, store, window):
    funnel = Funnel(Traffic(), start=START, per_second=100, longest_delay=600)
    stretch = funnel.take(900_000 if window == "1h" else 600_000)
    hole = (START + 4500) * 1000
    clicks = [line for line in stretch.clicks.splitlines(True) if not 0 <= json.loads(line)["time"] - hole < 600_000]
    (tmp_path / "shown.jsonl").write_bytes(stretch.impressions)
    (tmp_path / "clicks.jsonl").write_bytes(b"".join(clicks))
    unseen, calibrations = funnel.traffic.take(20_000), {}

    def serve(learner):
        if (
            run_of(learner).last_checkpoint
            and run_of(learner).last_checkpoint.name not in calibrations
            and trainer_of(learner).events >= 400_000
        ):
            served = streamfm.load(store).score(unseen.table)
            calibrations[run_of(learner).last_checkpoint.name] = served.mean() / unseen.probabilities.mean()

    settings = {"join_on": "id", "time": "time", "ignore": "time", "window": window, "skip_outages": True}
    settings |= {"store": store, "checkpoint_every": 20_000, "memory": "64MiB"}
    learner = join_sources(tmp_path / "shown.jsonl", tmp_path / "clicks.jsonl", serve, **settings)
    assert learner.summary()["left_out_by_reason"]["skipped"] >= 60_000
    assert len(calibrations) >= 6
    assert all(0.9 < calibration < 1.1 for calibration in calibrations.values()), calibrations
