"""From a store to a module, and back."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

import streamfm
import streamfm.torch
from streamfm.simulation import Traffic
from streamfm.snapshots.store import Mark, Store
from tests.commands import train
from tests.events import exported, flipped, log_loss, mixed_events, same_bits, stored_model
from tests.internals import trainer_of

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")

EVENTS, FIELDS = mixed_events(600, 6)
SETTINGS = {"label": "y", "weight": "weight", "fields": FIELDS, "k": 5, "pair_bits": 12}
NEW = [event | {"f002": f"new{event['y']}"} for event in EVENTS]


def trained(store, **settings):
    with streamfm.Learner(**SETTINGS, store=store, **settings) as learner:
        learner.learn(EVENTS)
    return streamfm.torch.load(store)


def fine_tune(snapshot, events):
    optimizer = torch.optim.Adagrad(snapshot.module.parameters(), lr=0.05)
    for features, label, weight in snapshot.dataset(events, batch_size=32):
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(snapshot.module(features), label, weight).backward()
        optimizer.step()


def test_a_checkpoint_scores_as_the_scorer_and_saves_back_unchanged(model, store, tmp_path):
    snapshot, events = trained(store, model=model), EVENTS + NEW
    expected = streamfm.load(store).score(events)
    np.testing.assert_allclose(snapshot.score(events), expected, atol=1e-5)
    np.testing.assert_allclose(snapshot.module(snapshot.features(events)).sigmoid().detach(), expected, atol=1e-5)
    snapshot.save(tmp_path / "copy")
    assert same_bits(stored_model(store), stored_model(tmp_path / "copy"))


def test_a_delta_with_evictions_does_too(model, store, tmp_path):
    events = [event | {"f002": number} for number, event in enumerate(EVENTS)]
    learner = streamfm.Learner(**SETTINGS | {"pair_bits": 6}, model=model, store=store, memory="24KiB")
    for start in range(0, 600, 200):
        learner.learn(events[start : start + 200])
        name = learner.publish()
    assert Store(store).manifest(name).parent
    assert learner.summary()["evictions"]
    snapshot, expected = streamfm.torch.load(store), streamfm.load(store).score(events)
    assert snapshot.name == name != streamfm.torch.load(store, 1).name
    np.testing.assert_allclose(snapshot.score(events), expected, atol=1e-5)
    snapshot.save(tmp_path / "copy")
    learner.close()
    with streamfm.Learner(store=tmp_path / "copy") as resumed:
        np.testing.assert_allclose(resumed.score(events), expected, atol=1e-6)
        assert exported(trainer_of(resumed).model, 1)["w"].min() >= 1
        assert np.isfinite(resumed.learn(events)).all()


@pytest.mark.parametrize("adds_keys", [False, True])
def test_what_is_fine_tuned_is_what_is_served(model, store, adds_keys):
    snapshot = trained(store, model=model)
    if adds_keys:
        assert snapshot.add_keys(snapshot.dataset(NEW)) == 2
        assert snapshot.add_keys(snapshot.dataset(NEW)) == 0
    labels = [event["y"] for event in NEW]
    before = log_loss(labels, snapshot.score(NEW))
    fine_tune(snapshot, NEW)
    name, scorer = snapshot.save(store), streamfm.load(store)
    assert scorer.snapshot == name
    np.testing.assert_allclose(scorer.score(NEW), snapshot.score(NEW), atol=1e-5)
    assert log_loss(labels, scorer.score(NEW)) < before * (0.8 if adds_keys else 1)
    assert bool(scorer.explain(NEW[0])["unseen"]) != adds_keys


def test_train_resumes_and_starts_from_what_was_saved(log_file, store, tmp_path):
    with streamfm.Learner(label="click", store=store) as learner:
        learner.learn(log_file.read_bytes())
    snapshot = streamfm.torch.load(store)
    fine_tune(snapshot, log_file.read_bytes().splitlines()[:300])
    snapshot.save(tmp_path / "tuned")
    event = log_file.read_bytes().splitlines()[0]
    with streamfm.Learner(store=tmp_path / "carried", carry_from=tmp_path / "tuned") as learner:
        assert learner.learn(event) == pytest.approx(snapshot.score(event), abs=1e-5)
    assert train(log_file, "--store", tmp_path / "tuned")["learned"] == 20_000


def test_saving_passes_through_the_gate_and_an_accepted_snapshot_stays_so(store, tmp_path):
    traffic = Traffic()
    with streamfm.Learner(label="click", model="lr", store=store) as learner:
        learner.learn(traffic.take(30_000).table)
    snapshot = streamfm.torch.load(store)
    fine_tune(snapshot, flipped(traffic.take(100).table))
    with torch.no_grad():
        snapshot.module.bias.neg_(), snapshot.module.w.weight.neg_()
    name = snapshot.save(store)
    assert Store(store).manifest(name).hold
    Store(store).set_mark(name, Mark.ACCEPTED)
    name = streamfm.torch.load(store).save(tmp_path / "other")
    assert streamfm.load(tmp_path / "other").snapshot == name


def test_refusals(store, tmp_path):
    with pytest.raises(streamfm.StreamfmError, match="no published snapshot"):
        streamfm.torch.load(store)
    snapshot = trained(store, memory="256KiB")
    with pytest.raises(streamfm.RejectedEvents, match="index 1"):
        snapshot.features([{}, b"{"])
    with pytest.raises(streamfm.StreamfmError, match="larger memory="):
        streamfm.torch.load(store, memory="16KiB")
    with streamfm.Learner(store=store), pytest.raises(streamfm.StreamfmError, match="learner"):
        snapshot.save(store)
    trained(tmp_path / "other", model="lr")
    with pytest.raises(streamfm.StreamfmError, match="another model"):
        snapshot.save(tmp_path / "other")
    with pytest.raises(streamfm.StreamfmError, match="no room"):
        snapshot.add_keys(snapshot.dataset([{"y": 1, "f002": f"id{number}"} for number in range(2000)]))
    snapshot.module.v.weight.data[3, 1] = np.nan
    with pytest.raises(streamfm.StreamfmError, match="not finite"):
        snapshot.save(store)
    assert Store(store).names() == [snapshot.name]


def test_the_deep_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/deep/deepfm.py"))
    before, after = example["main"](events=20_000)
    assert after < before
