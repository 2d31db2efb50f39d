"""Served figures on a real topic."""

import json
import signal
import time

import httpx
import pytest

import streamfm
from streamfm.sources.kafka import send
from tests.commands import eventually, metric, refusal, running
from tests.evaluation.support import FIELDS, as_scikit_learn, drifting, figures, reported

EVENTS = drifting(5000)
FIRST, LATER = EVENTS[:4000], EVENTS[4000:4900]


def produce(broker, topic, frame):
    send(broker.url(topic), {}, frame.to_json(orient="records", lines=True).encode().splitlines())


def learned(learner):
    return metric(learner.url, "streamfm_learned_events_total")


def test_events_are_scored_by_the_published_snapshot_and_by_copies_as_old(broker, store, tmp_path):
    topic = broker.create_topic()
    (tmp_path / "lr.toml").write_text('model = "lr"')
    produce(broker, topic, FIRST)
    flags = "--checkpoint-every", 4000, "--versus", tmp_path / "lr.toml", "--metrics-port", 0, "--json"
    with running("train", broker.url(topic), *FIELDS, "--store", store, *flags) as learner:
        eventually(lambda: metric(learner.url, "streamfm_checkpoint_timestamp_seconds"))
        published = streamfm.load(store).score(LATER)
        produce(broker, topic, LATER)
        eventually(lambda: metric(learner.url, "streamfm_served_logloss"))
        eventually(lambda: learned(learner) == 4900)
        assert httpx.get(f"{learner.url}/view.json").json()["learned"]["recent"]["served_logloss"] > 0
        summary = json.loads(learner.stop(signal.SIGTERM).splitlines()[-1])
    assert summary["served_events"] == 900
    assert reported(summary, "served_") == as_scikit_learn(LATER.click, published)
    lr = streamfm.Learner(label="click", fields="ad,user", model="lr")
    lr.learn(FIRST)
    for comparison in summary["comparisons"]:  # the config, and the shadow
        assert reported(comparison) == as_scikit_learn(LATER.click, lr.score(LATER))
    assert len(summary["comparisons"]) == 2


@pytest.mark.parametrize("keeping", [["--no-store"], ["--publish-every", 2000]], ids=["no store", "deltas"])
def test_the_model_is_as_of_its_last_publication(broker, store, keeping):
    topic = broker.create_topic()
    flags = "--checkpoint-every", 2000 if "--no-store" in keeping else 10**6, "--metrics-port", 0, "--json", *keeping
    alone = streamfm.Learner(label="click", fields="ad,user")
    alone.learn(FIRST)
    scores = []
    with running("train", broker.url(topic), *FIELDS, "--store", store, *flags) as learner:
        for part, total in (FIRST[:2000], 2000), (FIRST[2000:], 4000), (LATER, 4900):
            produce(broker, topic, part)
            eventually(lambda total=total: learned(learner) == total)
            time.sleep(4)  # for a delta to be written, and for the sample's allowance
            scores.append(metric(learner.url, "streamfm_served_logloss"))
        summary = json.loads(learner.stop(signal.SIGTERM))
    young = streamfm.Learner(label="click", fields="ad,user")
    young.learn(FIRST[:2000])
    expected = figures(EVENTS.click[2000:4900], [*young.score(FIRST[2000:]), *alone.score(LATER)])
    assert scores[0] is None
    assert summary["served_events"] == 2900
    assert reported(summary, "served_") == pytest.approx(expected, abs=1e-3)


def test_behind_a_join_scores_are_from_when_the_impression_was_shown(broker, store):
    shown, clicked = broker.create_topic(), broker.create_topic()

    def show(frame):
        frame = frame.assign(at=time.time())
        produce(broker, clicked, frame[frame.click == 1][["id", "at"]])
        produce(broker, shown, frame.drop(columns="click"))

    join = (
        "--clicks",
        broker.url(clicked),
        "--join-on",
        "id",
        "--time",
        "at",
        "--window",
        "4s",
        "--grace",
        "1s",
        *FIELDS[2:],
    )
    show(FIRST[:2000])
    with running(
        "train", broker.url(shown), *join, "--store", store, "--checkpoint-every", 2000, "--metrics-port", 0, "--json"
    ) as learner:
        eventually(lambda: metric(learner.url, "streamfm_checkpoint_timestamp_seconds"))
        first, later = streamfm.load(store), EVENTS[2000:4000]
        show(later[:1100])
        show(later[1100:])  # all before any is learned, though the model learns the first before the rest
        eventually(lambda: learned(learner) == 4000)
        summary = json.loads(learner.stop(signal.SIGTERM))
    assert summary["served_events"] == 2000
    assert reported(summary, "served_") == as_scikit_learn(later.click, first.score(later))


def test_a_live_model_has_no_delay_to_set(broker):
    topic = broker.create_topic()
    produce(broker, topic, FIRST)
    assert "--until-end" in refusal("train", broker.url(topic), *FIELDS, "--no-store", "--delay", 1000)
