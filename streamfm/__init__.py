"""A streaming online learner for click prediction.

>>> import streamfm
>>> learner = streamfm.Learner(label="click", model="fm")
>>> learner.learn([{"click": 1, "site": "news", "ad": 7}]).tolist()
[0.5]
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamfm.errors import RejectedEvents, StreamfmError

if TYPE_CHECKING:
    from streamfm.learner import Learner
    from streamfm.serving.scorer import Scorer, load

__all__ = ["Learner", "RejectedEvents", "Scorer", "StreamfmError", "load"]

# Imported on first use, so that the command line can start without Numba.
_MODULES = {"Learner": "streamfm.learner", "Scorer": "streamfm.serving.scorer", "load": "streamfm.serving.scorer"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'streamfm' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
