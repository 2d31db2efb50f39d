"""Whether many whole numbers are ids or quantities. Binning ids does more harm than not binning counts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.features.inference.scanning import Column
from streamfm.features.inference.value_types import FEW_VALUES

_LARGEST_COUNT = 2.0**53
_SMALLER_THAN_HASHES = 2.0**24
_SENTINELS = 4  # such as -1 and -999
_LEAST_VALUES = 100
# A likelihood ratio of about 150, in nats.
_CLEAR_GAIN = 5.0
# Ids given out in order tell an account's age, which predicts a little. This share of the loss is more than that.
_LARGE_GAIN = 0.01
# Standard deviations of a value's effect on the log odds. The one that predicts best counts.
_EFFECT_SIZES = (1, 0.5, 0.25, 0.125)
_PERIODS = 20


def may_be_quantity(numbers: NDArray[np.float64]) -> bool:
    return len(np.unique(numbers)) > FEW_VALUES and np.abs(numbers).max() < _LARGEST_COUNT


def is_quantity(numbers: NDArray[np.float64], exact: Column, binned: Column) -> tuple[bool, str]:
    """The verdict, and its reason."""
    if len(np.unique(numbers[numbers < 0])) > _SENTINELS and np.abs(numbers).max() < _SMALLER_THAN_HASHES:
        return True, "whole numbers of which many are negative"
    by_value, by_size, loss = _gains(exact, binned)
    if _has_light_tail(numbers):
        if _fills_its_range(numbers) and by_value > 2 * by_size + _CLEAR_GAIN:
            return False, "whole numbers whose exact value predicts better than their size"
        return True, "whole numbers that thin out as they grow, as counts do"
    repeats = exact.distinct < len(exact.keys) / 10  # enough for their exact values to have had a fair trial
    if by_size > by_value + _CLEAR_GAIN and (repeats or by_size > _LARGE_GAIN * loss):
        return True, "whole numbers whose size predicts better than their exact value"
    return False, "whole numbers that look like ids"


def _has_light_tail(numbers: NDArray[np.float64]) -> bool:
    """Ids stop where their catalogue does, or follow Zipf's law. A quantity has a tail that falls faster than that."""
    sizes = np.abs(numbers)
    sizes = np.sort(sizes[sizes < sizes.max()])[::-1]  # the largest is often a cap, or a sentinel such as 999
    if len(sizes) < _LEAST_VALUES:
        return False
    top, start = sizes[len(sizes) // 1000 + 1], sizes[max(len(sizes) * 3 // 100, 15)]
    width = top / max(start, 1)
    if width < 1.2:  # about one bin
        return False
    # Two ranges, equal on a log scale. Under Zipf's law with exponent a, the lower has width^(a - 1) times more.
    upper, lower = ((sizes > start) & (sizes <= top)).sum(), ((sizes > start / width) & (sizes <= start)).sum()
    return bool(lower > upper * max(2, width**0.6))


def _fills_its_range(numbers: NDArray[np.float64]) -> bool:
    """As ranks and row numbers in a catalogue do, and milliseconds do not."""
    lowest = np.unique(numbers)[:FEW_VALUES]
    return bool(np.median(np.diff(lowest)) <= 2)


def _gains(exact: Column, binned: Column) -> tuple[float, float, float]:
    """The nats that the exact values save, those that their bins save, and the loss with neither."""
    clicked = exact.clicked.astype(np.float64)
    if not 0 < clicked.sum() < len(clicked):
        return 0.0, 0.0, 0.0
    # Against the click rate nearby, or its drift would be credited to any id that grows with time.
    period = np.arange(len(clicked)) * min(_PERIODS, len(clicked)) // len(clicked)
    errors = clicked - (np.bincount(period, clicked) / np.bincount(period))[period]
    rate = clicked.mean()
    loss = -len(clicked) * (rate * np.log(rate) + (1 - rate) * np.log1p(-rate))
    variance = rate * (1 - rate)
    return _gain(exact.keys, errors, variance), _gain(binned.keys, errors, variance), float(loss)


def _gain(keys: NDArray[np.uint64], errors: NDArray[Any], variance: float) -> float:
    """The log of the Bayes factor for an effect of each key against none, in the normal approximation."""
    groups = np.unique(keys, return_inverse=True)[1]
    sums, squares = np.bincount(groups, errors), np.bincount(groups, errors**2)
    # The observed variance where that is larger, so that one click in a rare value proves nothing.
    information = np.maximum(np.bincount(groups) * variance, squares)
    gains = (sums**2 / (information + size**-2) - np.log1p(information * size**2) for size in _EFFECT_SIZES)
    return max(0.0, *(float(gain.sum()) / 2 for gain in gains))
