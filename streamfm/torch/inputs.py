"""What the modules take."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamfm.features.batch import Batch


class Features(NamedTuple):
    """Each tensor is [events, n]. Events with fewer than n features are padded with x = 0."""

    row: Tensor
    field: Tensor
    key: Tensor
    """As int64. Only POLY2 reads it."""
    x: Tensor

    @classmethod
    def of(cls, batch: Batch, rows: NDArray[np.integer]) -> "Features":
        """`rows` holds the embedding row of each of the batch's keys."""
        counts = np.diff(batch.offsets)
        present = torch.from_numpy(np.arange(counts.max(initial=0)) < counts[:, None])

        def padded(flat: NDArray[np.generic]) -> Tensor:
            values = torch.from_numpy(flat)
            return values.new_zeros(present.shape).masked_scatter(present, values)

        row, field, key = (padded(flat.astype(np.int64)) for flat in (rows, batch.field, batch.key))
        return cls(row, field, key, padded(batch.value))

    def to(self, device: torch.device | str) -> "Features":
        return Features(*(tensor.to(device) for tensor in self))
