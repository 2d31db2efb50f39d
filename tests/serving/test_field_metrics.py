import json

import httpx
import numpy as np
import pytest

import streamfm
from streamfm.serving.field_sampling import SUMS, FieldSampler
from tests.commands import eventually, metric, running, when_ready

KNOWN, LACKING = {"site": "news", "ad": 7, "tags": ["a", "b"]}, {"ad": 7}


def learn(store, **settings):
    with streamfm.Learner(label="click", store=store, **{"fields": list(KNOWN)} | settings) as learner:
        learner.learn([KNOWN | {"click": 1}, KNOWN | {"click": 0}, {"click": 0}])
    return store


class Sampled:
    """A sampler on a clock that the test moves."""

    def __init__(self, store):
        self.now, self.version = 0.0, streamfm.load(store).current()
        self.sampler = FieldSampler(lambda: self.now, seed=1)

    def score(self, event, times=1):
        self.version.score(b"\n".join([json.dumps(event).encode()] * times), observe=self.sampler.observe)

    def sums(self, field="site"):
        return dict(zip(SUMS, self.sampler.sums()[field], strict=True))


@pytest.fixture
def sampled(store):
    return Sampled(learn(store))


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_scrape_shows_the_snapshot_and_the_fields_of_scores_and_rankings(store, workers):
    with running("serve", learn(store), "--port", 0, "--workers", workers) as server:
        url = when_ready(server)
        assert metric(url, "streamfm_scorer_field_missing_ratio", field="site") is None
        for path, body in [
            ("score", {"events": [KNOWN]}),
            ("score", {"events": [LACKING, KNOWN | {"tags": ["a", "x", "y"]}, []]}),
            ("rank", {"context": KNOWN | {"site": "new"}, "candidates": [{"ad": 8}, {"ad": 9}, {"site": None}]}),
            ("explain", {"event": LACKING}),
        ] * 5:
            httpx.post(f"{url}/v1/{path}", json=body)
        shares = {
            "missing": {"site": 2 / 6, "ad": 0, "tags": 1 / 6},
            "unseen": {"site": 2 / 6, "ad": 2 / 6, "tags": 2 / 12},
        }
        eventually(lambda: metric(url, "streamfm_scorer_field_samples") > 27)
        for kind, by_field in shares.items():
            found = {field: metric(url, f"streamfm_scorer_field_{kind}_ratio", field=field) for field in by_field}
            assert found == pytest.approx(by_field, abs=0.04)
        assert metric(url, "streamfm_scorer_snapshot_number") == 1
        learn(store)
        eventually(lambda: metric(url, "streamfm_scorer_snapshot_number") == 2)


def test_the_first_request_of_a_burst_counts_no_more_than_the_rest(sampled):
    for _ in range(300):
        sampled.now += 0.1
        for event in [LACKING] + [KNOWN] * 99:
            sampled.score(event)
    sums = sampled.sums()
    assert sums["samples"] < sums["events"] / 4
    assert sums["missing"] / sums["events"] == pytest.approx(0.01, abs=0.005)


def test_rare_large_requests_count_by_their_events(sampled):
    for _ in range(60):
        sampled.score(LACKING, times=900)
        for _ in range(100):
            sampled.now += 0.005
            sampled.score(KNOWN)
    sums = sampled.sums()
    assert sums["missing"] / sums["events"] == pytest.approx(0.9, abs=0.02)


def test_a_flood_takes_few_samples_and_the_calm_after_it_is_sampled_in_full(sampled):
    sampled.score(KNOWN, times=200_000)
    assert sampled.sums()["samples"] < 600
    for _ in range(10):
        sampled.now += 600
        sampled.score(LACKING)
    assert list(sampled.sums().values()) == pytest.approx([1, 1, 1, 1, 0], abs=0.001)
    sampled.now += 60
    assert sampled.sums()["samples"] == pytest.approx(1 / np.e, abs=0.001)


def test_other_fields_start_afresh(sampled, tmp_path):
    sampled.score(KNOWN)
    sampled.version = streamfm.load(learn(tmp_path / "other", fields=["ad"])).current()
    sampled.score(KNOWN)
    assert sampled.sampler.sums() == {"ad": [1, 1, 1, 0, 0]}
