"""Copies weights between a model of the kernels and a module."""

import numpy as np
import torch
from torch import Tensor, nn

from streamfm.errors import StreamfmError
from streamfm.models.model import Model, Tensors, is_finite
from streamfm.models.weights import VALUE
from streamfm.torch.modules import LR, module_of


def module_from(model: Model) -> LR:
    with torch.random.fork_rng([]):
        module = module_of(model.shape, 1)
    for name, tensor in model.export_dense(VALUE).items():
        if hasattr(module, name):
            getattr(module, name).data = torch.from_numpy(tensor)
    if model.shape.pair_bits:
        _parameter(module, "pairs").data = torch.tensor(model.weights.pairs[:, VALUE, None])
    extend_module(module, model, 0)
    return module


def _parameter(module: LR, name: str) -> Tensor:
    return module.get_parameter(f"{name}.weight")


def extend_module(module: LR, model: Model, first: int) -> None:
    """Append the model's rows from this one on."""
    if first == (model.table.rows + 1):
        return
    added = model.export_rows(slice(first, (model.table.rows + 1)), VALUE)
    for name in added.keys() & {"w", "v"}:
        embedding, old = module.get_submodule(name), _parameter(module, name)
        assert isinstance(embedding, nn.Embedding)
        rows = torch.cat(
            [old.detach()[:first], torch.from_numpy(added[name]).reshape((model.table.rows + 1) - first, -1).to(old)]
        )
        embedding.weight = nn.Parameter(rows, old.requires_grad)
        embedding.num_embeddings, embedding.padding_idx = (model.table.rows + 1), 0


def load_module(model: Model, module: LR) -> None:
    ours = {name.removesuffix(".weight"): tensor.detach() for name, tensor in module.named_parameters()}

    def take(tensors: dict[str, Tensor], places: Tensors) -> None:
        piece = {name: tensor.float().cpu().numpy() for name, tensor in tensors.items()}
        if not is_finite(piece):
            raise StreamfmError("some weights are too large for float32, so they were not saved")
        model.load(piece | places)

    take({name: ours[name] for name in ours.keys() & {"bias", "w_gain", "v_gain"}}, {})
    if "pairs" in ours:
        take({"pairs": ours["pairs"][:, 0]}, {"first_pair": np.zeros(1, int)})
    for first in range(1, (model.table.rows + 1), model.piece_rows):
        some = slice(first, min(first + model.piece_rows, (model.table.rows + 1)))
        factors = {"v": ours["v"][some]} if "v" in ours else {}
        take({"w": ours["w"][some, 0]} | factors, {"key": model.table.keys[some]})
