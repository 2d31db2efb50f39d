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
    """As int64."""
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

    def scaled(self, gains: Tensor) -> Tensor:
        """x times its field's gain, from [events, fields]."""
        return gains.gather(1, self.field) * self.x


def both_of_pairs(values: Tensor) -> tuple[Tensor, Tensor]:
    """From [events, n] to the first and the second of each pair i < j."""
    i, j = torch.triu_indices(values.shape[1], values.shape[1], offset=1, device=values.device)
    return values.index_select(1, i), values.index_select(1, j)
