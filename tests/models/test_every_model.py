"""Checks that every model must pass. Most are faults that users have met in other learners."""

import json
import shutil
import subprocess
import sys

import msgspec
import numpy as np
import pytest

import streamfm
from streamfm.limits import MAX_FIELDS, MAX_K
from streamfm.models.logistic import probabilities
from streamfm.models.model import Model
from streamfm.models.shape import Rates
from streamfm.models.terms.base import Layout
from streamfm.serving.loaded import LoadedSnapshot
from streamfm.simulation import CRITEO_COLUMNS, Traffic
from tests.events import ad_lines, batch_of, exported, log_loss, mixed_events, same_bits
from tests.internals import trainer_of


def is_finite(learner):
    return all(np.isfinite(t).all() for part in (0, 1) for t in exported(trainer_of(learner).model, part).values())


def test_the_logged_score_is_what_a_snapshot_from_just_before_gives(model, tmp_path):
    events, fields = mixed_events(330, 9)
    with streamfm.Learner(label="y", fields=fields, model=model, pair_bits=12, store=tmp_path) as learner:
        learner.learn(events[:300])
        for number, event in enumerate(events[300:]):
            event["f002"] = f"new{number // 2}"
            learner.checkpoint()
            assert streamfm.load(tmp_path).score(event) == learner.learn(event)


def test_snapshots_change_nothing_that_is_learned(model, tmp_path):
    settings, lines = {"label": "click", "model": model, "memory": "300KiB"}, ad_lines(10_000)
    plain = streamfm.Learner(**settings)
    with streamfm.Learner(**settings, store=tmp_path, checkpoint_every=2000) as saving:
        assert plain.learn(lines).tobytes() == saving.learn(lines).tobytes()
    assert saving.summary()["snapshot"].startswith("0000000005")
    assert same_bits(trainer_of(plain).model, trainer_of(saving).model)


@pytest.mark.parametrize("memory", ["100KiB", "64MiB"])
def test_a_resumed_run_gives_the_same_bits(model, memory, tmp_path):
    events, fields = mixed_events(3000, 7)
    events = [event | {"f002": number // 2} for number, event in enumerate(events)]
    settings = {
        "label": "y",
        "weight": "weight",
        "fields": fields,
        "model": model,
        "k": 5,
        "memory": memory,
        "l2": 0.01,
    }
    unbroken = streamfm.Learner(**settings, seed=3)
    unbroken.learn(events)
    for first in range(0, 3000, 1000):
        with streamfm.Learner(**(settings | {"seed": 3} if first == 0 else {}), store=tmp_path) as resumed:
            resumed.learn(events[first : first + 1000])
    assert same_bits(trainer_of(unbroken).model, trainer_of(resumed).model)
    assert unbroken.summary() == resumed.summary() | {"snapshot": None}


def test_a_warm_start_moves_every_weight_with_its_fields(model, tmp_path):
    events, fields = mixed_events(300, 7)
    with streamfm.Learner(label="y", fields=fields, model=model, pair_bits=12, store=tmp_path) as old:
        old.learn(events)
    new = streamfm.Learner(carry_from=tmp_path, fields=dict(list(fields.items())[1:]))
    new.learn([])
    for part in 0, 1:
        before, after = (exported(trainer_of(learner).model, part) for learner in (old, new))
        for each in trainer_of(new).model.shape.parameters():
            kept = (slice(None),) * (each.layout is Layout.ROW) + (slice(1, None),) * each.field_axes
            np.testing.assert_array_equal(after[each.name], before[each.name][kept], err_msg=each.name)


def test_the_models_can_be_listed_without_numpy():
    subprocess.run(
        [sys.executable, "-c", "import sys, streamfm.models.terms; exit('numpy' in sys.modules)"], check=True
    )


def test_a_scorer_warms_up_before_it_moves_to_another_model(tmp_path, monkeypatch):
    for name, checkpoints in ("lr", 1), ("fm", 2):
        with streamfm.Learner(label="click", model=name, store=tmp_path / name) as learner:
            for _ in range(checkpoints):
                learner.learn(ad_lines(100))
                learner.checkpoint()
    scorer, warmed = streamfm.load(tmp_path / "lr"), []
    monkeypatch.setattr(LoadedSnapshot, "warm_up", lambda loaded: warmed.append((scorer.current(), loaded)))
    shutil.copytree(tmp_path / "fm", tmp_path / "lr", dirs_exist_ok=True)
    scorer.refresh()
    assert [[loaded.model.shape.model for loaded in pair] for pair in warmed] == [["lr", "fm"]]


def test_a_score_does_not_depend_on_the_other_events(model):
    events, fields = mixed_events(500, 10)
    learner = streamfm.Learner(label="y", fields=fields, model=model)
    learner.learn(events[:400])
    together = learner.score(events[400:])
    assert together.tolist() == [learner.score(event)[0] for event in events[400:]]
    assert together.tolist() == learner.score(events[:399:-1])[::-1].tolist()


def test_an_unseen_id_is_scored_sensibly_and_then_learned(model):
    learner = streamfm.Learner(label="click", model=model)
    learner.learn(ad_lines(20_000))
    rows, event = learner.summary()["rows"], json.loads(ad_lines(1)) | {"site": "never seen"}
    before = learner.score(event)[0]
    assert 0.005 < before < 0.6
    assert learner.summary()["rows"] == rows
    learner.learn([event | {"click": 1}] * 50)
    assert learner.score(event)[0] > before + 0.2


def test_unscaled_zero_and_featureless_events_stay_finite(model):
    random = np.random.default_rng(0)
    events = [{"y": n % 2, "a": int(random.integers(31_835)), "b": -31_835 * n, "c": 1e308} for n in range(3000)]
    events += [{"y": 1, "a": 0, "b": 0, "c": 0}, {"y": 0}] * 100
    learner = streamfm.Learner(label="y", fields=dict.fromkeys("abc", "value"), model=model)
    scores = learner.learn(events)
    assert ((scores > 0) & (scores < 1)).all()
    assert is_finite(learner)


def price_events(count, seed):
    random = np.random.default_rng(seed)
    prices = random.normal(size=count).round(3)
    clicks = random.random(count) < 1 / (1 + np.exp(-2 * prices))
    return [
        {"y": bool(y), "price": float(x), "site": n % 5} for n, (y, x) in enumerate(zip(clicks, prices, strict=True))
    ]


@pytest.mark.parametrize("wild", ["2e19", "-3e38", "NaN", "Infinity", "1e999"])
def test_learning_goes_on_after_one_wild_value(model, wild):
    losses = []
    for first in "0.1", wild:
        learner = streamfm.Learner(label="y", fields={"price": "value", "site": "category"}, model=model)
        learner.learn(price_events(20, 0))
        learner.learn(f'{{"y": {int(wild.startswith("-"))}, "price": {first}, "site": 1}}')
        events = price_events(20_000, 1)
        losses.append(log_loss([event["y"] for event in events[-5000:]], learner.learn(events)[-5000:]))
    assert losses[1] < 1.01 * losses[0] < 0.5
    assert learner.summary()["non_finite_values"] == (not np.isfinite(float(wild)))


def test_equal_ids_in_different_fields_stay_apart(model):
    learner = streamfm.Learner(label="y", fields=["site", "ad"], model=model)
    learner.learn([{"y": 1, "site": 1, "ad": 2}, {"y": 0, "site": 2, "ad": 1}] * 200)
    assert learner.score({"site": 1, "ad": 3})[0] > 0.6 > 0.4 > learner.score({"site": 3, "ad": 1})[0]


@pytest.mark.parametrize("length", [0, 1, 5000])
def test_lists_of_any_length_in_any_order(model, length):
    learner = streamfm.Learner(label="y", fields=["site", "tags"], model=model)
    tags = list(range(length))
    learner.learn([{"y": 1, "site": 1, "tags": tags}] * 3)
    forward, backward = learner.score([{"site": 1, "tags": tags}, {"site": 1, "tags": tags[::-1]}])
    assert forward == backward > 0.6
    assert is_finite(learner)


def test_every_record_is_accounted_for(model):
    weights = [1, 2.5, 0, None, -1, "heavy", 1e7, [1, 2]]
    learner = streamfm.Learner(label="y", weight="w", fields=["a"], model=model)
    scores = learner.learn([{"y": 1, "a": 1, "w": weight} for weight in weights] + [b"{", {"a": 1}, {"y": 2, "a": 1}])
    summary = learner.summary()
    assert np.isnan(scores).tolist() == [False] * 4 + [True] * 7
    assert (summary["events"], summary["learned"], summary["rejected"]) == (11, 4, 7)
    assert summary["rejected_by_reason"] == {"bad_weight": 4, "invalid_json": 1, "missing_label": 1, "unknown_label": 1}


def test_a_bad_record_leaves_its_neighbours_learned_as_without_it(model):
    lines = ad_lines(1000).splitlines()
    clean, dirty = (streamfm.Learner(label="click", model=model) for _ in range(2))
    clean.learn(lines)
    dirty.learn([record for n, line in enumerate(lines) for record in [line, line[:-9]][: 1 + (n % 100 == 0)]])
    assert dirty.summary()["rejected"] == 10
    assert same_bits(trainer_of(clean).model, trainer_of(dirty).model)


@pytest.mark.parametrize(("fields", "k"), [(MAX_FIELDS, 3), (3, MAX_K)])
def test_the_largest_shapes(model, fields, k):
    events, kinds = mixed_events(200, fields)
    learner = streamfm.Learner(label="y", fields=kinds, model=model, k=k)
    labels = [event["y"] for event in events]
    first, again = (log_loss(labels, learner.learn(events)) for _ in range(2))
    assert again < first < 0.9


def test_a_low_click_rate_is_found_at_once(model):
    learner = streamfm.Learner(label="y", fields=["id"], model=model, pair_bits=10)
    scores = learner.learn([{"y": n % 500 == 250, "id": n} for n in range(3000)])
    assert 0.001 < scores[500:].mean() < 0.004


def test_many_features_in_one_field_take_no_larger_steps_than_in_many(model):
    sample = Traffic(CRITEO_COLUMNS, click_rate=0.25).take(3000)
    apart = streamfm.Learner(label="click", fields=[column.name for column in CRITEO_COLUMNS], model=model)
    apart.learn(sample.json_lines())
    batch = batch_of(trainer_of(apart).schema, sample.json_lines())
    shape = msgspec.structs.replace(trainer_of(apart).model.shape, fields=1)
    logits = Model(shape, len(batch.key), learning=True).learn(batch._replace(field=0 * batch.field), Rates.of(shape))
    assert log_loss(batch.label, probabilities(logits)) < 1.02 * apart.summary()["logloss"]


@pytest.mark.parametrize("model", ["poly2", "fm", "ffm"])
def test_crosses_find_planted_pair_effects(model):
    lines = Traffic(pair_strength=2, click_rate=0.3).take(150_000).json_lines()
    crossed, linear = (streamfm.Learner(label="click", model=name) for name in (model, "lr"))
    crossed.learn(lines)
    linear.learn(lines)
    assert crossed.summary()["logloss"] < 0.95 * linear.summary()["logloss"]
