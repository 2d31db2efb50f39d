"""What may change between runs, and `--from` for what may not."""

import numpy as np
import pytest

import streamfm
from streamfm.simulation import Traffic
from streamfm.snapshots.store import Store
from tests.commands import refusal, running, train
from tests.events import ad_lines, exported, log_loss
from tests.internals import run_of, trainer_of

FIRST = {"label": "click", "ignore": "user.id", "number": "user.visits"}


@pytest.fixture
def trained(store):
    with streamfm.Learner(**FIRST, store=store, memory="64MiB", l2=0.001) as learner:
        learner.learn(ad_lines(20_000))
    return learner


def test_a_second_learner_is_refused_until_the_first_is_gone(store, log_file):
    with running("train", "-", "--label", "click", "--store", store, "--metrics-port", 0) as first:
        assert first.url
        assert "another learner is using the store" in refusal("train", log_file, "--label", "click", "--store", store)
        with pytest.raises(streamfm.StreamfmError, match="another learner"):
            streamfm.Learner(label="click", store=store)
    assert train(log_file, "--label", "click", "--store", store)["learned"] == 10_000


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"model": "fm"}, "model was ffm, not fm"),
        ({"k": 8}, "k was 4, not 8"),
        ({"label": "sale"}, "label was click, not sale"),
        ({"ignore": "user.id,site"}, "site was a field"),
        ({"ignore": []}, "user.id was ignored"),
        ({"number": "position"}, "position was a category, not a number"),
        ({"fields": ["user.visits", "price"]}, "price was no field"),
    ],
)
def test_changed_fields_or_shape_are_refused_by_name(trained, store, change, difference):
    with pytest.raises(streamfm.StreamfmError, match="--from") as caught:
        streamfm.Learner(**FIRST | change, store=store)
    assert difference in str(caught.value)
    streamfm.Learner(**FIRST, store=store).close()


def test_memory_rates_and_intervals_may_change_and_are_otherwise_kept(trained, store):
    with streamfm.Learner(store=store, memory="128MiB", linear_rate=0.5, checkpoint_every=100) as learner:
        assert learner.score(ad_lines(100)).tolist() == trained.score(ad_lines(100)).tolist()
        learner.learn(ad_lines(100))
    with streamfm.Learner(store=store) as learner:
        assert run_of(learner).settings.model.memory == 128 << 20
        assert (trainer_of(learner).rates.linear, trainer_of(learner).rates.l2) == (0.5, np.float32(0.001))


def test_a_smaller_budget_keeps_the_most_used_rows(trained, store):
    with streamfm.Learner(store=store, memory="100KiB") as learner:
        table, before = trainer_of(learner).model.table, exported(trainer_of(trained).model, 1)["uses"]
        assert table.rows == table.capacity < len(before) / 4
        assert sorted(table.uses[1:]) == sorted(before)[-table.rows :]
        learner.learn(ad_lines(5000, seed=1))
    assert learner.summary()["evictions"] > len(before) - table.rows


def test_from_with_nothing_changed_scores_alike(model, store, tmp_path):
    with streamfm.Learner(**FIRST, model=model, store=store) as old:
        old.learn(ad_lines(5000))
    with streamfm.Learner(carry_from=store, store=tmp_path / "new") as new:
        new.learn([])
    assert streamfm.load(tmp_path / "new").score(ad_lines(100)).tolist() == old.score(ad_lines(100)).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [{"ignore": "ad.format"}, {"k": 7}, {"k": 2}, {"model": "fm"}, {"model": "poly2"}, {"model": "lr"}]
)
def test_from_gives_a_head_start_after_a_change(store, change):
    traffic = Traffic()
    with streamfm.Learner(**FIRST, store=store) as old:
        old.learn(traffic.take(200_000).table)
    events = traffic.take(10_000).table
    carried, fresh = streamfm.Learner(carry_from=store, **change), streamfm.Learner(**FIRST | change)
    losses = [log_loss(events["click"].to_numpy(), learner.learn(events)) for learner in (carried, fresh)]
    assert trainer_of(carried).schema == trainer_of(fresh).schema
    assert trainer_of(carried).model.shape == trainer_of(fresh).model.shape
    assert losses[0] < 0.98 * losses[1]


def test_from_moves_each_fields_factors_to_its_new_place(trained, store):
    new = streamfm.Learner(carry_from=store, ignore="user.id,ad.advertiser")
    new.learn([])
    assert trainer_of(trained).schema.fields[1:] == trainer_of(new).schema.fields
    np.testing.assert_array_equal(exported(trainer_of(new).model)["v"], exported(trainer_of(trained).model)["v"][:, 1:])


def test_from_carries_positions_and_the_same_command_then_resumes(log_file, store, tmp_path):
    train(log_file, "--label", "click", "--store", store)
    with log_file.open("ab") as file:
        file.write(ad_lines(300, seed=1))
    for _ in range(2):
        summary = train(log_file, "--ignore", "site", "--store", tmp_path / "new", "--from", store)
        assert summary["learned"] == 300
        assert summary["rows"] > 5000


def test_a_mistyped_weight_is_refused_on_resuming(trained, store, log_file):
    assert "the weight 'wieght' is not in the events" in refusal(
        "train", log_file, "--store", store, "--weight", "wieght"
    )
    assert Store(store).names() == [run_of(trained).last_checkpoint.name]


def test_from_does_not_silently_leave_out_a_field_that_is_no_longer_ignored(trained, store):
    with pytest.raises(streamfm.StreamfmError, match="no unread event to infer 'user"):
        streamfm.Learner(carry_from=store, ignore=[]).learn([])
