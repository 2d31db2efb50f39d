"""Under torchrun."""

import json
import signal

import numpy as np
import pytest
from kafka import KafkaProducer

import streamfm
from streamfm.simulation import Traffic
from streamfm.snapshots.store import Store
from streamfm.sources.kafka import send
from tests.commands import eventually, metric, train
from tests.distributed.support import summary_at_end, train_together, worker_process, workers
from tests.events import log_loss, stored_model
from tests.joining.support import JOIN, TELLTALE, config, encoded, messy, offline_join, stored_labels

pytestmark = pytest.mark.slow


def test_four_workers_get_the_loss_of_one_and_save_what_all_have_learned(request, tmp_path, store):
    traffic, events = Traffic(pair_strength=2), request.config.getoption("--shared-events")
    for number in range(events // 25_000):
        with (tmp_path / f"{number % 4}.jsonl").open("ab") as file:
            file.write(traffic.take(25_000).json_lines())
    flags = [tmp_path / "*.jsonl", "--label", "click"]
    alone, together = train(*flags, "--store", store.with_name("alone")), train_together(4, *flags, "--store", store)
    assert (together["learned"], together["rows"]) == (events, alone["rows"])
    assert together["logloss"] < alone["logloss"] * (1.005 if events >= 5_000_000 else 1.012)
    unseen = traffic.take(100_000).table
    losses = [
        log_loss(unseen["click"].to_numpy(), streamfm.load(each).score(unseen))
        for each in (store, store.with_name("alone"))
    ]
    assert losses[0] < 1.01 * losses[1]


def test_a_killed_worker_restarts_the_group_and_each_event_is_learned_once_by_any_number(broker, tmp_path, store):
    topic, url = (name := broker.create_topic(partitions=3)), broker.url(name)
    frozen = config(tmp_path / "frozen.toml", bias_rate=0, linear_rate=0, gain_rate=0, forget=False, fields="id")
    flags = [url, *frozen, "--label", "click", "--model", "lr", "--store", store, "--checkpoint-every", "1s"]

    def produce(first, stop):
        send(url, {}, (json.dumps({"click": n % 2, "id": n}).encode() for n in range(first, stop)))

    produce(0, 20_000)
    with workers(2, *flags, "--metrics-port", 0, restarts=1) as group:
        eventually(lambda: Store(store).names())
        produce(20_000, 40_000)
        worker_process(group, 1).kill()
        produce(40_000, 50_000)
        url_again = group.wait_for(r"(?s)resuming snapshot.*(http://[\d.]+:\d+)")[1]
        eventually(lambda: metric(url_again, "streamfm_learned_events_total") == 50_000)

        # With one partition busy, the other worker is idle and holds nothing up.
        producer = KafkaProducer(bootstrap_servers=broker.address)
        for n in range(50_000, 52_000):
            producer.send(topic, json.dumps({"click": n % 2, "id": n}).encode(), partition=1)
        producer.close()
        eventually(lambda: metric(url_again, "streamfm_learned_events_total") == 52_000)
        worker_process(group, 1).send_signal(signal.SIGTERM)
        assert summary_at_end(group)["learned"] == 52_000

    produce(52_000, 70_000)
    assert train_together(4, *flags, "--until-end")["learned"] == 70_000  # more workers than partitions
    produce(70_000, 71_000)
    summary = train(*flags, "--until-end")
    assert summary["events"] == summary["rows"] == 71_000
    assert summary["logloss"] == pytest.approx(np.log(2))
    assert (stored_model(store).weights["w"][1:71_001, 1] == 1.25).all()


def test_workers_join_and_another_number_goes_on(broker, tmp_path, store):
    shown, clicks = messy(30_000)
    impressions, clicked = broker.url(broker.create_topic(4)), broker.url(broker.create_topic(2))
    shown = list({record["n"]: record for record in reversed(shown)}.values())[::-1]  # duplicates may be another's
    flags = [impressions, "--clicks", clicked, *config(tmp_path / "join.toml", **TELLTALE, **JOIN), "--store", store]
    send(impressions, {}, encoded(shown))
    send(clicked, {}, encoded(clicks[: len(clicks) // 2]))
    first = train_together(2, *flags, "--until-end")
    assert 5000 < first["learned"] == 30_000 - first["join"]["pending"] < 15_000

    send(clicked, {}, encoded(clicks[len(clicks) // 2 :]))
    summary, expected = train_together(3, *flags, "--complete"), offline_join(shown, clicks)
    assert stored_labels(store, 30_000) == expected
    assert summary["join"]["matched_clicks"] == sum(expected.values())


def test_a_share_of_one_bad_record_stops_nothing_and_is_kept_as_a_dead_letter(log_file, tmp_path, store):
    (tmp_path / "cut.jsonl").write_text('{"click": \n')
    flags = ["--label", "click", "--store", store, "--dead-letters", tmp_path / "bad.jsonl"]
    summary = train_together(2, log_file, tmp_path / "cut.jsonl", *flags)
    assert (summary["learned"], summary["rejected"]) == (10_000, 1)
    assert "invalid_json" in (tmp_path / "bad-1.jsonl").read_text()
