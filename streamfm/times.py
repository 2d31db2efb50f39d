"""Times and durations as people write them."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

TimeRange = tuple[float, float]
"""Epoch seconds, from the first up to the second."""

_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(min(max(seconds, 0), _LATEST), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def duration(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("s", 1))
    return f"{seconds / size:.3g}{unit}"


def is_among(times: Any, ranges: Iterable[TimeRange]) -> Any:
    """For each of an array's times, whether it is in one of the ranges."""
    found = times < -math.inf
    for start, end in ranges:
        found |= (times >= start) & (times < end)
    return found


def time_range(text: str) -> TimeRange:
    try:
        start, end = (datetime.fromisoformat(side) for side in str(text).split(".."))
    except ValueError:
        raise ValueError("should be two ISO 8601 times, as in 2026-03-01T14:00Z..2026-03-01T15:30Z") from None
    first, second = (moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() for moment in (start, end))
    if first >= second:
        raise ValueError("ends before it starts")
    return first, second
