"""A damaged snapshot never loads as good."""

import json
import resource
import subprocess

import numpy as np
import pytest

import streamfm
from streamfm.snapshots.manifest import FORMAT, encode_manifest
from streamfm.snapshots.store import Store
from tests.commands import COMMAND, eventually, refusal, run, train
from tests.events import ad_lines, same_bits, stored_model
from tests.internals import run_of


def flip_a_bit(path, at):
    data = bytearray(path.read_bytes())
    data[int(at * len(data))] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "flipped": flip_a_bit,
    "truncated": lambda path, at: path.write_bytes(path.read_bytes()[: int(at * path.stat().st_size)]),
    "missing": lambda path, _: path.unlink(),
}


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_file_falls_back_to_the_snapshot_before(store, model, damage):
    with streamfm.Learner(label="click", model=model, memory="1MiB", store=store, checkpoint_every=2000) as learner:
        learner.learn(ad_lines(4000))
    before, newest = Store(store).names()
    paths, random = sorted(store.glob(f"*/{newest}*")), np.random.default_rng(0)
    assert len(paths) >= 6
    for path in paths:
        whole = path.read_bytes()
        for at in [0, *random.random(20 if path.suffix == ".json" else 2)]:
            DAMAGE[damage](path, at)
            resumed = streamfm.Learner(store=store)
            resumed.close(save=False)
            assert run_of(resumed).last_checkpoint.name == before
            assert streamfm.load(store).snapshot == (
                before if path.suffix == ".json" or "weights" in path.name else newest
            )
            path.write_bytes(whole)


def test_train_says_that_it_fell_back_and_replays_to_the_same_bits(log_file, store):
    newest = train(log_file, "--label", "click", "--store", store, "--checkpoint-every", 6000)["snapshot"]
    expected = stored_model(store)
    assert run("snapshots", "verify", store).stdout.count("whole") == 2
    flip_a_bit(store / "parts" / f"{newest}.accumulators-1.safetensors", 0.5)
    assert "1 of the snapshots" in refusal("snapshots", "verify", store)

    done = run("train", log_file, "--store", store, "--json")
    assert f"snapshot {newest} is damaged, so falling back" in done.stderr
    assert json.loads(done.stdout)["learned"] == 10_000
    assert same_bits(stored_model(store), expected)
    run("snapshots", "verify", store)


def test_a_store_with_no_whole_snapshot_is_not_taken_for_an_empty_one(log_file, store):
    train(log_file, "--label", "click", "--store", store)
    flip_a_bit(next(store.glob("manifests/*")), 0.5)
    assert "every snapshot" in refusal("train", log_file, "--label", "click", "--store", store)
    assert "damaged" in run("snapshots", "list", store).stdout


def test_a_following_scorer_keeps_its_model_past_a_damaged_snapshot(store):
    with streamfm.Learner(label="click", store=store) as learner:
        learner.learn(ad_lines(1000))
        good, scorer = learner.checkpoint(), streamfm.load(store)
        flip_a_bit(store / "parts" / f"{learner.checkpoint()}.weights-1.safetensors", 0.5)
        scorer.refresh()
        assert (scorer.snapshot, scorer.load_failures) == (good, 1)
        later = learner.checkpoint()
        scorer.refresh()
        assert scorer.snapshot == later


def test_a_newer_format_is_refused_rather_than_passed_over(store):
    with streamfm.Learner(label="click", store=store, checkpoint_every=2000) as learner:
        learner.learn(ad_lines(4000))
    manifest = run_of(learner).last_checkpoint
    later = {"format": FORMAT + 1, "name": manifest.name}
    (store / "manifests" / f"{manifest.name}.json").write_bytes(encode_manifest(later))
    with pytest.raises(streamfm.StreamfmError, match="needs a newer streamfm"):
        streamfm.Learner(store=store)


def test_writes_that_fail_part_way_lose_nothing(log_file, store):
    def allow_files_up_to(size):  # the kernel cuts writes short, as on a full disk
        return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    flags = [log_file, "--label", "click", "--checkpoint-every", "2000"]
    train(*flags, "--store", store.with_name("unbroken"))
    done = subprocess.run(
        [*COMMAND, "train", *flags, "--store", store],
        capture_output=True,
        text=True,
        preexec_fn=allow_files_up_to(700_000),
    )
    assert done.returncode == 1
    assert "learning goes on" in done.stderr
    assert done.stderr.splitlines()[-1] == f"error: cannot write to the store {store}: File too large"
    names = Store(store).names()
    assert 0 < streamfm.load(store).current().manifest.learned < 10_000
    assert {path.name[: len(names[0])] for path in store.glob("*/*")} == set(names)

    assert train(*flags, "--store", store)["learned"] == 10_000
    assert same_bits(stored_model(store), stored_model(store.with_name("unbroken")))


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("mounting a small file system takes root on Linux")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_learner_rides_out_a_full_disk(small_disk):
    store, filler = small_disk / "store", small_disk / "filler"
    with streamfm.Learner(label="click", store=store, memory="300KiB", checkpoint_every=2000) as learner:
        learner.learn(ad_lines(2000))
        good = run_of(learner).last_checkpoint.name
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(9 << 20))
        learner.learn(ad_lines(4000, seed=1))
        assert run_of(learner).publisher.failures == 2
        assert Store(store).names() == [good] == [streamfm.load(store).snapshot]
        filler.unlink()
        learner.learn(ad_lines(2000, seed=2))
        assert streamfm.load(store).current().manifest.learned == 8000


def test_a_scorer_tries_again_when_a_snapshots_files_arrive_late(store, tmp_path):
    with streamfm.Learner(label="click", store=store) as learner:
        learner.learn(ad_lines(1000))
        learner.checkpoint()
        scorer, late = streamfm.load(store), learner.checkpoint()
    part = store / "parts" / f"{late}.weights-1.safetensors"
    part.rename(tmp_path / "on its way")
    scorer.follow()
    eventually(lambda: scorer.load_failures)
    assert "is missing" in run("snapshots", "list", store).stdout
    (tmp_path / "on its way").rename(part)
    eventually(lambda: scorer.snapshot == late)
    scorer.close()
