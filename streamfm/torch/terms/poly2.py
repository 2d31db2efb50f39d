"""Σ_{i<j} w_h(i,j) u_i u_j, with u_i = c_f(i) x_i   (Chang et al. 2010)"""

from torch import Tensor

from streamfm.torch.inputs import Features, both_of_pairs


def slots(features: Features, count: int) -> Tensor:
    """h(i,j) is the top bits of the 32-bit product of the two keys, each made odd."""
    left, right = both_of_pairs(features.key | 1)
    return (left * right & 0xFFFF_FFFF) * count >> 32


def forward(features: Features, weights: dict[str, Tensor]) -> Tensor:
    u_i, u_j = both_of_pairs(features.scaled(weights["v_gain"]))
    return (weights["pairs"] * u_i * u_j).sum(-1)
