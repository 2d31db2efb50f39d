"""What a column's texts are: times, fractions, whole numbers or words."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

log = logging.getLogger(__name__)

# Numbers with no more distinct values than this lose nothing as categories.
FEW_VALUES = 32

# A column keeps its kind despite a few bad cells, whose records are then rejected.
_MOST = 0.995
_NUMERAL = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
# Between zero bytes, what is plainly no number, time or missing value, however written. Most ids are.
_WORD = re.compile(r"\0(?!n|inf)[\de]*[a-df-z]\w*(?=\0)", re.IGNORECASE | re.ASCII)
_PADDED = re.compile(r"0\d+")
_NOT_AVAILABLE = {"", "nan", "na", "n/a", "null", "none", "nat", "\\n", "inf", "-inf", "infinity", "-infinity"}
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)?", re.ASCII)
# YYYYMMDD or YYMMDD, and then perhaps HH, MM and SS.
_PACKED_DATE = re.compile(r"(19|20)?\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?")
# Such as 1.234,5 or $1.50 or 1.5 kg, and 31/01/2024 10:00. Neither can be read without a guess.
_AMOUNT = r"\W{0,2}\d+([.,'\s]\d{3})*[.,]\d+(\s?[%€$£]|\s\S{1,5})?"
_LOCAL_TIME = r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4},?[T ]\d\d?:\d\d.*"
_LOCALIZED = re.compile(f"{_AMOUNT}|{_LOCAL_TIME}")

_HOUR, _YEAR = 3600, 31_557_600
_EARLIEST, _LATEST = 25 * _YEAR, 75 * _YEAR  # 1995 and 2045
_EPOCH_UNITS = (1, 1e3, 1e6, 1e9)


class ValueType(NamedTuple):
    """What one path's values look like."""

    form: Literal["time", "fraction", "whole", "few", "code", "text"]
    """`few` is numbers with few values, and `code` is digits that are no quantity."""
    numbers: NDArray[np.float64]
    """In order. For a time they are epoch seconds, or none if it is ISO 8601."""


def value_type_of(path: str, values: list[str]) -> ValueType:
    if 2 * len(_WORD.findall("\0".join(["", *values, ""]))) > len(values):
        return ValueType("text", np.zeros(0))
    counts = Counter[str]()
    for value, repeats in Counter(values).items():
        if (text := value.strip(" ")).lower() not in _NOT_AVAILABLE and not text.startswith("0000-00-00"):
            counts[text] = counts.get(text, 0) + repeats
    total, times = counts.total(), set(filter(_TIMESTAMP.fullmatch, counts))
    read = {text: number for text in filter(_NUMERAL.fullmatch, counts) if math.isfinite(number := float(text))}

    def count(some: Iterable[str]) -> int:
        return sum(counts[text] for text in some)

    enough = max(min(_MOST * total, total - 1), total / 2 + 0.5)
    if count(times) >= enough:
        return ValueType("time", np.zeros(0))
    # In a small sample, values that hardly repeat are also taken to be many.
    are_few = len({read.get(text, text) for text in counts}) <= min(FEW_VALUES, total // 2)
    has_fractions = not all(number.is_integer() for number in read.values())
    if count(read) >= enough:
        numbers = np.array([read[text] for value in values if (text := value.strip(" ")) in read])
        if not has_fractions and (any(map(_PADDED.fullmatch, read)) or _are_packed_dates(read.values())):
            return ValueType("code", numbers)
        if (seconds := _epoch_seconds(numbers)) is not None:
            return ValueType("time", seconds)
        return ValueType("few" if are_few else "fraction" if has_fractions else "whole", numbers)

    others = [text for text in counts if text not in times and text not in read]
    localized = list(filter(_LOCALIZED.fullmatch, others))
    if others and not are_few and count(times) + count(read) * has_fractions + count(localized) > total / 2:
        log.warning(
            "%r is learned as a category because of values such as %r: write numbers as 1234.5 and times as "
            "2024-01-31T10:00, or confirm it with --category",
            path,
            (localized or others)[0],
        )
    return ValueType("text", np.zeros(0))


def _are_packed_dates(numbers: Iterable[float]) -> bool:
    """Each is then a period of its own. Read as a number, or as epoch seconds, all would be the same."""
    dates = [number for number in numbers if number > 0]
    return bool(dates) and all(_PACKED_DATE.fullmatch(f"{number:.0f}") for number in dates)


def _epoch_seconds(numbers: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """Size alone is not enough, as ids can be that large: times also advance with the log, or hardly repeat."""
    given = numbers[numbers > 0]  # 0 and -1 stand for never
    if len(given) < 2 or numbers.min() < -1:
        return None
    middle = np.sort(given)[len(given) // 2]
    seconds = given / next((unit for unit in _EPOCH_UNITS if middle < _LATEST * unit), 1)
    in_range = (seconds > _EARLIEST) & (seconds < _LATEST)
    if in_range.mean() < _MOST or not np.ptp(seconds := seconds[in_range]):
        return None
    if 1e9 <= seconds.min() < 1.01e9:  # where ids start far more often than logs do
        return None
    distinct, steps = np.unique(seconds), np.diff(seconds)
    advances = bool((steps >= 0).all()) or np.corrcoef(seconds, np.arange(len(seconds)))[0, 1] > 0.5
    if len(distinct) <= FEW_VALUES and not (distinct % 60 == 0).all():
        # A busy stream's first seconds, and not a few large ids that happen to be sorted.
        return seconds if advances and np.ptp(seconds) < 24 * _HOUR * len(distinct) else None
    are_round = len(distinct) > 2 and bool((distinct % 60 == 0).all())
    are_scattered = len(distinct) > 0.9 * len(seconds) and _HOUR < np.ptp(seconds) < 10 * _YEAR
    return seconds if advances or are_round or are_scattered else None


def hours_covered(value_type: ValueType, values: list[str]) -> float:
    """By the middle half of a column of times, which no outlier can widen."""
    seconds = value_type.numbers
    if not len(seconds):
        minutes = sorted(match[0][:16].replace(" ", "T") for value in values if (match := _TIMESTAMP.search(value)))
        try:
            quartiles = [datetime.fromisoformat(minutes[len(minutes) * part // 4]) for part in (1, 3)]
        except ValueError:
            return 0.0
        return (quartiles[1] - quartiles[0]).total_seconds() / _HOUR
    return float(np.ptp(np.quantile(seconds, [0.25, 0.75]))) / _HOUR
