"""Σ_{i<j} ⟨u_{i,f(j)}, u_{j,f(i)}⟩, with u_{i,g} = c_f(i) x_i v_{i,g}   (Juan et al. 2016)"""

import torch
from torch import Tensor, nn

from streamfm.torch.inputs import Features


def forward(features: Features, weights: dict[str, Tensor]) -> Tensor:
    """With S_{f,g} the sum of u_{i,g} over field f: ½ (Σ_{f,g} ⟨S_{f,g}, S_{g,f}⟩ - Σ_i ‖u_{i,f(i)}‖²)"""
    v = weights["v"]  # [E, n, F, k]
    u = (v.flatten(2) * features.scaled(weights["v_gain"])[..., None]).view(v.shape)
    in_field = nn.functional.one_hot(features.field, v.shape[2]).to(u.dtype)  # [E, n, F]
    sums = torch.einsum("enf,engk->efgk", in_field, u)
    own = torch.einsum("enf,enfk->enk", in_field, u)
    return ((sums * sums.transpose(1, 2)).sum((1, 2, 3)) - own.square().sum((1, 2))) / 2
