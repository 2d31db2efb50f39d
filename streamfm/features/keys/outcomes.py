"""What a record says besides its features: its label, weight, time and id, and whether it is wanted at all."""

import math
from typing import Any, NamedTuple

import mmh3
import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, outline
from streamfm.errors import Reason
from streamfm.features.batch import Batch
from streamfm.features.keys.cells import NULL, NUMERAL, TEXT, Cells, cell_text
from streamfm.features.keys.murmur import avalanche
from streamfm.features.kinds.categories import category_key, category_token, numeral_key
from streamfm.features.kinds.numerals import parse_number
from streamfm.features.kinds.times import parse_time
from streamfm.features.schema import Schema
from streamfm.limits import MAX_WEIGHT

LABEL_SLOT, WEIGHT_SLOT, TIME_SLOT, FIRST_FIELD_SLOT = range(4)


class OutcomeRules(NamedTuple):
    """A schema's label, join id and `where`, for kernels."""

    labelled: bool
    first_id_slot: int
    id_parts: int
    conditions: NDArray[np.uint64]
    """[condition, choice]: the keys of the values that each accepts."""

    @classmethod
    def of(cls, schema: Schema) -> "OutcomeRules":
        choices = max((len(values) for _, values in schema.where), default=0)
        conditions = np.zeros((len(schema.where), choices), np.uint64)
        for keys, (_, values) in zip(conditions, schema.where, strict=True):
            tokens = [category_token(value).encode(errors="replace") for value in values]
            keys[: len(values)] = [mmh3.hash64(token, signed=False)[0] for token in tokens]
        return cls(schema.label is not None, FIRST_FIELD_SLOT + len(schema.fields), len(schema.join_on), conditions)


@outline
def _single_number(found: Cells, slot: int, is_time: bool) -> tuple[bool, float]:
    """Whether a slot holds at most one value and that is a number, and the number. NaN if it holds none."""
    valid, number, count = True, math.nan, 0
    at = found.latest[slot]
    while at:
        cell = found.cells[at]
        if cell.form != NULL:
            valid, number = parse_time(cell_text(cell)) if is_time else parse_number(cell_text(cell))
            count += 1
        at = cell.previous
    return valid and count <= 1, number


@outline
def _token_key(found: Cells, cell: Any) -> np.uint64:
    """As a category's with seed 0, or 0 for a missing value."""
    text = cell_text(cell)
    if cell.form == NUMERAL and math.isfinite(parse_number(text)[1]):
        return numeral_key(text, 0, found.numeral_room)
    return category_key(text, 0) if cell.form == TEXT else np.uint64(0)


@outline
def _meets_conditions(rules: OutcomeRules, found: Cells) -> bool:
    for condition in range(len(rules.conditions)):
        at, is_met = found.latest[rules.first_id_slot + rules.id_parts + condition], False
        while at:
            key, at = _token_key(found, found.cells[at]), found.cells[at].previous
            for choice in range(rules.conditions.shape[1]):
                is_met |= (key != 0) & (key == rules.conditions[condition, choice])
        if not is_met:
            return False
    return True


@outline
def _join_id(rules: OutcomeRules, found: Cells) -> np.uint64:
    """0 unless each part has exactly one value."""
    joined = np.uint64(0)
    for part in range(rules.id_parts):
        at, count = found.latest[rules.first_id_slot + part], 0
        while at:
            key, at = _token_key(found, found.cells[at]), found.cells[at].previous
            if key:
                joined, count = avalanche(joined) + key, count + 1
        if count != 1:
            return np.uint64(0)
    return joined


@inline
def read_outcome(rules: OutcomeRules, found: Cells, batch: Batch, event: int) -> Reason:
    if not (rules.labelled or rules.id_parts or found.latest[WEIGHT_SLOT] | found.latest[TIME_SLOT]):
        batch.weight[event] = 1
        return Reason.NONE
    label_valid, label = _single_number(found, LABEL_SLOT, False)
    weight_valid, weight = _single_number(found, WEIGHT_SLOT, False)
    time_valid, time = _single_number(found, TIME_SLOT, True)
    if not _is_present(found, WEIGHT_SLOT):
        weight = 1.0
    batch.label[event], batch.weight[event], batch.time[event] = label == 1, weight, time
    if len(rules.conditions) and not _meets_conditions(rules, found):
        return Reason.FILTERED
    if rules.id_parts:
        batch.id[event] = _join_id(rules, found)
        if not batch.id[event]:
            return Reason.MISSING_ID
    elif not rules.labelled:
        return Reason.NONE
    elif label_valid and math.isnan(label):
        return Reason.MISSING_LABEL
    elif not (label_valid and (label == 1 or label == 0 or label == -1)):
        batch.label[event] = label_valid and label > 1  # so that a count of clicks can be told from noise
        return Reason.UNKNOWN_LABEL
    if not (weight_valid and 0 <= weight <= MAX_WEIGHT):
        return Reason.BAD_WEIGHT
    return Reason.NONE if time_valid else Reason.BAD_TIME


@inline
def _is_present(found: Cells, slot: int) -> bool:
    at = found.latest[slot]
    while at and found.cells[at].form == NULL:
        at = found.cells[at].previous
    return bool(at != 0)
