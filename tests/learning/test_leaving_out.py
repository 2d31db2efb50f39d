"""Filters and negative down-sampling."""

import numpy as np
import pyarrow as pa
import pytest

import streamfm
from streamfm.errors import StreamfmError
from streamfm.simulation import Traffic
from tests.commands import refusal, train
from tests.events import log_loss, same_bits
from tests.internals import trainer_of

EVENTS = [
    {"y": 1, "type": "track", "app": {"id": 7}, "tags": ["a", "b"], "test": False},
    {"y": 0, "type": "page", "app": {"id": 8}, "tags": ["b"], "test": True},
    {"type": None, "app": {"id": 7.0}, "tags": [], "test": False},
]


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize(
    ("where", "learned", "rejected"),
    [
        ("type=track", [0], 0),
        (["type=track", "type=page"], [0, 1], 0),
        (["type=page", "tags=a"], [], 0),
        ({"tags": "b"}, [0, 1], 0),
        ({"app": {"id": 7}}, [0], 1),
        ({"test": True}, [1], 0),
    ],
)
def test_a_filter_leaves_out_records_before_they_can_be_rejected(where, learned, rejected, as_frame):
    learner = streamfm.Learner(label="y", fields="tags", where=where)
    scores = learner.learn(pa.Table.from_pylist(EVENTS) if as_frame else EVENTS)
    assert np.flatnonzero(np.isfinite(scores)).tolist() == learned
    assert (learner.summary()["rejected"], learner.summary()["left_out"]) == (rejected, 3 - rejected - len(learned))
    assert np.isfinite(learner.score(EVENTS)).all()


def test_a_filter_that_nothing_meets_is_an_error(log_file):
    assert "no record meets --where" in refusal("train", log_file, "--label", "click", "--where", "device.os=palm")
    assert 0 < train(log_file, "--label", "click", "--where", "device.os=ios")["learned"] < 5000
    with pytest.raises(StreamfmError, match="FIELD=VALUE"):
        streamfm.Learner(where="ios")


@pytest.fixture(scope="module")
def rare_clicks():
    traffic = Traffic(click_rate=0.01)
    return traffic.take(600_000), traffic.take(50_000)


@pytest.mark.slow
@pytest.mark.parametrize("is_upstream", [False, True])
def test_a_tenth_of_the_negatives_leaves_scores_and_metrics_on_the_true_scale(rare_clicks, model, is_upstream):
    past, future = rare_clicks
    clicked = past.table["click"].to_numpy() == 1
    events = past.table.filter(
        clicked | (np.random.default_rng(0).random(len(clicked)) < 0.1 + 0.9 * (not is_upstream))
    )
    learner = streamfm.Learner(
        label="click", model=model, **{"negatives_kept_upstream" if is_upstream else "keep_negatives": 0.1}
    )
    assert np.isfinite(learner.learn(events)).all()
    summary = learner.summary()
    assert summary["learned"] == pytest.approx(clicked.sum() + 0.1 * (~clicked).sum(), rel=0.02)
    assert summary["calibration"] == pytest.approx(1, abs=0.07)
    truth = log_loss(clicked, past.probabilities)
    assert truth < summary["logloss"] < 0.95 * log_loss(clicked, np.full(len(clicked), 0.01))
    assert learner.score(future.table).mean() == pytest.approx(0.01, rel=0.15)


def test_the_same_events_are_dropped_however_they_are_cut_or_resumed(store):
    table, settings = Traffic().take(9000).table, {"label": "click", "fields": "site,position", "keep_negatives": 0.3}
    whole = streamfm.Learner(**settings)
    whole.learn(table)
    with streamfm.Learner(store=store, **settings) as first:
        first.learn(table[:1234])
    with streamfm.Learner(store=store) as second:
        second.learn(table[1234:].to_pylist())
    assert same_bits(trainer_of(whole).model, trainer_of(second).model)
    assert second.summary()["left_out_by_reason"]["down_sampled"] == pytest.approx(9000 * 0.9 * 0.7, rel=0.05)
