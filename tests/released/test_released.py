"""Stores that released versions wrote. If one of these fails, mend the code: the archives are never rewritten."""

import json
import shutil
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest

import streamfm
from streamfm.publishing.gate import NOT_FINITE, NOTHING_LEARNED
from streamfm.snapshots.manifest import FORMAT, encode_manifest
from streamfm.snapshots.store import Store
from streamfm.sources.kafka.partitions import saved_partitions
from tests.commands import run, train
from tests.internals import run_of, trainer_of

# Processors and kernels round differently.
ROUNDING = 1e-4


@pytest.fixture(params=range(1, FORMAT + 1), ids="format-{}".format)
def expected(request, tmp_path, monkeypatch):
    """What the version that wrote the stores recorded. They are unpacked into the current folder."""
    shutil.unpack_archive(Path(__file__).with_name(f"format-{request.param}.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_each_snapshot_is_whole_and_the_delta_scores_as_it_did(expected, model):
    assert run("snapshots", "verify", model).stdout.count("whole") == 3
    scorer, delta = streamfm.load(model), expected[model]["delta"]
    assert scorer.snapshot == delta["name"]
    assert scorer.score(expected["probes"]).tolist() == pytest.approx(delta["scores"], rel=ROUNDING)


def test_a_learner_resumes_with_all_that_it_knew(expected, model):
    counts = expected[model]["checkpoint"]
    with streamfm.Learner(store=model, memory="16MiB") as learner:
        assert learner.score(expected["probes"]).tolist() == pytest.approx(counts.pop("scores"), rel=ROUNDING)
        assert {name: learner.summary()[name] for name in counts} == pytest.approx(counts)
        assert run_of(learner).monitor.recorder.history["events"].sum() == counts["learned"]
        assert run_of(learner).publisher.gate.references


@pytest.mark.parametrize("store", ["lr", "poly2", "fm", "ffm", "join"])
def test_every_stored_number_outlasts_a_resume(expected, store):
    """A column that is absent reads as zero, so one that was renamed would otherwise be lost in silence."""

    def tensors_of(manifest):
        pieces = enumerate(map(Store(store).read, manifest.parts))
        return {(number, name): tensor for number, piece in pieces for name, tensor in piece.items()}

    with streamfm.Learner(store=store, **{"clicks": "clicks.jsonl"} if store == "join" else {}) as learner:
        before = tensors_of(run_of(learner).last_checkpoint)
        after = tensors_of(Store(store).manifest(learner.checkpoint()))
    for (number, name), tensor in before.items():
        np.testing.assert_array_equal(after[number, name], tensor, err_msg=name)


def test_training_goes_on_where_the_file_was_left_and_keeps_the_pin(expected, model, monkeypatch):
    monkeypatch.setenv("STREAMFM_MAX_STORE_SIZE", "1")
    before = expected[model]["checkpoint"]
    after = train("events.jsonl", "--store", model, "--memory", "16MiB", "--checkpoint-every", 100)
    assert (after["events"], after["rejected"], after["held"]) == (expected["events"], before["rejected"], None)
    assert after["logloss"] == pytest.approx(before["logloss"], rel=0.02)
    listed = json.loads(run("snapshots", "list", model, "--json").stdout)
    assert [each["name"] for each in listed if each["pinned"]] == [expected[model]["pinned"]]


def test_a_join_goes_on_and_matches_each_click_once(expected):
    summary = train("shown.jsonl", "--clicks", "clicks.jsonl", "--store", "join", "--complete")
    assert summary["events"] == summary["learned"] == expected["join"]["impressions"]
    assert summary["join"]["matched_clicks"] == expected["join"]["clicks"]
    assert summary["join"]["double_clicks"] == summary["join"]["orphan_clicks"] == 0


@pytest.mark.parametrize("expected", [1], indirect=True)
def test_members_of_format_1_that_its_archive_leaves_empty(expected):
    path = max(Path("join/manifests").iterdir())
    stored, topic_id = json.loads(path.read_bytes())["snapshot"], "12345678-1234-5678-1234-567812345678"
    stored["hold"] = {"reason": "some weights are not finite", "since": stored["name"], "latched": True}
    stored["schema"] |= {"where": [["type", ["view"]]], "explode": "imp"}
    stored["checkpoint"]["settings"] |= {"where": {"type": ["view"]}, "explode": "imp"}
    stored["checkpoint"] |= {
        "positions": {"shown[2]": {"topic": "shown", "partition": 2, "topic_id": topic_id, "offset": 70, "epoch": 3}},
        "skipped_times": [[1.0, 2.0]],
        "rejected": {"filtered": 1, "down_sampled": 2, "duplicate_impression": 4, "skipped": 8, "invalid_json": 16},
    }
    path.write_bytes(encode_manifest(stored))

    with streamfm.Learner(store="join", clicks="clicks.jsonl") as learner:
        (partition,) = saved_partitions(run_of(learner).positions, "shown")
        assert (partition.name, partition.topic_id) == ("shown[2]", UUID(topic_id))
        assert (partition.offset, partition.epoch) == (70, 3)
        assert (trainer_of(learner).schema.where, trainer_of(learner).schema.explode) == ((("type", ("view",)),), "imp")
        assert trainer_of(learner).skipped.ranges == [(1, 2)]
        assert [learner.summary()[name] for name in ("left_out", "rejected", "held")] == [15, 16, NOT_FINITE]
    assert NOTHING_LEARNED == "nothing has been learned yet"
