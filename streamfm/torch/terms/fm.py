"""Σ_{i<j} ⟨u_i, u_j⟩, with u_i = c_f(i) x_i v_i   (Rendle 2010)"""

from torch import Tensor

from streamfm.torch.inputs import Features


def forward(features: Features, weights: dict[str, Tensor]) -> Tensor:
    """½ (‖Σ_i u_i‖² - Σ_i ‖u_i‖²)"""
    u = weights["v"] * features.scaled(weights["v_gain"])[..., None]  # [E, n, k]
    return (u.sum(1).square() - u.square().sum(1)).sum(-1) / 2
