"""Splits one event's logit among its fields and pairs of fields."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import kernel
from streamfm.features.batch import Batch
from streamfm.models.kernels import Rows, event_of
from streamfm.models.linear import linear_term
from streamfm.models.model import Model
from streamfm.models.parts import pairs_between, pairs_within, part_of
from streamfm.models.table import Table, look_up
from streamfm.models.weights import Floats, Weights, Workspace


class Shares(NamedTuple):
    """With the bias, `linear` and `pairs` add up to the logit before it is clipped."""

    starts: NDArray[np.int64]
    """Field f has the features `starts[f]:starts[f + 1]`."""
    rows: Rows
    """Each feature's; 0 if the model does not hold it."""
    linear: Floats
    """[field]"""
    pairs: Floats
    """[field, later field]. The diagonal has the pairs within a list."""

    @classmethod
    def of(cls, model: Model, work: Workspace, event: Batch) -> "Shares":
        fields, features = model.shape.fields, int(event.offsets[1])
        shares = cls(
            np.searchsorted(event.field[:features], np.arange(fields + 1)),
            np.zeros(features, np.uint32),
            np.zeros(fields, np.float32),
            np.zeros((fields, fields), np.float32),
        )
        _share_out(model.table, model.weights, work, event, shares)
        return shares


@kernel
def _share_out(table: Table, weights: Weights, work: Workspace, batch: Batch, shares: Shares) -> None:
    event, starts = event_of(batch, shares.rows, 0), shares.starts
    look_up(table, event.key, event.row, event.first, event.stop)
    for f in range(weights.fields):
        part = part_of(event, starts[f], starts[f + 1])
        shares.linear[f] = linear_term(weights, work, part)
        within = pairs_within(weights, work, part)
        shares.pairs[f, f] = within if part.stop - part.first > 1 else 0  # and not a rounding error
        for g in range(f + 1, weights.fields):
            shares.pairs[f, g] = pairs_between(weights, work, part, part_of(event, starts[g], starts[g + 1]))
