"""`--engine torch`: a model that learns in mini-batches, by autograd on the modules' formulas."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamfm.features.batch import Batch
from streamfm.models.kernels import Trace, admit_events
from streamfm.models.logistic import MAX_LOGIT
from streamfm.models.model import Model, Tensors
from streamfm.models.shape import Rates, Shape
from streamfm.models.terms.base import Layout, Parameter
from streamfm.models.weights import ACCUMULATOR, NOISE_OFFSETS, VALUE, Rows, Weights
from streamfm.torch.batching import MOST_NUMBERS, accepted, costs_of, cuts
from streamfm.torch.engine.adagrad import Update
from streamfm.torch.engine.device import DeviceWeights, device_named
from streamfm.torch.inputs import Features, both_of_pairs
from streamfm.torch.modules import learned_parameters, module_of

# A mini-batch has one more event for every this many that the model has learned.
_LEARNED_PER_BATCHED = 32


class _GatheredRows(NamedTuple):
    """A copy of the rows of one array that a mini-batch touches."""

    numbers: Tensor
    """[row, part, lane]"""
    places: Tensor
    """[E, m]: which of them each event meets. Padding meets row 0."""
    kept: Tensor
    homes: Tensor
    """The rows `kept` go back to these rows of the array."""

    def by_event(self) -> Tensor:
        """[E, m, lane]"""
        return torch.nn.functional.embedding(self.places, self.numbers[:, VALUE].contiguous())


class TorchModel(Model):
    """A `Model` that learns by autograd. Whatever reads `weights` gets them up to date."""

    def __init__(
        self, shape: Shape, capacity: int, *, seed: int, shadowed: bool, device: str, batch_size: int, learned: int
    ) -> None:
        self._learned = learned
        self._on_device: DeviceWeights | None = None
        super().__init__(shape, capacity, learning=True, seed=seed, shadowed=shadowed)
        self._device, self._batch_size = device_named(device), batch_size
        with torch.device("meta"):  # only its formula is used
            self._module = module_of(shape, 0)
        by_row = zip(shape.parameters(Layout.ROW), self._weights.row_arrays, strict=True)
        self._noise = {each: (self._tensor(rows.noise), self._tensor(rows.mask)) for each, rows in by_row if each.width}

    @property
    def weights(self) -> Weights:
        if self._on_device:
            self._on_device.bring_back()
        return self._weights

    @weights.setter
    def weights(self, weights: Weights) -> None:
        self._weights, self._on_device = weights, None

    def load(self, values: Tensors, state: Tensors | None = None) -> None:
        self._leave_device()
        super().load(values, state)

    def learn_traced(self, batch: Batch, rates: Rates) -> Trace:
        events = accepted(batch)
        self.table, ours = self.table.with_room(len(events.key)), Trace.allocate(events)
        for start, stop in cuts(events, self._size_after, self.shape):
            span = slice(events.offsets[start], events.offsets[stop])
            part = Trace(ours.logits[start:stop], ours.rows[span], ours.unseen[span])
            if costs_of(some := events.slice(start, stop), self.shape)[0] > MOST_NUMBERS:
                self._leave_device()  # such an event comes alone, and the kernels need no memory for it
                part.logits[:], part.rows[:], part.unseen[:] = super().learn_traced(some, rates)
                continue
            with torch.inference_mode(False), torch.no_grad():  # whatever the caller's mode
                self._learn(some, rates, part)
        self._learned += len(events.reason)
        trace, is_learned = Trace.allocate(batch), batch.reason == 0
        features = np.repeat(is_learned, np.diff(batch.offsets))
        trace.logits[is_learned], trace.rows[features], trace.unseen[features] = ours
        return trace

    def _leave_device(self) -> None:
        """Before the host's weights are written to. The device gets a new copy when it next learns."""
        self.weights = self.weights

    def _size_after(self, events: int) -> int:
        """A young model changes fast, so stale scores and gradients cost it the most."""
        return min(1 + (self._learned + events) // _LEARNED_PER_BATCHED, self._batch_size)

    def _learn(self, batch: Batch, rates: Rates, trace: Trace) -> None:
        on_device = self._on_device = self._on_device or DeviceWeights(self._weights, self.table.rows, self._device)

        # 1. Rows. The copies go by key, because a row may change hands within the mini-batch.
        admit_events(self.table, batch, trace, np.empty(len(batch.key) + 1, np.uint32))
        keys, first, places = np.unique(batch.key, return_index=True, return_inverse=True)
        features = Features.of(batch, places + 1).to(self._device)
        gathered = self._gather(on_device, features, trace.rows[first], self.table.rows_of(keys))
        is_new = trace.unseen[first]
        new = self._tensor(np.flatnonzero(is_new) + 1)
        for each in self.shape.parameters(Layout.ROW):
            gathered[each].numbers[new, VALUE], gathered[each].numbers[new, ACCUMULATOR] = 0, 1

        # 2. Each event's own gradient.
        used = {each: rows.by_event().requires_grad_() for each, rows in gathered.items()}
        with torch.enable_grad():
            unclipped = self._module.formula(features, {p.name: _shaped(p, lanes) for p, lanes in used.items()})
        logits, weight = unclipped.clamp(-MAX_LOGIT, MAX_LOGIT), self._tensor(batch.weight)
        residual = (logits + float(rates.offset)).sigmoid() - self._tensor(batch.label)
        gradients = torch.autograd.grad(unclipped, list(used.values()), weight * residual)

        # 3. One step for each row.
        update = Update(rates, self.shape.fields, features.x, residual, weight)
        for (each, rows), gradient in zip(gathered.items(), gradients, strict=True):
            update.apply(each, rows.numbers, rows.places, used[each], gradient.contiguous())
        for each, (noise, mask) in self._noise.items():
            offsets = self._tensor((keys[is_new] % NOISE_OFFSETS).astype(np.int64))
            gathered[each].numbers[new, VALUE] += noise.unfold(0, len(mask), 1)[offsets] * mask
        for each, rows in gathered.items():
            on_device.write(each.name, rows.homes, rows.numbers.index_select(0, rows.kept))
        trace.logits[:] = logits.cpu().numpy()

    def _gather(
        self, on_device: DeviceWeights, features: Features, before: Rows, after: Rows
    ) -> dict[Parameter, _GatheredRows]:
        """`before` and `after` are each key's row when it was first seen and now, which is 0 if it has lost it."""
        sources, kept = self._tensor(np.append(0, before)), self._tensor(np.flatnonzero(after) + 1)
        homes, zero = self._tensor(after[after > 0].astype(np.int64)), kept.new_zeros(1)
        gathered = {}
        for each in learned_parameters(self.shape):
            array = on_device.arrays[each.name]
            if each.layout is Layout.DENSE:
                gathered[each] = _GatheredRows(array.clone(), zero.expand(len(features.x), -1), zero, zero)
            elif each.layout is Layout.ROW:
                gathered[each] = _GatheredRows(array.index_select(0, sources), features.row, kept, homes)
            else:
                is_real = torch.logical_and(*both_of_pairs(features.row > 0))
                slots, places = torch.unique(self._module.slots(features, each)[is_real], return_inverse=True)
                index = torch.zeros_like(is_real, dtype=torch.int64).masked_scatter_(is_real, places + 1)
                numbers = array.index_select(0, torch.cat([zero, slots]))
                gathered[each] = _GatheredRows(
                    numbers, index, torch.arange(1, len(numbers), device=self._device), slots
                )
        return gathered

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(array, device=self._device)


def _shaped(parameter: Parameter, lanes: Tensor) -> Tensor:
    """From the kernels' layout to the modules'."""
    weights: Tensor = parameter.unpack(lanes.flatten(0, 1))
    return weights if parameter.layout is Layout.DENSE else weights.reshape(*lanes.shape[:2], *parameter.shape)
