"""Exactly once, through kill -9. `scripts/soak` does the same with 200 kills."""

import pytest

from streamfm.snapshots.store import Store
from tests.commands import run, train
from tests.events import ad_lines, same_bits, stored_model
from tests.soak.killing import train_through_kills

pytestmark = pytest.mark.slow

EVENTS_PER_KILL = 12_000
FLAGS = ["--label", "click", "--memory", "1MiB", "--until-end"]


@pytest.fixture
def kills(request):
    return request.config.getoption("--kills")


@pytest.fixture
def log_with_bad_records(tmp_path, kills):
    """Returns the file and its count of good and bad records."""
    lines = ad_lines(kills * EVENTS_PER_KILL).splitlines(keepends=True)
    lines[::100] = [b'{"click": "maybe"}\n'] * len(lines[::100])
    path = tmp_path / "log.jsonl"
    path.write_bytes(b"".join(lines))
    return path, len(lines) * 99 // 100, len(lines) // 100


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("source", "model"), [("file", "ffm"), ("file", "poly2"), ("partition", "fm")])
def test_kills_change_no_bit_of_a_full_evicting_table(request, log_with_bad_records, store, kills, source, model):
    path, good, bad = log_with_bad_records
    unbroken = train(path, *FLAGS, "--model", model, "--store", store.with_name("unbroken"))
    if source == "partition":
        broker = request.getfixturevalue("broker")
        run("replay", path, path := broker.url(broker.create_topic()))

    deltas = [] if model == "ffm" else ["--publish-every", 1000]
    summary = train_through_kills([path, *FLAGS, "--model", model, *deltas], store, kills, seed=model)
    assert (summary["learned"], summary["rejected"]) == (good, bad)
    assert summary["evictions"] > 1000
    assert summary["logloss"] == unbroken["logloss"]
    assert same_bits(stored_model(store), stored_model(store.with_name("unbroken")))
    assert {path.name[:17] for path in store.glob("*/*")} == set(Store(store).names())


@pytest.mark.timeout(3600)
def test_from_many_partitions_every_event_is_learned_exactly_once(broker, store, tmp_path, kills):
    # With rates of zero every error is exactly ½, so a row's accumulator counts the times that it was learned.
    events, path = kills * EVENTS_PER_KILL, tmp_path / "log.jsonl"
    path.write_text("".join(f'{{"click": {n % 2}, "id": {n}}}\n' for n in range(events)))
    config = tmp_path / "frozen.toml"
    config.write_text("bias_rate = 0\nlinear_rate = 0\ngain_rate = 0")
    run("replay", path, topic := broker.url(broker.create_topic(partitions=5)))

    flags = [topic, "--config", config, "--label", "click", "--model", "lr", "--until-end"]
    summary = train_through_kills(flags, store, kills, seed=0)
    assert summary["events"] == summary["learned"] == summary["rows"] == events
    assert (stored_model(store).weights["w"][1 : events + 1, 1] == 1.25).all()
