"""Whether a column should be no field: because it names the event itself, or gives the label away outright.

Not to repeat is too little for an id: nor do a busy stream's users. And to predict the label well is no leak.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.features.inference.scanning import Column
from streamfm.features.inference.value_types import FEW_VALUES, ValueType

_LEAST_UNREPEATED = 1000
# People come back within an hour, and some would be seen to among this many events.
_HOURS_TO_RETURN, _EVENTS_TO_RETURN = 1, 20_000
_UNIQUE = 0.999  # a few records may have been sent twice
_IN_ORDER = 0.9  # files and partitions may each count on their own

# Of the rarer outcome's events, so that a low click rate does not make every field look perfect.
_TOLERATED_ERRORS = 0.01
# The odds against chance, in nats. They are long, since every field and value gets a try.
_BEYOND_CHANCE = math.log(1e9)
_LEAST_EVENTS = 5


def may_never_repeat(start: Column, events: int) -> bool:
    """By the start of a column of up to this many events."""
    return len(start.keys) - start.distinct <= (1 - _UNIQUE) * events


def never_repeats(column: Column) -> bool:
    """It is also in nearly every event, or its absence might say something."""
    events = len(column.keys)
    return events >= _LEAST_UNREPEATED and column.distinct >= _UNIQUE * events and not column.has_lists


def id_in(column: Column, values: list[str], value_type: ValueType, hours: float) -> str | None:
    """The evidence that a column which never repeats is an id, in events that cover this many hours."""
    readings: list[list[Any]] = [value_type.numbers.tolist(), values, [(len(value), value) for value in values]]
    for ordered in readings:
        rises = [before < after for before, after in pairwise(ordered)]
        falls = [before > after for before, after in pairwise(ordered)]
        if rises and max(sum(rises), sum(falls)) >= _IN_ORDER * len(rises):
            return "its values never repeat and come in order, as row numbers do"
    if hours >= _HOURS_TO_RETURN and len(column.keys) >= _EVENTS_TO_RETURN:
        return "its values do not repeat over hours of events"
    return None


def rules_out_leak(start: Column, clicked: NDArray[np.bool_]) -> bool:
    """Whether the start of a column without lists rules out all that `leak_in` could find in the whole."""
    clicks = int(clicked.sum())
    tolerated = int(_TOLERATED_ERRORS * min(clicks, len(clicked) - clicks))
    values, positive, negative, is_missing = _counts(start)
    usual = values[~is_missing & (negative > 0)]
    may_follow_clicks = len(usual) <= 1 or (start.field.kind == "value" and usual.max() <= 0)
    return bool(np.minimum(positive, negative).sum() > tolerated and not may_follow_clicks)


def leak_in(column: Column, clicked: NDArray[np.bool_]) -> str | None:
    """How the label shows. `clicked` has each event's. A column read as a `value` is also tried for a threshold."""
    events, clicks = len(clicked), int(clicked.sum())
    rarer = min(clicks, events - clicks)
    if rarer < _LEAST_EVENTS:
        return None
    is_ordered = column.field.kind == "value"
    values, positive, negative, is_missing = _counts(column)
    tolerated = int(_TOLERATED_ERRORS * rarer)
    # In a log sorted by label, whatever follows the row number parts the outcomes. So only changes of label count.
    changes = int(np.count_nonzero(np.diff(clicked)))

    def separates(positives: NDArray[Any], negatives: NDArray[Any]) -> NDArray[np.bool_]:
        errors = clicks - positives + negatives
        return np.asarray(np.minimum(errors, events - errors) <= tolerated)

    def is_beyond_chance(placed: int, choices: int = 0) -> bool:
        return _log_ways(events, placed) - _log_ways(events, tolerated * placed // rarer) - choices > _BEYOND_CHANCE

    if (markers := separates(positive, negative)).any() and is_beyond_chance(rarer):
        return "it is present for only one outcome" if (markers & is_missing).any() else "one value marks an outcome"
    if changes < 2 * _LEAST_EVENTS - 1:
        return None
    runs = min((changes + 1) // 2, rarer)
    if is_ordered and separates(positive.cumsum(), negative.cumsum()).any() and is_beyond_chance(runs):
        return "a threshold on it parts the outcomes"
    has_few_values = len(values) <= FEW_VALUES and not column.has_lists
    if (
        has_few_values
        and np.minimum(positive, negative).sum() <= tolerated
        and is_beyond_chance(runs, choices=len(values))
    ):
        return "each of its values has only one outcome"

    # What follows some clicks, such as a purchase: all other events have the same value, or none, or none above 0.
    usual = ~is_missing & (negative > 0)
    if usual.sum() <= 1:
        exclusive = int(positive[~is_missing & ~usual].sum())
    else:
        exclusive = int(positive[values > 0].sum()) if is_ordered and (values[usual] <= 0).all() else 0
    if exclusive >= _LEAST_EVENTS and min(exclusive, runs) * math.log(events / clicks) > _BEYOND_CHANCE:
        return f"it is set for {exclusive:,} positives and for none of {events - clicks:,} negatives"
    return None


def _counts(column: Column) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[np.bool_]]:
    """The distinct values in order, how many positives and negatives have each, and which is the missing one."""
    is_ordered = column.field.kind == "value"
    tokens = np.where(column.is_present, column.xs, -np.inf) if is_ordered else column.keys
    values, totals = np.unique(tokens, return_counts=True)
    positive = np.bincount(values.searchsorted(np.sort(tokens[column.clicked])), minlength=len(values))
    is_missing = values == (-np.inf if is_ordered else np.uint64(column.field.missing_key))
    return values, positive, totals - positive, is_missing


def _log_ways(events: int, chosen: int) -> float:
    return math.lgamma(events + 1) - math.lgamma(chosen + 1) - math.lgamma(events - chosen + 1)
