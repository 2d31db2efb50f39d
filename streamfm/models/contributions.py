"""Splits one event's logit among its fields and pairs of fields."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import kernel
from streamfm.features.batch import Batch
from streamfm.models.event import event_of, part_of
from streamfm.models.kernels import forward_linear, pairs_between, pairs_within
from streamfm.models.model import Model
from streamfm.models.table import Table, look_up
from streamfm.models.weights import Bound, Floats, Rows


class Contributions(NamedTuple):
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
    def of(cls, model: Model, event: Batch) -> "Contributions":
        fields, features = model.shape.fields, int(event.offsets[1])
        out = cls(
            np.searchsorted(event.field[:features], np.arange(fields + 1)),
            np.zeros(features, np.uint32),
            np.zeros(fields, np.float32),
            np.zeros((fields, fields), np.float32),
        )
        _split(model.table, model.weights.bound(), event, out)
        return out


@kernel
def _split(table: Table, model: Bound, batch: Batch, out: Contributions) -> None:
    event, starts = event_of(batch, out.rows, 0), out.starts
    look_up(table, event.key, event.row, event.first, event.stop)
    for f in range(model.fields):
        part = part_of(event, starts[f], starts[f + 1])
        out.linear[f] = forward_linear(model.terms, part)
        within = pairs_within(model.terms, part)
        out.pairs[f, f] = within if part.stop - part.first > 1 else 0  # and not a rounding error
        for g in range(f + 1, model.fields):
            out.pairs[f, g] = pairs_between(model.terms, part, part_of(event, starts[g], starts[g + 1]))
