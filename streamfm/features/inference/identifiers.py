"""Whether a column names the event itself. Not to repeat is too little: nor do a busy stream's users."""

from itertools import pairwise
from typing import Any

from streamfm.features.inference.scanning import Column
from streamfm.features.inference.value_types import ValueType

_LEAST_EVENTS = 1000
# People come back within an hour, and some would be seen to among this many events.
_HOURS_TO_RETURN, _EVENTS_TO_RETURN = 1, 20_000
_UNIQUE = 0.999  # a few records may have been sent twice
_IN_ORDER = 0.9  # files and partitions may each count on their own


def may_never_repeat(start: Column, events: int) -> bool:
    """By the start of a column of up to this many events."""
    return len(start.keys) - start.distinct <= (1 - _UNIQUE) * events


def never_repeats(column: Column) -> bool:
    """It is also in nearly every event, or its absence might say something."""
    events = len(column.keys)
    return events >= _LEAST_EVENTS and column.distinct >= _UNIQUE * events and not column.has_lists


def evidence_of_id(column: Column, values: list[str], value_type: ValueType, hours: float) -> str | None:
    """For a column that never repeats, in events that cover this many hours."""
    readings: list[list[Any]] = [value_type.numbers.tolist(), values, [(len(value), value) for value in values]]
    for ordered in readings:
        rises = [before < after for before, after in pairwise(ordered)]
        falls = [before > after for before, after in pairwise(ordered)]
        if rises and max(sum(rises), sum(falls)) >= _IN_ORDER * len(rises):
            return "its values never repeat and come in order, as row numbers do"
    if hours >= _HOURS_TO_RETURN and len(column.keys) >= _EVENTS_TO_RETURN:
        return "its values do not repeat over hours of events"
    return None
