"""Says why an event got its score, in a form that JSON can hold."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from streamfm.features.batch import Batch
from streamfm.features.schema import Schema
from streamfm.models.contributions import Contributions
from streamfm.models.logistic import probabilities
from streamfm.models.model import Model
from streamfm.models.weights import VALUE


def explanation(model: Model, schema: Schema, event: Batch) -> dict[str, Any]:
    split, bias = Contributions.of(model, event), float(model.weights["bias"][0, VALUE])
    names, starts = [field.name for field in schema.fields], split.starts[:-1]
    counts, pairs = np.diff(split.starts).tolist(), split.pairs.tolist()
    unseen = np.add.reduceat(split.rows == 0, starts, dtype=np.int64).tolist()
    missing = [key == field.missing_key for key, field in zip(event.key[starts].tolist(), schema.fields, strict=True)]
    by_field = [{"field": name, "share": part} for name, part in zip(names, split.linear.tolist(), strict=True)]
    has_pairs = model.shape.has_pairs
    by_pair = [
        {"fields": [names[f], names[g]], "share": pairs[f][g]}
        for f, g in combinations_with_replacement(range(len(names)), 2)
        if has_pairs and (f != g or counts[f] > 1)
    ]
    return {
        "score": float(probabilities(model.score(event))[0]),
        "logit": bias + float(split.linear.sum(dtype=np.float64) + split.pairs.sum(dtype=np.float64)),
        "bias": bias,
        "fields": _largest_first(by_field),
        "pairs": _largest_first(by_pair),
        "unseen": [
            {"field": name, "count": unseen[f], "of": counts[f]}
            for f, name in enumerate(names)
            if unseen[f] and not missing[f]
        ],
        "missing": [name for f, name in enumerate(names) if missing[f]],
    }


def _largest_first(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(entries, key=lambda entry: -abs(entry["share"]))
