"""The kernels' weights as tensors on a device."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from streamfm.errors import StreamfmError
from streamfm.models.memory import readable_size
from streamfm.models.terms.base import Layout
from streamfm.models.weights import Weights

_COPY_BYTES = 8 << 20


def device_named(name: str) -> torch.device:
    kind, colon, number = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not (number.isascii() and number.isdigit()))):
        raise StreamfmError(f"the device should be cpu, cuda or cuda:N, not {name!r}")
    if kind == "cpu":
        return torch.device("cpu")
    if int(number or 0) >= (count := torch.cuda.device_count() if torch.cuda.is_available() else 0):
        raise StreamfmError(f"--device {name}: PyTorch finds {count or 'no'} CUDA devices here; use --device cpu")
    return torch.device("cuda", int(number or 0))


def shares_memory(device: torch.device) -> bool:
    return device.type == "cpu"


class DeviceWeights:
    """The kernels' own arrays on the CPU, and elsewhere copies, whose changed rows go back on demand."""

    def __init__(self, weights: Weights, rows: int, device: torch.device) -> None:
        self._host = {name: torch.from_numpy(np.atleast_3d(array)) for name, array in weights.items()}
        self.arrays = self._host
        """Each is [row, part, lane]."""
        self._changed: dict[str, Tensor] = {}
        self._is_ahead = False
        if shares_memory(device):
            return
        try:
            self.arrays = {name: torch.zeros_like(host, device=device) for name, host in self._host.items()}
        except torch.cuda.OutOfMemoryError:
            size = readable_size(sum(host.nbytes for host in self._host.values()))
            raise StreamfmError(f"{device} has no room for {size} of weights: lower --memory") from None
        for parameter in weights.shape.parameters():
            name, host = parameter.name, self._host[parameter.name]
            used = slice(rows + 1 if parameter.layout is Layout.ROW else None)  # the rest is not yet resident
            self.arrays[name][used].copy_(host[used])
            self._changed[name] = torch.zeros(len(host), dtype=torch.bool, device=device)

    def write(self, name: str, rows: Tensor, numbers: Tensor) -> None:
        self.arrays[name].index_copy_(0, rows, numbers)
        if self._changed:
            self._changed[name][rows] = self._is_ahead = True

    def bring_back(self) -> None:
        if not self._is_ahead:
            return
        for name, changed in self._changed.items():
            for rows in self._pieces(name):
                self._host[name].index_copy_(0, rows.cpu(), self.arrays[name].index_select(0, rows).cpu())
            changed.zero_()
        self._is_ahead = False

    def _pieces(self, name: str) -> Iterator[Tensor]:
        if len(rows := self._changed[name].nonzero()[:, 0]):
            yield from torch.split(rows, max(_COPY_BYTES // self._host[name][0].nbytes, 1))
