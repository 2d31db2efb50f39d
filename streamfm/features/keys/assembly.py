"""Makes an event of one record's cells: its outcome, and the keys and x of its fields."""

import math
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, outline
from streamfm.errors import Reason
from streamfm.features.batch import Batch
from streamfm.features.keys.cells import NULL, TEXT, Cells, cell_text, empty_slots_after
from streamfm.features.keys.murmur import hash_word
from streamfm.features.keys.outcomes import FIRST_FIELD_SLOT, OutcomeRules, read_outcome
from streamfm.features.keys.repeats import sum_repeats
from streamfm.features.keys.short_cells import ShortCells, hash_short_cells, short_key
from streamfm.features.kinds.categories import category_key, numeral_key
from streamfm.features.kinds.numerals import BIN_BYTES, bin_of, log_tail, parse_number
from streamfm.features.kinds.times import hour_of_week, parse_time
from streamfm.features.kinds.tokens import append_tokens
from streamfm.features.schema import Kind, Schema

CATEGORY, NUMBER, VALUE, TIME, TOKENS = range(len(get_args(Kind)))

_RULE = np.dtype([("kind", "i8"), ("seed", "i8"), ("missing", "u8")])


class Rules(NamedTuple):
    """A schema as arrays, for kernels."""

    fields: NDArray[Any]
    short: ShortCells
    outcome: OutcomeRules
    max_features: int
    sparse: bool
    """Whether a field that a record does not mention is left out, and not taken as missing."""
    has_tokens: bool

    @classmethod
    def of(cls, schema: Schema, max_features: int, sparse: bool) -> "Rules":
        fields = [(get_args(Kind).index(field.kind), field.seed, field.missing_key) for field in schema.fields]
        short, has_tokens = ShortCells.of(schema.fields), any(field.kind == "tokens" for field in schema.fields)
        return cls(np.array(fields, _RULE), short, OutcomeRules.of(schema), max_features, sparse, has_tokens)


@outline
def _numeric_feature(cell: Any, kind: int, seed: int, room: NDArray[np.uint8]) -> tuple[bool, np.uint64, float]:
    """Whether a cell suits its field, its key, and its x. That is NaN if the cell is not a finite number."""
    text = cell_text(cell)
    valid, number = parse_time(text) if kind == TIME else parse_number(text)
    if not (valid and math.isfinite(number)):
        return valid, np.uint64(0), math.nan
    if kind == NUMBER:
        return True, hash_word(bin_of(number), BIN_BYTES, seed), 1.0
    if kind == TIME:
        return True, hash_word(hour_of_week(number), 4, seed), 1.0
    if kind == CATEGORY:
        return True, numeral_key(text, seed, room), 1.0
    return True, hash_word(0, 0, seed), log_tail(number)


@outline
def _make_set(keys: NDArray[np.uint64], values: NDArray[np.float32], first: int, stop: int) -> int:
    """Sort a list's keys and drop repeats. Each gets x = 1/√n, so a list of any length learns as fast as one value."""
    end = sum_repeats(keys, values, first, stop)
    for at in range(first, end):
        values[at] = 1 / math.sqrt(end - first)
    return end


@inline
def _put_feature(batch: Batch, at: int, field: int, key: np.uint64, x: float) -> None:
    batch.field[np.uint64(at)], batch.key[np.uint64(at)], batch.value[np.uint64(at)] = field, key, x


@inline
def _read_field(rule: Any, found: Cells, batch: Batch, event: int, field: int, first: int) -> int:
    """Write a field's features from `first` on. Returns their end, or a negated `Reason`."""
    at, end = found.latest[np.uint64(FIRST_FIELD_SLOT + field)], first
    while at:
        cell = found.cells[at]
        at = cell.previous
        if cell.form == TEXT and rule.kind == CATEGORY:
            key, x = category_key(cell_text(cell), rule.seed), 1.0
        elif cell.form == NULL:
            continue
        elif rule.kind == TOKENS:
            start, end = end, append_tokens(cell_text(cell), rule.seed, batch, event, end)
            for feature in range(start, end):
                batch.field[np.uint64(feature)] = field
            continue
        else:
            valid, key, x = _numeric_feature(cell, rule.kind, rule.seed, found.numeral_room)
            if not valid:
                return -Reason.BAD_TIME.value if rule.kind == TIME else -Reason.NOT_A_NUMBER.value
            if math.isnan(x):
                batch.non_finite[event] += 1
                continue
        _put_feature(batch, end, field, key, x)
        end += 1
    if end == first:
        _put_feature(batch, end, field, rule.missing, 1.0)
    if end <= first + 1:
        return first + 1
    if rule.kind == VALUE:
        return -Reason.NOT_A_NUMBER.value
    if rule.kind == TOKENS:
        return sum_repeats(batch.key, batch.value, first, end)
    return _make_set(batch.key, batch.value, first, end)


@inline
def _read_features(rules: Rules, found: Cells, batch: Batch, event: int, end: int) -> int:
    """Write an event's features from `end` on. Returns their end, or a negated `Reason`."""
    if not rules.sparse and hash_short_cells(rules.short, found):
        for field in range(len(rules.fields)):
            _put_feature(batch, end + field, field, short_key(rules.short, field), 1.0)
        return end + len(rules.fields)
    field = 0
    while field < len(rules.fields) and end >= 0:
        key = short_key(rules.short, field)
        if key:
            _put_feature(batch, end, field, key, 1.0)
            end += 1
        elif rules.sparse and not found.latest[np.uint64(FIRST_FIELD_SLOT + field)]:
            field += empty_slots_after(found, FIRST_FIELD_SLOT + field)
        else:
            end = _read_field(rules.fields[np.uint64(field)], found, batch, event, field, end)
        field += 1
    return end


@inline
def has_room(rules: Rules, found: Cells, batch: Batch, event: int, cells: int) -> bool:
    most = cells + len(rules.fields)
    if rules.has_tokens:  # every other byte could start one
        for number in range(1, cells + 1):
            most += (found.cells[number].stop - found.cells[number].start) >> 1
    return bool(batch.offsets[event] + most <= len(batch.key))


@inline
def assemble(rules: Rules, found: Cells, batch: Batch, event: int) -> None:
    """Append the event to the batch, which must have room, unless it has or earns a reason for rejection."""
    batch.offsets[event + 1] = batch.offsets[event]
    batch.label[event], batch.weight[event], batch.time[event] = 0, 0, math.nan
    if batch.reason[event]:
        return
    batch.reason[event] = read_outcome(rules.outcome, found, batch, event).value
    if batch.reason[event]:
        return
    start = int(np.int64(batch.offsets[event]))
    end = _read_features(rules, found, batch, event, start)
    if start <= end <= start + rules.max_features:
        batch.offsets[event + 1] = end
    else:
        batch.reason[event], batch.non_finite[event] = -end if end < 0 else Reason.TOO_MANY_VALUES.value, 0
