"""Σ_i a_f(i) w_i x_i"""

from torch import Tensor

from streamfm.torch.inputs import Features


def forward(features: Features, weights: dict[str, Tensor]) -> Tensor:
    return (weights["w_gain"].gather(1, features.field) * weights["w"] * features.x).sum(-1)
