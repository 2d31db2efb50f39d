"""Copies weights between a model of the kernels and a module."""

import numpy as np
import torch
from torch import Tensor, nn

from streamfm.errors import StreamfmError
from streamfm.models.model import Model, Tensors, is_finite
from streamfm.models.terms.base import Layout
from streamfm.models.weights import VALUE
from streamfm.torch.modules import SumOfTerms, learned_parameters, module_of


def _weights_of(module: SumOfTerms, layout: Layout) -> dict[str, Tensor]:
    held = {each.name: getattr(module, each.name) for each in learned_parameters(module.shape) if each.layout is layout}
    return {name: getattr(weights, "weight", weights) for name, weights in held.items()}


def module_from(model: Model) -> SumOfTerms:
    with torch.random.fork_rng([]):
        module = module_of(model.shape, 1)
    dense = model.export_dense(VALUE)
    for name, weights in _weights_of(module, Layout.DENSE).items():
        weights.data = torch.from_numpy(dense[name])
    for name, weights in _weights_of(module, Layout.SLOT).items():
        weights.data = torch.tensor(model.weights[name][:, VALUE, None])
    extend_module(module, model, 0)
    return module


def extend_module(module: SumOfTerms, model: Model, first: int) -> None:
    """Append the model's rows from this one on."""
    if first == (stop := model.table.rows + 1):
        return
    added = model.export_rows(slice(first, stop), VALUE)
    for name, old in _weights_of(module, Layout.ROW).items():
        embedding = getattr(module, name)
        rows = torch.cat([old.detach()[:first], torch.from_numpy(added[name]).reshape(stop - first, -1).to(old)])
        embedding.weight = nn.Parameter(rows, old.requires_grad)
        embedding.num_embeddings, embedding.padding_idx = stop, 0


def load_module(model: Model, module: SumOfTerms) -> None:
    def take(layout: Layout, some: slice, places: Tensors) -> None:
        tensors = {name: weights.detach()[some] for name, weights in _weights_of(module, layout).items()}
        piece = {name: tensor.squeeze(-1).float().cpu().numpy() for name, tensor in tensors.items()}
        if not is_finite(piece):
            raise StreamfmError("some weights are too large for float32, so they were not saved")
        model.load(piece | places)

    take(Layout.DENSE, slice(None), {})
    take(Layout.SLOT, slice(None), {p.slot_tensors[0]: np.zeros(1, int) for p in model.shape.parameters(Layout.SLOT)})
    for first in range(1, model.table.rows + 1, model.piece_rows):
        some = slice(first, min(first + model.piece_rows, model.table.rows + 1))
        take(Layout.ROW, some, {"key": model.table.keys[some]})
