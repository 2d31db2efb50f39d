"""Steps must not decay to nothing on an endless stream."""

import numpy as np
import pytest

import streamfm
from streamfm.models.shape import HORIZON
from streamfm.models.terms.base import Layout
from streamfm.models.weights import ACCUMULATOR, VALUE
from tests.events import batch_of, exported, mixed_events, same_bits
from tests.internals import trainer_of

SHORT_HORIZON = 200


class Stream:
    """Passes over the same impressions, of four sites and five ads, with fresh clicks."""

    def __init__(self, events, **settings):
        pairs = [{"y": n % 2, "site": n % 4, "ad": n % 5} for n in range(events)]
        learner = streamfm.Learner(label="y", fields=["site", "ad"], pair_bits=10, **settings)
        learner.learn(pairs[:1])
        self.model, self.rates = trainer_of(learner).model, trainer_of(learner).rates
        self.batch, self.random = batch_of(trainer_of(learner).schema, pairs), np.random.default_rng(0)

    def learn(self, click_rates, passes=1):
        """The last pass's loss above that of the true click rates, which are given by site."""
        truth = np.resize(np.float32(click_rates), len(self.batch.label))
        for _ in range(passes):
            self.batch.label[:] = self.random.random(len(truth), np.float32) < truth
            logits = self.model.learn(self.batch, self.rates)
        entropy = -truth * np.log(truth) - (1 - truth) * np.log1p(-truth)
        return (np.logaddexp(0, logits) - truth * logits - entropy).mean() / entropy.mean()

    def shorten(self, horizon):
        self.rates = self.rates._replace(forgetting=self.rates.forgetting * np.float32(HORIZON / horizon))


@pytest.mark.slow
def test_a_shift_after_50_million_stable_events_is_learned_sooner_than_by_textbook_adagrad():
    before, after = [0.2, 0.3, 0.5, 0.6], [0.5, 0.2, 0.6, 0.3]
    default, textbook = Stream(20_000, model="lr"), Stream(20_000, model="lr", forget=False)
    assert default.learn(before, 2500) < textbook.learn(before, 2500) + 0.001
    assert default.learn(after, 3) < textbook.learn(after, 3) / 2


@pytest.mark.parametrize("weight", [1, 1e6])
@pytest.mark.parametrize("click_rate", [0.002, 0.4])
def test_steps_settle_at_one_size_for_any_click_rate_and_weight(click_rate, weight):
    stream = Stream(20_000, model="lr")
    stream.shorten(SHORT_HORIZON)
    stream.batch.weight[:] = weight
    stream.learn([click_rate], passes=50)
    assert stream.model.weights["bias"][0, ACCUMULATOR] / weight**2 == pytest.approx(SHORT_HORIZON, rel=0.05)


@pytest.mark.slow
def test_no_kind_of_weight_slows_down_with_age(model):
    stream = Stream(20_000, model=model)
    stream.shorten(10 * SHORT_HORIZON)
    stream.learn([0.2, 0.3, 0.5, 0.6], passes=10)
    young = exported(stream.model, ACCUMULATOR)
    stream.learn([0.2, 0.3, 0.5, 0.6], passes=190)
    old, values = exported(stream.model, ACCUMULATOR), exported(stream.model, VALUE)
    for name in young.keys() - {"uses", "first_pair"}:
        assert old[name].max() < 5 * young[name].max(), name
    assert min(abs(tensor).min() for name, tensor in values.items() if name.endswith("_gain")) > 0.25


def test_one_very_heavy_event_is_forgotten(model):
    stream = Stream(20_000, model=model)
    stream.shorten(10 * SHORT_HORIZON)
    stream.batch.weight[0] = 1e6
    stream.learn([0.5])
    stream.batch.weight[0] = 1
    assert stream.learn([0.2, 0.3, 0.5, 0.6], passes=30) < 0.02


def test_accumulators_with_no_gradient_stay_at_one(model):
    events, fields = mixed_events(3000, 5)
    learner = streamfm.Learner(label="y", fields=fields, model=model, k=3, pair_bits=10)
    learner.learn(events)
    state = trainer_of(learner)
    state.model.learn(batch_of(state.schema, events), state.rates._replace(forgetting=np.float32(0.3)))
    weights, rows = state.model.weights, slice(1, state.model.table.rows + 1)
    for each in state.model.shape.parameters():
        array = weights[each.name][rows if each.layout is Layout.ROW else ...]
        assert np.isfinite(array).all()
        assert (array[:, ACCUMULATOR] >= 1).all()


def test_events_of_no_weight_forget_nothing(model):
    left, right = Stream(2000, model=model), Stream(2000, model=model)
    for stream in left, right:
        stream.shorten(SHORT_HORIZON)
        stream.learn([0.3])
    left.batch.weight[:] = 0
    left.learn([0.3])
    assert same_bits(left.model, right.model)
