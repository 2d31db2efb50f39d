import json
from itertools import pairwise

import msgspec
import pytest

import streamfm
from streamfm.settings import Settings
from streamfm.simulation import Traffic
from streamfm.snapshots.manifest import Part
from streamfm.snapshots.retention import Retention, to_keep
from streamfm.snapshots.store import Store
from tests.commands import refusal, run
from tests.events import ad_lines, flipped
from tests.internals import run_of

HOUR, DAY = 3600, 86_400


@pytest.fixture
def ages_after(store):
    """The ages of what is kept after a snapshot of 1 MB every five minutes."""
    with streamfm.Learner(label="click", store=store) as learner:
        learner.learn(ad_lines(1))

    def simulate(days, **settings):
        given = Settings.of(settings)
        kept, retention = [], Retention.of(given.store, given.model.memory)
        for now in range(0, days * DAY, 300):
            weights = [Part(str(now), 10**6, 0)]
            kept.append(
                msgspec.structs.replace(run_of(learner).last_checkpoint, name=str(now), created=now, weights=weights)
            )
            kept = to_keep(kept, {manifest.name for manifest in kept[-3:]}, retention)
        return [now - manifest.created for manifest in reversed(kept)]

    return simulate


def test_older_checkpoints_are_kept_at_widening_intervals(ages_after):
    ages = ages_after(30)
    assert ages[:3] == [0, 300, 600]
    assert len(ages) < 25
    assert all(older <= 2 * newer for newer, older in pairwise(ages[2:]))
    assert 7 * DAY <= ages[-1] < 15 * DAY


def test_under_a_cap_the_gaps_widen_but_the_reach_stays(ages_after):
    ages = ages_after(3, max_store_size="8.5MB")
    assert len(ages) == 8
    assert ages[-1] > 2 * DAY
    assert any(HOUR < age < DAY for age in ages)


def test_a_cap_never_costs_what_is_served_pinned_or_last_good(store):
    traffic, snapshots = Traffic(), Store(store)
    settings = {"label": "click", "store": store, "checkpoint_every": 10_000, "max_store_size": 1, "keep": 2}

    def numbers():
        return [int(name.partition("-")[0]) for name in snapshots.names()]

    with streamfm.Learner(**settings) as learner:
        learner.learn(traffic.take(10_000).table)
        run("snapshots", "pin", store, 1)
        learner.learn(traffic.take(50_000).table)
        assert numbers() == [1, 5, 6]
        learner.learn(flipped(traffic.take(50_000).table))
        assert numbers() == [1, 5, 6, 10, 11]
        run("snapshots", "accept", store)
        learner.learn(flipped(traffic.take(50_000).table))
        assert numbers() == [1, 6, 15, 16]
        assert [row["pinned"] for row in json.loads(run("snapshots", "list", store, "--json").stdout)][:2] == [
            True,
            False,
        ]
        run("snapshots", "unpin", store, 1)
        learner.checkpoint()
    assert numbers() == [6, 16, 17]
    assert {path.name[:17] for path in store.glob("*/*")} == set(snapshots.names())
    assert "no snapshot 1 " in refusal("snapshots", "pin", store, 1)


def test_files_that_are_not_streamfms_are_left_alone(store):
    (store / "parts").mkdir(parents=True)
    (store / "parts" / "notes.txt").write_text("mine")
    (store / "parts" / "0000000001-abcdef.weights-0.safetensors.unfinished").write_text("left by a crash")
    with streamfm.Learner(label="click", store=store) as learner:
        learner.learn(ad_lines(10))
    assert [path.name for path in store.glob("parts/*") if run_of(learner).last_checkpoint.name not in path.name] == [
        "notes.txt"
    ]
