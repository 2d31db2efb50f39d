"""streamfm for PyTorch users: the models as `modules`, a `snapshot` as a module, and a `dataset`."""

from streamfm.errors import StreamfmError, require_torch

try:
    require_torch("streamfm.torch")
except StreamfmError as error:
    raise ImportError(error) from None

from streamfm.torch.dataset import EventDataset, Examples
from streamfm.torch.inputs import Features
from streamfm.torch.modules import FFM, FM, LR, POLY2
from streamfm.torch.snapshot import Snapshot, load

__all__ = ["FFM", "FM", "LR", "POLY2", "EventDataset", "Examples", "Features", "Snapshot", "load"]
