"""The whole job with a store on S3."""

import signal

import pytest

import streamfm
from streamfm.snapshots.store import Store
from tests.commands import eventually, refusal, run, running, train
from tests.events import ad_lines, same_bits, stored_model
from tests.internals import run_of
from tests.s3.server import READER, WRITER


def test_train_resume_pin_rewind_and_score(log_file, store, tmp_path):
    flags = [log_file, "--label", "click", "--memory", "1MiB", "--checkpoint-every", 4000]
    log = run("train", *flags, "--store", store).stderr
    run("snapshots", "pin", store, 1)
    run("snapshots", "rewind", store, 1)
    assert train(*flags, "--store", store)["learned"] == 10_000
    assert run("snapshots", "verify", store).stdout.startswith("0000000001")

    train(*flags, "--store", tmp_path / "folder")
    assert same_bits(stored_model(store), stored_model(tmp_path / "folder"))
    scores = run("score", store, log_file, env=READER).stdout.split()
    assert list(map(float, scores)) == streamfm.load(tmp_path / "folder").score(log_file.read_bytes()).tolist()
    assert WRITER["AWS_SECRET_ACCESS_KEY"] not in log


def test_a_scorer_follows_deltas_while_retention_runs_beside_them(store):
    settings = {"label": "click", "memory": "1MiB", "keep": 2, "max_store_size": 1, "delta_bits": 32}
    with streamfm.Learner(**settings, store=store) as learner:
        learner.learn(ad_lines(1000))
        first, scorer = learner.publish(), streamfm.load(store, follow=True)
        for number in range(1, 15):
            learner.learn(ad_lines(200, seed=number))
            name = learner.publish() if number % 4 else learner.checkpoint()
        eventually(lambda: scorer.snapshot == name)
        scorer.close()
        assert scorer.score(ad_lines(100)).tolist() == learner.score(ad_lines(100)).tolist()
    assert first not in Store(store).names()
    assert run_of(learner).publisher.failures == 0
    run("snapshots", "verify", store)


def test_a_second_learner_is_refused_and_takes_over_after_a_kill(log_file, store):
    with running("train", "-", "--label", "click", "--store", store, "--checkpoint-every", 2000) as first:
        first.process.stdin.write(ad_lines(2000, seed=1).decode())
        first.process.stdin.flush()
        eventually(Store(store).names)
        assert f"process {first.process.pid}" in refusal("train", log_file, "--store", store)
        first.process.send_signal(signal.SIGKILL)
    assert train(log_file, "--store", store)["learned"] == 12_000


def test_a_learner_that_was_taken_over_stops_without_publishing(store, short_leases):
    old = streamfm.Learner(label="click", store=store, checkpoint_every=2000)
    old.learn(ad_lines(2000))
    run_of(old).publisher.finish()
    with streamfm.Learner(store=store):
        names = Store(store).names()
        with pytest.raises(streamfm.StreamfmError, match="taken over"):
            old.learn(ad_lines(2000))
        assert Store(store).names() == names
    old.close(save=False)


def test_both_sides_ride_out_an_outage(store, proxy):
    with streamfm.Learner(label="click", store=store, memory="1MiB", checkpoint_every=2000) as learner:
        learner.learn(ad_lines(2000))
        run_of(learner).publisher.finish()
        scorer = streamfm.load(store, follow=True)
        before = scorer.score({})

        proxy.meddle = lambda request, forward: (503, "", b"")
        learner.learn(ad_lines(2000, seed=1))
        eventually(lambda: scorer.load_failures)
        assert run_of(learner).publisher.failures == 1
        assert scorer.score({}) == before

        proxy.mend()
        learner.learn(ad_lines(2000, seed=2))
        eventually(lambda: scorer.current().manifest.learned == 6000)
        scorer.close()


def test_a_missing_bucket_gives_one_line(log_file):
    assert "no such bucket" in refusal("score", "s3://absent/model", log_file)
