"""The torch engine, against the kernels."""

import numpy as np
import pyarrow as pa
import pytest
import torch

import streamfm
from streamfm.models.shape import Shape
from streamfm.models.weights import VALUE
from streamfm.simulation import Traffic
from streamfm.snapshots.store import Store
from streamfm.torch.batching import cuts
from streamfm.torch.engine import device
from tests.commands import train
from tests.events import batch_of, exported, mixed_events, same_bits, stored_model
from tests.internals import trainer_of


@pytest.fixture
def separate_copy(monkeypatch):
    """The path that CUDA takes."""
    return lambda: monkeypatch.setattr(device, "shares_memory", lambda _: False)


def mixed(count, **settings):
    events, fields = mixed_events(count, 6)
    return events, {
        "label": "y",
        "weight": "weight",
        "fields": fields,
        "k": 5,
        "pair_bits": 18,
        "memory": "8MiB",
    } | settings


def test_a_batch_of_one_is_the_kernels(model):
    events, settings = mixed(150, model=model, l2=0.01, keep_negatives=0.7, seed=3)
    events[7] = {}
    learners = [streamfm.Learner(**settings), streamfm.Learner(**settings, engine="torch", batch_size=1)]
    scores = []
    for learner in learners:
        learner.learn(events[:1])
        trainer_of(learner).rates = trainer_of(learner).rates._replace(forgetting=np.float32(0.05))
        scores.append(learner.learn(events[1:]))
    np.testing.assert_allclose(*scores, atol=1e-4)
    for part in 0, 1:
        theirs, ours = (exported(trainer_of(learner).model, part) for learner in learners)
        assert ours.keys() == theirs.keys()
        for name in ours:
            np.testing.assert_allclose(ours[name], theirs[name], atol=1e-4, rtol=1e-4, err_msg=name)


def test_so_it_is_for_events_larger_than_their_fields(model):
    events, settings = mixed(60, model=model, batch_size=1)
    logits = []
    for engine in "kernels", "torch":
        learner = streamfm.Learner(**settings, engine=engine)
        learner.learn(events[:1])
        batch = batch_of(trainer_of(learner).schema, events)
        batch.value[batch.field % 3 == 0] = 1
        logits.append(trainer_of(learner).model.learn(batch, trainer_of(learner).rates))
    np.testing.assert_allclose(*logits, atol=1e-4)


def test_rows_change_hands_within_a_batch_as_in_the_kernels():
    """Each id is new and has its own sign, so a row that kept another id's weight would show."""
    events = [{"y": n % 2, "id": n, "same": 0} for n in range(6000)]
    settings = {"label": "y", "fields": ["id", "same"], "model": "fm", "memory": "8KiB"}
    kernels, ours = streamfm.Learner(**settings), streamfm.Learner(**settings, engine="torch")
    kernels.learn(events), ours.learn(events)
    table = trainer_of(ours).model.table
    assert table.evictions == trainer_of(kernels).model.table.evictions > 5000
    np.testing.assert_array_equal(table.keys, trainer_of(kernels).model.table.keys)
    np.testing.assert_array_equal(table.uses, trainer_of(kernels).model.table.uses)
    np.testing.assert_array_equal(*(np.sign(exported(trainer_of(each).model)["w"][1:]) for each in (kernels, ours)))
    assert not trainer_of(ours).model.weights["v"][0, VALUE].any()


@pytest.mark.slow
@pytest.mark.parametrize(("model", "is_heavy"), [("lr", True), ("poly2", False), ("fm", True), ("ffm", False)])
def test_the_loss_stays_close_with_features_that_every_event_has(model, is_heavy):
    table = Traffic().take(12_000).table
    for number in range(6):
        table = table.append_column(f"constant{number}", pa.array(["a"] * len(table)))
    settings = {"label": "click", "fields": table.column_names[1:], "model": model, "pair_bits": 18}
    if is_heavy:
        table = table.append_column("weight", pa.array(np.random.default_rng(0).lognormal(6, 1, len(table))))
        settings["weight"] = "weight"
    losses = []
    for engine in "kernels", "torch":
        learner = streamfm.Learner(**settings, engine=engine)
        learner.learn(table)
        losses.append(learner.summary()["logloss"])
    assert losses[1] < 1.02 * losses[0]


def test_a_long_list_does_not_pad_a_whole_batch():
    events = [{"y": 0, "a": list(range(3000)) if n == 100 else n} for n in range(300)]
    learner = streamfm.Learner(label="y", fields=["a"])
    learner.learn(events[:1])
    batch = batch_of(trainer_of(learner).schema, events)
    assert list(cuts(batch, lambda _: 256, Shape("poly2", 1, 0, 10))) == [(0, 100), (100, 101), (101, 300)]


def test_an_event_with_too_many_pairs_is_learned_too(separate_copy):
    separate_copy()
    events = [{"y": n % 2, "a": list(range(3000)) if n == 5 else n % 3} for n in range(10)]
    settings = {"label": "y", "fields": ["a"], "model": "poly2", "memory": "8MiB"}
    scores = [streamfm.Learner(**settings, engine=engine).learn(events) for engine in ("kernels", "torch")]
    np.testing.assert_allclose(*scores, atol=1e-5)


@pytest.mark.slow
def test_a_separate_copy_gives_the_same_snapshots_and_scores(model, tmp_path, separate_copy):
    events, settings = mixed(360, model=model, engine="torch", delta_bits=32)

    def life(store):
        seen = []
        for some in events[:180], events[180:]:  # the second learner resumes
            with streamfm.Learner(**settings, store=store) as learner:
                for start in range(0, len(some), 60):
                    learner.learn(some[start : start + 60])
                    learner.publish()
                    seen.append(streamfm.load(store).score(events))
                    np.testing.assert_allclose(learner.score(events), seen[-1], atol=1e-6)
                assert Store(store).manifest(Store(store).names()[-1]).parent
        return seen

    shared = life(tmp_path / "shared")
    separate_copy()
    np.testing.assert_array_equal(life(tmp_path / "separate"), shared)
    assert same_bits(stored_model(tmp_path / "shared"), stored_model(tmp_path / "separate"))


def test_a_separate_copy_comes_back_only_when_it_is_read(separate_copy):
    separate_copy()
    events, settings = mixed(50, engine="torch")
    learner = streamfm.Learner(**settings)
    with torch.inference_mode():
        learner.learn(events[:10])
    bias = trainer_of(learner).model.weights["bias"]
    before = bias.copy()
    learner.learn(events[10:])
    assert (bias == before).all()
    assert (trainer_of(learner).model.weights["bias"] != before).all()


def test_each_engine_resumes_the_other(model, store):
    events, settings = mixed(150, model=model, batch_size=1)
    whole = streamfm.Learner(**settings)
    whole.learn(events)
    for start, engine in (0, "torch"), (50, "kernels"), (100, "torch"):
        with streamfm.Learner(**settings, store=store, engine=engine) as learner:
            learner.learn(events[start : start + 50])
    np.testing.assert_allclose(streamfm.load(store).score(events), whole.score(events), atol=1e-4)
    assert learner.summary()["logloss"] == pytest.approx(whole.summary()["logloss"], rel=1e-4)


@pytest.mark.slow
def test_train(log_file, store):
    flags = ["--label", "click", "--store", store, "--engine", "torch", "--device", "cpu", "--batch-size", 100]
    summary = train(log_file, *flags, env={"OMP_NUM_THREADS": "1"})
    kernels = streamfm.Learner(label="click")
    kernels.learn(log_file.read_bytes())
    assert (summary["learned"], summary["held"]) == (10_000, None)
    assert 0 < abs(summary["logloss"] / kernels.summary()["logloss"] - 1) < 0.01


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"engine": "torch", "device": "cuda:99"}, "CUDA devices"),
        ({"engine": "torch", "device": "gpu"}, "cpu, cuda or cuda:N"),
        ({"device": "cuda"}, "needs --engine torch"),
    ],
)
def test_a_wrong_device_is_refused_at_once(settings, complaint):
    with pytest.raises(streamfm.StreamfmError, match=complaint):
        streamfm.Learner(label="y", **settings)


def test_without_torch_the_engine_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr("streamfm.errors.find_spec", lambda name: None)
    with pytest.raises(streamfm.StreamfmError, match=r"--engine torch needs .* pip install '\.\[torch\]'$"):
        streamfm.Learner(label="y", engine="torch")
