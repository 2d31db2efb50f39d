import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streamfm
from streamfm.models.model import Model
from streamfm.models.terms.base import Layout
from streamfm.simulation import Traffic
from streamfm.snapshots.store import Store
from tests.commands import eventually, refusal, run
from tests.events import ad_lines, exported, flipped, same_bits
from tests.internals import run_of, trainer_of


def learner_on(store, **settings):
    return streamfm.Learner(label="click", store=store, **{"checkpoint_every": "1h", "memory": "1MiB"} | settings)


def by_key(model):
    tensors = exported(model)
    by_row = {"key", *(parameter.name for parameter in model.shape.parameters(Layout.ROW))}
    order = tensors["key"].argsort()
    return {name: (tensor[order] if name in by_row else tensor).tobytes() for name, tensor in tensors.items()}


@pytest.mark.parametrize("memory", ["60KiB", "16MiB"])
def test_base_plus_deltas_equals_full(store, model, memory):
    traffic = Traffic()
    with learner_on(store, model=model, memory=memory, delta_bits=32) as learner:
        learner.learn(traffic.take(500).table)
        learner.publish()
        follower = streamfm.load(store)
        for step, events in enumerate([1, 3000, 20, 700, 0, 5000, 1, 40]):
            learner.learn(traffic.take(events).table if events else [])
            name = learner.publish()
            assert Store(store).manifest(name).parent
            if step != 3:  # so that it must once catch up by two
                follower.refresh()
                assert by_key(follower.current().model) == by_key(trainer_of(learner).model)
        assert (learner.summary()["evictions"] > 0) == (memory == "60KiB")
        events = traffic.take(500).table
        assert (
            streamfm.load(store).score(events).tolist()
            == follower.score(events).tolist()
            == learner.score(events).tolist()
        )


def test_a_delta_holds_only_what_changed_in_16_bits(store):
    with learner_on(store) as learner:
        learner.learn(ad_lines(5000))
        learner.publish()
        learner.learn(ad_lines(1, seed=1))
        rows = Store(store).read(Store(store).manifest(learner.publish()).weights[-1])
        assert (len(rows["key"]), rows["v"].dtype) == (10, np.float16)
        np.testing.assert_allclose(streamfm.load(store).score(ad_lines(500)), learner.score(ad_lines(500)), atol=1e-4)


def test_publishing_changes_nothing_that_is_learned(store, model):
    plain, lines = streamfm.Learner(label="click", model=model, memory="100KiB"), ad_lines(12_000)
    with learner_on(store, model=model, memory="100KiB", publish_every=2000) as publishing:
        assert publishing.learn(lines).tobytes() == plain.learn(lines).tobytes()
    assert same_bits(trainer_of(plain).model, trainer_of(publishing).model)


def test_learning_goes_on_during_a_write_and_overdue_changes_merge(store, monkeypatch):
    traffic, commit, go_on = Traffic(), Store.commit, threading.Event()
    with learner_on(store, publish_every=2000, delta_bits=32) as learner:
        learner.learn(traffic.take(2000).table)
        monkeypatch.setattr(Store, "commit", lambda *arguments: go_on.wait(60) and commit(*arguments))
        learner.learn(traffic.take(10_000).table)
        assert len(Store(store).names()) == 1
        go_on.set()
        learner.publish()
        assert [Store(store).manifest(name).learned for name in Store(store).names()] == [2000, 4000, 12_000]
        assert by_key(streamfm.load(store).current().model) == by_key(trainer_of(learner).model)


def test_a_delta_larger_than_the_staging_buffer(store, monkeypatch):
    monkeypatch.setattr("streamfm.publishing.deltas._STAGING_BYTES", 1000)
    with learner_on(store, delta_bits=32) as learner:
        for seed in range(2):
            learner.learn(ad_lines(3000, seed=seed))
            learner.publish()
        assert by_key(streamfm.load(store).current().model) == by_key(trainer_of(learner).model)


def test_a_delta_that_cannot_be_written_is_followed_by_a_full_snapshot(store):
    with learner_on(store) as learner:
        learner.learn(ad_lines(1000))
        learner.publish()
        (store / "parts").rename(store / "away")
        (store / "parts").touch()
        learner.learn(ad_lines(1000, seed=1))
        with pytest.raises(streamfm.StreamfmError, match="cannot write"):
            learner.publish()
        (store / "parts").unlink()
        (store / "away").rename(store / "parts")
        assert Store(store).manifest(learner.publish()).parent is None
        assert by_key(streamfm.load(store).current().model) == by_key(trainer_of(learner).model)


@pytest.mark.parametrize("lost", ["manifests/{}.json", "parts/{}.weights-1.safetensors"])
def test_a_missing_delta_is_refused_with_all_that_builds_on_it(store, lost):
    with learner_on(store) as learner:
        names = []
        for seed in range(5):
            learner.learn(ad_lines(300, seed=seed))
            names.append(learner.publish())
            if seed == 0:
                follower = streamfm.load(store)
        (store / lost.format(names[2])).unlink()
        follower.refresh()
        assert follower.snapshot == streamfm.load(store).snapshot == names[1]
        assert follower.load_failures == 1
        if "parts" in lost:
            assert "3 of the snapshots" in refusal("snapshots", "verify", store)
    follower.refresh()
    assert follower.snapshot == run_of(learner).last_checkpoint.name


def test_full_snapshots_bound_the_chain_and_retention_keeps_what_a_delta_needs(store, monkeypatch):
    monkeypatch.setattr("streamfm.publishing.deltas._LONGEST_CHAIN", 3)
    with learner_on(store, keep=2, max_store_size=1) as learner:
        for number in range(1, 18):
            learner.learn(ad_lines(100, seed=number))
            learner.publish()
            if number == 3:
                run("snapshots", "pin", store, 3)
        manifests = [Store(store).manifest(name) for name in Store(store).names()]
    assert [int(manifest.name[:10]) for manifest in manifests] == [1, 2, 3, 13, 14, 15, 16, 17]
    assert [int(manifest.name[:10]) for manifest in manifests if manifest.checkpoint] == [1, 13, 17]
    run("snapshots", "verify", store)


def test_a_restarted_learner_resumes_the_checkpoint_and_scorers_follow_it(store):
    learner = learner_on(store)
    for seed in range(3):
        learner.learn(ad_lines(1000, seed=seed))
        learner.publish()
    learner.close(save=False)
    follower = streamfm.load(store)
    assert follower.current().manifest.learned == 3000
    assert "is a delta" in refusal("snapshots", "rewind", store, 2)
    with learner_on(store, memory="2MiB") as resumed:
        assert resumed.summary()["learned"] == 1000
        resumed.learn(ad_lines(10))
        resumed.publish()
        follower.refresh()
        assert by_key(follower.current().model) == by_key(trainer_of(resumed).model)


def test_deltas_pass_the_gate_too(store):
    traffic = Traffic()
    with learner_on(store, publish_every=10_000) as learner:
        for number in range(10):
            events = traffic.take(10_000).table
            learner.learn(events if number < 5 else flipped(events))
            run_of(learner).publisher.wait()
        assert learner.summary()["held"]
        assert streamfm.load(store).current().manifest.learned == 50_000


@pytest.mark.slow
def test_threads_see_whole_versions_while_a_scorer_follows(store, model):
    traffic, events, expected, done = Traffic(), ad_lines(2000), {}, threading.Event()

    def keep_scoring():
        seen = set()
        while not done.is_set():
            version = scorer.current()
            seen.add((version.manifest.name, version.score(events).tobytes()))
        return seen

    with learner_on(store, model=model, memory="100KiB", delta_bits=32) as learner, ThreadPoolExecutor(2) as threads:
        learner.learn(traffic.take(1000).table)
        expected[learner.publish()] = learner.score(events).tobytes()
        scorer = streamfm.load(store, follow=True)
        scoring = [threads.submit(keep_scoring) for _ in range(2)]
        try:
            for _ in range(20):
                learner.learn(traffic.take(500).table)
                expected[learner.publish()] = learner.score(events).tobytes()
                scorer.refresh()
            expected[learner.checkpoint()] = learner.score(events).tobytes()
            eventually(lambda: scorer.snapshot == max(expected))
        finally:
            done.set()
            scorer.close()
    seen = set.union(*(thread.result() for thread in scoring))
    assert len(seen) > 3
    assert seen <= expected.items()


def test_an_interrupted_delta_ends_the_chain(store, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with learner_on(store, delta_bits=32) as learner:
        learner.learn(ad_lines(1000))
        learner.publish()
        learner.learn(ad_lines(1000, seed=1))
        with monkeypatch.context() as patch:
            patch.setattr(Model, "export_rows", interrupt)
            with pytest.raises(KeyboardInterrupt):
                learner.publish()
        learner.publish()
        assert by_key(streamfm.load(store).current().model) == by_key(trainer_of(learner).model)


def test_a_follower_catches_up_with_deltas_too_large_to_keep(store, monkeypatch):
    with learner_on(store, delta_bits=32) as learner:
        learner.learn(ad_lines(1000))
        learner.publish()
        follower = streamfm.load(store)
        for seed, kept in enumerate([10**9, 0, 0, 10**9, 10**9]):
            monkeypatch.setattr("streamfm.serving.following._KEPT_BYTES", kept)
            learner.learn(ad_lines(1000, seed=seed))
            learner.publish()
            follower.refresh()
            assert by_key(follower.current().model) == by_key(trainer_of(learner).model)


def test_following_outlasts_any_error(store, monkeypatch):
    with learner_on(store) as learner:
        learner.learn(ad_lines(1000))
        learner.publish()
        scorer = streamfm.load(store, follow=True)
        with monkeypatch.context() as patch:
            patch.setattr(Store, "names", lambda _: 1 / 0)
            eventually(lambda: scorer.load_failures)
        name = learner.publish()
        eventually(lambda: scorer.snapshot == name)
        scorer.close()
