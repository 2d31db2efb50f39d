"""`--engine torch`: a model that learns in mini-batches, by autograd on the modules' formulas."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamfm.features.batch import Batch
from streamfm.models.admitting import admit_events
from streamfm.models.kernels import Trace
from streamfm.models.logistic import MAX_LOGIT
from streamfm.models.model import Model, Tensors
from streamfm.models.shape import Rates, Shape
from streamfm.models.weights import (
    ACCUMULATOR,
    FACTOR_GAIN,
    LINEAR_GAIN,
    START_STRETCHES,
    VALUE,
    Start,
    Weights,
    from_lanes,
)
from streamfm.torch.batching import MOST_NUMBERS, accepted, costs_of, cuts
from streamfm.torch.engine.adagrad import Update
from streamfm.torch.engine.mirror import Mirror, device_named
from streamfm.torch.inputs import Features
from streamfm.torch.modules import POLY2, Met, both_of_pairs, module_of

# A mini-batch has one more event for every this many that the model has learned.
_LEARNED_PER_BATCHED = 32


class _Touched(NamedTuple):
    """A copy of the rows of one array that a mini-batch touches."""

    numbers: Tensor
    """[row, part, lane]"""
    places: Tensor
    """[E, m]: which of them each event meets. Padding meets row 0."""
    kept: Tensor
    homes: Tensor
    """The rows `kept` go back to these rows of the array."""


class TorchModel(Model):
    """Only learning differs from `Model`. Whatever reads `weights` gets them up to date."""

    def __init__(
        self, shape: Shape, capacity: int, *, seed: int, shadowed: bool, device: str, batch_size: int, learned: int
    ) -> None:
        self._learned = learned
        self._mirror: Mirror | None = None
        super().__init__(shape, capacity, learning=True, seed=seed, shadowed=shadowed)
        self._device, self._batch_size = device_named(device), batch_size
        with torch.device("meta"):  # only its formula is used
            self._module = module_of(shape, 0)
        self._noise, self._mask = map(self._tensor, Start.of(shape, seed))

    @property
    def weights(self) -> Weights:
        if self._mirror:
            self._mirror.bring_back()
        return self._weights

    @weights.setter
    def weights(self, weights: Weights) -> None:
        self._weights, self._mirror = weights, None

    def load(self, values: Tensors, state: Tensors | None = None) -> None:
        self._drop_mirror()
        super().load(values, state)

    def learn_traced(self, batch: Batch, rates: Rates) -> Trace:
        events = accepted(batch)
        self.table, ours = self.table.with_room(len(events.key)), _blank_trace(events)
        for start, stop in cuts(events, self._size_after, self.shape):
            span = slice(events.offsets[start], events.offsets[stop])
            part = Trace(ours.logits[start:stop], ours.rows[span], ours.unseen[span])
            if costs_of(some := events.slice(start, stop), self.shape)[0] > MOST_NUMBERS:
                self._drop_mirror()  # such an event comes alone, and the kernels need no memory for it
                part.logits[:], part.rows[:], part.unseen[:] = super().learn_traced(some, rates)
                continue
            with torch.inference_mode(False), torch.no_grad():  # whatever the caller's mode
                self._learn(some, rates, part)
        self._learned += len(events.reason)
        trace, is_learned = _blank_trace(batch), batch.reason == 0
        features = np.repeat(is_learned, np.diff(batch.offsets))
        trace.logits[is_learned], trace.rows[features], trace.unseen[features] = ours
        return trace

    def _drop_mirror(self) -> None:
        """Before the host's weights are written to. The device gets a new copy when it next learns."""
        self.weights = self.weights

    def _size_after(self, events: int) -> int:
        """A young model changes fast, so stale scores and gradients cost it the most."""
        return min(1 + (self._learned + events) // _LEARNED_PER_BATCHED, self._batch_size)

    def _learn(self, batch: Batch, rates: Rates, trace: Trace) -> None:
        mirror = self._mirror = self._mirror or Mirror(self._weights, self.table.rows, self._device)

        # 1. Rows. The copies go by key, because a row may change hands within the mini-batch.
        admit_events(self.table, batch, trace)
        keys, first, places = np.unique(batch.key, return_index=True, return_inverse=True)
        features = Features.of(batch, places + 1).to(self._device)
        touched = self._touched(mirror, features, trace.rows[first], self.table.rows_of(keys))
        is_new = trace.unseen[first]
        new = self._tensor(np.flatnonzero(is_new) + 1)
        for name in touched.keys() & {"linear", "factors"}:
            touched[name].numbers[new, VALUE], touched[name].numbers[new, ACCUMULATOR] = 0, 1

        # 2. Each event's own gradient.
        met = {name: _met(rows).requires_grad_() for name, rows in touched.items()}
        with torch.enable_grad():
            unclipped = self._module.formula(features, self._named(met))
        logits, weight = unclipped.clamp(-MAX_LOGIT, MAX_LOGIT), self._tensor(batch.weight)
        miss = (logits + float(rates.offset)).sigmoid() - self._tensor(batch.label)
        gradients = torch.autograd.grad(unclipped, list(met.values()), weight * miss)

        # 3. One step for each row.
        update = Update(rates, self.shape.fields, features.x, miss, weight)
        for (name, rows), gradient in zip(touched.items(), gradients, strict=True):
            update.apply(name, rows.numbers, rows.places, met[name], gradient.contiguous())
        if self.shape.k:
            stretches = self._tensor((keys[is_new] % START_STRETCHES).astype(np.int64))
            touched["factors"].numbers[new, VALUE] += self._noise.unfold(0, len(self._mask), 1)[stretches] * self._mask
        for name, rows in touched.items():
            mirror.write(name, rows.homes, rows.numbers.index_select(0, rows.kept))
        trace.logits[:] = logits.cpu().numpy()

    def _touched(
        self, mirror: Mirror, features: Features, before: NDArray[np.uint32], after: NDArray[np.uint32]
    ) -> dict[str, _Touched]:
        """`before` and `after` are each key's row when it was first met and now, which is 0 if it has lost it."""
        touched = {}
        for name, count in ("bias", 1), ("gains", 1 if self.shape.model == "lr" else 2):
            rows = torch.arange(count, device=self._device)
            touched[name] = _Touched(mirror.arrays[name][:count].clone(), rows.expand(len(features.x), -1), rows, rows)
        sources, kept = self._tensor(np.append(0, before)), self._tensor(np.flatnonzero(after) + 1)
        homes = self._tensor(after[after > 0].astype(np.int64))
        for name in ("linear", "factors") if self.shape.k else ("linear",):
            numbers = mirror.arrays[name].index_select(0, sources)
            touched[name] = _Touched(numbers, features.row, kept, homes)
        if isinstance(self._module, POLY2):
            is_real = torch.logical_and(*both_of_pairs(features.row > 0))
            slots, places = torch.unique(self._module.slots(features)[is_real], return_inverse=True)
            index = torch.zeros_like(is_real, dtype=torch.int64).masked_scatter_(is_real, places + 1)
            numbers = mirror.arrays["pairs"].index_select(0, torch.cat([slots.new_zeros(1), slots]))
            touched["pairs"] = _Touched(numbers, index, torch.arange(1, len(numbers), device=self._device), slots)
        return touched

    def _named(self, met: dict[str, Tensor]) -> Met:
        """From the kernels' layout to the modules'."""
        gains = met["gains"][..., : self.shape.fields]
        named = {"bias": met["bias"].flatten(), "w": met["linear"][..., 0], "w_gain": gains[:, LINEAR_GAIN]}
        if self.shape.model != "lr":
            named["v_gain"] = gains[:, FACTOR_GAIN]
        if self.shape.k:
            lanes: Any = met["factors"].flatten(0, 1)
            v: Any = from_lanes(self.shape, lanes)
            named["v"] = v.reshape(*named["w"].shape, -1)
        return named | ({"pairs": met["pairs"][..., 0]} if "pairs" in met else {})

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(array, device=self._device)


def _blank_trace(batch: Batch) -> Trace:
    features = len(batch.key)
    return Trace(
        np.full(len(batch.reason), np.nan, np.float32), np.zeros(features, np.uint32), np.zeros(features, bool)
    )


def _met(rows: _Touched) -> Tensor:
    """[E, m, lane]"""
    return torch.nn.functional.embedding(rows.places, rows.numbers[:, VALUE].contiguous())
