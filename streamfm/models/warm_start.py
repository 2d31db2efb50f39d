"""Loads the weights of a model that had other fields or another shape."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from streamfm.models.model import Model, Tensors
from streamfm.models.shadow import Shadow
from streamfm.models.shape import Shape
from streamfm.models.terms.base import BIAS, Layout, Parameter
from streamfm.models.weights import ACCUMULATOR, VALUE


def _counterparts(new: Shape, old: Shape) -> Iterator[tuple[Parameter, Parameter]]:
    """In the terms that both have. A term whose weights are hashed otherwise starts afresh, gains and all."""
    old_terms = {term.name: term.parameters for term in old.terms}
    for term in new.terms:
        theirs = old_terms.get(term.name, {})
        matched = [(ours, theirs[name]) for name, ours in term.parameters.items() if name in theirs]
        yield from matched if all(to.slots == source.slots for to, source in matched) else []


def carry_weights(
    model: Model, pieces: Iterable[tuple[Tensors, Tensors]], old: Shape, shared: list[tuple[int, int]]
) -> None:
    """`shared` has the new and the old place of each field that both have. What the old model lacks starts afresh."""
    to_fields, from_fields = np.array(shared, np.int64).reshape(-1, 2).T

    def carried(tensors: Tensors, fresh: Tensors) -> Tensors:
        out = fresh | {name: tensors[name] for name in tensors.keys() & {BIAS.name, "key", "uses", *Shadow.CARRIED}}
        for to, source in _counterparts(model.shape, old):
            if source.name not in tensors:
                continue
            if to.layout is Layout.SLOT:
                out[to.slot_tensors[0]] = tensors[source.slot_tensors[0]]
            if not to.shape:
                out[to.name] = tensors[source.name]
                continue
            rest = [slice(size) for size in np.minimum(to.shape, source.shape)[to.field_axes :]]
            index: list[Any] = [(..., *np.ix_(*[fields] * to.field_axes), *rest) for fields in (to_fields, from_fields)]
            out[to.name][index[0]] = tensors[source.name][index[1]]
        return out

    for values, state in pieces:
        if "key" not in values:
            fresh = [model.export_dense(part) if BIAS.name in values else {} for part in (VALUE, ACCUMULATOR)]
            model.load(*map(carried, (values, state), fresh))
            continue
        for first in range(0, len(values["key"]), model.piece_rows):  # the new rows may be far wider
            some = [{name: rows[first : first + model.piece_rows] for name, rows in t.items()} for t in (values, state)]
            model.load(*map(carried, some, model.starting_rows(some[0]["key"])))
