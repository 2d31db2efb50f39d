"""Negative down-sampling. The model learns with an offset, so that its scores stay on the true scale."""

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from streamfm.errors import Reason
from streamfm.features.batch import Batch
from streamfm.sources.chunk import Chunk

_SPREAD = np.uint64(0x9E3779B97F4A7C15)


def drop_negatives(chunk: Chunk, batch: Batch, records_before: int, share_kept: float) -> None:
    """Whether an event is kept depends on which event it is, and not on its features: many events share those."""
    identities = _identities(chunk, batch, records_before)
    for _ in range(2):
        identities = (identities ^ identities >> np.uint64(32)) * _SPREAD
    is_dropped = identities >= np.uint64(share_kept * 2.0**64)
    batch.reason[is_dropped & (batch.label == 0) & (batch.reason == 0)] = Reason.DOWN_SAMPLED


def on_true_scale(batch: Batch, share_kept: float) -> Batch:
    """For metrics: each negative also stands for those that were dropped."""
    if share_kept == 1:
        return batch
    return batch._replace(weight=np.where(batch.label == 0, batch.weight / np.float32(share_kept), batch.weight))


def _identities(chunk: Chunk, batch: Batch, records_before: int) -> NDArray[np.uint64]:
    if batch.id.any():
        return batch.id + batch.time.view(np.uint64)  # an id may come again
    if chunk.times is not None:  # partitions interleave differently in each run, so go by the offset
        return (chunk.places.astype(np.uint64) + np.uint64(crc32c(chunk.origin.encode()) << 32)) * _SPREAD
    return np.arange(records_before, records_before + len(chunk), dtype=np.uint64) * _SPREAD
