"""Secrets, read-only credentials, pins, `--from` and a paused process, with a store on S3."""

import signal

import httpx
import pytest

import streamfm
from streamfm.snapshots.store import Store, open_blobs
from tests.commands import eventually, run, running, when_ready
from tests.events import ad_lines
from tests.s3.server import BUCKET, READER, WRITER


def learner_on(store, **settings):
    return streamfm.Learner(label="click", store=store, **settings)


def stream_into(store):
    return running("train", "-", "--label", "click", "--store", store, "--checkpoint-every", 3000)


def feed(learner):
    learner.process.stdin.write(ad_lines(3000).decode())
    learner.process.stdin.flush()


def test_no_secret_is_logged_or_stored(s3, store, log_file):
    done = run("train", log_file, "--label", "click", "--store", store)
    objects = s3.list_objects_v2(Bucket=BUCKET, Prefix=store.removeprefix(f"s3://{BUCKET}/"))["Contents"]
    for content in [done.stdout.encode(), done.stderr.encode()] + [
        s3.get_object(Bucket=BUCKET, Key=item["Key"])["Body"].read() for item in objects
    ]:
        assert not any(secret.encode() in content for secret in WRITER.values())


def test_a_new_store_starts_from_one_on_s3(store, tmp_path):
    events = ad_lines(2000).splitlines()
    with learner_on(store) as old:
        old.learn(events)
    with streamfm.Learner(store=tmp_path / "new", carry_from=store) as new:
        assert new.learn(events[:1])[0] == pytest.approx(old.score(events[:1])[0], abs=1e-3)


def test_a_server_with_read_only_credentials_follows(store):
    with running("serve", store, "--port", 0, env=READER) as server, learner_on(store) as learner:
        for seed in range(2):
            learner.learn(ad_lines(2000, seed=seed))
            name, url = learner.checkpoint(), when_ready(server)
            eventually(lambda: httpx.post(f"{url}/v1/score", json={"events": [{}]}).json()["snapshot"] == name)  # noqa: B023
        server.stop(signal.SIGTERM)
        assert not any(secret in server.log for secret in READER.values())


def test_retention_spares_what_is_pinned_while_the_learner_runs(store):
    with learner_on(store, keep=2, max_store_size=1) as learner:
        names = []
        for seed in range(5):
            learner.learn(ad_lines(500, seed=seed))
            names.append(learner.checkpoint())
            if seed == 0:
                run("snapshots", "pin", store, names[0])
    kept = [names[0], *names[-2:]]
    assert Store(store).names() == kept
    assert {part.partition(".")[0] for part in open_blobs(store).names("parts")} == set(kept)
    run("snapshots", "verify", store, env=READER)


def test_a_paused_learner_that_lost_the_store_stops(store, short_leases):
    with stream_into(store) as paused:
        feed(paused)
        eventually(Store(store).names)
        paused.process.send_signal(signal.SIGSTOP)
        with learner_on(store) as successor:
            successor.learn(ad_lines(100))
            successor.checkpoint()
            names = Store(store).names()
            paused.process.send_signal(signal.SIGCONT)
            feed(paused)
            paused.wait_for(r"error: the store \S+ was taken over by process")
            assert paused.process.wait(60) != 0
            assert Store(store).names() == names
