"""Plain loops check the torch modules, and autograd on those checks the kernels."""

from importlib import import_module
from itertools import combinations

import numpy as np
import pytest
import torch

import streamfm
from streamfm.models.adagrad import GAIN_RETURN, PRODUCT_SCALE
from streamfm.models.logistic import probabilities
from streamfm.models.model import Model
from streamfm.models.shape import Rates, Shape
from streamfm.models.terms import MODELS
from streamfm.models.terms.base import Layout, Role
from streamfm.models.weights import NOISE_OFFSETS, Weights
from streamfm.torch import Features
from streamfm.torch.modules import learned_parameters, module_of
from tests.events import batch_of, exported, mixed_events
from tests.internals import trainer_of

# What a term gives features i and j, of fields f and g, before their values and gains.
PAIR_WEIGHTS = {
    "poly2": lambda p, i, f, key_i, j, g, key_j: p["pairs"][(key_i | 1) * (key_j | 1) % 2**32 >> (32 - 10)],
    "fm": lambda p, i, f, key_i, j, g, key_j: p["v"][i] @ p["v"][j],
    "ffm": lambda p, i, f, key_i, j, g, key_j: p["v"][i, g] @ p["v"][j, f],
}


def held(module, parameter):
    weights = getattr(module, parameter.name)
    return getattr(weights, "weight", weights)


def features_of(batch, keys):
    features = Features.of(batch, np.searchsorted(keys, batch.key))
    return features._replace(x=features.x.double())


def term_alone(module, term, features):
    """What the term's own equation gives an event of just these features."""
    rows, fields, keys, x = zip(*features, strict=True)
    event = Features(
        *(torch.tensor(np.array([c], np.uint64).astype(np.int64)) for c in (rows, fields, keys)),
        torch.tensor([x]).double(),
    )
    weights = module.look_up(event)
    own = {name: weights[each.name] for name, each in term.parameters.items()}
    return import_module(f"streamfm.torch.terms.{term.name}").forward(event, own).item()


def pairwise_logit(module, shape, features):
    """`features` is a list of (row, field, key, x). A term with no loop here must at least be a sum over pairs."""
    logit = module.bias.item()
    for term in shape.terms:
        p = {
            name: held(module, each)
            .detach()
            .numpy()
            .reshape(each.shape if each.layout is Layout.DENSE else (-1, *each.shape))
            for name, each in term.parameters.items()
            if each.role is not Role.UNUSED
        }
        if term.name == "linear":
            logit += sum(p["w_gain"][field] * p["w"][row] * x for row, field, _, x in features)
        elif term.name in PAIR_WEIGHTS:
            for (i, f, key_i, x_i), (j, g, key_j, x_j) in combinations(features, 2):
                weight = PAIR_WEIGHTS[term.name](p, i, f, key_i, j, g, key_j)
                logit += p["v_gain"][f] * p["v_gain"][g] * weight * x_i * x_j
        else:
            singles = sum(term_alone(module, term, [feature]) for feature in features)
            logit += sum(term_alone(module, term, pair) for pair in combinations(features, 2))
            logit -= (len(features) - 2) * singles
    return logit


def test_modules_agree_with_pairwise_loops(model):
    events, fields = mixed_events(40, 7)
    learner = streamfm.Learner(label="y", fields=fields, model=model, k=3, pair_bits=10)
    learner.learn(events)
    shape, batch = trainer_of(learner).model.shape, batch_of(trainer_of(learner).schema, events)
    keys = np.unique(batch.key)
    torch.manual_seed(0)
    module = module_of(shape, len(keys)).double()
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)

    columns = np.searchsorted(keys, batch.key), batch.field, batch.key, batch.value
    features = list(zip(*(column.tolist() for column in columns), strict=True))
    expected = [
        pairwise_logit(module, shape, features[a:b]) for a, b in zip(batch.offsets, batch.offsets[1:], strict=False)
    ]
    np.testing.assert_allclose(module(features_of(batch, keys)).detach(), expected, rtol=1e-9)


@torch.no_grad()
def forget(optimizer, decay):
    for group in optimizer.param_groups:
        (parameter,) = group["params"]
        if parameter.grad is not None:
            touched = parameter.grad.coalesce().indices()[0] if parameter.grad.is_sparse else slice(None)
            accumulators = optimizer.state[parameter]["sum"]
            accumulators[touched] -= decay * (accumulators[touched] - 1)
        if group["of"].role is Role.GAIN:
            parameter += GAIN_RETURN * decay * (parameter.sign() - parameter)


@torch.no_grad()
def take_newtons_steps(optimizer, newton_of):
    for group in optimizer.param_groups:
        (parameter,), newton = group["params"], newton_of.get(group["of"].role, 0)
        if newton:
            parameter -= newton * parameter.grad.to_dense() / optimizer.state[parameter]["sum"]


def learn_with_autograd(shape, schema, rates, events, seed):
    keys = np.unique(batch_of(schema, events).key)
    module, parameters, seen = module_of(shape, len(keys)).double(), learned_parameters(shape), set()
    by_row = dict(zip(shape.parameters(Layout.ROW), Weights(shape, 0, seed).row_arrays, strict=True))
    for each in by_row:
        torch.nn.init.zeros_(held(module, each))
    groups = [{"params": held(module, each), "of": each} for each in parameters]
    optimizer = torch.optim.Adagrad(groups, initial_accumulator_value=1, eps=0)

    predictions = []
    for event in events:
        batch = batch_of(schema, [event])
        optimizer.zero_grad()
        looked_up = module.look_up(features := features_of(batch, keys))
        logit = module.formula(features, looked_up)[0]
        shifted = logit + float(rates.offset)
        loss = event["weight"] * torch.nn.functional.softplus(-shifted if event["y"] else shifted)
        residual = shifted.sigmoid().item() - event["y"]
        l2_of = dict.fromkeys([Role.LINEAR, Role.PAIR, Role.FACTOR], float(rates.l2))
        l2_of[Role.FACTOR] += float(rates.shrink) * event["weight"] * residual**2
        (loss + sum(l2_of.get(p.role, 0) / 2 * looked_up[p.name].square().sum() for p in parameters)).backward()
        size = max(np.minimum(batch.value**2, 1).sum(), shape.fields)
        linear, cross = (float(min(usual / size, 1)) for usual in (rates.linear_size, rates.cross_size))
        for group in optimizer.param_groups:
            role, cross_rate, (parameter,) = group["of"].role, rates.cross[group["of"].term], group["params"]
            rate_of = {Role.BIAS: rates.bias, Role.GAIN: rates.gain, Role.LINEAR: linear * rates.linear}
            group["lr"] = float((rate_of | {Role.FACTOR: cross * cross_rate, Role.PAIR: cross**2 * cross_rate})[role])
            if role in (Role.FACTOR, Role.GAIN):
                parameter.grad *= PRODUCT_SCALE
        if rates.forgetting:
            forget(optimizer, float(rates.forgetting) * residual**2 * min(event["weight"], 1))
        optimizer.step()
        newton_of = {Role.BIAS: float(rates.bias_newton), Role.LINEAR: linear * float(rates.linear_newton)}
        take_newtons_steps(optimizer, newton_of)
        predictions.append(logit.sigmoid().item())
        for key in set(batch.key.tolist()) - seen:
            seen.add(key)
            for each in (each for each in by_row if each.width):
                noise = each.unpack(by_row[each].noise[None, key % NOISE_OFFSETS :][:, : each.width])
                held(module, each).data[np.searchsorted(keys, np.uint64(key))] += torch.tensor(noise.flatten())
    return module, keys, predictions


def assert_as_with_autograd(model, predictions, state, rates, events):
    module, keys, expected = learn_with_autograd(model.shape, state.schema, rates, events, seed=5)
    np.testing.assert_allclose(predictions, expected, atol=2e-4)
    tensors = exported(model)
    assert sorted(tensors["key"]) == list(keys)
    for each in learned_parameters(model.shape):
        name, parameter = each.name, held(module, each)
        ours = tensors[name][tensors["key"].argsort()] if each.layout is Layout.ROW else tensors[name]
        assert np.ptp(ours) > 0.01 or ours.size == 1
        np.testing.assert_allclose(ours.ravel(), parameter.detach().ravel(), atol=2e-4, err_msg=name)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(
    ("model", "fields", "k", "l2"),
    [
        *((model, 6, 3, 0.01) for model in MODELS),
        ("lr", 5, None, 0),
        ("lr", 17, None, 0.01),
        ("poly2", 3, None, 0),
        ("poly2", 5, None, 0.01),
        ("fm", 7, 3, 0.01),
        ("fm", 18, 16, 0),
        ("fm", 5, 37, 0),
        ("ffm", 1, 2, 0),
        ("ffm", 7, 1, 0),
        ("ffm", 8, 4, 0.01),
        ("ffm", 9, 5, 0),
        ("ffm", 19, 11, 0.01),
    ],
)
def test_autograd_with_adagrad_reproduces_the_kernels(model, fields, k, l2):
    events, kinds = mixed_events(1000, fields, seed=fields)
    # One field would take steps so large that they amplify rounding errors.
    rates = {"cross_rate": 0.3} if fields == 1 else {}
    learner = streamfm.Learner(
        label="y", weight="weight", fields=kinds, model=model, k=k, l2=l2, pair_bits=18, seed=5, forget=False, **rates
    )
    predictions = learner.learn(events)
    assert_as_with_autograd(
        trainer_of(learner).model, predictions, trainer_of(learner), trainer_of(learner).rates, events
    )


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("given", [{}, {"bias_rate": 0.3, "linear_rate": 0.1, "cross_rate": 0.05}])
def test_autograd_reproduces_events_larger_than_their_fields(model, given, monkeypatch):
    def unscaled(schema, events, scaled=batch_of):
        batch = scaled(schema, events)
        batch.value[batch.field % 3 == 0] = 1
        return batch

    monkeypatch.setitem(globals(), "batch_of", unscaled)
    events, kinds = mixed_events(200, 4)
    learner = streamfm.Learner(label="y", weight="weight", fields=kinds, model=model, k=3, pair_bits=20, **given)
    learner.learn(events)
    state = trainer_of(learner)
    fresh = Model(state.model.shape, 1000, learning=True, seed=5)
    predictions = probabilities(fresh.learn(batch_of(state.schema, events), state.rates))
    assert_as_with_autograd(fresh, predictions, state, state.rates, events)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(("forgetting", "offset"), [(1 / 20, 0), (0, np.log(10)), (1 / 20, np.log(10))])
def test_autograd_reproduces_forgetting_and_the_offset(model, forgetting, offset):
    events, kinds = mixed_events(400, 6)
    learner = streamfm.Learner(label="y", weight="weight", fields=kinds, model=model, k=3, l2=0.01, pair_bits=18)
    learner.learn(events)
    state = trainer_of(learner)
    rates = state.rates._replace(forgetting=np.float32(forgetting), offset=np.float32(offset))
    fresh = Model(state.model.shape, 1000, learning=True, seed=5)
    predictions = probabilities(fresh.learn(batch_of(state.schema, events), rates))
    assert_as_with_autograd(fresh, predictions, state, rates, events)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_autograd_reproduces_a_sum_of_terms_whose_weights_have_the_same_names(monkeypatch):
    monkeypatch.setitem(MODELS, "sum", ("linear", "fm", "ffm"))
    events, kinds = mixed_events(300, 6)
    learner = streamfm.Learner(label="y", weight="weight", fields=kinds)
    learner.learn(events)
    state, model = trainer_of(learner), Model(Shape("sum", 6, k=3), 1000, learning=True, seed=5)
    predictions = probabilities(model.learn(batch_of(state.schema, events), rates := Rates.of(model.shape)))
    assert_as_with_autograd(model, predictions, state, rates, events)
    assert {"v", "v_gain", "ffm_v", "ffm_v_gain"} <= exported(model).keys()
