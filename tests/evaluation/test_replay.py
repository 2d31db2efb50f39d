"""Served figures of `train` on files and pipes."""

import json
import threading

import numpy as np
import pytest

from streamfm.evaluation import pending, read_ahead
from streamfm.pipeline import train as run_pipeline
from streamfm.pipeline.run import Run
from streamfm.settings import Settings
from tests.commands import refusal, run, train
from tests.evaluation.support import (
    FIELDS,
    SETTINGS,
    START,
    as_scikit_learn,
    drifting,
    reported,
    saved,
    served_by_a_plain_loop,
)
from tests.events import same_bits

EVENTS = drifting(12_000)
COUNTS = np.arange(1, len(EVENTS) + 1)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return saved(EVENTS, tmp_path_factory.mktemp("logs") / "log.csv")


def trained(source, **settings):
    run = Run(Settings.of({"sources": [str(source)], **SETTINGS, **settings}))
    run_pipeline(run, run.open_sources(), threading.Event())
    return run


def assert_served_as(summary, frame, scores, prefix="served_"):
    has_score = ~np.isnan(scores)
    assert summary[f"{prefix}events"] == has_score.sum()
    assert reported(summary, prefix) == as_scikit_learn(frame.click[has_score], scores[has_score])


@pytest.mark.parametrize("delay", [1000, 4500])
def test_a_delay_in_events_scores_as_a_plain_loop_does(log, model, delay):
    step = delay // 10
    known = np.floor((COUNTS - delay) / step + 0.5).astype(int) * step
    assert abs(COUNTS - known - delay).max() <= delay / 10
    summary = trained(log, model=model, delay=delay).summary()
    assert_served_as(summary, EVENTS, served_by_a_plain_loop(EVENTS, known, model=model, fields="ad,user"))
    assert summary["served_logloss"] > summary["logloss"]


def test_a_delay_of_one_event_is_progressive(tmp_path):
    frame = EVENTS[:400]
    summary = trained(saved(frame, tmp_path / "log.csv"), delay=1).summary()
    assert_served_as(summary, frame, served_by_a_plain_loop(frame, np.arange(400), fields="ad,user"))


def test_a_delay_in_time_goes_by_the_events_own_clock(tmp_path):
    gaps = np.random.default_rng(0).exponential(1, len(EVENTS)) * np.where(COUNTS % 4000 < 2000, 0.2, 5)
    frame = EVENTS.assign(at=START + gaps.cumsum().round())
    known = frame["at"].searchsorted(np.floor((frame["at"] - 600) / 60 + 0.5) * 60, "right")
    summary = trained(saved(frame, tmp_path / "log.csv"), time="at", delay="10m").summary()
    assert_served_as(summary, frame, served_by_a_plain_loop(frame, known, fields="ad,user"))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_a_delay_too_long_for_memory_reads_twice_and_gives_the_same(tmp_path, monkeypatch, suffix):
    log = saved(drifting(40_000), tmp_path / f"log{suffix}")
    in_memory = trained(log, delay=15_000)
    monkeypatch.setattr(read_ahead, "_MOST_BYTES", 100_000)
    monkeypatch.setattr(pending, "_MOST_BYTES", 50_000)
    twice = trained(log, delay=15_000)
    assert twice.summary() == in_memory.summary()
    assert "_file" in vars(twice.evaluator.sampler.pending)


@pytest.mark.parametrize("settings", [{}, {"keep_negatives": 0.5}, {"engine": "torch"}], ids=str)
def test_measuring_changes_nothing_that_is_learned(log, settings):
    measured, run = trained(log, **settings), Run(Settings.of({"sources": [str(log)], **SETTINGS, **settings}))
    run.start_evaluating = lambda sources: None
    run_pipeline(run, run.open_sources(), threading.Event())
    assert measured.summary()["served_events"] > 0 == run.summary()["served_events"]
    assert same_bits(measured.trainer.model, run.trainer.model)


@pytest.mark.slow
def test_by_default_a_sample_comes_close_to_the_exact_figures(tmp_path):
    log = saved(drifting(400_000), tmp_path / "log.csv")
    sampled, exact = trained(log).summary(), trained(log, delay=1000).summary()
    assert (sampled["served_is_sample"], exact["served_is_sample"]) == (True, False)
    assert 15_000 < sampled["served_events"] < 80_000
    assert abs(sampled["served_logloss"] - exact["served_logloss"]) < (exact["served_logloss"] - exact["logloss"]) / 5
    assert sampled["served_auc"] == pytest.approx(exact["served_auc"], abs=0.01)


@pytest.mark.parametrize(
    ("flags", "age"),
    [
        ([], "1,000 events"),
        (["--checkpoint-every", 3000], "3,000 events"),
        (["--time", "at"], "60s of event time"),
        (["--time", "at", "--publish-every", "10m"], "10m of event time"),
    ],
)
def test_the_default_delay_follows_the_settings_and_is_told(log, flags, age):
    lines = run("train", log, *FIELDS, *flags).stderr
    assert f"scored by a model {age} old (--delay sets that)" in lines
    assert 0 < lines.index("served log loss") < lines.index("progressive log loss")
    assert "the log loss of FFM is" in lines
    assert "against shadow LR (95% interval" in lines


def test_behind_a_join_the_model_is_a_window_older(tmp_path):
    shown = saved(EVENTS.drop(columns="click"), tmp_path / "shown.csv")
    clicks = saved(EVENTS[EVENTS.click == 1][["id", "at"]], tmp_path / "clicks.csv")
    join = "--clicks", clicks, "--join-on", "id", "--time", "at", "--window", "10m", "--complete", *FIELDS[2:]
    implied = train(shown, *join)
    assert implied["delay"]["seconds"] == 600 + 60 + 60
    labelled = train(saved(EVENTS, tmp_path / "log.csv"), *FIELDS, "--time", "at", "--delay", "12m")
    assert reported(train(shown, *join, "--delay", "12m"), "served_") == pytest.approx(reported(labelled, "served_"))
    assert implied["served_logloss"] == pytest.approx(labelled["served_logloss"], rel=0.01)


def test_a_pipe_gives_what_the_file_does(log):
    piped = train("-", *FIELDS, "--delay", 2500, stdin=log.read_text())
    assert reported(piped, "served_") == reported(trained(log, delay=2500).summary(), "served_")


def test_exploded_and_rejected_records_keep_their_scores_apart(tmp_path):
    frame = EVENTS[:1500].assign(slots=[[{"n": n % 3}] * (n % 4) for n in range(1500)])
    frame.loc[::50, "click"] = 7
    summary = trained(saved(frame, tmp_path / "log.jsonl"), explode="slots", delay=1).summary()
    assert summary["rejected"] > 0
    assert summary["served_events"] == summary["learned"]
    assert reported(summary, "served_") == pytest.approx(reported(summary))


def test_a_stray_time_costs_only_its_own_event(tmp_path):
    clean, stray = EVENTS, EVENTS.assign(at=EVENTS["at"] + 86_400 * (COUNTS == 3333))
    first, second = (
        trained(saved(each, tmp_path / "log.csv"), time="at", delay="10m").summary() for each in (clean, stray)
    )
    assert first["served_events"] - second["served_events"] == 1
    assert first["served_logloss"] == pytest.approx(second["served_logloss"], abs=2e-4)


def test_a_delay_that_cannot_be_kept_is_named(log, tmp_path):
    assert "--time" in refusal("train", log, *FIELDS, "--delay", "10m")
    shuffled = saved(EVENTS.sample(frac=1, random_state=0), tmp_path / "shuffled.csv")
    assert "out of time order" in run("train", shuffled, *FIELDS, "--time", "at", "--delay", "10m").stderr
    assert "no served figures" in run("train", log, *FIELDS, "--delay", 20_000).stderr


def test_a_baseline_is_judged_on_the_same_events_and_is_no_feature(log, store):
    asked = "--baseline", "truth", "--group-by", "user"
    summary = train(log, "--label", "click", "--ignore", "at,noisy,id", *asked, "--store", store)
    _, baseline = summary["comparisons"]
    same = EVENTS[-summary["served_events"] :]
    assert reported(baseline) == as_scikit_learn(same.click, same.truth)
    assert baseline["difference"] == pytest.approx(summary["served_logloss"] - baseline["logloss"])
    assert baseline["verdict"].endswith("FFM is really worse")
    assert 0.5 < summary["served_grouped_auc"] < baseline["grouped_auc"]
    assert summary["logloss"] == train(log, *FIELDS)["logloss"]


def test_events_without_a_baseline_are_counted_and_left_out_on_both_sides(tmp_path):
    path, odd = tmp_path / "gaps.csv", {100: "n/a", 200: "", 250: -1, 299: 35}
    path.write_text("y,ad,p\n" + "".join(f"{n % 2},{n % 3},{odd.get(n, 0.5)}\n" for n in range(300)))
    done = run("train", path, "--label", "y", "--baseline", "p", "--delay", 10, "--json")
    assert "baseline p has no probability from 0 to 1 for 4 events" in done.stderr
    baseline = json.loads(done.stdout)["comparisons"][-1]
    assert baseline["ours"]["events"] == baseline["events"]
    assert baseline["ours"]["logloss"] - baseline["logloss"] == pytest.approx(baseline["difference"], abs=1e-6)


def test_a_config_that_brings_back_an_ignored_field_is_warned_of(log, tmp_path):
    (tmp_path / "other.toml").write_text('ignore = ["at", "id", "noisy"]')
    assert "also learns from truth," in run("train", log, *FIELDS, "--versus", tmp_path / "other.toml").stderr


def test_a_store_that_has_learned_from_the_baseline_is_refused(log, store):
    train(log, "--label", "click", "--ignore", "at,noisy,id", "--store", store)
    assert "one of the model's fields" in refusal("train", log, "--store", store, "--baseline", "truth")


def test_other_configs_get_what_they_would_alone_and_are_not_published(log, tmp_path, store):
    configs = {"lr.toml": 'model = "lr"\nstore = "elsewhere"', "users.toml": 'fields = ["user"]'}
    for name, text in configs.items():
        (tmp_path / name).write_text(text)
    versus = [flag for name in configs for flag in ("--versus", tmp_path / name)]
    summary = train(log, *FIELDS, *versus, "--store", store)
    lr, users, _ = summary["comparisons"]
    assert reported(lr) == reported(trained(log, model="lr", delay=1000).summary(), "served_")
    assert reported(users) == reported(trained(log, fields="user", delay=1000).summary(), "served_")
    assert users["is_real"]
    assert users["interval"][0] < users["difference"] < users["interval"][1] < 0
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([*configs, "store"])


@pytest.mark.parametrize(("text", "fault"), [('label = "ad"', "has another label"), ("kk = 1", "no setting 'kk'")])
def test_a_config_that_cannot_be_compared_is_named(log, tmp_path, text, fault):
    (tmp_path / "other.toml").write_text(text)
    message = refusal("train", log, *FIELDS, "--versus", tmp_path / "other.toml")
    assert "other.toml" in message
    assert fault in message
