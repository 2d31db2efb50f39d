"""Reads text as a time: ISO 8601, or an epoch count."""

import math

import numpy as np

from streamfm.compiled.jit import inline, outline
from streamfm.compiled.text import COLON, COMMA, MINUS, PLUS, POINT, SPACE, ZERO, Text, byte, is_digit
from streamfm.features.kinds.numerals import lower_byte, parse_number, trimmed

_TIME_MARK, _UTC_MARK = b"tz"
_UTC_NAME = tuple(b"utc")
_MONTH_STARTS = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_DAYS_BEFORE_1970 = 719_162
_HOURS_FROM_MONDAY_TO_1970 = 72
# Read as seconds this is the year 5138, and as milliseconds 1973, so size alone tells the unit.
_LARGEST_SECONDS = 1e11


@inline
def _digits(text: Text, at: int, count: int) -> int:
    """The number that exactly these digits spell; negative if one of them is no digit."""
    number = 0
    for place in range(at, at + count):
        if not is_digit(byte(text, place)):
            return -1
        number = number * 10 + byte(text, place) - ZERO
    return number


@inline
def _days_since_1970(text: Text) -> float:
    at = text.start
    year, month, day = _digits(text, at, 4), _digits(text, at + 5, 2), _digits(text, at + 8, 2)
    if year < 1 or not 1 <= month <= 12 or byte(text, at + 4) != MINUS or byte(text, at + 7) != MINUS:
        return math.nan
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    if not 1 <= day <= _MONTH_STARTS[month] - _MONTH_STARTS[month - 1] + (leap and month == 2):
        return math.nan
    past = year - 1
    days = past * 365 + past // 4 - past // 100 + past // 400 - _DAYS_BEFORE_1970
    return float(days + _MONTH_STARTS[month - 1] + (leap and month > 2) + day - 1)


@outline
def _clock(text: Text, at: int) -> tuple[float, int]:
    """The seconds in HH[:MM[:SS[.fff]]], with or without the colons, and where it ends."""
    seconds, unit = 0.0, 3600.0
    for highest in (23, 59, 60):
        skip = unit < 3600 and byte(text, at) == COLON
        count = _digits(text, at + skip, 2)
        if not 0 <= count <= highest:
            return math.nan if unit == 3600 else seconds, at
        seconds, unit, at = seconds + count * unit, unit / 60, at + skip + 2
    if byte(text, at) == POINT or byte(text, at) == COMMA:
        unit, at = 0.1, at + 1
        while is_digit(byte(text, at)):
            seconds, unit, at = seconds + (byte(text, at) - ZERO) * unit, unit / 10, at + 1
    return seconds, at


@inline
def _iso_seconds(text: Text) -> float:
    seconds, at = _days_since_1970(text) * 86_400, text.start + len("2000-01-01")
    if lower_byte(text, at) == _TIME_MARK or byte(text, at) == SPACE:
        clock, at = _clock(text, at + 1)
        seconds += clock
        at += byte(text, at) == SPACE
        zone = lower_byte(text, at)
        if zone == _UTC_MARK:
            at += 1
        elif (zone, lower_byte(text, at + 1), lower_byte(text, at + 2)) == _UTC_NAME:
            at += len(_UTC_NAME)
        elif zone == PLUS or zone == MINUS:
            shift, at = _clock(text, at + 1)
            seconds += shift if zone == MINUS else -shift
    return seconds if at == text.stop else math.nan


@outline
def parse_time(text: Text) -> tuple[bool, float]:
    """Whether the text is a time, and its epoch seconds. Without a zone it is UTC; blank or infinite is NaN."""
    is_number, seconds = parse_number(text)
    if not is_number:
        start = trimmed(text).start
        if _digits(text, start, 4) == _digits(text, start + 5, 2) == _digits(text, start + 8, 2) == 0:
            return True, math.nan  # MySQL's 0000-00-00 for no date
        seconds = _iso_seconds(trimmed(text))
        return not math.isnan(seconds), seconds
    for _ in range(3):  # milliseconds, microseconds, nanoseconds
        if abs(seconds) >= _LARGEST_SECONDS:
            seconds /= 1000
    if not math.isfinite(seconds):
        return True, math.nan
    return abs(seconds) < _LARGEST_SECONDS, seconds


@inline
def hour_of_week(seconds: float) -> int:
    """0 is the first hour of Monday, in UTC."""
    return (math.floor(seconds / 3600) + _HOURS_FROM_MONDAY_TO_1970) % (7 * 24)
