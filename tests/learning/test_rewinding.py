import json

import pytest
from kafka import KafkaProducer, TopicPartition

import streamfm
from streamfm.snapshots.store import Store
from tests.commands import refusal, run, train
from tests.events import ad_lines, same_bits, stored_model
from tests.internals import trainer_of

NOON = 1_772_366_400  # 2026-03-01T12:00Z
BAD = range(10_000, 20_000)
SKIP = "2026-03-01T14:46:40Z..2026-03-01T17:33:20Z"


def events_with_a_bad_stretch(count):
    events = [json.loads(line) | {"at": NOON + number} for number, line in enumerate(ad_lines(count).splitlines())]
    return [event | {"click": 1 - event["click"]} if number in BAD else event for number, event in enumerate(events)]


def write(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


@pytest.fixture
def held(store, tmp_path):
    """The file of a store whose first snapshot is good and whose second is held."""
    path = write(tmp_path / "log.jsonl", events_with_a_bad_stretch(20_000))
    assert train(path, "--label", "click", "--ignore", "at", "--store", store, "--checkpoint-every", 10_000)["held"]
    return path


def test_rewinding_and_skipping_gives_the_model_of_the_clean_events(held, store, tmp_path):
    events = events_with_a_bad_stretch(25_000)
    assert "--time" in refusal("snapshots", "rewind", store, "--skip", SKIP)
    run("snapshots", "rewind", store, "--skip", SKIP, "--time", "at")
    summary = train(write(held, events), "--store", store)
    assert (summary["learned"], summary["left_out_by_reason"], summary["held"]) == (15_000, {"skipped": 10_000}, None)

    clean = streamfm.Learner(label="click", ignore="at")
    clean.learn(events[: BAD.start] + events[BAD.stop :])
    assert same_bits(stored_model(store), trainer_of(clean).model)
    assert streamfm.load(store).snapshot == summary["snapshot"]
    assert "14:46:40Z up to" in run("snapshots", "rewind", store, 1).stderr
    assert "skipped" not in run("snapshots", "rewind", store, 1, "--forget-skips").stderr


def test_scorers_go_back_at_once_and_the_replay_gives_the_same_bits(log_file, store):
    train(log_file, "--label", "click", "--store", store, "--checkpoint-every", 4000)
    before = stored_model(store)
    run("snapshots", "rewind", store, 1)
    assert streamfm.load(store).current().manifest.learned == 4000
    assert train(log_file, "--store", store, "--checkpoint-every", 1000)["learned"] == 10_000
    assert same_bits(stored_model(store), before)
    run("snapshots", "verify", store)


def test_a_file_that_is_gone_is_noticed_first(held, store):
    names, moved = Store(store).names(), held.rename(held.with_name("moved.jsonl"))
    assert "log.jsonl no longer holds" in refusal("snapshots", "rewind", store)
    assert Store(store).names() == names
    run("snapshots", "rewind", store, "--source", moved)


def test_what_cannot_be_rewound_to_is_refused(held, store):
    assert "is held" in refusal("snapshots", "rewind", store, 2)
    assert "no snapshot 9" in refusal("snapshots", "rewind", store, 9)
    assert "ISO 8601" in refusal("snapshots", "rewind", store, "--skip", "yesterday")
    with streamfm.Learner(store=store):
        assert "another learner" in refusal("snapshots", "rewind", store)


def test_events_from_python_cannot_be_replayed(store):
    with streamfm.Learner(label="click", store=store, checkpoint_every=2000) as learner:
        learner.learn(ad_lines(4000))
    assert "2,000 events" in refusal("snapshots", "rewind", store, 1)
    run("snapshots", "rewind", store, 1, "--accept-gap")


def test_kafka_is_replayed_by_its_timestamps_unless_retention_has_passed(broker, store):
    topic = broker.create_topic(**{"retention.ms": -1, "message.timestamp.after.max.ms": 2**62})
    producer = KafkaProducer(bootstrap_servers=broker.address)
    for event in events_with_a_bad_stretch(20_000):
        at = event.pop("at")
        producer.send(topic, json.dumps(event).encode(), timestamp_ms=at * 1000)
    producer.close()
    command = [broker.url(topic), "--label", "click", "--store", store, "--until-end", "--checkpoint-every", 10_000]
    assert train(*command)["held"]

    run("snapshots", "rewind", store, "--skip", SKIP)
    summary = train(*command)
    assert (summary["learned"], summary["left_out_by_reason"], summary["held"]) == (10_000, {"skipped": 10_000}, None)

    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): 12_000})
    message = refusal("snapshots", "rewind", store, 1)
    assert "2,000" in message
    assert "--accept-gap" in message
