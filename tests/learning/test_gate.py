"""What is published, and what is held back."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import streamfm
from streamfm.simulation import Traffic
from streamfm.snapshots.store import Mark, Store
from tests.commands import eventually, metric, refusal, run, running, train
from tests.events import ad_lines, flipped, log_loss
from tests.internals import run_of, trainer_of


def learner_on(store, **settings):
    return streamfm.Learner(label="click", store=store, **{"memory": "4MiB", "checkpoint_every": 20_000} | settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("traffic", "events"),
    [
        ({}, 300_000),
        ({"click_rate": 0.001}, 400_000),
        ({"click_rate": 0.5, "pair_strength": 0}, 100_000),
        ({"drift": 30, "pair_strength": 2}, 300_000),
    ],
)
def test_healthy_streams_are_always_published(store, model, traffic, events):
    with learner_on(store, model=model, checkpoint_every=10_000) as learner:
        learner.learn(Traffic(**traffic).take(events).table)
    assert run_of(learner).publisher.gate.held_snapshots == 0
    assert streamfm.load(store).snapshot.startswith(f"{events // 10_000:010}")


@pytest.mark.parametrize("events", [1, 30, 600, 5000])
@pytest.mark.parametrize("click_rate", [0.001, 0.3])
def test_short_files_are_published(store, model, events, click_rate):
    with learner_on(store, model=model) as learner:
        learner.learn(ad_lines(events, click_rate=click_rate))
    assert streamfm.load(store).snapshot == run_of(learner).last_checkpoint.name


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [(0.1, 0.04), (0.03, 0.1), (0.4, 0.6)])
def test_a_step_in_the_click_rate_is_drift(store, before, after):
    with learner_on(store) as learner:
        for rate in before, after:
            learner.learn(Traffic(click_rate=rate).take(200_000).table)
    assert run_of(learner).publisher.gate.held_snapshots == 0


@pytest.mark.parametrize(
    "arguments",
    [
        "bank.csv.gz --label y --ignore duration --checkpoint-every 500",
        "bank.csv.gz --label y --ignore duration --checkpoint-every 5000 --model lr",
        "bank.csv.gz --label y --ignore duration --checkpoint-every 1h --model fm",
        "criteo.tsv.gz --no-header --label 1 --checkpoint-every 5000 --memory 16MiB",
    ],
)
def test_real_logs_keep_publishing(datasets, store, arguments):
    name, *flags = arguments.split()
    log = run("train", datasets / name, *flags, "--store", store).stderr
    assert "held" not in log
    assert streamfm.load(store).snapshot == Store(store).names()[-1]


@pytest.mark.slow
def test_a_million_flipped_labels_latch_the_hold_until_the_labels_are_right_again(store, model):
    traffic, settings = Traffic(), {"model": model, "checkpoint_every": 100_000}
    with learner_on(store, **settings) as learner:
        learner.learn(traffic.take(200_000).table)
    good = run_of(learner).last_checkpoint.name

    for _ in range(2):  # the hold survives a restart
        with learner_on(store, **settings) as learner:
            events = flipped(traffic.take(500_000).table)
            scores = learner.learn(events)
        assert run_of(learner).publisher.gate.held_snapshots == 5
        assert streamfm.load(store).snapshot == good
    assert scores[-10_000:].mean() > 0.85  # it went on learning, and by its own measure is healthy

    with learner_on(store, **settings) as learner:
        learner.learn(traffic.take(300_000).table)
    assert learner.summary()["held"] is None
    assert streamfm.load(store).snapshot == run_of(learner).last_checkpoint.name
    assert good in Store(store).names()


@pytest.mark.slow
@pytest.mark.parametrize("click_rate", [0.001, 0.02, 0.5])
@pytest.mark.parametrize("clean", [6000, 150_000])
@pytest.mark.parametrize("every", [2000, "1h"])
def test_a_flip_is_caught_at_any_click_rate_age_and_interval(store, click_rate, clean, every):
    traffic = Traffic(click_rate=click_rate)
    with learner_on(store, checkpoint_every=every, memory="500KiB") as learner:
        learner.learn(traffic.take(clean).table)
        learner.learn(flipped(traffic.take(120_000).table))
    assert learner.summary()["held"]
    if every == "1h":
        with pytest.raises(streamfm.StreamfmError, match="is held"):
            streamfm.load(store)
    else:
        # At 50% a flip leaves the click rate as it was, so it shows only once the model has learned it.
        delay = 10_000 if click_rate == 0.5 else 2000
        assert streamfm.load(store).current().manifest.learned <= clean + delay


def test_clicks_that_stop_altogether_are_held(store):
    traffic = Traffic()
    with learner_on(store) as learner:
        learner.learn(traffic.take(300_000).table)
        events = traffic.take(100_000).table
        learner.learn(events.set_column(0, "click", pc.multiply(events["click"], pa.scalar(0))))
    assert streamfm.load(store).current().manifest.learned == 300_000


def test_a_diverging_model_is_never_published(store):
    with learner_on(store, linear_rate=100, gain_rate=0) as learner:
        learner.learn(ad_lines(60_000))
    assert run_of(learner).publisher.gate.held_snapshots == 3


def test_weights_that_are_not_finite_are_held_and_cannot_be_accepted(store, model):
    with learner_on(store, model=model) as learner:
        learner.learn(ad_lines(1000))
        good = learner.checkpoint()
        trainer_of(learner).model.weights["w"][500, 0] = np.nan
        learner.checkpoint()
    assert streamfm.load(store).snapshot == good
    if model == "ffm":
        assert "rewind instead" in refusal("snapshots", "accept", store)


def test_a_hold_is_logged_counted_and_listed_and_accept_ends_it(store, log_file):
    good = train(log_file, "--label", "click", "--store", store)["snapshot"]
    traffic = Traffic(seed=0)

    def feed(learner):
        for line in traffic.take(10_000).json_lines().splitlines():
            event = json.loads(line)
            print(json.dumps(event | {"click": 1 - event["click"]}), file=learner.process.stdin, flush=True)

    with running("train", "-", "--store", store, "--checkpoint-every", 10_000, "--metrics-port", 0) as learner:
        scorer = streamfm.load(store, follow=True)
        feed(learner)
        learner.wait_for("is held back from scorers")
        assert metric(learner.url, "streamfm_gate_holding") == 1
        assert metric(learner.url, "streamfm_gate_held_snapshots_total") == 1
        eventually(lambda: len(Store(store).names()) == 2)
        assert "held: " in run("snapshots", "list", store).stdout.splitlines()[-1]
        assert scorer.snapshot == good

        run("snapshots", "accept", store)
        eventually(lambda: scorer.snapshot.startswith("0000000002"))
        feed(learner)
        eventually(lambda: scorer.snapshot.startswith("0000000003"))
        assert metric(learner.url, "streamfm_gate_holding") == 0
        scorer.close()
    states = [row["state"] for row in json.loads(run("snapshots", "list", store, "--json").stdout)]
    assert states == ["published", "accepted", "published"]


def held_for_a_drop_in_clicks(store):
    with learner_on(store, checkpoint_every="1h") as learner:
        learner.learn(Traffic(click_rate=0.2).take(300_000).table)
        learner.checkpoint()
        learner.learn(Traffic(click_rate=0.005).take(100_000).table)
    assert learner.summary()["held"]
    return run_of(learner).last_checkpoint.name


@pytest.mark.slow
@pytest.mark.parametrize("accept_first", [True, False])
def test_what_is_learned_after_an_accepted_snapshot_is_still_checked(store, accept_first):
    accepted, later = held_for_a_drop_in_clicks(store), flipped(Traffic(click_rate=0.005).take(200_000).table)
    for events in later[:0] if accept_first else later, later:
        with learner_on(store, checkpoint_every="1h") as learner:
            learner.learn(events)
        Store(store).set_mark(accepted, Mark.ACCEPTED)
    assert learner.summary()["held"]
    assert streamfm.load(store).snapshot == accepted


def test_rewinding_to_an_accepted_snapshot_does_not_bring_its_hold_back(store):
    run("snapshots", "accept", store, name := held_for_a_drop_in_clicks(store))
    run("snapshots", "rewind", store, name)
    with learner_on(store) as learner:
        learner.learn(Traffic(click_rate=0.005).take(50_000).table)
    assert run_of(learner).publisher.gate.held_snapshots == 0


@pytest.mark.parametrize("change", [{}, {"ignore": "site"}])
def test_a_store_started_from_another_knows_flipped_labels(store, change):
    traffic = Traffic()
    with learner_on(store, ignore="position") as old:
        old.learn(traffic.take(10_000).table)
    with learner_on(store.with_name("new"), carry_from=store, **change) as new:
        new.learn(flipped(traffic.take(100_000).table))
    assert run_of(new).publisher.gate.held_snapshots == 5


def test_a_click_feed_that_starts_late_is_not_held_against_the_model(store):
    traffic = Traffic()
    with learner_on(store) as learner:
        early = traffic.take(20_000).table
        learner.learn(early.set_column(0, "click", pc.multiply(early["click"], 0)))
        learner.learn(traffic.take(60_000).table)
    assert streamfm.load(store).snapshot == run_of(learner).last_checkpoint.name


@pytest.mark.slow
def test_the_model_that_ends_a_hold_is_no_worse_than_a_constant(store):
    traffic = Traffic()
    with learner_on(store, checkpoint_every="1h") as learner:
        learner.learn(traffic.take(200_000).table)
        learner.checkpoint()
        learner.learn(flipped(traffic.take(500_000).table))
        learner.checkpoint()
        assert learner.summary()["held"]
        while learner.summary()["held"]:
            assert learner.summary()["learned"] < 1_000_000
            learner.learn(traffic.take(4000).table)
            learner.checkpoint()
    held_out = traffic.take(50_000).table
    clicks = held_out["click"].to_numpy()
    assert log_loss(clicks, streamfm.load(store).score(held_out)) < 1.02 * log_loss(
        clicks, np.full(50_000, clicks.mean())
    )
