"""Learners, scorers and commands on an S3 store."""

import signal

import httpx
import pytest

import streamfm
from streamfm.snapshots.blobs import open_blobs
from streamfm.snapshots.store import Store
from tests.commands import eventually, refusal, run, running, train, when_ready
from tests.events import ad_lines, same_bits, stored_model
from tests.s3.server import BUCKET, READER, WRITER


def learner_on(store, **settings):
    return streamfm.Learner(label="click", store=store, **settings)


def stream_into(store):
    return running("train", "-", "--label", "click", "--store", store, "--checkpoint-every", 3000)


def feed(learner):
    learner.process.stdin.write(ad_lines(3000).decode())
    learner.process.stdin.flush()


def test_a_resumed_model_equals_one_in_a_folder_and_leaks_no_secret(s3, store, log_file, tmp_path):
    folder, flags = tmp_path / "store", ["--label", "click", "--store"]
    for place in store, folder:
        with learner_on(place) as learner:
            learner.learn(ad_lines(2000, seed=1))
    done = run("train", log_file, *flags, store)
    assert train(log_file, *flags, folder)["learned"] == 12_000
    assert same_bits(stored_model(store), stored_model(folder))
    assert run("score", store, log_file, env=READER).stdout == run("score", folder, log_file).stdout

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


def test_a_missing_bucket_is_one_line(log_file):
    error = refusal("train", log_file, "--label", "click", "--store", "s3://absent/model", env=READER)
    assert error.startswith("error: cannot open the store s3://absent/model: ")
    assert refusal("score", "s3://absent/model", log_file).endswith("s3://absent/model: there is no such bucket")


def test_a_second_learner_is_refused_until_the_first_is_killed(store, log_file):
    with stream_into(store) as first:
        feed(first)
        eventually(Store(store).names)
        error = refusal("train", log_file, "--label", "click", "--store", store)
        assert f"another learner is using the store {store}: process {first.process.pid} on " in error
        first.process.kill()
    assert train(log_file, "--label", "click", "--store", store)["learned"] == 13_000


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


def test_an_outage_stops_neither_learner_nor_scorer(store, proxy, caplog):
    with learner_on(store, checkpoint_every=1000) as learner:
        learner.learn(ad_lines(500))
        learner.checkpoint()
        scorer = streamfm.load(store, follow=True)
        try:
            before = scorer.snapshot, scorer.score([{}]).tolist()
            proxy.meddle = lambda request, forward: None
            learner.learn(ad_lines(500, seed=1))
            eventually(lambda: scorer.load_failures and learner.checkpoints.failures)
            assert (scorer.snapshot, scorer.score([{}]).tolist()) == before
            proxy.mend()
            learner.learn(ad_lines(500, seed=2))
            name = learner.checkpoint()
            eventually(lambda: scorer.snapshot == name)
        finally:
            scorer.close()
    assert Store(store).manifest(name).learned == 1500
    assert "the server closed the connection" in caplog.text
