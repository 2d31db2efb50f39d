"""The whole job, on a real broker."""

import csv
import gzip
import json
import re
import signal
from itertools import islice

import httpx
import numpy as np
from kafka import TopicPartition

import streamfm
from streamfm.snapshots.store import Store
from tests.commands import eventually, metric, refusal, run, running, train, when_ready
from tests.events import log_loss


def test_kuairand_through_four_partitions_to_scores_over_http(datasets, broker, store):
    topic = broker.url(broker.create_topic(partitions=4))
    assert "sent 228,329 events" in run("replay", datasets / "kuairand.csv.gz", topic).stderr
    flags = [
        "--model",
        "ffm",
        "--label",
        "is_click",
        "--ignore",
        "time_ms,date",
        "--number",
        "duration_ms",
        "--until-end",
    ]
    summary = train(topic, "--store", store, *flags)
    assert (summary["events"], summary["learned"]) == (228_329, 228_329)
    assert summary["logloss"] < 0.595
    offsets = [position["offset"] for position in Store(store).manifest(summary["snapshot"]).saved.positions.values()]
    assert (len(offsets), sum(offsets)) == (4, 228_329)
    assert min(offsets) > 40_000

    with gzip.open(datasets / "kuairand.csv.gz", "rt") as file:
        events = list(islice(csv.DictReader(file), 0, None, 100))
    with running("serve", store, "--port", 0) as server:
        reply = httpx.post(f"{when_ready(server)}/v1/score", json={"events": events}).json()
    assert reply["snapshot"] == summary["snapshot"]
    assert reply["scores"] == streamfm.load(store).score(events).tolist()
    assert log_loss([event["is_click"] == "1" for event in events], np.array(reply["scores"])) < 0.58


def test_a_scorer_follows_a_live_learner_which_stops_and_resumes(broker, store, log_file):
    name = broker.create_topic(partitions=3)
    topic, flags = broker.url(name), ["--label", "click", "--store", store, "--checkpoint-every", "500ms"]
    with running("train", topic, *flags, "--json") as learner, running("serve", store, "--port", 0) as server:
        assert httpx.get(f"{server.url}/readyz", timeout=90).status_code == 503

        def served_events():
            reply = httpx.post(f"{server.url}/v1/score", json={"events": [{}]})
            return reply.is_success and Store(store).manifest(reply.json()["snapshot"]).learned

        run("replay", log_file, topic)
        eventually(lambda: served_events() == 10_000)
        run("replay", "simulated", topic, "--events", 2000, "--rate", 4000)
        eventually(lambda: served_events() == 12_000)
        assert metric(learner.url, "streamfm_source_lag_offsets", topic=name, partition="2") == 0
        assert json.loads(learner.stop(signal.SIGTERM))["learned"] == 12_000

    run("replay", log_file, topic)
    assert train(topic, *flags, "--until-end")["learned"] == 22_000


def test_one_partition_gives_the_files_model(broker, log_file):
    topic = broker.url(broker.create_topic())
    run("replay", log_file, topic)
    assert (
        train(topic, "--label", "click", "--no-store", "--until-end")["logloss"]
        == train(log_file, "--label", "click")["logloss"]
    )


def test_scram_over_tls_and_its_password_goes_nowhere(broker, store, log_file):
    topic, options = broker.secure_url(broker.create_topic()), dict(broker.secure_options)
    password = options.pop("sasl_plain_password")
    flags, env = [f"--kafka={key}={value}" for key, value in options.items()], "STREAMFM_KAFKA__SASL_PLAIN_PASSWORD"
    run("replay", log_file, topic, *flags, env={env: password})
    training = ["train", topic, "--label", "click", "--store", store, "--until-end", *flags]
    done = run(*training, env={env: password})
    assert "10,000 learned" in done.stderr
    assert password not in done.stderr
    assert not any(password.encode() in path.read_bytes() for path in store.rglob("*") if path.is_file())
    assert "wrong-password" not in refusal(*training, env={env: "wrong-password"})


def test_a_missing_topic_is_named(broker, store):
    assert "no-such-topic" in refusal("train", broker.url("no-such-topic"), "--label", "click", "--store", store)


def test_an_outage_shows_in_the_log_metrics_and_readiness_and_learning_resumes(broker, store, log_file):
    topic = broker.url(broker.create_topic(partitions=2))
    run("replay", log_file, topic)
    with running("train", topic, "--label", "click", "--store", store, "--metrics-port", 0, "--json") as learner:
        url = when_ready(learner)
        eventually(lambda: metric(url, "streamfm_learned_events_total") == 10_000)
        broker.stop(kill=True)
        try:
            eventually(lambda: metric(url, "streamfm_source_connected") == 0)
            assert httpx.get(f"{url}/readyz").status_code == 503
            assert httpx.get(f"{url}/healthz").is_success
            learner.wait_for("warning: ")
        finally:
            broker.start()
        run("replay", log_file, topic)
        eventually(lambda: metric(url, "streamfm_learned_events_total") == 20_000)
        assert httpx.get(f"{url}/readyz").is_success
        assert json.loads(learner.stop(signal.SIGTERM))["events"] == 20_000


def test_a_gap_stops_training_until_it_is_accepted(broker, store, log_file):
    topic = broker.url(name := broker.create_topic())
    command = [topic, "--label", "click", "--store", store, "--until-end"]
    run("replay", log_file, topic)
    train(*command)
    run("replay", log_file, topic)
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(name, 0): 13_000})
    assert re.search("3,000.*--accept-gap", refusal("train", *command))
    assert train(*command, "--accept-gap")["learned"] == 17_000
