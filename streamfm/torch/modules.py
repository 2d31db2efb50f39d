"""The four models. Each maps `Features` to logits, one for each event.

x_i is feature i's value and f(i) its field. Each field has two learned gains, a for its w and c for its
pairs; with both fixed at 1 these are the textbook models. Shapes use E events, n features, F fields and k factors.

`look_up` gives each event its own copy of the weights that it meets, and `formula` makes logits of those. The
engine calls only `formula`, on copies from the kernels' arrays.
"""

import torch
from torch import Tensor, nn

from streamfm.models.shape import Shape
from streamfm.models.weights import start_range
from streamfm.torch.inputs import Features

Met = dict[str, Tensor]
"""By name: bias [E], w_gain and v_gain [E, F], w [E, n], v [E, n, k or F k], pairs [E, n (n - 1) / 2]."""


def _sparse(rows: int, width: int, limit: float = 0.0) -> nn.Embedding:
    start = torch.empty(rows, width).uniform_(-limit, limit)
    return nn.Embedding(rows, width, sparse=True, _weight=start)


def both_of_pairs(values: Tensor) -> tuple[Tensor, Tensor]:
    """From [E, n] to the first and the second of each pair i < j."""
    i, j = torch.triu_indices(values.shape[1], values.shape[1], offset=1, device=values.device)
    return values.index_select(1, i), values.index_select(1, j)


class LR(nn.Module):
    """b + Σ_i a_f(i) w_i x_i"""

    def __init__(self, rows: int, fields: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(1))
        self.w = _sparse(rows, 1)
        self.w_gain = nn.Parameter(torch.ones(fields))

    def forward(self, features: Features) -> Tensor:
        return self.formula(features, self.look_up(features))

    def look_up(self, features: Features) -> Met:
        events, w = len(features.x), self.w(features.row).squeeze(-1)
        return {"bias": self.bias.expand(events), "w_gain": self.w_gain.expand(events, -1), "w": w}

    def formula(self, features: Features, met: Met) -> Tensor:
        return met["bias"] + (met["w_gain"].gather(1, features.field) * met["w"] * features.x).sum(-1)


class _Crossed(LR):
    def __init__(self, rows: int, fields: int) -> None:
        super().__init__(rows, fields)
        self.v_gain = nn.Parameter(torch.ones(fields))

    def look_up(self, features: Features) -> Met:
        return super().look_up(features) | {"v_gain": self.v_gain.expand(len(features.x), -1)}

    def scales(self, features: Features, met: Met) -> Tensor:
        """c_f(i) x_i"""
        return met["v_gain"].gather(1, features.field) * features.x


class POLY2(_Crossed):
    """LR + Σ_{i<j} w_h(i,j) u_i u_j, with u_i = c_f(i) x_i   (Chang et al. 2010)

    h(i,j) is the top `pair_bits` bits of the 32-bit product of the two keys, each made odd.
    """

    def __init__(self, rows: int, fields: int, pair_bits: int = 22) -> None:
        super().__init__(rows, fields)
        self.pair_bits = pair_bits
        self.pairs = _sparse(1 << pair_bits, 1)

    def slots(self, features: Features) -> Tensor:
        left, right = both_of_pairs(features.key | 1)
        return (left * right & 0xFFFF_FFFF) >> (32 - self.pair_bits)

    def look_up(self, features: Features) -> Met:
        return super().look_up(features) | {"pairs": self.pairs(self.slots(features)).squeeze(-1)}

    def formula(self, features: Features, met: Met) -> Tensor:
        u_i, u_j = both_of_pairs(self.scales(features, met))
        return super().formula(features, met) + (met["pairs"] * u_i * u_j).sum(-1)


class _Factorized(_Crossed):
    def __init__(self, rows: int, fields: int, k: int, width: int) -> None:
        super().__init__(rows, fields)
        self.v = _sparse(rows, width, start_range(fields, k))

    def look_up(self, features: Features) -> Met:
        return super().look_up(features) | {"v": self.v(features.row)}

    def u(self, features: Features, met: Met) -> Tensor:
        return met["v"] * self.scales(features, met)[..., None]


class FM(_Factorized):
    """LR + Σ_{i<j} ⟨u_i, u_j⟩, with u_i = c_f(i) x_i v_i   (Rendle 2010)

    The sum over pairs is ½ (‖Σ_i u_i‖² - Σ_i ‖u_i‖²).
    """

    def __init__(self, rows: int, fields: int, k: int = 16) -> None:
        super().__init__(rows, fields, k, k)

    def formula(self, features: Features, met: Met) -> Tensor:
        u = self.u(features, met)  # [E, n, k]
        return super().formula(features, met) + (u.sum(1).square() - u.square().sum(1)).sum(-1) / 2


class FFM(_Factorized):
    """LR + Σ_{i<j} ⟨u_{i,f(j)}, u_{j,f(i)}⟩, with u_{i,g} = c_f(i) x_i v_{i,g}   (Juan et al. 2016)

    With S_{f,g} the sum of u_{i,g} over field f, that is ½ (Σ_{f,g} ⟨S_{f,g}, S_{g,f}⟩ - Σ_i ‖u_{i,f(i)}‖²).
    """

    def __init__(self, rows: int, fields: int, k: int = 4) -> None:
        super().__init__(rows, fields, k, fields * k)
        self.fields, self.k = fields, k

    def formula(self, features: Features, met: Met) -> Tensor:
        u = torch.unflatten(self.u(features, met), -1, (self.fields, self.k))  # [E, n, F, k]
        in_field = nn.functional.one_hot(features.field, self.fields).to(u.dtype)  # [E, n, F]
        sums = torch.einsum("enf,engk->efgk", in_field, u)
        own = torch.einsum("enf,enfk->enk", in_field, u)
        pairs = (sums * sums.transpose(1, 2)).sum((1, 2, 3)) - own.square().sum((1, 2))
        return super().formula(features, met) + pairs / 2


def module_of(shape: Shape, rows: int) -> LR:
    if shape.model == "lr":
        return LR(rows, shape.fields)
    kind = {"poly2": POLY2, "fm": FM, "ffm": FFM}[shape.model]
    module: LR = kind(rows, shape.fields, shape.k or shape.pair_bits)
    return module
