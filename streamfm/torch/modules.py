"""The models as modules. Each maps `Features` to logits, one for each event. The equations are in `terms`."""

from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from streamfm.models.shape import Shape
from streamfm.models.terms.base import BIAS, Layout, Parameter, Role
from streamfm.torch.inputs import Features


@cache
def learned_parameters(shape: Shape) -> list[Parameter]:
    return [parameter for parameter in shape.parameters() if parameter.role is not Role.UNUSED]


class SumOfTerms(nn.Module):
    """A bias plus any model's terms, with their weights as attributes: parameters if dense, and else embeddings."""

    bias: nn.Parameter

    def __init__(self, rows: int, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        for each in learned_parameters(shape):
            if each.layout is Layout.DENSE:
                setattr(self, each.name, nn.Parameter(torch.full(each.shape or (1,), each.start)))
            else:
                start = torch.empty(each.slots or rows, each.size).uniform_(-each.start_range, each.start_range)
                setattr(self, each.name, nn.Embedding(len(start), each.size, sparse=True, _weight=start))

    def forward(self, features: Features) -> Tensor:
        return self.formula(features, self.look_up(features))

    def look_up(self, features: Features) -> dict[str, Tensor]:
        """Each event's own copy of the weights that it meets."""
        weights = {}
        for each in learned_parameters(self.shape):
            held = getattr(self, each.name)
            if each.layout is Layout.DENSE:
                weights[each.name] = held.view(each.shape).expand(len(features.x), *each.shape)
            else:
                places = self.slots(features, each) if each.layout is Layout.SLOT else features.row
                weights[each.name] = held(places).view(*places.shape, *each.shape)
        return weights

    def formula(self, features: Features, weights: dict[str, Tensor]) -> Tensor:
        """The engine calls only this, on copies from the kernels' arrays."""
        logits = weights[BIAS.name]
        for term in self.shape.terms:
            own = {name: weights[each.name] for name, each in term.parameters.items() if each.name in weights}
            logits = logits + self._equations(term.number).forward(features, own)
        return logits

    def slots(self, features: Features, parameter: Parameter) -> Tensor:
        return torch.as_tensor(self._equations(parameter.term).slots(features, parameter.slots))

    def _equations(self, term: int) -> Any:
        return import_module(f"streamfm.torch.terms.{self.shape.term_names[term]}")


class LR(SumOfTerms):
    """Logistic regression, with `bias`, `w` and `w_gain`."""

    def __init__(self, rows: int, fields: int) -> None:
        super().__init__(rows, Shape("lr", fields))


class POLY2(SumOfTerms):
    """LR and hashed pair weights, with `pairs` and `v_gain`."""

    def __init__(self, rows: int, fields: int, pair_bits: int = 22) -> None:
        super().__init__(rows, Shape("poly2", fields, pair_bits=pair_bits))


class FM(SumOfTerms):
    """LR and a factorization machine, with `v` [rows, k] and `v_gain`."""

    def __init__(self, rows: int, fields: int, k: int = 16) -> None:
        super().__init__(rows, Shape("fm", fields, k))


class FFM(SumOfTerms):
    """LR and a field-aware factorization machine, with `v` [rows, fields * k] and `v_gain`."""

    def __init__(self, rows: int, fields: int, k: int = 4) -> None:
        super().__init__(rows, Shape("ffm", fields, k))


def module_of(shape: Shape, rows: int) -> SumOfTerms:
    """Of the class that is named after the model, if there is one."""
    kind = {named.__name__.lower(): named for named in (LR, POLY2, FM, FFM)}.get(shape.model, SumOfTerms)
    module: SumOfTerms = object.__new__(kind)
    SumOfTerms.__init__(module, rows, shape)
    return module
