"""Plain loops check the torch modules, and autograd on those checks the kernels."""

from itertools import combinations

import numpy as np
import pytest
import torch

import streamfm
from streamfm.models.adagrad import GAIN_RETURN, PRODUCT_SCALE
from streamfm.models.logistic import probabilities
from streamfm.models.model import Model
from streamfm.models.weights import START_STRETCHES, Start, from_lanes
from streamfm.torch import FFM, FM, LR, POLY2, Features
from tests.events import batch_of, exported, mixed_events
from tests.internals import trainer_of


def module_for(shape, rows):
    extra = {"lr": [], "poly2": [shape.pair_bits]}.get(shape.model, [shape.k])
    return {"lr": LR, "poly2": POLY2, "fm": FM, "ffm": FFM}[shape.model](rows, shape.fields, *extra).double()


def features_of(batch, keys):
    features = Features.of(batch, np.searchsorted(keys, batch.key))
    return features._replace(x=features.x.double())


def pairwise_logit(module, shape, features):
    """`features` is a list of (row, field, key, x)."""
    p = {name.removesuffix(".weight"): parameter.detach().numpy() for name, parameter in module.named_parameters()}
    logit = p["bias"][0] + sum(p["w_gain"][field] * p["w"][row, 0] * x for row, field, _, x in features)
    for (i, f, key_i, x_i), (j, g, key_j, x_j) in combinations(features, 2):
        if shape.model == "poly2":
            w = p["pairs"][(key_i | 1) * (key_j | 1) % 2**32 >> (32 - shape.pair_bits), 0]
            logit += p["v_gain"][f] * p["v_gain"][g] * w * x_i * x_j
        elif shape.model != "lr":
            v_i, v_j = (p["v"][row].reshape(shape.factor_shape) for row in (i, j))
            product = v_i @ v_j if shape.model == "fm" else v_i[g] @ v_j[f]
            logit += p["v_gain"][f] * p["v_gain"][g] * product * x_i * x_j
    return logit


def test_modules_agree_with_pairwise_loops(model):
    events, fields = mixed_events(40, 7)
    learner = streamfm.Learner(label="y", fields=fields, model=model, k=3, pair_bits=10)
    learner.learn(events)
    shape, batch = trainer_of(learner).model.shape, batch_of(trainer_of(learner).schema, events)
    keys = np.unique(batch.key)
    torch.manual_seed(0)
    module = module_for(shape, len(keys))
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)

    columns = np.searchsorted(keys, batch.key), batch.field, batch.key, batch.value
    features = list(zip(*(column.tolist() for column in columns), strict=True))
    expected = [
        pairwise_logit(module, shape, features[a:b]) for a, b in zip(batch.offsets, batch.offsets[1:], strict=False)
    ]
    np.testing.assert_allclose(module(features_of(batch, keys)).detach(), expected, rtol=1e-9)


@torch.no_grad()
def forget(module, optimizer, decay):
    for name, parameter in module.named_parameters():
        if parameter.grad is not None:
            touched = parameter.grad.coalesce().indices()[0] if parameter.grad.is_sparse else slice(None)
            accumulators = optimizer.state[parameter]["sum"]
            accumulators[touched] -= decay * (accumulators[touched] - 1)
        if name.endswith("_gain"):
            parameter += GAIN_RETURN * decay * (parameter.sign() - parameter)


@torch.no_grad()
def take_newtons_steps(module, optimizer, newton_of):
    for name, parameter in module.named_parameters():
        if name in newton_of:
            parameter -= newton_of[name] * parameter.grad.to_dense() / optimizer.state[parameter]["sum"]


def learn_with_autograd(state, rates, events, seed):
    shape = state.model.shape
    keys = np.unique(batch_of(state.schema, events).key)
    module, start, seen = module_for(shape, len(keys)), Start.of(shape, seed), set()
    if shape.k:
        torch.nn.init.zeros_(module.v.weight)
    groups = [{"params": parameter, "name": name} for name, parameter in module.named_parameters()]
    optimizer = torch.optim.Adagrad(groups, initial_accumulator_value=1, eps=0)
    looked_up = {}
    for embedding in (child for child in module.children() if isinstance(child, torch.nn.Embedding)):
        embedding.register_forward_hook(lambda child, _rows, weights: looked_up.update({child: weights}))

    predictions = []
    for event in events:
        batch = batch_of(state.schema, [event])
        looked_up.clear()
        optimizer.zero_grad()
        logit = module(features_of(batch, keys))[0]
        shifted = logit + float(rates.offset)
        loss = event["weight"] * torch.nn.functional.softplus(-shifted if event["y"] else shifted)
        miss = shifted.sigmoid().item() - event["y"]
        if shape.k:
            loss += float(rates.shrink) * event["weight"] * miss**2 / 2 * looked_up[module.v].square().sum()
        (loss + float(rates.l2) / 2 * sum(weights.square().sum() for weights in looked_up.values())).backward()
        size = max(np.minimum(batch.value**2, 1).sum(), shape.fields)
        linear, cross = (float(min(usual / size, 1)) for usual in (rates.linear_size, rates.cross_size))
        rate_of = {"bias": rates.bias, "w.weight": linear * rates.linear, "v.weight": cross * rates.cross}
        rate_of |= {"pairs.weight": cross**2 * rates.cross, "w_gain": rates.gain, "v_gain": rates.gain}
        for group in optimizer.param_groups:
            group["lr"], (parameter,) = float(rate_of[group["name"]]), group["params"]
            if group["name"] in ("v.weight", "w_gain", "v_gain"):
                parameter.grad *= PRODUCT_SCALE
        if rates.forgetting:
            forget(module, optimizer, float(rates.forgetting) * miss**2 * min(event["weight"], 1))
        optimizer.step()
        newton_of = {"bias": float(rates.bias_newton), "w.weight": linear * float(rates.linear_newton)}
        take_newtons_steps(module, optimizer, newton_of)
        predictions.append(logit.sigmoid().item())
        for key in set(batch.key.tolist()) - seen if shape.k else ():
            seen.add(key)
            noise = from_lanes(shape, start.noise[None, key % START_STRETCHES :][:, : len(start.mask)])
            module.v.weight.data[np.searchsorted(keys, np.uint64(key))] += torch.tensor(noise.flatten())
    return module, keys, predictions


def assert_as_with_autograd(model, predictions, state, rates, events):
    module, keys, expected = learn_with_autograd(state, rates, events, seed=5)
    np.testing.assert_allclose(predictions, expected, atol=2e-4)
    tensors = exported(model)
    assert sorted(tensors["key"]) == list(keys)
    for name, parameter in module.named_parameters():
        ours = tensors[name.removesuffix(".weight")]
        ours = ours[tensors["key"].argsort()] if name in ("w.weight", "v.weight") else ours
        assert np.ptp(ours) > 0.01 or ours.size == 1
        np.testing.assert_allclose(ours.ravel(), parameter.detach().ravel(), atol=2e-4, err_msg=name)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(
    ("model", "fields", "k", "l2"),
    [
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
