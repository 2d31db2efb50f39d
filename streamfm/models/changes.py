"""What has changed in a model since it was last published."""

from collections.abc import Iterator

import numpy as np

from streamfm.models.memory import reserve
from streamfm.models.model import Model, Tensors
from streamfm.models.table import CHANGED, USES
from streamfm.models.weights import VALUE


class Changes:
    """Counts from the model as it is now. The table flags changed rows; the rest is found by comparing with copies."""

    def __init__(self, model: Model) -> None:
        self._model, self._rows = model, model.table.rows
        self._keys = reserve(model.table.keys.shape, np.uint64)
        self._keys[: self._rows + 1] = model.table.keys[: self._rows + 1]
        self._pairs = model.weights.pairs[:, VALUE].copy()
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

        for first in range(0, len(self._pairs), model.piece_pairs):
            some = slice(first, first + model.piece_pairs)
            slots = np.flatnonzero(model.weights.pairs[some, VALUE] != self._pairs[some]) + first
            self._pairs[slots] = values = model.weights.pairs[slots, VALUE]
            if len(slots):
                yield {"pair_slots": slots.astype(np.uint32), "pairs": values}
        for first in range(0, len(rows), model.piece_rows):
            yield model.export_rows(rows[first : first + model.piece_rows], VALUE)
