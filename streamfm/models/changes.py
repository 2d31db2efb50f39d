"""What has changed in a model since it was last published."""

from collections.abc import Iterator

import numpy as np

from streamfm.models.memory import reserve
from streamfm.models.model import Model, Tensors
from streamfm.models.table import CHANGED, USES
from streamfm.models.terms.base import Layout
from streamfm.models.weights import VALUE


class Changes:
    """Counts from the model as it is now. The table flags changed rows; the rest is found by comparing with copies."""

    def __init__(self, model: Model) -> None:
        self._model, self._rows = model, model.table.rows
        self._keys = reserve(model.table.keys.shape, np.uint64)
        self._keys[: self._rows + 1] = model.table.keys[: self._rows + 1]
        self._slots = {each: model.weights[each.name][:, VALUE].copy() for each in model.shape.parameters(Layout.SLOT)}
        model.table.uses[: self._rows + 1] &= USES

    def take(self) -> Iterator[Tensors]:
        """Copies of what has changed, in pieces for `Model.load`. Counting then starts again."""
        model, table = self._model, self._model.table
        rows = (np.flatnonzero(table.uses[1 : table.rows + 1] & CHANGED) + 1).astype(np.uint32)
        published = rows[rows <= self._rows]
        yield model.export_dense(VALUE) | {
            "evicted": self._keys[published[self._keys[published] != table.keys[published]]]
        }
        self._keys[rows], self._rows = table.keys[rows], table.rows
        table.uses[rows] &= USES

        for parameter, before in self._slots.items():
            now = model.weights[parameter.name][:, VALUE]
            for first in range(0, len(now), model.piece_slots):
                some = slice(first, first + model.piece_slots)
                if len(slots := np.flatnonzero(now[some] != before[some]) + first):
                    before[slots] = values = now[slots]
                    yield {parameter.slot_tensors[1]: slots.astype(np.uint32), parameter.name: values}
        for first in range(0, len(rows), model.piece_rows):
            yield model.export_rows(rows[first : first + model.piece_rows], VALUE)
