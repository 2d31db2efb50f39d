"""Loads the weights of a model that had other fields or another shape."""

from collections.abc import Iterable

import numpy as np

from streamfm.models.model import Model, Tensors
from streamfm.models.shape import Shape


def carry_weights(
    model: Model, pieces: Iterable[tuple[Tensors, Tensors]], old: Shape, shared: list[tuple[int, int]]
) -> None:
    """`shared` has the new and the old place of each field that both have. What the old model lacks starts afresh."""
    new = model.shape
    to_fields, from_fields = np.array(shared, np.int64).reshape(-1, 2).T
    k = min(old.k, new.k) if old.model == new.model else 0

    def reshaped(tensors: Tensors, factors: np.ndarray | None) -> Tensors:
        out = {name: tensors[name] for name in tensors.keys() & {"bias", "key", "w", "uses", "shadow_bias", "shadow_w"}}
        for name in tensors.keys() & (
            {"w_gain", "v_gain"} if old.model == new.model and old.pair_bits == new.pair_bits else {"w_gain"}
        ):
            out[name] = np.ones(new.fields, np.float32)
            out[name][to_fields] = tensors[name][from_fields]
        if "pairs" in tensors and old.pair_bits == new.pair_bits:
            out |= tensors
        if factors is not None:
            out["v"] = factors
            if k and new.model == "ffm":
                factors[:, to_fields, :k] = tensors["v"][:, from_fields, :k]
            elif k:
                factors[:, :k] = tensors["v"][:, :k]
        return out

    for values, state in pieces:
        if "key" not in values or not new.k:
            model.load(reshaped(values, None), reshaped(state, None))
            continue
        for first in range(0, len(values["key"]), model.piece_rows):  # the new rows may be far wider
            some, their_state = (
                {name: rows[first : first + model.piece_rows] for name, rows in part.items()}
                for part in (values, state)
            )
            factors = model.starting_factors(some["key"])
            model.load(reshaped(some, factors), reshaped(their_state, np.ones_like(factors)))
