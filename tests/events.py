"""Made-up events."""

import numpy as np
import pyarrow.compute as pc

import streamfm
from streamfm.features.featurizer import Featurizer
from streamfm.simulation import Traffic
from streamfm.sources.objects import chunks_of
from tests.internals import trainer_of


def ad_lines(count, **traffic):
    return Traffic(**traffic).take(count).json_lines()


def mixed_events(count, fields, seed=0, lists=True):
    """Events with weights, and their fields: real values, lists, and categories that are sometimes missing."""
    random = np.random.default_rng(seed)
    kinds = {f"f{n:03}": "value" if n % 4 == 1 else "category" for n in range(fields)}

    def value(number, kind):
        if kind == "value":
            return round(float(random.normal()), 3)
        if lists and number % 3 == 0 and random.random() < 0.5:
            return random.integers(0, 12, random.integers(0, 5)).tolist()
        return int(random.zipf(1.6) % 40) if random.random() < 0.9 else None

    events = [
        {name: value(number, kind) for number, (name, kind) in enumerate(kinds.items())}
        | {"y": int(random.random() < 0.4), "weight": float(random.choice([0.5, 1, 2]))}
        for _ in range(count)
    ]
    return events, kinds


def batch_of(schema, events):
    (chunk,) = chunks_of(events, 10**9)
    return Featurizer(schema)(chunk)


def exported(model, part=0):
    """A model's tensors, joined up."""
    pieces = list(model.export(part))
    names = {name for piece in pieces for name in piece}
    return {name: np.concatenate([piece[name] for piece in pieces if name in piece]) for name in names}


def same_bits(left, right):
    """Whether two learners' models have the same weights, accumulators and eviction state."""

    def bits(model):
        return [{name: tensor.tobytes() for name, tensor in exported(model, part).items()} for part in (0, 1)]

    return bits(left) == bits(right) and left.table.counters.tobytes() == right.table.counters.tobytes()


def log_loss(labels, predicted):
    return float(-np.log(np.where(labels, predicted, 1 - predicted)).mean())


def flipped(table):
    return table.set_column(0, "click", pc.subtract(1, table["click"]))


def stored_model(store, **settings):
    """The learner's state in a store's last checkpoint."""
    learner = streamfm.Learner(store=store, **settings)
    learner.close(save=False)
    return trainer_of(learner).model
