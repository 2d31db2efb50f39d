"""LR, POLY2, FM and FFM as PyTorch modules: the readable definitions that the kernels are tested against."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ImportError(
        "streamfm.torch needs PyTorch: install streamfm with its `torch` extra, as in pip install '.[torch]'"
    )

from streamfm.torch.inputs import Features
from streamfm.torch.modules import FFM, FM, LR, POLY2

__all__ = ["FFM", "FM", "LR", "POLY2", "Features"]
